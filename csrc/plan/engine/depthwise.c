/* Launching depthwise.cl and cpu_depthwise.cl. */
#include "plan/engine/cpu_blocks.h"

static const clg_kernel_source depthwise_source = {"convolve_depthwise", "portable/depthwise.cl"},
                               cpu_source = {"convolve_depthwise_on_cpu", "cpu/cpu_depthwise.cl"};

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

/* Its grid is that of the block engine, with a tile to each work-item. */
static clg_variant variant_with_tile(int tile_m, int tile_n)
{
    return (clg_variant){.name = "depthwise",
                         .engine = &clg_block_engine,
                         .family = CLG_NATIVE,
                         .tile_m = tile_m,
                         .tile_n = tile_n,
                         .tile_k = 1};
}

/* A patch and its weights fit the first-level cache, and the local memory that OpenCL promises. */
enum {
    PIXELS = 8,
    PATCH_BYTES = 20 << 10,
    MOST_TAPS = 128,
    LOCAL_BYTES = 32 << 10,
    GROUPS_PER_CORE = 2,
    LEAST_CHANNELS = 64
};
_Static_assert(MOST_TAPS * 255 * 255 < 1 << 24, "floats must hold the sums of bytes exactly");

/* In results. */
typedef struct {
    int64_t width, lines;
} patch_size;

/* It has no lines where cpu_depthwise.cl cannot take the layer. */
static patch_size size_patch(const clg_device_facts *facts, const clg_product *product,
                             const clg_window *window)
{
    const im2col_layout *x = product->im2col;
    if (!facts->target->is_serial || facts->local_bytes < LOCAL_BYTES || x->channel_stride != 1 ||
        x->filters_per_group != 1 || product->k < 1 || product->k > MOST_TAPS)
        return (patch_size){0};
    const int64_t width = x->dst_width > PIXELS && x->step_x == 1 ? 2 * PIXELS : PIXELS,
                  pitch = (width - 1) * x->step_x + (window->size[1] - 1) * window->dilation[1] + 1,
                  spare_lines =
                      PATCH_BYTES / facts->vector_bytes / pitch - (window->size[0] - 1) * window->dilation[0];
    if (spare_lines < 1) return (patch_size){0};
    const int64_t most_lines = clg_ceil_div(spare_lines, x->step_y);
    return (patch_size){width, clg_ceil_div(x->dst_height, clg_ceil_div(x->dst_height, most_lines))};
}

static clg_variant plan_patches(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                patch_size patch)
{
    const clg_dtype accumulator = clg_accumulator_dtype(product);
    const bool is_bytes = clg_is_integer_8(product->a_dtype);
    const int64_t rows = patch.lines * product->im2col->dst_width,
                  bands = clg_batch_count(&product->batches) * clg_ceil_div(product->m, rows);
    /* Cores that share a pixel's channels may share its cache lines too, so only a small layer is cut that
     * way. */
    const int64_t parts = clg_ceil_div(GROUPS_PER_CORE * facts->info.compute_units, bands);
    const clg_variant variant =
        variant_with_tile((int)rows, (int)clg_round_up(clg_ceil_div(product->n, parts), LEAST_CHANNELS));
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, &(clg_choice){.variant = variant, .splits = 1},
                              &cpu_source, 1, facts->vector_bytes / (int)clg_item_bytes(accumulator));
    clg_define_im2col(dispatch, product);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->block_rows = variant.tile_m, params->block_columns = variant.tile_n,
    params->block_k = (int)patch.width;
    clg_define_type(dispatch, "TERM_T", is_bytes ? CLG_FLOAT32 : accumulator);
    clg_define_type(dispatch, "SUM_T", is_bytes ? CLG_INT32 : accumulator);
    clg_define_int(dispatch, "STEP_X", product->im2col->step_x);
    clg_define_int(dispatch, "PIXELS", PIXELS);
    clg_define_int(dispatch, "PATCH_VECTORS", PATCH_BYTES / facts->vector_bytes);
    clg_define_int(dispatch, "MOST_TAPS", MOST_TAPS);
    return variant;
}

clg_variant clg_plan_depthwise(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_window *window)
{
    const patch_size patch = size_patch(facts, product, window);
    if (patch.lines) return plan_patches(plan, facts, product, patch);
    const item_shape item = shape_item(facts, product);
    const clg_variant variant = variant_with_tile(item.tile_m, item.tile_n);
    const clg_choice choice = {.variant = variant, .splits = 1};
    clg_dispatch *dispatch =
        clg_add_item_dispatch(plan, facts, product, &choice, &depthwise_source, item.lanes);
    clg_define_int(dispatch, "READS_ACROSS", item.reads_across);
    clg_define_int(dispatch, "STORES_TRANSPOSED", item.reads_across && clg_stores_transposed(product));
    clg_define_int(dispatch, "ROWS", item.rows);
    clg_define_int(dispatch, "TILE_M", item.tile_m);
    clg_define_int(dispatch, "TILE_N", item.tile_n);
    return variant;
}
