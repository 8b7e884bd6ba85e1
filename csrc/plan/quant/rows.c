/* Launching rows.cl. */
#include "plan/product/values.h"
#include "plan/quant/quantized.h"

static const clg_kernel_source rows_source = {
    "prepare_rows", {"quant/common.cl", "formats/levels.cl", "quant/codec.cl", "quant/rows.cl"}, false};

/* On a GPU, a block of this many terms is worth a work-group. */
enum { TEAM_TERMS = 256 };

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

/* Floats keep their dtype if a product can be rounded to it. float16 lacks the range for a quotient. */
static int choose_form(const clg_rows_job *job, clg_dtype x, clg_dtype *dtype)
{
    *dtype = job->format ? job->format->dtype : clg_traits_of(x)->is_result ? x : CLG_FLOAT32;
    if (job->format) return ROWS_ARE_QUANTIZED;
    return job->scale->data && clg_has_short_range(*dtype) ? ROWS_ARE_NORMALIZED : ROWS_STAY_FLOATS;
}

clg_quantized clg_plan_rows(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *x,
                            const clg_rows_job *job)
{
    static const clg_format unused = {.dtype = CLG_INT8};
    const clg_format *codec = job->format ? job->format : &unused;
    const clg_batches batches = clg_batches_of(&x->info);
    const clg_matrix matrix = clg_matrix_of(x, false, &batches);
    const int64_t block = job->block ? clg_min(job->block, matrix.depth) : matrix.depth;
    clg_dtype dtype;
    const int form = choose_form(job, x->info.dtype, &dtype);
    rows_params params = {
        .batch =
            clg_map_batches(plan, &batches, (const int64_t *[BATCH_TENSORS]){matrix.elements.batch_strides}),
        .codec = clg_codec_of(codec),
        .row_stride = matrix.line_stride,
        .term_stride = matrix.depth_stride,
        .rows = clg_mul(matrix.lines, clg_batch_count(&batches)),
        .m = (int)matrix.lines,
        .k = (int)matrix.depth,
        .block = (int)block,
        .blocks = (int)clg_ceil_div(matrix.depth, block)};
    if (job->block)
        params.largest_level =
            clg_is_float(dtype) ? (float)clg_largest_level(codec) : (float)clg_format_max(codec);
    store_inputs(plan, job, &params);

    const int64_t blocks = clg_mul(params.rows, params.blocks);
    clg_quantized rows = {.values = clg_reserve_tensor(plan, dtype, &x->info)};
    if (form != ROWS_STAY_FLOATS) rows.scales = clg_reserve_workspace(plan, clg_mul(blocks, sizeof(float)));
    if (job->format) {
        rows.format = *job->format;
        rows.format.granularity = CLG_PER_BLOCK, rows.format.axis = -1, rows.format.block = block;
        rows.format.scale_dtype = CLG_FLOAT32, rows.format.scale = 1;
    }

    const int team = block >= TEAM_TERMS ? clg_default_group_size(facts) : 1;
    clg_dispatch *dispatch = clg_add_quant_dispatch(plan, facts, &rows_source, clg_mul(blocks, team), x->data,
                                                    &rows, rows.values.data);
    params.codec.codebook_at = clg_define_levels(plan, dispatch, codec, 8);
    dispatch->launch.params.rows = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_define_type(dispatch, "SRC_T", x->info.dtype);
    clg_define_type(dispatch, "DST_T", dtype);
    clg_define_type(dispatch, "REAL_T", dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32);
    clg_define_int(dispatch, "ROWS", form);
    clg_define_int(dispatch, "TEAM", team);
    return rows;
}
