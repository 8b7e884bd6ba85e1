/* Launching activations.cl, or having the product do its work. */
#include "plan/prologue/activations.h"

#include "plan/operand/values.h"

#define CODEC_FILES                                                                                          \
    "portable/prologue/quant_arguments.cl", "formats/levels.cl", "common/quotient.cl", "formats/codec.cl",   \
        "operand/activation_codes.cl"
static const clg_kernel_source activations_source = {
    "prepare_activations", {CODEC_FILES, "operand/q8_block.cl", "portable/prologue/activations.cl"}, false};
static const clg_kernel_source tiles_source = {
    "prepare_activations",
    {CODEC_FILES, "operand/activation_tiles.cl", "portable/prologue/activations.cl"},
    false};

enum { VECTOR_WIDTH = 8, PIECE_K = 32, ACTIVATION_TILE_K = 128, WARP = 32, WARPGROUP_SIZE = 128 };

static int64_t source_k(const clg_activations *acts, int64_t k)
{
    return acts->order->data ? (int64_t)clg_value_at(acts->order, k) : k;
}

static void store_inputs(clg_plan *plan, const clg_activations *acts, activations_params *params)
{
    const int64_t bytes = params->k * (int64_t)sizeof(float);
    params->divisors_at = params->order_at = -1;
    int32_t *order = acts->order->data ? clg_reserve_constants(plan, bytes, &params->order_at) : NULL;
    for (int k = 0; order && k < params->k; k++) order[k] = (int32_t)source_k(acts, k);
    float *divisors = acts->scale->data ? clg_reserve_constants(plan, bytes, &params->divisors_at) : NULL;
    for (int k = 0; divisors && k < params->k; k++)
        divisors[k] = (float)clg_value_at(acts->scale, source_k(acts, k));
}

/* Floats keep their dtype if a product can be rounded to it. Those that quantized values stand for have more
 * digits than x, so they are rounded to its dtype only where that puts them on tensor cores. */
static clg_dtype float_dtype(const clg_device_facts *facts, const clg_activations *acts, clg_dtype x,
                             int64_t blocks)
{
    if (!acts->format) return clg_traits_of(x)->is_result ? x : CLG_FLOAT32;
    return clg_has_tensor_cores_for(facts, x) && acts->block && blocks <= ROW_BLOCKS ? x : CLG_FLOAT32;
}

static int64_t k_of(const clg_activations *acts) { return acts->x.info.shape[acts->x.info.rank - 1]; }
static int64_t block_of(const clg_activations *acts)
{
    return acts->block ? clg_min(acts->block, k_of(acts)) : k_of(acts);
}
static int64_t blocks_of(const clg_activations *acts) { return clg_ceil_div(k_of(acts), block_of(acts)); }

int64_t clg_token_count(const clg_activations *acts)
{
    const clg_batches batches = clg_batches_of(&acts->x.info);
    return clg_mul(clg_matrix_shape_of(&acts->x.info, false).size_mn, clg_batch_count(&batches));
}

static float largest_level(const clg_format *format)
{
    return clg_is_float(format->dtype) ? (float)clg_largest_level(format) : (float)clg_format_max(format);
}

bool clg_is_symmetric(const clg_activations *acts)
{
    return acts->block && clg_byte_arithmetic(acts->format) &&
           clg_codec_of(acts->format).rounding == ROUNDS_TO_EVEN;
}

/* Whether x is read as it lies, in whole pieces. */
static bool has_whole_pieces(const clg_activations *acts, bool needs_alignment)
{
    const clg_batches batches = clg_batches_of(&acts->x.info);
    const clg_matrix matrix = clg_matrix_of(&acts->x, false, &batches);
    int64_t strides = matrix.mn_stride;
    for (int d = 0; d < batches.rank; d++) strides |= matrix.elements.batch_strides[d];
    return (matrix.size_k | block_of(acts)) % PIECE_K == 0 && matrix.k_stride == 1 &&
           (!needs_alignment || strides % VECTOR_WIDTH == 0) && !acts->order->data && !acts->scale->data;
}

static void require_aligned_vectors(clg_plan *plan, const clg_activations *acts)
{
    clg_require_alignment(plan, acts->x.data, VECTOR_WIDTH * clg_item_bytes(acts->x.info.dtype));
}

static void define_activation_codes(clg_dispatch *dispatch, const clg_device_facts *facts, clg_dtype dtype)
{
    clg_define_type(dispatch, "CODE_T", dtype);
    clg_define_int(dispatch, "CODES_ARE_FLOATS", clg_is_float(dtype));
    clg_define_int(dispatch, "CONVERTS_TO_E4M3",
                   dtype == CLG_FLOAT8_E4M3FN && facts->capabilities & CLG_CAP_WGMMA);
}

