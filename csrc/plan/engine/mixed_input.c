/* Launching mixed_input.cl. It takes packed weights, or for W8A8 tensor-core tiles, and A as activation tiles
 * or as rows of two-byte floats that TMA can read. */
#include "plan/engine/fragments.h"
#include "plan/engine/tensor_cores.h"
#include "plan/prologue/prologue.h"

/* By whether they use wgmma. */
static const clg_kernel_source sources[2] = {
    {"multiply_mixed_input", "nvidia/mixed_input/mixed_input.cl", false},
    {"multiply_mixed_input", "nvidia/mixed_input/mixed_input.cl", true}};

enum { WARPGROUP = 4 * WARP, STORED_COLUMNS = 4, MOST_SPLITS = 32 };

static bool takes_codes(const clg_variant *variant) { return variant->engine->activations_layout != NULL; }

static int consumer_count(const clg_variant *variant)
{
    return variant->tile_n / WEIGHT_PANEL * variant->panel_warps * variant->k_slices * WARP;
}

/* A work-group quantizes its rows in turn, so it must have few. */
static bool fuses_quantizer(const clg_variant *variant, const clg_product *product)
{
    const int64_t tiles =
        clg_ceil_div(product->m, variant->tile_m) * clg_ceil_div(product->n, variant->tile_n);
    return clg_uses_wgmma(variant) && takes_codes(variant) && clg_can_fuse_quantizer(product) &&
           product->m <= 4 * tiles;
}

/* The rows from the first of A's first batch to the last of its last, or -1 if they are not evenly spaced. */
static int64_t rows_spanned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    int64_t rows = a->size_mn;
    for (int d = 0; d < product->batches.rank; d++) {
        if (a->elements.batch_strides[d] % a->mn_stride) return -1;
        rows += (product->batches.shape[d] - 1) * (a->elements.batch_strides[d] / a->mn_stride);
    }
    return rows;
}

static bool tma_reads_a(const clg_product *product)
{
    return clg_rows_are_aligned(product) && product->a.mn_stride >= product->k && rows_spanned(product) > 0 &&
           rows_spanned(product) <= CLG_MAX_DIMENSION;
}

static int a_scale_groups(const clg_variant *variant, const clg_product *product)
{
    if (!product->group_layout || clg_scales_codes(product)) return 0;
    return variant->tile_k / clg_slice_group_k(variant, product->b.quantized);
}

typedef struct {
    clg_variant variant; /* with as many slices as there is room for */
    int64_t slice_bytes, stages;
    int table_copies;
} pipeline_sizes;

static pipeline_sizes size_pipeline(const clg_variant *variant, const clg_device_facts *facts,
                                    const clg_product *product)
{
    /* More weights on their way than this only let some compute units get ahead of the others. */
    enum { ENOUGH_BYTES = 100 << 10 };
    const clg_weights *w = product->b.quantized;
    const int64_t scale_groups = variant->tile_k / clg_slice_group_k(variant, w);
    const int64_t activations_bytes =
        clg_dtype_bytes(product->a.dtype) == 1
            ? clg_activation_tile_bytes(variant->tile_m, a_scale_groups(variant, product))
            : 2L * variant->tile_m * variant->tile_k;
    const int64_t weights_bytes =
        variant->tile_n * (w ? variant->tile_k * (w->low_bits + w->high_bits) / 8 +
                                   scale_groups * w->block_bytes + w->super.block_bytes
                             : variant->tile_k);
    /* Two of 80 KiB fit an A100's unit. */
    const int room_kib = facts->capabilities & CLG_CAP_HUGE_LOCAL       ? 228 / variant->groups_per_unit - 2
                         : !(facts->capabilities & CLG_CAP_LARGE_LOCAL) ? 47
                         : variant->groups_per_unit > 1                 ? 80
                                                                        : 95;
    pipeline_sizes pipeline = {
        *variant, clg_round_up(activations_bytes + weights_bytes, clg_uses_wgmma(variant) ? 1024 : 128),
        .table_copies = !w || !clg_looks_up_pairs(w) ? 0
                        : room_kib > 80              ? 32
                        : room_kib > 64              ? 16
                                                     : 8};
    const int64_t room = (room_kib - pipeline.table_copies) * 1024L;
    for (int *slices = &pipeline.variant.k_slices;; *slices /= 2) {
        pipeline.stages =
            clg_min(room / pipeline.slice_bytes, clg_max(ENOUGH_BYTES / weights_bytes, 3L * *slices)) /
            *slices;
        /* The slices' sums take the pipeline's place. */
        if (*slices > 1 && 4L * *slices * variant->tile_m * (variant->tile_n + 4) > room) pipeline.stages = 0;
        if (pipeline.stages >= 2 || *slices == 1 || consumer_count(&pipeline.variant) == WARPGROUP)
            return pipeline;
    }
}

