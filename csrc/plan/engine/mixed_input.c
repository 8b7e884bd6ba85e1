/* Launching mixed_input.cl. It takes packed weights, or for W8A8 tensor-core tiles, and A as activation tiles
 * or as rows of two-byte floats that TMA can read. */
#include "plan/engine/tensor_cores.h"
#include "plan/prologue/prologue.h"

/* By whether they use wgmma. */
static const clg_kernel_source sources[2] = {
    {"multiply_mixed_input", "nvidia/mixed_input/mixed_input.cl", false},
    {"multiply_mixed_input", "nvidia/mixed_input/mixed_input.cl", true}};

enum { PRODUCERS = 128, LANES = 4, TALLEST_SUBTILE = 128 };

static bool uses_wgmma(const clg_variant *variant) { return variant->needs & CLG_CAP_WGMMA; }
static bool takes_codes(const clg_variant *variant) { return variant->engine->activations_layout != NULL; }

static bool fuses_quantizer(const clg_variant *variant, const clg_product *product)
{
    return uses_wgmma(variant) && takes_codes(variant) && clg_can_fuse_quantizer(product, variant->tile_m);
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

/* The longest range of K that lies in one of the weights' blocks, and in one stage of the pipeline. */
static int scale_group_k(const clg_variant *variant, const clg_weights *w)
{
    if (!w || w->layout.blocks_down == 1) return variant->tile_k;
    return (int)clg_min(w->layout.block_k & -w->layout.block_k, variant->tile_k);
}

static int a_scale_groups(const clg_variant *variant, const clg_product *product)
{
    return product->group_layout ? variant->tile_k / scale_group_k(variant, product->b.quantized) : 0;
}

/* Accumulators of float16 products cannot overflow before they are scaled. Scaling them is the less work
 * where a scale group is as long as the tile is tall. */
static bool scales_accumulators(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    if (!w) return product->promotes_accumulators;
    if (product->group_layout) return true;
    const clg_format *format = &w->format;
    if (!clg_has_short_range(product->a_dtype) || format->has_offsets || format->offset != 0 ||
        w->code_bits > 8 || !clg_holds_levels(format, product->a_dtype) || variant->tile_m > 128)
        return false;
    return scale_group_k(variant, w) >= variant->tile_m || !clg_can_dequantize(w, product->a_dtype);
}

static bool rounds_weights(const clg_variant *variant, const clg_product *product)
{
    return !scales_accumulators(variant, product);
}

/* The values of x's dtype that a scale takes, or 0 where weights must be dequantized in float32. */
static int scale_parts(const clg_weights *w, clg_dtype dtype)
{
    const clg_format *format = &w->format;
    /* Levels that do not span 1 would take the scales out of the range that the weights are brought into. */
    if (w->code_bits > 8 || !clg_holds_levels(format, dtype) || clg_least_level(format) > 1 ||
        clg_largest_level(format) < 1)
        return 0;
    const bool fits = clg_traits_of(clg_scale_dtype(format))->digits <= clg_traits_of(dtype)->digits;
    return fits && format->scale == 1 && format->offset == 0 ? 1 : 2;
}

typedef struct {
    int64_t stage_bytes, stages;
    int table_copies;
} pipeline_sizes;

static pipeline_sizes size_pipeline(const clg_variant *variant, const clg_device_facts *facts,
                                    const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    const int64_t scale_groups = variant->tile_k / scale_group_k(variant, w);
    const int64_t activations_bytes =
        clg_dtype_bytes(product->a.dtype) == 1
            ? clg_activation_tile_bytes(variant->tile_m, a_scale_groups(variant, product))
            : 2L * variant->tile_m * variant->tile_k;
    const int64_t weights_bytes =
        variant->tile_n * (w ? variant->tile_k * (w->low_bits + w->high_bits) / 8 +
                                   scale_groups * w->block_bytes + w->super.block_bytes
                             : variant->tile_k);
    const int64_t room = facts->capabilities & CLG_CAP_HUGE_LOCAL    ? 226 << 10
                         : facts->capabilities & CLG_CAP_LARGE_LOCAL ? 95 << 10
                                                                     : 47 << 10;
    pipeline_sizes pipeline = {
        .stage_bytes = clg_round_up(activations_bytes + weights_bytes, uses_wgmma(variant) ? 1024 : 128),
        .table_copies = !w || !clg_looks_up_pairs(w) ? 0
                        : room > 64 << 10            ? 32
                                                     : 8};
    /* More weights on their way than this only let some compute units get ahead of the others. */
    const int64_t enough_bytes = 600L * variant->tile_n;
    pipeline.stages = clg_min((room - pipeline.table_copies * 1024L) / pipeline.stage_bytes,
                              clg_max(enough_bytes / weights_bytes, 2L * variant->k_slices));
    pipeline.stages -= pipeline.stages % variant->k_slices;
    /* The partial sums of sliced-K take the pipeline's place. */
    const int64_t partials_bytes = (int64_t)variant->k_slices * variant->tile_m * (variant->tile_n + 4) * 4;
    if (variant->k_slices > 1 && partials_bytes > room - pipeline.table_copies * 1024L) pipeline.stages = 0;
    return pipeline;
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
    if (scale_group_k(variant, product->b.quantized) < (product->group_layout ? MMA_BYTES : MMA_BYTES / 2))
        return "the weights' blocks are too short along K";
    const clg_weights *w = product->b.quantized;
    if (w->layout.super_blocks_down > 1 && w->super.groups_down * w->layout.block_k % variant->tile_k)
        return "the weights' super-blocks are no multiple of its tile along K";
    if (size_pipeline(variant, facts, product).stages < 2) return "it needs more local memory";
    return product->group_layout ? why_codes_unfit(product) : NULL;
}

static const char *why_w8a8_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                  const clg_product *product)
{
    (void)facts;
    if (product->b.quantized || product->epilogue.b_zero_term ||
        !clg_can_fuse_quantizer(product, variant->tile_m))
        return "it takes only one tile of linear's tokens, to be quantized as they lie, and 8-bit weights "
               "without zero points";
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

/* Whether a column's super scales keep all their digits in float16, once they are normalized. A group's scale
 * is up to 2^8 times its super-block's, and that of the column's largest group at least 2^6. */
static bool scales_in_halves(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    return w->super.dtype == CLG_FLOAT16 && product->a.dtype == CLG_FLOAT16 &&
           rounds_weights(variant, product) && clg_largest_level(&w->format) <= 128 &&
           w->statistics.scale_spread > 0 && w->statistics.scale_spread <= 2048;
}

static void define_packed_weights(clg_plan *plan, clg_dispatch *dispatch, const clg_variant *variant,
                                  const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    const clg_dtype x = product->a.dtype;
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, LANES);
    clg_define_int(dispatch, "A_DIGITS", clg_traits_of(x)->digits);
    clg_define_int(dispatch, "BLOCK_SCALE_GROUPS",
                   w->layout.blocks_down == 1 ? 0 : w->layout.block_k / scale_group_k(variant, w));
    clg_define_int(dispatch, "NORMALIZES", rounds_weights(variant, product) && clg_has_short_range(x));
    clg_define_int(dispatch, "SUPER_SCALES_ARE_HALVES", w->super.dtype == CLG_FLOAT16);
    clg_define_int(dispatch, "SCALES_IN_HALVES", scales_in_halves(variant, product));
    clg_define_int(dispatch, "SCALE_PARTS", takes_codes(variant) ? 0 : scale_parts(w, x));
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const bool has_wgmma = uses_wgmma(variant), fuses = fuses_quantizer(variant, product),
               is_persistent = has_wgmma && variant->k_slices == 1 && !fuses;
    const int consumers = variant->tile_n / WEIGHT_PANEL * variant->panel_warps * variant->k_slices * WARP;
    /* Packed weights are decoded to the activations' type. */
    clg_product multiplied = *product;
    if (w) multiplied.b.dtype = product->a.dtype;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, &multiplied, choice, &sources[has_wgmma],
                                                   consumers + PRODUCERS, LANES);
    if (w) define_packed_weights(plan, dispatch, variant, product);
    if (fuses) clg_define_fused_quantizer(plan, dispatch, facts, product->activations);
    if (is_persistent) clg_make_persistent(&dispatch->launch, facts, 1);
    if (takes_codes(variant))
        dispatch->launch.buffers[MATMUL_SCRATCH] = product->activation_tiles;
    else
        clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    if (has_wgmma && !takes_codes(variant)) {
        clg_add_tensor_maps(plan, &dispatch->launch, 1);
        dispatch->launch.params.matmul.a_total_rows = (int)rows_spanned(product);
    }
    /* The size of the pipeline relies on these. */
    plan->capabilities |= facts->capabilities & (CLG_CAP_LARGE_LOCAL | CLG_CAP_HUGE_LOCAL);

    const pipeline_sizes pipeline = size_pipeline(variant, facts, product);
    const bool widens = takes_codes(variant) && clg_is_float(product->a.dtype) && !has_wgmma,
               scales = scales_accumulators(variant, product);
    clg_define_mma(dispatch, multiplied.b.dtype, product->a.dtype, (clg_mma_form){.widens_to_half = widens});
    clg_define_int(dispatch, "A_IS_TRANSPOSED", false);
    clg_define_int(dispatch, "B_IS_TRANSPOSED", false);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    clg_define_int(dispatch, "POLLS_BARRIERS", !(facts->capabilities & CLG_CAP_TRY_WAIT));
    clg_define_int(dispatch, "A_IS_CODES", takes_codes(variant));
    clg_define_int(dispatch, "A_SCALE_GROUPS", a_scale_groups(variant, product));
    clg_define_int(dispatch, "FUSES_QUANTIZER", fuses);
    clg_define_int(dispatch, "USES_WGMMA", has_wgmma);
    clg_define_int(dispatch, "IS_PERSISTENT", is_persistent);
    clg_define_int(dispatch, "USES_SETMAXNREG", variant->uses_setmaxnreg);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "TILE_K", variant->tile_k);
    clg_define_int(dispatch, "K_SLICES", variant->k_slices);
    clg_define_int(dispatch, "FRAGMENTS", 2 / variant->panel_warps);
    clg_define_int(dispatch, "SCALE_GROUP_K", scale_group_k(variant, w));
    clg_define_int(dispatch, "SCALES_ACCUMULATORS", scales);
    /* With W4A8, two subtiles are in registers at once. */
    const int subtile = has_wgmma && product->group_layout ? TALLEST_SUBTILE / 2 : TALLEST_SUBTILE;
    clg_define_int(dispatch, "WGMMA_N", scales ? clg_min(variant->tile_m, subtile) : variant->tile_m);
    clg_define_int(dispatch, "STAGE_BYTES", pipeline.stage_bytes);
    clg_define_int(dispatch, "PIPELINE_STAGES", pipeline.stages);
    clg_define_int(dispatch, "TABLE_COPIES", pipeline.table_copies);
}

#define TILES_ENGINE .add_dispatch = add_dispatch, .unit = CLG_TENSOR_CORES, .max_k = MAX_K
const clg_engine clg_w4a16_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_unfit, .reads_a = tma_reads_a,
                                                 .rounds_weights = rounds_weights, .reads_weights = true};
const clg_engine clg_w4a8_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_unfit,
                                                .activations_layout = activations_layout,
                                                .reads_weights = true, .group_layout = ACTIVATIONS_AS_TILES};
const clg_engine clg_w8a8_mixed_input_engine = {TILES_ENGINE, .why_unfit = why_w8a8_unfit,
                                                .b_layout = clg_tensor_core_layout,
                                                .activations_layout = activations_layout};
