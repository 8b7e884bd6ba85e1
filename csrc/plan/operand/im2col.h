/* A convolution as an implicit GEMM. A row of A is x under one place of the window, as im2col would copy it,
 * a column of B is a filter, and each group of channels is a batch. im2col.cl reads the rows where they lie.
 */
#ifndef CLG_IM2COL_H
#define CLG_IM2COL_H

#include "plan/operand/product.h"

/* The sizes of a 4-D tensor in any layout, or its strides. Weights have filters for `images`. */
typedef struct {
    int64_t images, channels, sides[2];
} clg_axes;

typedef struct {
    clg_window window; /* with its size, its defaults and its padding filled in */
    clg_axes x, dst;
    int64_t k; /* the elements of a filter */
} clg_convolution;

/* In elements, and 0 along a size of 1. */
clg_axes clg_strides_of(clg_image_layout layout, const clg_tensor_info *info);
/* Checks that the shapes of valid tensors fit each other and the window. The bias may lack a dtype. */
clg_status clg_fit_convolution(const clg_window *window, const clg_tensor_info *x, const clg_tensor_info *w,
                               const clg_tensor_info *bias, clg_convolution *conv, clg_error *err);
clg_tensor_info clg_convolution_result(const clg_convolution *conv, clg_dtype dtype);

/* One row with x's dtype, for the functions that set up a product's operands and epilogue. */
clg_tensor clg_one_im2col_row(const clg_convolution *conv, const clg_tensor *x);
/* Also stores the place of each k in the window among the plan's constants. */
im2col_layout clg_lay_out_im2col(clg_plan *plan, const clg_convolution *conv, const clg_tensor_info *x,
                                 const clg_axes *strides, int pad_value);

#endif