static int64_t pipeline_stages(const clg_variant *variant, const clg_device_facts *facts,
                               const clg_product *product)
{
    return size_pipeline(variant, facts, product).stages;
}

static const char *why_codes_unfit(const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    const clg_format *format = &w->format;
    if (format->codebook || format->has_offsets || format->offset != 0)
        return "the weights have a codebook or offsets";
    if (clg_is_float(product->a.dtype))
        return clg_byte_arithmetic(format) == CLG_FP8_CORE && format->dtype == product->a.dtype
                   ? NULL
                   : "the weights are not of the activations' type";
    const bool is_centred = !format->has_zero_points && w->layout.zero_code == 128;
    return product->a.dtype == CLG_INT8 && clg_is_integer(format->dtype) && w->code_bits <= 8 &&
                   (w->bits < 8 || is_centred)
               ? NULL
               : "the weights, less their zero points, are not int8";
}

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    if (clg_slice_group_k(variant, product->b.quantized) <
        (product->group_layout ? MMA_BYTES : MMA_BYTES / 2))
        return "the weights' blocks are too short along K";
    const clg_weights *w = product->b.quantized;
    if (w->layout.super_blocks_down > 1 && w->super.groups_down * w->layout.block_k % variant->tile_k)
        return "the weights' super-blocks are no multiple of its tile along K";
    if (pipeline_stages(variant, facts, product) < 2) return "it needs more local memory";
    return product->group_layout ? why_codes_unfit(product) : NULL;
}

static bool rounds_weights(const clg_variant *variant, const clg_device_facts *facts,
                           const clg_product *product)
{
    const pipeline_sizes pipeline = size_pipeline(variant, facts, product);
    return clg_rounds_fragments(&pipeline.variant, product);
}

static const char *why_w8a8_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                  const clg_product *product)
{
    (void)variant, (void)facts;
    if (product->b.quantized || product->epilogue.b_zero_term || !product->activations ||
        !clg_is_symmetric(product->activations))
        return "it takes only linear's tokens with dynamic scales, and 8-bit weights without zero points";
    return NULL;
}

static clg_activations_layout activations_layout(const clg_variant *variant, const clg_device_facts *facts,
                                                 const clg_product *product)
{
    (void)facts;
    return (clg_activations_layout){ACTIVATIONS_AS_TILES, .tile_m = variant->tile_m,
                                    .scale_groups = a_scale_groups(variant, product),
                                    .is_fused = fuses_quantizer(variant, product)};
}