/* `result` gives the dtype that is written, where it goes, and the place of any scales. */
static clg_dispatch *add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_activations *acts,
                                  const clg_quantized *result)
{
    static const clg_format unused = {.dtype = CLG_INT8};
    const clg_format *codec = acts->format ? acts->format : &unused;
    const clg_batches batches = clg_batches_of(&acts->x.info);
    const clg_matrix matrix = clg_matrix_of(&acts->x, false, &batches);
    activations_params params = {
        .batch =
            clg_map_batches(plan, &batches, (const int64_t *[BATCH_TENSORS]){matrix.elements.batch_strides}),
        .codec = clg_codec_of(codec),
        .row_stride = matrix.mn_stride,
        .k_stride = matrix.k_stride,
        .m = (int)matrix.size_mn,
        .k = (int)matrix.size_k,
        .block = (int)block_of(acts),
        .blocks = (int)blocks_of(acts),
        .largest_level = acts->block ? largest_level(codec) : 0};
    store_inputs(plan, acts, &params);

    const int64_t items = clg_mul(clg_mul(clg_token_count(acts), clg_ceil_div(params.blocks, ROW_BLOCKS)),
                                  clg_default_group_size(facts));
    clg_dispatch *dispatch = clg_add_quant_dispatch(
        plan, facts, acts->layout == ACTIVATIONS_AS_TILES ? &tiles_source : &activations_source, items,
        acts->x.data, result, result->values.data);
    params.codec.codebook_at = clg_define_levels(plan, dispatch, codec, VECTOR_WIDTH);
    dispatch->launch.params.activations = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_allow_parts(&dispatch->launch, offsetof(activations_params, first_group));
    const bool needs_alignment = !facts->target->is_serial,
               gathers = !has_whole_pieces(acts, needs_alignment), is_symmetric = clg_is_symmetric(acts);
    if (needs_alignment && !gathers) require_aligned_vectors(plan, acts);
    const clg_dtype dtype = result->values.info.dtype;
    clg_define_type(dispatch, "SRC_T", acts->x.info.dtype);
    clg_define_type(dispatch, "DST_T", dtype);
    clg_define_type(dispatch, "REAL_T", dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32);
    clg_define_int(dispatch, "GATHERS", gathers);
    clg_define_int(dispatch, "QUANTIZES", acts->format != NULL);
    clg_define_int(dispatch, "IS_SYMMETRIC", is_symmetric);
    clg_define_int(dispatch, "ACTIVATIONS_LAYOUT", acts->layout);
    clg_define_int(dispatch, "NORMALIZES", acts->layout == ACTIVATIONS_AS_FLOATS && result->scales.slot);
    define_activation_codes(dispatch, facts, is_symmetric ? codec->dtype : CLG_INT8);
    return dispatch;
}

static clg_ref reserve_row_scales(clg_plan *plan, const clg_activations *acts)
{
    return clg_reserve_workspace(plan, clg_mul(clg_token_count(acts), sizeof(float)));
}

clg_quantized clg_plan_float_activations(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_activations *acts)
{
    const clg_tensor_info *x = &acts->x.info;
    const clg_dtype dtype = float_dtype(facts, acts, x->dtype, blocks_of(acts));
    clg_quantized floats = {.values = clg_reserve_tensor(plan, dtype, x)};
    if ((acts->format || acts->scale->data) && clg_has_short_range(dtype))
        floats.scales = reserve_row_scales(plan, acts);
    add_dispatch(plan, facts, acts, &floats);
    return floats;
}

void clg_plan_activation_codes(clg_plan *plan, const clg_device_facts *facts, clg_product *product)
{
    const clg_activations *acts = product->activations;
    const clg_quantized codes = {.values = clg_reserve_tensor(plan, acts->format->dtype, &acts->x.info),
                                 .scales = reserve_row_scales(plan, acts)};
    add_dispatch(plan, facts, acts, &codes);
    product->a.elements.data = codes.values.data;
    product->a.scales = codes.scales;
}

static int64_t q8_blocks_bytes(int64_t k, int size_k)
{
    return clg_ceil_div(k, size_k) * (size_k + 2 * (int64_t)sizeof(float));
}

int64_t clg_q8_row_bytes(const clg_weights *w) { return q8_blocks_bytes(w->k, clg_q8_block_k(w)); }

