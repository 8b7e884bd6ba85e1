/* Launching depthwise.cl. */
#include "plan/engine/cpu_blocks.h"

static const clg_kernel_source depthwise_source = {"convolve_depthwise", "portable/depthwise.cl"};

typedef struct {
    int rows, lanes; /* that are multiplied at a time */
    int tile_m, tile_n;
    bool reads_across;
} item_shape;

/* Starting a CPU's work-item takes as long as a few vectors do, so it takes many, and most along memory. */
static item_shape shape_item(const clg_device_facts *facts, const clg_product *product)
{
    if (!facts->target->is_serial) return (item_shape){.rows = 4, .lanes = 4, .tile_m = 4, .tile_n = 4};
    const int lanes = facts->vector_bytes / (int)clg_item_bytes(clg_accumulator_dtype(product));
    if (product->im2col->channel_stride == 1)
        return (item_shape){.rows = 4, .lanes = lanes, .tile_m = 64, .tile_n = 256};
    return (item_shape){
        .rows = lanes, .lanes = lanes, .tile_m = 512, .tile_n = 2 * lanes, .reads_across = true};
}

clg_variant clg_plan_depthwise(clg_plan *plan, const clg_device_facts *facts, const clg_product *product)
{
    const item_shape item = shape_item(facts, product);
    /* Its grid is that of the block engine, with a tile to each work-item. */
    const clg_variant variant = {.name = "depthwise",
                                 .engine = &clg_block_engine,
                                 .family = CLG_NATIVE,
                                 .tile_m = item.tile_m,
                                 .tile_n = item.tile_n,
                                 .tile_k = 1};
    const clg_choice choice = {.variant = variant, .splits = 1};
    clg_dispatch *dispatch =
        clg_add_item_dispatch(plan, facts, product, &choice, &depthwise_source, item.lanes);
    clg_define_int(dispatch, "READS_ACROSS", item.reads_across);
    clg_define_int(dispatch, "STORES_TRANSPOSED", item.reads_across && clg_stores_transposed(product));
    const bool has_usual_window =
        facts->target->is_serial && !item.reads_across && (product->k == 3 * 3 || product->k == 5 * 5);
    clg_define_int(dispatch, "TAPS", has_usual_window ? product->k : 0);
    if (has_usual_window) {
        clg_define_int(dispatch, "HAS_VNNI", false);
        clg_define_int(dispatch, "HAS_SDOT", false);
        clg_define_int(dispatch, "MULTIPLIES_SHORTS",
                       facts->byte_vector_bytes >= 32 && clg_is_integer_8(product->a_dtype));
    }
    clg_define_int(dispatch, "ROWS", item.rows);
    clg_define_int(dispatch, "TILE_M", item.tile_m);
    clg_define_int(dispatch, "TILE_N", item.tile_n);
    return variant;
}
