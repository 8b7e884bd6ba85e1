/* Launching tiled.cl. It takes any strides, B in panels or as packed weights, and A as q8_blocks. */
#include "plan/engine/portable.h"

static const clg_kernel_source tiled_source = {"multiply_tiles", "portable/tiled.cl"};

enum { TILED_PANEL_WIDTH = 128, TILED_EPILOGUE_WIDTH = 4, DOT4_K = 4 };
/* The most words that follow the quads of a slice of q8_blocks. */
enum { STEP_NUMBERS = 3 };

/* `words` are the height of a slice. */
static const char *why_k_tiles_are_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                         const clg_product *product, int words)
{
    const int64_t word_bytes = clg_item_bytes(clg_accumulator_dtype(product));
    if (variant->items_m * variant->items_n > facts->max_group_size)
        return "its work-group is too large for the device";
    if (2 * word_bytes * words * (variant->tile_m + variant->tile_n + 8) > facts->local_bytes)
        return "it needs more local memory than the device has";
    return NULL;
}

static clg_dispatch *add_k_tiles_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                          const clg_product *product, const clg_choice *choice, int size_k,
                                          int words)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, choice, &tiled_source,
                                                   variant->items_m * variant->items_n, TILED_EPILOGUE_WIDTH);
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "TILE_K_WORDS", words);
    clg_define_int(dispatch, "ITEMS_M", variant->items_m);
    clg_define_int(dispatch, "ITEMS_N", variant->items_n);
    clg_define_int(dispatch, "IS_W4A8", product->group_layout != 0);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    if (w) clg_define_column_cursor(plan, dispatch, w, variant->tile_n, size_k);
    return dispatch;
}

static const char *tiled_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                   const clg_product *product)
{
    return why_k_tiles_are_unfit(variant, facts, product, variant->tile_k);
}

static int k_per_word(clg_dtype dtype) { return clg_is_integer_8(dtype) ? DOT4_K : 1; }

/* A row gives the words of a slice. */
static void fit_k_tile(clg_variant *variant, clg_dtype dtype) { variant->tile_k *= k_per_word(dtype); }

static clg_layout tiled_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    (void)dtype;
    return variant->family == CLG_NATIVE ? (clg_layout){0} : clg_panel_layout(TILED_PANEL_WIDTH, 1);
}

static void add_tiled_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const bool uses_dot4 = clg_is_integer_8(product->a_dtype);
    const int size_k = choice->variant.tile_k;
    clg_dispatch *dispatch =
        add_k_tiles_dispatch(plan, facts, product, choice, size_k, size_k / k_per_word(product->a_dtype));
    const matmul_params *params = &dispatch->launch.params.matmul;
    clg_define_int(dispatch, "USES_DOT4", uses_dot4);
    if (uses_dot4) clg_define_dot4(plan, dispatch, facts);
    clg_define_int(dispatch, "A_ALONG_K", product->im2col || params->a.k_stride <= params->a.mn_stride);
    clg_define_int(dispatch, "B_ALONG_K", params->b.k_stride < params->b.mn_stride);
}

const clg_engine clg_tiled_engine = {.why_unfit = tiled_why_unfit,
                                     .fit_tile = fit_k_tile,
                                     .b_layout = tiled_b_layout,
                                     .add_dispatch = add_tiled_dispatch,
                                     .unit = CLG_WORK_GROUPS,
                                     .also_weights = true,
                                     .decodes_operands = true,
                                     .reads_im2col = true};

static const char *w4a8_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                  const clg_product *product)
{
    const char *reason = clg_why_no_q8_block_products(product->b.quantized);
    return reason ? reason
                  : why_k_tiles_are_unfit(variant, facts, product, variant->tile_k / DOT4_K + STEP_NUMBERS);
}

static void add_w4a8_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                              const clg_choice *choice)
{
    const int size_k = clg_gpu_q8_block_k(product->b.quantized);
    clg_dispatch *dispatch = add_k_tiles_dispatch(plan, facts, product, choice, size_k, size_k / DOT4_K);
    clg_define_dot4(plan, dispatch, facts);
    clg_define_int(dispatch, "STEP_K", size_k);
}

const clg_engine clg_w4a8_tiled_engine = {.why_unfit = w4a8_why_unfit,
                                          .activations_layout = clg_gpu_q8_blocks,
                                          .add_dispatch = add_w4a8_dispatch,
                                          .unit = CLG_WORK_GROUPS,
                                          .reads_weights = true,
                                          .group_layout = ACTIVATIONS_AS_Q8_BLOCKS};
