/* Launching gemv.cl. It takes packed weights, and A as contiguous floats or as q8_blocks. */
#include <math.h>

#include "plan/engine/portable.h"

static const clg_kernel_source gemv_source = {"multiply_gemv", "portable/gemv.cl"};

enum { WARP = 32, MOST_STEP_WORDS = 4 };

/* A step of K, which lies in one of the weights' blocks. */
static int step_k(const clg_weights *w)
{
    int size_k = MOST_STEP_WORDS * w->pack_factor;
    while (w->layout.block_k % size_k) size_k /= 2;
    return size_k;
}

/* A CPU pays for scales and a copy of the rows at each step, so it takes a whole tile of K where it can. */
static int serial_step_k(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    return w->layout.block_k % variant->tile_k || product->k % variant->tile_k ? step_k(w) : variant->tile_k;
}

/* Rows must be contiguous, aligned to words, and whole steps long. */
static bool reads_a(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    const clg_weights *w = product->b.quantized;
    bool is_readable = a->k_stride == 1 && product->k % step_k(w) == 0 && a->mn_stride % w->pack_factor == 0;
    for (int d = 0; d < product->batches.rank; d++)
        is_readable &= a->elements.batch_strides[d] % w->pack_factor == 0;
    return is_readable;
}

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    const char *reason = product->group_layout ? clg_why_not_w4a8(product->b.quantized) : NULL;
    if (reason) return reason;
    if (!product->b.quantized->words_share_blocks) return "the weights' blocks are no multiple of 8 along K";
    if (variant->vector_bytes > clg_max(facts->vector_bytes, 16))
        return "its vectors are wider than the device's";
    return variant->items_n > 1 && facts->max_group_size < WARP ? "its work-group is too large for the device"
                                                                : NULL;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int lanes = variant->vector_bytes / (int)sizeof(float),
              items_across = variant->items_n > 1 ? variant->tile_n / lanes : 1;
    const int64_t item_bytes = clg_item_bytes(clg_accumulator_dtype(product)) * variant->tile_m * lanes;
    const int64_t fitting = clg_min(facts->max_group_size, facts->local_bytes / item_bytes);
    int group_size = variant->items_n;
    while (group_size > items_across && group_size > fitting) group_size /= 2;
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, &gemv_source, group_size, lanes);
    if (!facts->target->is_serial)
        clg_require_alignment(plan, product->a.elements.data,
                              w->pack_factor * clg_item_bytes(product->a.dtype));
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, lanes);
    clg_define_int(dispatch, "IS_W4A8", product->group_layout != 0);
    if (product->group_layout) clg_define_dot4(plan, dispatch, facts);
    const bool is_serial = facts->target->is_serial && variant->items_n == 1;
    clg_define_int(dispatch, "IS_SERIAL", is_serial);
    if (is_serial) clg_define_int(dispatch, "X_EXPONENT", -ilogb(fmin(clg_least_level(&w->format), 1)));
    clg_define_int(dispatch, "ROWS", variant->tile_m);
    clg_define_int(dispatch, "VECTORS", variant->tile_n / lanes / items_across);
    clg_define_int(dispatch, "STEP_K",
                   product->group_layout ? clg_gpu_q8_block_k(w)
                   : is_serial           ? serial_step_k(variant, product)
                                         : step_k(w));
    clg_define_int(dispatch, "ITEMS_ACROSS", items_across);
}

#define PORTABLE_ENGINE(multiplier)                                                                          \
    {                                                                                                        \
        .why_unfit = why_unfit, .reads_a = reads_a, .add_dispatch = add_dispatch, .unit = (multiplier),      \
        .reads_weights = true, .decodes_operands = true                                                      \
    }
const clg_engine clg_w4a16_gemv_engine = PORTABLE_ENGINE(CLG_WORK_GROUPS),
                 clg_w4a16_vector_gemv_engine = PORTABLE_ENGINE(CLG_VECTORS);

const clg_engine clg_w4a8_gemv_engine = {.why_unfit = why_unfit,
                                         .activations_layout = clg_gpu_q8_blocks,
                                         .add_dispatch = add_dispatch,
                                         .unit = CLG_WORK_GROUPS,
                                         .reads_weights = true,
                                         .group_layout = ACTIVATIONS_AS_Q8_BLOCKS};
