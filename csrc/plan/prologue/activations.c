/* Launching activations.cl, or having the product do its work. */
#include "plan/prologue/activations.h"

#include "plan/operand/values.h"

#define CODEC_FILES                                                                                          \
    "portable/prologue/quant_arguments.cl", "formats/levels.cl", "common/quotient.cl", "formats/codec.cl",   \
        "operand/activation_codes.cl"
static const clg_kernel_source rows_source = {
    "prepare_rows", {CODEC_FILES, "operand/q8_block.cl", "portable/prologue/activations.cl"}, false};
static const clg_kernel_source tiles_source = {
    "prepare_rows", {CODEC_FILES, "operand/activation_tiles.cl", "portable/prologue/activations.cl"}, false};

enum { RUN_TERMS = 8, PIECE_TERMS = 32, CODE_TILE_TERMS = 128, WARP = 32, TEAM_SIZE = 128 };

static int64_t source_term(const clg_rows_job *job, int64_t k)
{
    return job->order->data ? (int64_t)clg_value_at(job->order, k) : k;
}

static void store_inputs(clg_plan *plan, const clg_rows_job *job, rows_params *params)
{
    const int64_t bytes = params->k * (int64_t)sizeof(float);
    params->divisors_at = params->order_at = -1;
    int32_t *order = job->order->data ? clg_reserve_constants(plan, bytes, &params->order_at) : NULL;
    for (int k = 0; order && k < params->k; k++) order[k] = (int32_t)source_term(job, k);
    float *divisors = job->scale->data ? clg_reserve_constants(plan, bytes, &params->divisors_at) : NULL;
    for (int k = 0; divisors && k < params->k; k++)
        divisors[k] = (float)clg_value_at(job->scale, source_term(job, k));
}

/* Floats keep their dtype if a product can be rounded to it. Those that quantized values stand for have more
 * digits than x, so they are rounded to its dtype only where that puts them on tensor cores. */
static clg_dtype float_dtype(const clg_device_facts *facts, const clg_rows_job *job, clg_dtype x,
                             int64_t blocks)
{
    if (!job->format) return clg_traits_of(x)->is_result ? x : CLG_FLOAT32;
    return clg_has_tensor_cores_for(facts, x) && job->block && blocks <= ROW_BLOCKS ? x : CLG_FLOAT32;
}

static int64_t depth_of(const clg_rows_job *job) { return job->x.info.shape[job->x.info.rank - 1]; }
static int64_t block_of(const clg_rows_job *job)
{
    return job->block ? clg_min(job->block, depth_of(job)) : depth_of(job);
}
static int64_t blocks_of(const clg_rows_job *job) { return clg_ceil_div(depth_of(job), block_of(job)); }

int64_t clg_rows_of(const clg_rows_job *job)
{
    const clg_batches batches = clg_batches_of(&job->x.info);
    return clg_mul(clg_matrix_shape_of(&job->x.info, false).lines, clg_batch_count(&batches));
}

static float largest_level(const clg_format *format)
{
    return clg_is_float(format->dtype) ? (float)clg_largest_level(format) : (float)clg_format_max(format);
}

bool clg_is_symmetric(const clg_rows_job *job)
{
    return job->block && clg_byte_arithmetic(job->format) &&
           clg_codec_of(job->format).rounding == ROUNDS_TO_EVEN;
}

/* Whether x is read as it lies, in whole pieces. */
static bool has_whole_pieces(const clg_rows_job *job, bool needs_alignment)
{
    const clg_batches batches = clg_batches_of(&job->x.info);
    const clg_matrix matrix = clg_matrix_of(&job->x, false, &batches);
    int64_t strides = matrix.line_stride;
    for (int d = 0; d < batches.rank; d++) strides |= matrix.elements.batch_strides[d];
    return (matrix.depth | block_of(job)) % PIECE_TERMS == 0 && matrix.depth_stride == 1 &&
           (!needs_alignment || strides % RUN_TERMS == 0) && !job->order->data && !job->scale->data;
}

static void require_aligned_runs(clg_plan *plan, const clg_rows_job *job)
{
    clg_require_alignment(plan, job->x.data, RUN_TERMS * clg_item_bytes(job->x.info.dtype));
}

static void define_row_codes(clg_dispatch *dispatch, const clg_device_facts *facts, clg_dtype dtype)
{
    clg_define_type(dispatch, "CODE_T", dtype);
    clg_define_int(dispatch, "CODES_ARE_FLOATS", clg_is_float(dtype));
    clg_define_int(dispatch, "CONVERTS_TO_E4M3",
                   dtype == CLG_FLOAT8_E4M3FN && facts->capabilities & CLG_CAP_WGMMA);
}

