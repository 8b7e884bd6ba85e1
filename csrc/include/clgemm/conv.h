/* 2-D convolution, of floats and with quantized weights; docs/convolution.md has the rules. */
#ifndef CLGEMM_CONV_H
#define CLGEMM_CONV_H

#include "clgemm/linear.h"

typedef enum {
    CLG_NCHW, /* with OIHW weights */
    CLG_NHWC  /* with OHWI weights */
} clg_image_layout;

/* How the filters move over the images. Pairs are (down, across). A stride, a dilation or `groups` of 0 is 1.
 *
 * The weights' *matrix* is (K, N): column n is the filter of output channel n, flattened. */
typedef struct {
    clg_image_layout layout;
    int64_t size[2]; /* of a filter, for weights that come as their matrix; otherwise 0 */
    int64_t stride[2], dilation[2];
    int64_t padding[4]; /* top, left, bottom, right */
    /* In place of `padding`: the least that gives ceil(side / stride) results, with any odd one at the end.
     */
    bool pads_to_same;
    int64_t groups;
} clg_window;

/* dst = activation(conv(x, w) + bias), in the dtype that gemm gives. A run takes x as `a`, w as `b` and bias
 * as `c`. */
typedef struct {
    clg_tensor_info x;
    clg_tensor_info w;    /* 4-D, or their matrix, which may be packed unless there are groups */
    clg_tensor_info bias; /* optional, (N,) */
    clg_tensor_info dst;
    clg_window window;
    clg_activation activation;
    clg_precision precision;
    clg_kernel kernel;
} clg_conv2d_desc;

CLG_API clg_status clg_conv2d_validate(clg_context *ctx, const clg_conv2d_desc *desc, clg_summary *summary,
                                       clg_error *err);
CLG_API clg_status clg_conv2d_configure(clg_context *ctx, const clg_conv2d_desc *desc, clg_operator **out,
                                        clg_error *err);

/* A layer whose rows are the patches of x, padded with its zero point. A run takes what the layer's does. */
typedef struct {
    /* w is the weights' matrix, without an input transform. x is 4-D: floats, or quantized with one scale. */
    clg_linear_desc layer;
    clg_window window;
    /* The result is the int32 sums of 8-bit integers, as ONNX's ConvInteger gives them. The layer then has no
     * bias, activation or output. */
    bool gives_sums;
} clg_quant_conv2d_desc;

CLG_API clg_status clg_quant_conv2d_validate(clg_context *ctx, const clg_quant_conv2d_desc *desc,
                                             clg_summary *summary, clg_error *err);
CLG_API clg_status clg_quant_conv2d_configure(clg_context *ctx, const clg_quant_conv2d_desc *desc,
                                              clg_operator **out, clg_error *err);

#endif
