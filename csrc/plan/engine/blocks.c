/* Launching blocks.cl. It takes any strides, and the caller's block layouts. */
#include "plan/engine/engine.h"

static const clg_kernel_source block_source = {"multiply_blocks", "portable/blocks.cl"};

static clg_layout block_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    (void)dtype;
    return variant->rhs;
}

static void add_block_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    clg_dispatch *dispatch =
        clg_add_item_dispatch(plan, facts, product, choice, &block_source, variant->tile_n);
    dispatch->launch.params.matmul.a = clg_matrix_strides(&product->a, variant->tile_m, variant->tile_k);
    dispatch->launch.params.matmul.b = clg_matrix_strides(&product->b, variant->tile_n, variant->tile_k);
    clg_define_int(dispatch, "M0", variant->tile_m);
    clg_define_int(dispatch, "K0", variant->tile_k);
}

const clg_engine clg_block_engine = {.b_layout = block_b_layout,
                                     .add_dispatch = add_block_dispatch,
                                     .unit = CLG_LONE_ITEMS,
                                     .decodes_operands = true,
                                     .reads_im2col = true};
