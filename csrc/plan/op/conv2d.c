/* The convolution of floats. */
#include "plan/op/products.h"

static clg_status check_dtypes(const clg_tensor_info *x, const clg_tensor_info *w, clg_error *err)
{
    if (clg_traits_of(x->dtype)->digits && clg_traits_of(w->dtype)->digits &&
        (clg_is_float(x->dtype) || clg_is_float(w->dtype)))
        return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE,
                    "x is %s and w is %s, but both must be real and one a float; quant.conv2d takes integers",
                    clg_dtype_name(x->dtype), clg_dtype_name(w->dtype));
}

/* The weights' matrix, which is a copy if a filter's values are not evenly spaced. */
static clg_tensor flatten_filters(clg_plan *plan, const clg_device_facts *facts, const clg_convolution *conv,
                                  clg_tensor w)
{
    int64_t k_stride = clg_item_bytes(w.info.dtype), size_k = 1;
    bool is_even = true;
    for (int d = 3; d > 0; size_k *= w.info.shape[d--]) {
        if (w.info.shape[d] <= 1) continue;
        if (size_k == 1) k_stride = w.info.strides_bytes[d];
        is_even &= w.info.strides_bytes[d] == clg_mul(k_stride, size_k);
    }
    if (!is_even && clg_has_work(plan) && conv->k <= CLG_MAX_DIMENSION) {
        const clg_tensor strided = w;
        w = clg_reserve_tensor(plan, w.info.dtype, &strided.info);
        clg_plan_tensor_copy(plan, facts, &strided, &w, NULL);
        k_stride = clg_item_bytes(w.info.dtype);
    }
    w.info = (clg_tensor_info){
        w.info.dtype, 2, {conv->k, conv->dst.channels}, {k_stride, w.info.strides_bytes[0]}};
    return w;
}

static clg_status plan_conv2d(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    const clg_conv2d_desc *desc = description;
    clg_product product = {.precision = desc->precision};
    clg_convolution conv;
    clg_dtype dtype;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->x, "x", err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_B, &desc->w, "w", err));
    if (desc->bias.dtype) CLG_TRY(clg_tensor_check(&desc->bias, "bias", err));
    CLG_TRY(check_dtypes(&desc->x, &desc->w, err));
    CLG_TRY(clg_fit_convolution(&desc->window, &desc->x, &desc->w, &desc->bias, &conv, err));
    if (conv.window.groups > 1 && desc->w.layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID, "w is packed for one group, but there are more");
    CLG_TRY(clg_set_float_dtypes(&product, &(clg_gemm_desc){.a = desc->x, .b = desc->w}, &dtype, err));
    const clg_tensor_info result = clg_convolution_result(&conv, dtype);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &result, &desc->dst, err));

    const clg_tensor x = clg_tensor_in(CLG_SLOT_A, &desc->x), one_row = clg_one_im2col_row(&conv, &x),
                     dst = clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst);
    clg_tensor w = clg_tensor_in(CLG_SLOT_B, &desc->w);
    if (w.info.rank == 4) w = flatten_filters(plan, facts, &conv, w);
    CLG_TRY(clg_product_set_operands(&product, &one_row, &w, err));
    if (desc->bias.dtype) CLG_TRY(clg_use_c(plan, facts, &product, &desc->bias, "bias", err));
    CLG_TRY(clg_set_float_epilogue(&product, 1, 1, &desc->activation, err));
    return clg_plan_convolution(plan, facts, &conv, &x, &dst, &product, &desc->kernel, err);
}

const clg_planner clg_conv2d_planner = {"conv2d", plan_conv2d};
