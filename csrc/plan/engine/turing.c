/* Launching turing.cl. It takes rows of whole chunks, and B in tensor-core tiles or as packed weights. */
#include "plan/engine/portable.h"
#include "plan/engine/tensor_cores.h"

static const clg_kernel_source turing_source = {"multiply_turing", "nvidia/turing.cl"};

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    (void)variant, (void)facts;
    const clg_weights *w = product->b.quantized;
    if (product->a_dtype == CLG_BFLOAT16) return "it does not take this dtype";
    return w && !w->words_share_blocks ? "the weights' blocks are no multiple of 8 along K" : NULL;
}

static bool rounds_weights(const clg_variant *variant, const clg_device_facts *facts,
                           const clg_product *product)
{
    (void)variant, (void)facts;
    return product->b.quantized != NULL;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, &turing_source,
                              WARP * variant->items_m * variant->items_n, WIDTH_IN_TILES);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_warps(dispatch, variant);
    clg_define_mma(dispatch, product->a_dtype, product->b_dtype, (clg_mma_form){.is_turing = true});
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    if (w) clg_define_column_cursor(plan, dispatch, w, variant->tile_n, variant->tile_k);
}

const clg_engine clg_turing_engine = {.why_unfit = why_unfit,
                                      .fit_tile = clg_fit_step,
                                      .b_layout = clg_tensor_core_layout,
                                      .reads_a = clg_rows_are_whole_chunks,
                                      .reads_b = clg_reads_tiles,
                                      .add_dispatch = add_dispatch,
                                      .rounds_weights = rounds_weights,
                                      .unit = CLG_TENSOR_CORES,
                                      .also_weights = true,
                                      .max_k = MAX_K};
