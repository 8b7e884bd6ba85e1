/* The k largest or smallest values along an axis, best first, and their int64 indices.
 * Ties go to the lower index, NaN of either sign ranks above infinity, and -0.0 equals 0.0. */
#ifndef CLGEMM_TOPK_H
#define CLGEMM_TOPK_H

#include "clgemm/operator.h"

/* A run takes x as `a`. */
typedef struct {
    clg_tensor_info x;
    clg_tensor_info dst, indices; /* optional; they must be dense */
    int64_t k;
    int axis; /* negative counts from the end */
    bool smallest;
    clg_kernel kernel;
} clg_topk_desc;

CLG_API clg_status clg_topk_validate(clg_context *ctx, const clg_topk_desc *desc, clg_summary *summary,
                                     clg_error *err);
CLG_API clg_status clg_topk_configure(clg_context *ctx, const clg_topk_desc *desc, clg_operator **out,
                                      clg_error *err);

#endif
