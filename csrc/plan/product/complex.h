/* Products of complex numbers, as products of their parts. */
#ifndef CLG_COMPLEX_H
#define CLG_COMPLEX_H

#include "plan/product/product.h"

/* For a product with its operands, of any dtypes, and a complex dst. It adds every dispatch. */
clg_status clg_plan_complex_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                    const clg_kernel *request, clg_error *err);

/* clg_plan_product(), for operands that may be marked is_cast. */
clg_status clg_plan_cast_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                 const clg_kernel *request, clg_error *err);

#endif
