/* What the operations that multiply share. */
#ifndef CLG_PRODUCTS_H
#define CLG_PRODUCTS_H

#include "plan/operand/epilogue.h"
#include "plan/operand/im2col.h"
#include "plan/prologue/prologue.h"

/* Chooses a kernel, and adds every dispatch from packing to the epilogue. */
clg_status clg_plan_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                            const clg_kernel *request, clg_error *err);
/* clg_plan_product(), for operands that may be marked is_cast. */
clg_status clg_plan_cast_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                 const clg_kernel *request, clg_error *err);
/* For a product with its operands, of any dtypes, and a complex dst. It adds every dispatch. */
clg_status clg_plan_complex_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                    const clg_kernel *request, clg_error *err);

/* Takes the product of that row with the weights' matrix, which is plain if there are groups, and plans it as
 * an implicit GEMM over all of x. */
clg_status clg_plan_convolution(clg_plan *plan, const clg_device_facts *facts, const clg_convolution *conv,
                                const clg_tensor *x, const clg_tensor *dst, clg_product *product,
                                const clg_kernel *request, clg_error *err);

/* Sets the dtypes that are multiplied, and gives that of the result. NumPy's own types follow its rules. */
clg_status clg_set_float_dtypes(clg_product *product, const clg_gemm_desc *desc, clg_dtype *result,
                                clg_error *err);
/* Makes it a product of floats, with the epilogue activation(alpha * a b + beta * c). */
clg_status clg_set_float_epilogue(clg_product *product, double alpha, double beta,
                                  const clg_activation *activation, clg_error *err);
/* Checks a tensor that a run takes as `c`, and makes it the product's. */
clg_status clg_use_c(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                     const clg_tensor_info *c, const char *name, clg_error *err);
/* The same for the int32 bias of an 8-bit product. */
clg_status clg_use_integer_bias(clg_plan *plan, clg_product *product, const clg_tensor_info *bias,
                                clg_error *err);
/* Checks host zero points, and that K cannot overflow with them, and moves them into the plan. */
clg_status clg_set_zero_points(clg_plan *plan, clg_product *product, const clg_values *of_a,
                               const clg_values *of_b, bool may_wrap, clg_error *err);

#endif
