/* Launching mma_gemv.cl. It takes packed weights, and contiguous rows of two-byte floats. */
#include "plan/engine/portable.h"
#include "plan/engine/tensor_cores.h"

static const clg_kernel_source mma_gemv_source = {"multiply_mma_gemv", "nvidia/mixed_input/mma_gemv.cl"};

enum { MMA_LANES = 4, MOST_REGISTERS = 64 };

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    (void)variant, (void)facts;
    const clg_weights *w = product->b.quantized;
    const int block = w->layout.block_k;
    if (w->code_bits > 8) return "the weights have more than 8 bits";
    if (w->layout.blocks_down > 1 && (block < CLG_GEMV_STEP_WORDS * w->pack_factor || (block & (block - 1))))
        return "the weights' blocks are too short along K, or no power of two";
    return clg_holds_levels(&w->format, product->a_dtype) ? NULL : "x's dtype cannot hold the codebook";
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    clg_dispatch *dispatch = clg_add_gemv_dispatch(plan, facts, product, choice, &mma_gemv_source,
                                                   WARP * choice->variant.items_n, MMA_LANES);
    clg_allow_dependent_launch(dispatch, facts);
    clg_define_mma(dispatch, product->a_dtype, product->a_dtype, (clg_mma_form){0});
    /* Left to itself the compiler may take more for super scales, and an H100 then needs a third longer. */
    if (product->b.quantized->super.dtype) clg_limit_registers(dispatch, facts, MOST_REGISTERS);
    clg_define_int(dispatch, "A_DIGITS", clg_traits_of(product->a_dtype)->digits);
    /* With less local memory, whole tables would leave room for too few work-groups. */
    const int copies = facts->capabilities & CLG_CAP_HUGE_LOCAL ? WARP : WARP / 2;
    clg_define_int(dispatch, "TABLE_COPIES", clg_looks_up_pairs(product->b.quantized) ? copies : 0);
}

const clg_engine clg_mma_gemv_engine = {.why_unfit = why_unfit,
                                        .reads_a = clg_gemv_reads_a,
                                        .add_dispatch = add_dispatch,
                                        .unit = CLG_TENSOR_CORES,
                                        .reads_weights = true};
