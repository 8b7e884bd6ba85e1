/* The shapes of a convolution. */
#include <inttypes.h>

#include "plan/operand/im2col.h"

static const struct {
    const char *name, *x, *w;
    int channel_axis, first_side;
} layouts[] = {
    [CLG_NCHW] = {"NCHW", "(batch, channels, height, width)", "(filters, channels, height, width)", 1, 2},
    [CLG_NHWC] = {"NHWC", "(batch, height, width, channels)", "(filters, height, width, channels)", 3, 1},
};

static clg_axes axes_of(clg_image_layout layout, const int64_t values[4])
{
    const int64_t *sides = values + layouts[layout].first_side;
    return (clg_axes){values[0], values[layouts[layout].channel_axis], {sides[0], sides[1]}};
}

clg_axes clg_strides_of(clg_image_layout layout, const clg_tensor_info *info)
{
    int64_t strides[4];
    clg_broadcast_strides(info, 4, info->shape, strides);
    return axes_of(layout, strides);
}

static clg_tensor_info dense_tensor(clg_image_layout layout, clg_dtype dtype, clg_axes sizes)
{
    int64_t shape[4] = {sizes.images};
    shape[layouts[layout].channel_axis] = sizes.channels;
    for (int d = 0; d < 2; d++) shape[layouts[layout].first_side + d] = sizes.sides[d];
    return clg_tensor_dense(dtype, 4, shape);
}

clg_tensor_info clg_convolution_result(const clg_convolution *conv, clg_dtype dtype)
{
    return dense_tensor(conv->window.layout, dtype, conv->dst);
}

static clg_status check_counts(const int64_t *values, int count, const char *name, clg_error *err)
{
    for (int i = 0; i < count; i++)
        if (values[i] < 0 || values[i] > CLG_MAX_DIMENSION)
            return clg_fail(err, CLG_INVALID, "%s holds %" PRId64 ", but cannot be negative or over %" PRId64,
                            name, values[i], CLG_MAX_DIMENSION);
    return CLG_OK;
}

static clg_status settle_window(clg_window *window, clg_error *err)
{
    if ((unsigned)window->layout >= CLG_COUNT(layouts))
        return clg_fail(err, CLG_INVALID, "layout %d is unknown", (int)window->layout);
    CLG_TRY(check_counts(window->size, 2, "the window's size", err));
    CLG_TRY(check_counts(window->stride, 2, "stride", err));
    CLG_TRY(check_counts(window->dilation, 2, "dilation", err));
    CLG_TRY(check_counts(window->padding, 4, "padding", err));
    CLG_TRY(check_counts(&window->groups, 1, "groups", err));
    for (int d = 0; d < 2; d++) {
        window->stride[d] = clg_max(window->stride[d], 1);
        window->dilation[d] = clg_max(window->dilation[d], 1);
    }
    window->groups = clg_max(window->groups, 1);
    return CLG_OK;
}

static clg_status find_filters(const clg_window *window, const clg_tensor_info *w, clg_axes *filters,
                               clg_error *err)
{
    const int64_t taps = window->size[0] * window->size[1];
    if (window->size[0] || window->size[1]) {
        if (w->rank != 2 || taps == 0 || w->shape[0] % taps)
            return clg_fail(err, CLG_INVALID,
                            "w has shape %s, which is no matrix of %" PRId64 " x %" PRId64 " filters",
                            CLG_SHAPE(w), window->size[0], window->size[1]);
        *filters = (clg_axes){w->shape[1], w->shape[0] / taps, {window->size[0], window->size[1]}};
        return CLG_OK;
    }
    if (w->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "w is packed, but not as filters (use PackedFilters)");
    if (w->rank != 4)
        return clg_fail(err, CLG_INVALID, "w has shape %s, but layout '%s' takes %s", CLG_SHAPE(w),
                        layouts[window->layout].name, layouts[window->layout].w);
    *filters = axes_of(window->layout, w->shape);
    return CLG_OK;
}

