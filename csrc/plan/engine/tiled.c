/* Launching tiled.cl. It takes any strides, B in panels or as packed weights, and A as q8_blocks. */
#include "plan/engine/portable.h"

static const clg_kernel_source tiled_source = {"multiply_tiles", "portable/tiled.cl"};

enum { TILED_PANEL_WIDTH = 128, TILED_EPILOGUE_WIDTH = 4, DOT4_K = 4 };
/* The most words that follow the codes in a k-tile of q8_blocks. */
enum { STEP_NUMBERS = 3 };

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    const char *reason = product->group_layout ? clg_why_not_w4a8(product->b.quantized) : NULL;
    if (reason) return reason;
    const int words = product->group_layout ? variant->tile_k / DOT4_K + STEP_NUMBERS : variant->tile_k;
    const int64_t word_bytes = clg_item_bytes(clg_accumulator_dtype(product));
    if (variant->items_m * variant->items_n > facts->max_group_size)
        return "its work-group is too large for the device";
    if (2 * word_bytes * words * (variant->tile_m + variant->tile_n + 8) > facts->local_bytes)
        return "it needs more local memory than the device has";
    return NULL;
}

/* A variant's row counts a k-tile in words. */
static void fit_k_tile(clg_variant *variant, clg_dtype dtype)
{
    if (clg_is_integer_8(dtype)) variant->tile_k *= DOT4_K;
}

clg_layout clg_tiled_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    (void)dtype;
    return variant->family == CLG_NATIVE ? (clg_layout){0} : clg_panel_layout(TILED_PANEL_WIDTH, 1);
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const bool is_w4a8 = product->group_layout != 0, has_bytes = clg_is_integer_8(product->a_dtype);
    const int tile_k = is_w4a8 ? clg_gpu_q8_block_k(w) : variant->tile_k;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, choice, &tiled_source,
                                                   variant->items_m * variant->items_n, TILED_EPILOGUE_WIDTH);
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "TILE_K_WORDS", is_w4a8 || has_bytes ? tile_k / DOT4_K : tile_k);
    clg_define_int(dispatch, "ITEMS_M", variant->items_m);
    clg_define_int(dispatch, "ITEMS_N", variant->items_n);
    clg_define_int(dispatch, "IS_W4A8", is_w4a8);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    if (w) clg_define_column_cursor(plan, dispatch, w, variant->tile_n, tile_k);
    if (!is_w4a8) clg_define_int(dispatch, "USES_DOT4", has_bytes);
    if (is_w4a8 || has_bytes) clg_define_dot4(plan, dispatch, facts);
    if (is_w4a8) {
        clg_define_int(dispatch, "STEP_K", tile_k);
        return;
    }
    const matmul_params *params = &dispatch->launch.params.matmul;
    clg_define_int(dispatch, "A_ALONG_K", product->im2col || params->a.k_stride <= params->a.mn_stride);
    clg_define_int(dispatch, "B_ALONG_K", params->b.k_stride < params->b.mn_stride);
}

const clg_engine clg_tiled_engine = {.why_unfit = why_unfit,
                                     .fit_tile = fit_k_tile,
                                     .b_layout = clg_tiled_b_layout,
                                     .add_dispatch = add_dispatch,
                                     .unit = CLG_WORK_GROUPS,
                                     .also_weights = true,
                                     .decodes_operands = true,
                                     .reads_im2col = true};

const clg_engine clg_w4a8_tiled_engine = {.why_unfit = why_unfit,
                                          .activations_layout = clg_gpu_q8_blocks,
                                          .add_dispatch = add_dispatch,
                                          .unit = CLG_WORK_GROUPS,
                                          .reads_weights = true,
                                          .group_layout = ACTIVATIONS_AS_Q8_BLOCKS};
