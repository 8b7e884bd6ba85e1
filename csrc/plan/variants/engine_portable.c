/* Launching blocks.cl and tiled.cl, which run on any device. */
#include "plan/conv/conv.h"
#include "plan/variants/variants.h"

static const clg_kernel_source block_source = {
    "multiply_blocks", {CLG_PRODUCT_FILES, "conv/patches.cl", "gemm/blocks.cl"}, false};
static const clg_kernel_source tiled_source = {
    "multiply_tiles", {CLG_PRODUCT_FILES, "conv/patches.cl", "gemm/tiled.cl"}, false};

enum { TILED_PANEL_WIDTH = 128, TILED_EPILOGUE_WIDTH = 4 };

clg_dispatch *clg_add_tile_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source, int group_size,
                                    int epilogue_width)
{
    const clg_variant *variant = &choice->variant;
    const int64_t tiles_m = clg_ceil_div(product->m, variant->tile_m),
                  tiles_n = clg_ceil_div(product->n, variant->tile_n);
    const int64_t groups = clg_mul(tiles_m * tiles_n, clg_batch_count(&product->batches) * choice->splits);
    clg_dispatch *dispatch =
        clg_add_product_dispatch(plan, facts, product, source, groups, group_size, epilogue_width);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->tiles_m = (int)tiles_m;
    params->tiles_n = (int)tiles_n;
    params->splits = choice->splits;
    params->split_depth = (int)choice->split_depth;
    dispatch->launch.rough_ns = clg_rough_ns(variant, facts, product);
    dispatch->launch.is_divisible = true;
    clg_limit_registers(dispatch, facts, variant->max_registers);
    return dispatch;
}

static clg_layout block_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    (void)dtype;
    return variant->rhs;
}

static void add_block_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const int group_size = (int)clg_min(clg_default_group_size(facts), 64);
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, &block_source, group_size, variant->tile_n);
    /* Here a tile is the work of one work-item. */
    dispatch->launch.groups = clg_ceil_div(dispatch->launch.groups, group_size);
    dispatch->launch.params.matmul.a = clg_matrix_strides(&product->a, variant->tile_m, variant->tile_k);
    dispatch->launch.params.matmul.b = clg_matrix_strides(&product->b, variant->tile_n, variant->tile_k);
    clg_define_patches(dispatch, product);
    clg_define_int(dispatch, "M0", variant->tile_m);
    clg_define_int(dispatch, "K0", variant->tile_k);
}

const clg_engine clg_block_engine = {.b_layout = block_b_layout,
                                     .add_dispatch = add_block_dispatch,
                                     .unit = CLG_LONE_ITEMS,
                                     .decodes_operands = true,
                                     .reads_patches = true};

static const char *tiled_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                   const clg_product *product)
{
    const int64_t sum_bytes = clg_item_bytes(clg_sum_dtype(product));
    if (variant->items_m * variant->items_n > facts->max_group_size)
        return "its work-group is too large for the device";
    if (2 * sum_bytes * variant->tile_k * (variant->tile_m + variant->tile_n + 8) > facts->local_bytes)
        return "it needs more local memory than the device has";
    return NULL;
}

static clg_layout tiled_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    (void)dtype;
    return variant->family == CLG_NATIVE ? (clg_layout){0} : clg_panel_layout(TILED_PANEL_WIDTH, 1);
}

static void add_tiled_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, choice, &tiled_source,
                                                   variant->items_m * variant->items_n, TILED_EPILOGUE_WIDTH);
    const matmul_params *params = &dispatch->launch.params.matmul;
    clg_define_patches(dispatch, product);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "TILE_K", variant->tile_k);
    clg_define_int(dispatch, "ITEMS_M", variant->items_m);
    clg_define_int(dispatch, "ITEMS_N", variant->items_n);
    clg_define_int(dispatch, "A_ALONG_K",
                   product->patches || params->a.depth_stride <= params->a.line_stride);
    clg_define_int(dispatch, "B_ALONG_K", params->b.depth_stride < params->b.line_stride);
}

const clg_engine clg_tiled_engine = {.why_unfit = tiled_why_unfit,
                                     .b_layout = tiled_b_layout,
                                     .add_dispatch = add_tiled_dispatch,
                                     .unit = CLG_WORK_GROUPS,
                                     .decodes_operands = true,
                                     .reads_patches = true};