/* Where the consumers are short of registers, the producers give up what they can spare, with setmaxnreg. */
static void share_registers(clg_dispatch *dispatch, const clg_device_facts *facts, const clg_variant *variant,
                            const clg_product *product)
{
    enum { REGISTERS = 65536, STEP = 8, MOST = 168, BESIDES_ACCUMULATORS = 72, LEAST_FOR_PRODUCERS = 48 };
    const int items = dispatch->launch.group_size, consumers = consumer_count(variant);
    const int64_t each =
                      clg_min(REGISTERS / clg_round_up((int64_t)variant->groups_per_unit * items, WARPGROUP) /
                                  STEP * STEP,
                              MOST),
                  for_consumers =
                      (each * items - (int64_t)LEAST_FOR_PRODUCERS * WARPGROUP) / consumers / STEP * STEP,
                  accumulators = variant->tile_m / variant->panel_warps +
                                 clg_scales_accumulators(variant, product) *
                                     clg_min(variant->tile_m, TALLEST_SUBTILE) / 2;
    const bool shares =
        clg_uses_wgmma(variant) && accumulators + BESIDES_ACCUMULATORS > each && for_consumers > each;
    clg_limit_registers(dispatch, facts, (int)each);
    clg_define_int(dispatch, "CONSUMER_REGISTERS", shares * for_consumers);
    clg_define_int(dispatch, "PRODUCER_REGISTERS",
                   shares * (each * items - for_consumers * consumers) / WARPGROUP / STEP * STEP);
}

/* Leaves a work-group for each whole tile, and one for each split of the others. */
static void split_last_wave(clg_launch *launch, const clg_device_facts *facts, const clg_choice *choice)
{
    const int64_t tiles = launch->groups / choice->splits,
                  split_tiles = clg_split_tiles(choice, facts, tiles);
    launch->params.matmul.whole_tiles = (int)(tiles - split_tiles);
    launch->params.matmul.split_tiles = (int)split_tiles;
    launch->groups = clg_add(tiles - split_tiles, clg_mul(split_tiles, choice->splits));
    if (split_tiles) launch->is_divisible = false;
}

/* TMA takes twice as long over a row that is missing, so a ragged tile gets a shorter box. An expert's rows
 * are not known here. */
static void add_tensor_maps(clg_plan *plan, clg_launch *launch, const clg_variant *variant,
                            const clg_product *product)
{
    const matmul_params *params = &launch->params.matmul;
    const boxed_matrix a = {.pitch_bytes = 2 * params->a.mn_stride,
                            .buffer = MATMUL_A,
                            .row_bytes = 2 * params->k,
                            .rows = (int)rows_spanned(product),
                            .box_bytes = STEP_BYTES,
                            .box_rows = variant->tile_m};
    boxed_matrix matrices[RAGGED_A_MAP + 1] = {[A_MAP] = a};
    if (!product->routing && params->m % variant->tile_m) {
        matrices[RAGGED_A_MAP] = a;
        matrices[RAGGED_A_MAP].box_rows = params->m % variant->tile_m;
    }
    clg_add_tensor_maps(plan, launch, matrices, CLG_COUNT(matrices));
}