void clg_plan_q8_blocks(clg_plan *plan, const clg_device_facts *facts, clg_product *product, int step_k)
{
    const clg_activations *acts = product->activations;
    const int64_t row_bytes = q8_blocks_bytes(product->k, step_k),
                  row_floats = row_bytes / (int64_t)sizeof(float);
    const clg_quantized steps = {
        .values = {{CLG_FLOAT32}, clg_reserve_workspace(plan, clg_mul(clg_token_count(acts), row_bytes))}};
    clg_dispatch *dispatch = add_dispatch(plan, facts, acts, &steps);
    clg_define_int(dispatch, "STEP_K", step_k);
    clg_define_int(dispatch, "CODE_BITS", acts->w->code_bits);
    clg_matrix *a = &product->a;
    a->dtype = CLG_FLOAT32;
    a->elements.data = steps.values.data;
    a->mn_stride = row_floats;
    for (int d = 0; d < product->batches.rank; d++)
        a->elements.batch_strides[d] = a->elements.batch_strides[d] / product->k * row_floats;
}

int64_t clg_activation_tile_bytes(int tile_m, int scale_groups)
{
    return (int64_t)tile_m * ACTIVATION_TILE_K +
           clg_round_up(scale_groups * tile_m * (int64_t)sizeof(float), 128);
}

static int64_t all_tiles_bytes(const clg_product *product, int tile_m, int scale_groups)
{
    const int64_t tile_rows = clg_mul(clg_ceil_div(product->m, tile_m), clg_batch_count(&product->batches));
    return clg_mul(tile_rows, clg_ceil_div(product->k, ACTIVATION_TILE_K) *
                                  clg_activation_tile_bytes(tile_m, scale_groups));
}

clg_ref clg_plan_activation_tiles(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                  int tile_m, int scale_groups)
{
    const clg_activations *acts = product->activations;
    const clg_quantized tiles = {
        .values = {{acts->format->dtype},
                   clg_reserve_workspace(plan, all_tiles_bytes(product, tile_m, scale_groups))}};
    clg_dispatch *dispatch = add_dispatch(plan, facts, acts, &tiles);
    dispatch->launch.params.activations.matrix_rows = (int)product->m;
    clg_define_int(dispatch, "TILE_M", tile_m);
    clg_define_int(dispatch, "A_SCALE_GROUPS", scale_groups);
    clg_define_int(dispatch, "CODE_BITS", acts->w->code_bits);
    return tiles.values.data;
}

bool clg_can_fuse_quantizer(const clg_product *product, int tile_m)
{
    const clg_activations *acts = product->activations;
    if (!acts || product->m != clg_token_count(acts) || product->m > tile_m || tile_m > WARPGROUP_SIZE)
        return false;
    const int64_t pieces = block_of(acts) / PIECE_K;
    const bool has_one_stride =
        acts->x.info.rank <= 2 || clg_check_row_major(&acts->x.info, "", NULL) == CLG_OK;
    return has_one_stride && clg_is_symmetric(acts) && has_whole_pieces(acts, true) &&
           (blocks_of(acts) == 1 || (pieces <= WARP && (pieces & (pieces - 1)) == 0));
}

clg_ref clg_fuse_quantizer(clg_plan *plan, clg_product *product, int tile_m, int scale_groups)
{
    const clg_tensor *x = &product->activations->x;
    require_aligned_vectors(plan, product->activations);
    product->a.elements.data = x->data;
    product->a.mn_stride =
        x->info.rank == 2 ? x->info.strides_bytes[0] : product->k * clg_item_bytes(x->info.dtype);
    clg_ref tiles =
        clg_reserve_workspace(plan, FUSED_HEADER_BYTES + all_tiles_bytes(product, tile_m, scale_groups));
    if (!scale_groups) product->a.scales = (clg_ref){tiles.slot, tiles.offset_bytes + FUSED_SCALES_AT};
    tiles.offset_bytes += FUSED_HEADER_BYTES;
    return tiles;
}

void clg_define_fused_quantizer(clg_dispatch *dispatch, const clg_device_facts *facts,
                                const clg_activations *acts)
{
    clg_launch *launch = &dispatch->launch;
    launch->takes_epoch = true;
    launch->is_divisible = false;
    launch->params.matmul.quantizing_groups = (int)clg_min(launch->groups, facts->info.compute_units);
    launch->params.matmul.largest_level = largest_level(acts->format);
    clg_define_type(dispatch, "X_T", acts->x.info.dtype);
    clg_define_int(dispatch, "BLOCK_PIECES", blocks_of(acts) == 1 ? 0 : block_of(acts) / PIECE_K);
    define_activation_codes(dispatch, facts, acts->format->dtype);
}