/* `result` gives the dtype that is written, where it goes, and the place of any scales. */
static clg_dispatch *add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_rows_job *job,
                                  const clg_quantized *result)
{
    static const clg_format unused = {.dtype = CLG_INT8};
    const clg_format *codec = job->format ? job->format : &unused;
    const clg_batches batches = clg_batches_of(&job->x.info);
    const clg_matrix matrix = clg_matrix_of(&job->x, false, &batches);
    rows_params params = {
        .batch =
            clg_map_batches(plan, &batches, (const int64_t *[BATCH_TENSORS]){matrix.elements.batch_strides}),
        .codec = clg_codec_of(codec),
        .row_stride = matrix.line_stride,
        .term_stride = matrix.depth_stride,
        .m = (int)matrix.lines,
        .k = (int)matrix.depth,
        .block = (int)block_of(job),
        .blocks = (int)blocks_of(job),
        .largest_level = job->block ? largest_level(codec) : 0};
    store_inputs(plan, job, &params);

    const int64_t items = clg_mul(clg_mul(clg_rows_of(job), clg_ceil_div(params.blocks, ROW_BLOCKS)),
                                  clg_default_group_size(facts));
    clg_dispatch *dispatch =
        clg_add_quant_dispatch(plan, facts, job->form == ROWS_OF_CODE_TILES ? &tiles_source : &rows_source,
                               items, job->x.data, result, result->values.data);
    params.codec.codebook_at = clg_define_levels(plan, dispatch, codec, RUN_TERMS);
    dispatch->launch.params.rows = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_allow_parts(&dispatch->launch, offsetof(rows_params, first_group));
    const bool needs_alignment = !facts->target->is_serial, gathers = !has_whole_pieces(job, needs_alignment),
               is_symmetric = clg_is_symmetric(job);
    if (needs_alignment && !gathers) require_aligned_runs(plan, job);
    const clg_dtype dtype = result->values.info.dtype;
    clg_define_type(dispatch, "SRC_T", job->x.info.dtype);
    clg_define_type(dispatch, "DST_T", dtype);
    clg_define_type(dispatch, "REAL_T", dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32);
    clg_define_int(dispatch, "GATHERS", gathers);
    clg_define_int(dispatch, "QUANTIZES", job->format != NULL);
    clg_define_int(dispatch, "IS_SYMMETRIC", is_symmetric);
    clg_define_int(dispatch, "ROWS_FORM", job->form);
    clg_define_int(dispatch, "NORMALIZES", job->form == ROWS_OF_FLOATS && result->scales.slot);
    define_row_codes(dispatch, facts, is_symmetric ? codec->dtype : CLG_INT8);
    return dispatch;
}

static clg_ref reserve_row_scales(clg_plan *plan, const clg_rows_job *job)
{
    return clg_reserve_workspace(plan, clg_mul(clg_rows_of(job), sizeof(float)));
}

clg_quantized clg_plan_rows(clg_plan *plan, const clg_device_facts *facts, const clg_rows_job *job)
{
    const clg_tensor_info *x = &job->x.info;
    const clg_dtype dtype = float_dtype(facts, job, x->dtype, blocks_of(job));
    clg_quantized floats = {.values = clg_reserve_tensor(plan, dtype, x)};
    if ((job->format || job->scale->data) && clg_has_short_range(dtype))
        floats.scales = reserve_row_scales(plan, job);
    add_dispatch(plan, facts, job, &floats);
    return floats;
}

void clg_plan_row_codes(clg_plan *plan, const clg_device_facts *facts, clg_product *product)
{
    const clg_rows_job *job = product->rows;
    const clg_quantized codes = {.values = clg_reserve_tensor(plan, job->format->dtype, &job->x.info),
                                 .scales = reserve_row_scales(plan, job)};
    add_dispatch(plan, facts, job, &codes);
    product->a.elements.data = codes.values.data;
    product->a.scales = codes.scales;
}

static int64_t steps_bytes(int64_t k, int terms)
{
    return clg_ceil_div(k, terms) * (terms + 2 * (int64_t)sizeof(float));
}

int64_t clg_dot_row_bytes(const clg_weights *w) { return steps_bytes(w->k, clg_dot_step_terms(w)); }