/* These three say what is wrong, and their caller how it read the shapes. */
static clg_status fit_channels(const clg_convolution *conv, const clg_axes *filters, clg_error *err)
{
    const int64_t groups = conv->window.groups;
    if (conv->x.channels != clg_mul(filters->channels, groups))
        return clg_fail(err, CLG_INVALID,
                        "x has %" PRId64 " channels, but w takes %" PRId64 " with groups=%" PRId64,
                        conv->x.channels, clg_mul(filters->channels, groups), groups);
    if (filters->images % groups)
        return clg_fail(err, CLG_INVALID,
                        "w has %" PRId64 " filters, which groups=%" PRId64 " does not divide",
                        filters->images, groups);
    return CLG_OK;
}

static clg_status fit_side(clg_convolution *conv, int d, clg_error *err)
{
    static const char *const names[] = {"height", "width"};
    clg_window *window = &conv->window;
    if (window->size[d] == 0) return clg_fail(err, CLG_INVALID, "the filters have no %s", names[d]);
    const int64_t side = conv->x.sides[d], stride = window->stride[d];
    const int64_t span = clg_mul(window->size[d] - 1, window->dilation[d]) + 1;
    if (window->pads_to_same) {
        const int64_t total = clg_max((clg_ceil_div(side, stride) - 1) * stride + span - side, 0);
        window->padding[d] = total / 2;
        window->padding[d + 2] = total - total / 2;
    }
    const int64_t padded = side + window->padding[d] + window->padding[d + 2];
    if (padded > CLG_MAX_DIMENSION)
        return clg_fail(err, CLG_INVALID, "x's padded %s is %" PRId64 ", but the most is %" PRId64, names[d],
                        padded, CLG_MAX_DIMENSION);
    if (span > padded)
        return clg_fail(err, CLG_INVALID, "a filter spans %" PRId64 ", but x's padded %s is %" PRId64, span,
                        names[d], padded);
    conv->dst.sides[d] = (padded - span) / stride + 1;
    return CLG_OK;
}

static clg_status fit_shapes(clg_convolution *conv, const clg_axes *filters, const clg_tensor_info *bias,
                             clg_error *err)
{
    CLG_TRY(fit_channels(conv, filters, err));
    for (int d = 0; d < 2; d++) CLG_TRY(fit_side(conv, d, err));
    if (!bias->dtype || (bias->rank == 1 && bias->shape[0] == filters->images)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "bias has shape %s, but must have one value per filter, (%" PRId64 ",)",
                    CLG_SHAPE(bias), filters->images);
}

clg_status clg_fit_convolution(const clg_window *window, const clg_tensor_info *x, const clg_tensor_info *w,
                               const clg_tensor_info *bias, clg_convolution *conv, clg_error *err)
{
    const clg_image_layout layout = window->layout;
    clg_axes filters;
    conv->window = *window;
    CLG_TRY(settle_window(&conv->window, err));
    if (x->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "x cannot be packed");
    if (x->rank != 4)
        return clg_fail(err, CLG_INVALID, "x has shape %s, but layout '%s' takes %s", CLG_SHAPE(x),
                        layouts[layout].name, layouts[layout].x);
    CLG_TRY(find_filters(window, w, &filters, err));
    conv->x = axes_of(layout, x->shape);
    conv->dst = (clg_axes){.images = conv->x.images, .channels = filters.images};
    conv->k = filters.channels * filters.sides[0] * filters.sides[1];
    for (int d = 0; d < 2; d++) conv->window.size[d] = filters.sides[d];

    clg_error cause;
    if (fit_shapes(conv, &filters, bias, &cause) == CLG_OK) return CLG_OK;
    const clg_tensor_info whole = dense_tensor(layout, w->dtype, filters);
    return clg_fail(err, CLG_INVALID, "%s; layout '%s' takes x %s as %s, and w %s as %s", cause.message,
                    layouts[layout].name, CLG_SHAPE(x), layouts[layout].x, CLG_SHAPE(&whole),
                    layouts[layout].w);
}
