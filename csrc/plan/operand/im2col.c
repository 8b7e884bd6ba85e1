#include "plan/operand/im2col.h"

#include <string.h>

clg_tensor clg_one_im2col_row(const clg_convolution *conv, const clg_tensor *x)
{
    return (clg_tensor){clg_tensor_dense(x->info.dtype, 2, (int64_t[]){1, conv->k}), x->data};
}

/* K follows the order in which a filter is stored. */
static void store_deltas(im2col_delta *deltas, const clg_convolution *conv, const clg_axes *strides)
{
    const clg_window *window = &conv->window;
    const int64_t taps = window->size[0] * window->size[1], channels = conv->k / taps;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t y = tap / window->size[1] * window->dilation[0],
                      x = tap % window->size[1] * window->dilation[1];
        /* A tap that lies beyond the image may wrap, since nothing is read there. */
        const uint64_t offset =
            (uint64_t)y * (uint64_t)strides->sides[0] + (uint64_t)x * (uint64_t)strides->sides[1];
        for (int64_t channel = 0; channel < channels; channel++)
            deltas[window->layout == CLG_NHWC ? tap * channels + channel : channel * taps + tap] =
                (im2col_delta){(clg_long)(offset + (uint64_t)(channel * strides->channels)), (int)y, (int)x};
    }
}

static unsigned reciprocal(int64_t divisor) { return (unsigned)clg_ceil_div(INT64_C(1) << 31, divisor); }

static im2col_chunks count_chunks(const clg_convolution *conv, const im2col_layout *im2col, clg_dtype dtype)
{
    const clg_window *window = &conv->window;
    const int64_t chunk_k = 16 / clg_item_bytes(dtype), contiguous = im2col->contiguous_k / chunk_k;
    const int64_t strides = im2col->image_stride | im2col->y_stride | im2col->x_stride | im2col->contiguous_k;
    bool has_chunks = contiguous > 0 && strides >= 0 && strides % chunk_k == 0 &&
                      conv->k / chunk_k <= MAX_IM2COL_CHUNKS && im2col->extent / chunk_k <= UINT32_MAX;
    for (int d = 0; d < 2; d++)
        has_chunks &= conv->x.sides[d] + window->padding[d] + window->padding[d + 2] <= MAX_CHUNKED_SIDE;
    if (!has_chunks) return (im2col_chunks){0};
    /* A window of one pixel can have any dilation. */
    const int64_t dilation_y = window->dilation[0] % MAX_CHUNKED_SIDE,
                  dilation_x = window->dilation[1] % MAX_CHUNKED_SIDE;
    return (im2col_chunks){.contiguous = (int)contiguous,
                           .window_width = (int)window->size[1],
                           .per_contiguous = reciprocal(contiguous),
                           .per_window_width = reciprocal(window->size[1]),
                           .dilation_y = (int)dilation_y,
                           .dilation_x = (int)dilation_x,
                           .down_offset = (unsigned)(im2col->y_stride / chunk_k * dilation_y),
                           .across_offset = (unsigned)(im2col->x_stride / chunk_k * dilation_x)};
}

im2col_layout clg_lay_out_im2col(clg_plan *plan, const clg_convolution *conv, const clg_tensor_info *x,
                                 const clg_axes *strides, int pad_value)
{
    const clg_window *window = &conv->window;
    const int64_t channels = conv->x.channels / window->groups;
    const bool channels_are_contiguous = window->layout == CLG_NHWC && strides->channels == 1;
    const bool pixels_are_contiguous =
        channels_are_contiguous && window->dilation[1] == 1 && strides->sides[1] == channels;
    im2col_layout im2col = {
        .image_stride = strides->images,
        .y_stride = strides->sides[0],
        .x_stride = strides->sides[1],
        .channel_stride = strides->channels,
        .extent = (int64_t)clg_tensor_extent_bytes(x) / clg_item_bytes(x->dtype),
        .height = (int)conv->x.sides[0],
        .width = (int)conv->x.sides[1],
        .dst_height = (int)conv->dst.sides[0],
        .dst_width = (int)conv->dst.sides[1],
        .step_y = (int)window->stride[0],
        .step_x = (int)window->stride[1],
        .pad_top = (int)window->padding[0],
        .pad_left = (int)window->padding[1],
        .pad_value = pad_value,
        .pixels = (int)(conv->dst.images * conv->dst.sides[0] * conv->dst.sides[1]),
        .contiguous_k = channels_are_contiguous ? (int)channels : 1,
        .long_contiguous_k = (int)(channels * (pixels_are_contiguous ? window->size[1] : 1)),
        .period = (int)(window->layout == CLG_NCHW && channels ? conv->k / channels : conv->k),
        .filters_per_group = (int)(conv->dst.channels / window->groups)};
    if (conv->k == 0) return im2col;
    im2col.chunks = count_chunks(conv, &im2col, x->dtype);
    char *constants = clg_reserve_constants(plan, PADDING_BYTES + conv->k * (int64_t)sizeof(im2col_delta),
                                            &im2col.deltas_at);
    if (!constants) return im2col;
    memset(constants, pad_value, PADDING_BYTES);
    store_deltas((im2col_delta *)(constants + PADDING_BYTES), conv, strides);
    im2col.deltas_at += PADDING_BYTES;
    return im2col;
}
