/* A convolution as a product. A row of A is the *patch* of x under one place of the window, a column of B is
 * a filter, and each group of channels is a batch. kernels/operand/im2col.cl reads the patches where they
 * lie.
 */
#ifndef CLG_PLAN_CONV_H
#define CLG_PLAN_CONV_H

#include "plan/operand/product.h"

/* The sizes of a 4-D tensor in any layout, or its strides. Weights have filters for `images`. */
typedef struct {
    int64_t images, channels, sides[2];
} clg_axes;

typedef struct {
    clg_window window; /* with its size, its defaults and its padding filled in */
    clg_axes x, dst;
    int64_t k; /* the terms of a filter */
} clg_convolution;

/* What cpu_gemm.cl needs of conv/, after cache_blocks.cl. */
#define CLG_CPU_IM2COL_FILES                                                                                 \
    "operand/im2col.cl", "cpu/im2col_lanes.cl", "cpu/im2col_words.cl", "cpu/store_transposed.cl"

/* window.c */
clg_axes clg_axes_of(clg_image_layout layout, const int64_t values[4]);
/* In elements, and 0 along a size of 1. */
clg_axes clg_strides_of(clg_image_layout layout, const clg_tensor_info *info);
/* Checks that the shapes of valid tensors fit each other and the window. The bias may lack a dtype. */
clg_status clg_fit_convolution(const clg_window *window, const clg_tensor_info *x, const clg_tensor_info *w,
                               const clg_tensor_info *bias, clg_convolution *conv, clg_error *err);
clg_tensor_info clg_convolution_result(const clg_convolution *conv, clg_dtype dtype);

/* implicit_gemm.c */
/* One row with x's dtype, for the functions that set up a product's operands and epilogue. */
clg_tensor clg_one_im2col_row(const clg_convolution *conv, const clg_tensor *x);
/* Takes the product of that row with the weights' matrix, which is plain if there are groups, and plans it
 * for every patch of x. */
clg_status clg_plan_convolution(clg_plan *plan, const clg_device_facts *facts, const clg_convolution *conv,
                                const clg_tensor *x, const clg_tensor *dst, clg_product *product,
                                const clg_kernel *request, clg_error *err);
/* Of K, for scratch memory that does not grow with the batch. */
int64_t clg_most_convolution_splits(const clg_product *product);
/* Sets the defines and the parameters of im2col.cl, for any product. */
void clg_define_im2col(clg_dispatch *dispatch, const clg_product *product);
/* The same for CLG_CPU_IM2COL_FILES. */
void clg_define_cpu_im2col(clg_dispatch *dispatch, const clg_product *product);
/* Whether store_transposed.cl suits the product's dst. */
bool clg_stores_transposed(const clg_product *product);

/* depthwise.c. For patches of one channel, with the filters of all groups as the product's columns. */
clg_status clg_plan_depthwise(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                              clg_error *err);

#endif
