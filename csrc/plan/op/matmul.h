/* What the planners of matmul's real and complex products share. */
#ifndef CLG_PLAN_MATMUL_H
#define CLG_PLAN_MATMUL_H

#include "plan/operand/product.h"

/* complex.c. For a product with its operands, of any dtypes, and a complex dst. It adds every dispatch. */
clg_status clg_plan_complex_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                    const clg_kernel *request, clg_error *err);

/* matmul.c. clg_plan_product(), for operands that may be marked is_cast. */
clg_status clg_plan_cast_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                 const clg_kernel *request, clg_error *err);

#endif
