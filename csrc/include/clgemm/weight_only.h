/* Float activations times integer weights. linear.h does the same for any format. */
#ifndef CLGEMM_WEIGHT_ONLY_H
#define CLGEMM_WEIGHT_ONLY_H

#include "clgemm/gemm.h"

/* A (K, N) matrix of (value - zero_point) * scale, with a scale and a zero point for each block. */
typedef struct {
    int64_t k, n;
    int64_t block_k, block_n; /* at least 1; the last block may be short */
    int bits;                 /* 2 to 16.  */
    double largest;           /* is not needed: packing finds the range of each column */
} clg_weights_format;

/* The result is bytes in a private layout, valid for this version of the library only.
 * A run takes values as `a`, scales as `b` and zero_points as `c`. */
typedef struct {
    clg_tensor_info values;      /* (K, N), 8- or 16-bit integers within `bits` */
    clg_tensor_info scales;      /* float32, (blocks along K, blocks along N) */
    clg_tensor_info zero_points; /* of that shape, and of the dtype and range of the values */
    clg_tensor_info dst;
    clg_weights_format format;
} clg_pack_weights_desc;

CLG_API clg_status clg_pack_weights_validate(clg_context *ctx, const clg_pack_weights_desc *desc,
                                             clg_summary *summary, clg_error *err);
CLG_API clg_status clg_pack_weights_configure(clg_context *ctx, const clg_pack_weights_desc *desc,
                                              clg_operator **out, clg_error *err);

/* dst = activation(a @ weights + bias), summed in float32, in a's dtype. */
typedef struct {
    clg_tensor_info a;       /* (..., K), float16, bfloat16 or float32 */
    clg_tensor_info weights; /* the dst of clg_pack_weights_desc, given to a run as `b` */
    clg_tensor_info bias;    /* optional: as gemm's c, and given to a run as `c` */
    clg_tensor_info dst;
    clg_weights_format format;
    clg_activation activation;
} clg_weight_only_desc;

CLG_API clg_status clg_weight_only_validate(clg_context *ctx, const clg_weight_only_desc *desc,
                                            clg_summary *summary, clg_error *err);
CLG_API clg_status clg_weight_only_configure(clg_context *ctx, const clg_weight_only_desc *desc,
                                             clg_operator **out, clg_error *err);

#endif
