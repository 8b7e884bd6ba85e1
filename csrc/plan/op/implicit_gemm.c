/* From the product of one patch to that of all of them. */
#include <string.h>

#include "plan/op/conv.h"
#include "plan/operand/weights.h"
#include "plan/select/select.h"

/* The product's batches, before those that continue its rows are folded into them. */
enum { GROUPS, IMAGES, ROWS_OF_PIXELS, BATCH_RANK };

clg_tensor clg_one_im2col_row(const clg_convolution *conv, const clg_tensor *x)
{
    return (clg_tensor){clg_tensor_dense(x->info.dtype, 2, (int64_t[]){1, conv->k}), x->data};
}

int64_t clg_most_convolution_splits(const clg_product *product)
{
    enum { MOST_PARTIAL_BYTES = 16 << 20 };
    /* Only a kernel that takes all of K can sum the rows. */
    if (product->epilogue.b_zero_term) return 1;
    const int64_t row_bytes =
        clg_round_up(product->n, COLUMN_PADDING) * clg_item_bytes(clg_accumulator_dtype(product));
    const int64_t bytes = clg_mul(clg_mul(clg_batch_count(&product->batches), product->m), row_bytes);
    return clg_max(MOST_PARTIAL_BYTES / clg_max(bytes, 1), 1);
}

void clg_define_im2col(clg_dispatch *dispatch, const clg_product *product)
{
    clg_define_int(dispatch, "READS_IM2COL", product->im2col != NULL);
    if (product->im2col) dispatch->launch.params.matmul.im2col = *product->im2col;
}

bool clg_stores_transposed(const clg_product *product)
{
    /* Results are transposed as vectors of sums, so they must be as wide. */
    return product->dst.mn_stride == 1 && product->dst.k_stride != 1 &&
           (product->epilogue.stage >= STAGE_EVEN ||
            clg_item_bytes(product->dst.dtype) == clg_item_bytes(clg_accumulator_dtype(product)));
}

void clg_define_cpu_im2col(clg_dispatch *dispatch, const clg_product *product)
{
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "READS_ACROSS", product->im2col && product->im2col->contiguous_k == 1);
    clg_define_int(dispatch, "STORES_TRANSPOSED", product->im2col && clg_stores_transposed(product));
}

/* A row for each pixel of dst, `strides` apart. */
static void spread_over_pixels(clg_matrix *matrix, const clg_convolution *conv, const clg_axes *strides)
{
    matrix->size_mn = conv->dst.sides[1];
    matrix->mn_stride = strides->sides[1];
    matrix->elements.batch_strides[IMAGES] = strides->images;
    matrix->elements.batch_strides[ROWS_OF_PIXELS] = strides->sides[0];
}

static void take_all_pixels(clg_product *product, const clg_convolution *conv, const clg_tensor *dst)
{
    const clg_axes strides = clg_strides_of(conv->window.layout, &dst->info), repeated = {0};
    product->batches = (clg_batches){BATCH_RANK, {1, conv->dst.images, conv->dst.sides[0]}};
    product->m = conv->dst.sides[1];
    product->dst = (clg_matrix){.dtype = dst->info.dtype,
                                .size_k = product->n,
                                .k_stride = product->n > 1 ? strides.channels : 1,
                                .elements.data = dst->data};
    spread_over_pixels(&product->dst, conv, &strides);
    spread_over_pixels(&product->a, conv, &repeated);
    spread_over_pixels(&product->c, conv, &repeated);
}

/* Each group takes the next columns of everything that has them, and the next channels of x. */
static void split_into_groups(clg_product *product, const clg_convolution *conv, int64_t channel_stride)
{
    const int64_t groups = conv->window.groups, n = product->n / groups;
    product->batches.shape[GROUPS] = groups;
    product->n = product->b.size_mn = product->dst.size_k = n;
    product->a.elements.batch_strides[GROUPS] = conv->x.channels / groups * channel_stride;
    product->b.elements.batch_strides[GROUPS] = n * product->b.mn_stride;
    product->b.sums.batch_strides[GROUPS] = n;
    product->c.elements.batch_strides[GROUPS] = n * product->c.k_stride;
    product->dst.elements.batch_strides[GROUPS] = n * product->dst.k_stride;
    product->epilogue.has_groups = true;
}

/* Filters of one pixel make x an ordinary matrix, which more engines take. That is worth having only if the
 * chosen one needs no copy of it, and no sums of its rows. */
static bool take_x_as_matrix(const clg_device_facts *facts, const clg_convolution *conv, clg_axes strides,
                             clg_product *product, const clg_kernel *request)
{
    const clg_window *window = &conv->window;
    for (int d = 0; d < 2; d++) {
        if (window->size[d] > 1 || window->stride[d] > 1 || conv->dst.sides[d] != conv->x.sides[d])
            return false;
    }
    if (window->groups > 1 || strides.channels != 1 || product->b.quantized ||
        product->a.dtype != product->a_dtype)
        return false;
    clg_product plain = *product;
    spread_over_pixels(&plain.a, conv, &strides);
    clg_fold_batches(&plain);
    clg_tidy_strides(&plain.a);
    clg_choice choice;
    if (clg_choose_variant(facts, &plain, request, &choice, NULL) != CLG_OK) return false;
    const clg_engine *engine = choice.variant.engine;
    if (choice.variant.family == CLG_RESHAPED || (engine->reads_a && !engine->reads_a(&plain)) ||
        (plain.epilogue.b_zero_term && !engine->sums_rows) ||
        choice.splits > clg_most_convolution_splits(&plain))
        return false;
    *product = plain;
    return true;
}

/* Terms follow the order in which a filter is stored. */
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

static im2col_layout lay_out_im2col(clg_plan *plan, const clg_convolution *conv, const clg_tensor_info *x,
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

clg_status clg_plan_convolution(clg_plan *plan, const clg_device_facts *facts, const clg_convolution *conv,
                                const clg_tensor *x, const clg_tensor *dst, clg_product *product,
                                const clg_kernel *request, clg_error *err)
{
    const clg_axes strides = clg_strides_of(conv->window.layout, &x->info);
    take_all_pixels(product, conv, dst);
    if (!plan->checks_only) {
        const int64_t pixels = clg_mul(conv->dst.images, conv->dst.sides[0] * conv->dst.sides[1]);
        CLG_TRY(clg_check_dimension(pixels, "the number of pixels in the result", err));
        CLG_TRY(clg_check_product_size(product, err));
    }
    if (!clg_has_work(plan) || take_x_as_matrix(facts, conv, strides, product, request))
        return clg_plan_product(plan, facts, product, request, err);

    const im2col_layout im2col =
        lay_out_im2col(plan, conv, &x->info, &strides, product->epilogue.params.a_zero_point);
    const bool is_forced = request->name[0] || request->family || request->lhs.kind || request->rhs.kind;
    clg_product all = *product;
    all.im2col = &im2col;
    if (conv->window.groups == 1) return clg_plan_product(plan, facts, &all, request, err);
    const bool is_depthwise = conv->window.groups == conv->x.channels && !is_forced;
    /* Only the tiled kernel reads packed weights from any column on. Others follow their panels. */
    const bool is_tiled = !is_depthwise && !is_forced && !facts->target->is_serial &&
                          !clg_has_tensor_cores_for(facts, all.b_dtype);
    if (all.b.quantized && all.k > 0 && !is_tiled) clg_dequantize_weights(plan, facts, &all);
    if (is_depthwise) return clg_plan_depthwise(plan, facts, &all, err);
    split_into_groups(&all, conv, strides.channels);
    return clg_plan_product(plan, facts, &all, request, err);
}
