/* dst = a @ b as numpy.matmul computes it, for every dtype. */
#ifndef CLGEMM_MATMUL_H
#define CLGEMM_MATMUL_H

#include "clgemm/operator.h"

/* Both operands are converted to `dtype` as by clg_cast_desc, and the result has that dtype. Integers wrap. A
 * product of bools is true where any pair of terms is. float16 is summed in float32. */
typedef struct {
    clg_tensor_info a, b; /* (..., M, K) and (..., K, N), plain or packed */
    clg_tensor_info dst;  /* the operands broadcast to its batches */
    clg_dtype dtype;      /* optional: NumPy's choice, which for a small float is at least float32 */
    clg_kernel kernel;    /* of the real product that does the work */
} clg_matmul_desc;

CLG_API clg_status clg_matmul_validate(clg_context *ctx, const clg_matmul_desc *desc, clg_summary *summary,
                                       clg_error *err);
CLG_API clg_status clg_matmul_configure(clg_context *ctx, const clg_matmul_desc *desc, clg_operator **out,
                                        clg_error *err);

#endif