void clg_plan_dot_steps(clg_plan *plan, const clg_device_facts *facts, clg_product *product, int step_terms)
{
    const clg_rows_job *job = product->rows;
    const int64_t row_bytes = steps_bytes(product->k, step_terms),
                  row_floats = row_bytes / (int64_t)sizeof(float);
    const clg_quantized steps = {
        .values = {{CLG_FLOAT32}, clg_reserve_workspace(plan, clg_mul(clg_rows_of(job), row_bytes))}};
    clg_dispatch *dispatch = add_dispatch(plan, facts, job, &steps);
    clg_define_int(dispatch, "STEP_TERMS", step_terms);
    clg_define_int(dispatch, "CODE_BITS", job->w->code_bits);
    clg_matrix *a = &product->a;
    a->dtype = CLG_FLOAT32;
    a->elements.data = steps.values.data;
    a->line_stride = row_floats;
    for (int d = 0; d < product->batches.rank; d++)
        a->elements.batch_strides[d] = a->elements.batch_strides[d] / product->k * row_floats;
}

int64_t clg_code_tile_bytes(int tile_m, int spans)
{
    return (int64_t)tile_m * CODE_TILE_TERMS + clg_round_up(spans * tile_m * (int64_t)sizeof(float), 128);
}

static int64_t all_tiles_bytes(const clg_product *product, int tile_m, int spans)
{
    const int64_t tile_rows = clg_mul(clg_ceil_div(product->m, tile_m), clg_batch_count(&product->batches));
    return clg_mul(tile_rows, clg_ceil_div(product->k, CODE_TILE_TERMS) * clg_code_tile_bytes(tile_m, spans));
}

clg_ref clg_plan_code_tiles(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                            int tile_m, int spans)
{
    const clg_rows_job *job = product->rows;
    const clg_quantized tiles = {
        .values = {{job->format->dtype},
                   clg_reserve_workspace(plan, all_tiles_bytes(product, tile_m, spans))}};
    clg_dispatch *dispatch = add_dispatch(plan, facts, job, &tiles);
    dispatch->launch.params.rows.matrix_rows = (int)product->m;
    clg_define_int(dispatch, "TILE_M", tile_m);
    clg_define_int(dispatch, "CODE_SPANS", spans);
    clg_define_int(dispatch, "CODE_BITS", job->w->code_bits);
    return tiles.values.data;
}

bool clg_can_fuse_rows(const clg_product *product, int tile_m)
{
    const clg_rows_job *job = product->rows;
    if (!job || product->m != clg_rows_of(job) || product->m > tile_m || tile_m > TEAM_SIZE) return false;
    const int64_t pieces = block_of(job) / PIECE_TERMS;
    const bool has_one_stride =
        job->x.info.rank <= 2 || clg_check_row_major(&job->x.info, "", NULL) == CLG_OK;
    return has_one_stride && clg_is_symmetric(job) && has_whole_pieces(job, true) &&
           (blocks_of(job) == 1 || (pieces <= WARP && (pieces & (pieces - 1)) == 0));
}

clg_ref clg_fuse_rows(clg_plan *plan, clg_product *product, int tile_m, int spans)
{
    const clg_tensor *x = &product->rows->x;
    require_aligned_runs(plan, product->rows);
    product->a.elements.data = x->data;
    product->a.line_stride =
        x->info.rank == 2 ? x->info.strides_bytes[0] : product->k * clg_item_bytes(x->info.dtype);
    clg_ref tiles = clg_reserve_workspace(plan, FUSED_HEADER_BYTES + all_tiles_bytes(product, tile_m, spans));
    if (!spans) product->a.scales = (clg_ref){tiles.slot, tiles.offset_bytes + FUSED_SCALES_AT};
    tiles.offset_bytes += FUSED_HEADER_BYTES;
    return tiles;
}

void clg_define_fused_rows(clg_dispatch *dispatch, const clg_device_facts *facts, const clg_rows_job *job)
{
    clg_launch *launch = &dispatch->launch;
    launch->takes_ticket = true;
    launch->is_divisible = false;
    launch->params.matmul.quantizing_groups = (int)clg_min(launch->groups, facts->info.compute_units);
    launch->params.matmul.largest_level = largest_level(job->format);
    clg_define_type(dispatch, "X_T", job->x.info.dtype);
    clg_define_int(dispatch, "BLOCK_PIECES", blocks_of(job) == 1 ? 0 : block_of(job) / PIECE_TERMS);
    define_row_codes(dispatch, facts, job->format->dtype);
}