/* The scratch buffer starts with the activation tiles or the tensor maps. Any partial sums follow. */
static void add_memory(clg_plan *plan, clg_launch *launch, const clg_variant *variant,
                       const clg_product *product)
{
    matmul_params *params = &launch->params.matmul;
    clg_ref *scratch = &launch->buffers[MATMUL_SCRATCH];
    if (takes_codes(variant))
        *scratch = product->activation_tiles;
    else
        clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    if (clg_uses_wgmma(variant) && !takes_codes(variant)) add_tensor_maps(plan, launch, variant, product);
    const int64_t semaphores_bytes = (int64_t)params->split_tiles * SEMAPHORE_BYTES;
    if (semaphores_bytes || launch->takes_epoch)
        launch->graph_bytes = clg_add(clg_mul(launch->groups, GRAPH_BYTES_PER_GROUP), semaphores_bytes);
    if (!params->split_tiles) return;
    clg_reserve_constants(plan, semaphores_bytes, &params->semaphores_at);
    const int64_t tile_bytes = clg_min(params->m, variant->tile_m) * variant->tile_n * (int64_t)sizeof(float);
    const clg_ref sums =
        clg_reserve_workspace(plan, clg_mul((int64_t)params->split_tiles * params->splits, tile_bytes));
    if (!scratch->slot) *scratch = sums;
    params->partial_sums_at = sums.offset_bytes - scratch->offset_bytes;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const pipeline_sizes pipeline = size_pipeline(&choice->variant, facts, product);
    const clg_variant *variant = &pipeline.variant;
    const bool has_wgmma = clg_uses_wgmma(variant), fuses = fuses_quantizer(variant, product),
               is_persistent = has_wgmma && variant->k_slices == 1 && !fuses;
    /* Half as many producers leave mma.sync the registers for more than 8 rows. */
    const int producers = has_wgmma || variant->tile_m <= 8 ? WARPGROUP : WARPGROUP / 2;
    /* Packed weights are decoded to the activations' type. */
    clg_product multiplied = *product;
    if (product->b.quantized) multiplied.b.dtype = product->a.dtype;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, &multiplied, choice, &sources[has_wgmma],
                                                   consumer_count(variant) + producers, STORED_COLUMNS);
    split_last_wave(&dispatch->launch, facts, choice);
    if (is_persistent) clg_make_persistent(&dispatch->launch, facts, variant->groups_per_unit);
    if (fuses) clg_define_fused_quantizer(plan, dispatch, facts, product->activations);
    add_memory(plan, &dispatch->launch, variant, product);
    clg_allow_dependent_launch(dispatch, facts);
    share_registers(dispatch, facts, variant, product);
    /* The size of the pipeline relies on these. */
    plan->capabilities |= facts->capabilities & (CLG_CAP_LARGE_LOCAL | CLG_CAP_HUGE_LOCAL);

    const bool widens = takes_codes(variant) && clg_is_float(product->a.dtype) && !has_wgmma;
    clg_define_mma(dispatch, multiplied.b.dtype, product->a.dtype, (clg_mma_form){.widens_to_half = widens});
    clg_define_fragments(plan, dispatch, variant, product);
    clg_define_int(dispatch, "A_IS_TRANSPOSED", false);
    clg_define_int(dispatch, "B_IS_TRANSPOSED", false);
    clg_define_int(dispatch, "POLLS_BARRIERS", !(facts->capabilities & CLG_CAP_TRY_WAIT));
    clg_define_int(dispatch, "A_IS_CODES", takes_codes(variant));
    clg_define_int(dispatch, "A_SCALE_GROUPS", a_scale_groups(variant, product));
    clg_define_int(dispatch, "FUSES_QUANTIZER", fuses);
    clg_define_int(dispatch, "USES_WGMMA", has_wgmma);
    clg_define_int(dispatch, "IS_PERSISTENT", is_persistent);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "TILE_K", variant->tile_k);
    clg_define_int(dispatch, "K_SLICES", variant->k_slices);
    clg_define_int(dispatch, "FRAGMENTS", 2 / variant->panel_warps);
    clg_define_int(dispatch, "SLICE_BYTES", pipeline.slice_bytes);
    clg_define_int(dispatch, "PIPELINE_STAGES", pipeline.stages);
    clg_define_int(dispatch, "TABLE_COPIES", pipeline.table_copies);
}

#define TILES_ENGINE                                                                                         \
    .add_dispatch = add_dispatch, .unit = CLG_TENSOR_CORES, .max_k = MAX_K, .most_own_splits = MOST_SPLITS,  \
    .decoding_instructions = clg_decoding_instructions, .pipeline_stages = pipeline_stages
const clg_engine clg_w4a16_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_unfit, .reads_a = tma_reads_a,
                                                 .rounds_weights = rounds_weights, .reads_weights = true};
const clg_engine clg_w4a8_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_unfit,
                                                .activations_layout = activations_layout,
                                                .reads_weights = true, .group_layout = ACTIVATIONS_AS_TILES};
const clg_engine clg_w8a8_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_w8a8_unfit,
                                                .b_layout = clg_tensor_core_layout,
                                                .activations_layout = activations_layout};
