/* Launching float_gemv.cl. It takes any strides, and B also in the panels of tiled.cl. */
#include "plan/engine/engine.h"

static const clg_kernel_source gemv_source = {"multiply_float_gemv", "portable/float_gemv.cl"};

enum { BLOCK_SIDE = 4 };

static int group_size(const clg_variant *variant)
{
    return variant->tile_n / BLOCK_SIDE * (variant->tile_k / BLOCK_SIDE);
}

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    const int64_t vector_bytes = BLOCK_SIDE * clg_item_bytes(clg_accumulator_dtype(product));
    /* A CPU's runtime keeps the blocks of all work-items on one thread's stack. */
    enum { MOST_ON_A_CPU = 256 };
    if (group_size(variant) > facts->max_group_size ||
        (facts->target->is_serial && group_size(variant) > MOST_ON_A_CPU))
        return "its work-group is too large for the device";
    if (vector_bytes * variant->tile_m * group_size(variant) > facts->local_bytes)
        return "it needs more local memory than the device has";
    return product->b.quantized ? "it does not decode weights" : NULL;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, &gemv_source, group_size(variant), BLOCK_SIDE);
    clg_allow_dependent_launch(dispatch, facts);
    const matrix_layout *b = &dispatch->launch.params.matmul.b;
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "B_ALONG_K", b->block_stride < b->mn_stride);
}

const clg_engine clg_float_gemv_engine = {.why_unfit = why_unfit,
                                          .b_layout = clg_tiled_b_layout,
                                          .add_dispatch = add_dispatch,
                                          .unit = CLG_WORK_GROUPS,
                                          .decodes_operands = true};
