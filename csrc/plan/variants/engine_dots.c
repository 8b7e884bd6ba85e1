/* Launching block_dots.cl. */
#include "plan/quant/weights.h"
#include "plan/variants/variants.h"

static const clg_kernel_source dots_source = {"multiply_block_dots",
                                              {CLG_WEIGHTS_FILES, "common/prefetch.cl",
                                               "gemm/dot_products.cl", "quant/quads.cl", "quant/dot_step.cl",
                                               "quant/block_dots.cl"},
                                              false};

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    if (variant->vector_bytes > facts->byte_vector_bytes) return "it needs a processor with AVX2 or AVX-512";
    if (!clg_is_integer(w->format.dtype) || w->format.codebook) return "the weights are not integers";
    if (w->low_bits + w->high_bits > (clg_uses_vnni(variant) ? 8 : 7))
        return "the weights have too many bits";
    return clg_dot_step_terms(w) < 16 ? "the weights' blocks are no multiple of 16 along K" : NULL;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int lanes = variant->vector_bytes / (int)sizeof(float);
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, choice, &dots_source, 1, lanes);
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, lanes);
    clg_define_int(dispatch, "ROWS", variant->tile_m);
    clg_define_int(dispatch, "RUNS", variant->tile_n / lanes);
    clg_define_int(dispatch, "STEP_TERMS", clg_dot_step_terms(w));
    clg_define_int(dispatch, "HAS_VNNI", clg_uses_vnni(variant));
    clg_define_int(dispatch, "CALLS_INTRINSICS", facts->calls_intrinsics);
}

const clg_engine clg_dots_engine = {.why_unfit = why_unfit,
                                    .add_dispatch = add_dispatch,
                                    .unit = CLG_VECTORS,
                                    .reads_weights = true,
                                    .block_rows = ROWS_OF_DOT_STEPS};
