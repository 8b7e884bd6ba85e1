/* Launching rows.cl. */
#include "plan/product/values.h"
#include "plan/quant/weights.h"

static const clg_kernel_source rows_source = {
    "prepare_rows",
    {"quant/common.cl", "formats/levels.cl", "quant/codec.cl", "quant/dot_step.cl", "quant/rows.cl"},
    false};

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

static clg_tensor reserve_dot_steps(clg_plan *plan, const clg_tensor_info *x, int step_terms)
{
    const int last = x->rank - 1;
    clg_tensor_info words = *x;
    words.shape[last] = clg_ceil_div(x->shape[last], step_terms) * (step_terms / 4 + 2);
    clg_tensor steps = clg_reserve_tensor(plan, CLG_FLOAT32, &words);
    steps.info.shape[last] = x->shape[last];
    return steps;
}

clg_quantized clg_plan_rows(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *x,
                            const clg_rows_job *job)
{
    static const clg_format unused = {.dtype = CLG_INT8};
    const clg_format *codec = job->format ? job->format : &unused;
    const clg_batches batches = clg_batches_of(&x->info);
    const clg_matrix matrix = clg_matrix_of(x, false, &batches);
    const int64_t rows = clg_mul(matrix.lines, clg_batch_count(&batches));
    const int64_t block = job->block ? clg_min(job->block, matrix.depth) : matrix.depth,
                  blocks = clg_ceil_div(matrix.depth, block);
    rows_params params = {
        .batch =
            clg_map_batches(plan, &batches, (const int64_t *[BATCH_TENSORS]){matrix.elements.batch_strides}),
        .codec = clg_codec_of(codec),
        .row_stride = matrix.line_stride,
        .term_stride = matrix.depth_stride,
        .m = (int)matrix.lines,
        .k = (int)matrix.depth,
        .block = (int)block,
        .blocks = (int)blocks};
    if (job->block)
        params.largest_level =
            clg_is_float(codec->dtype) ? (float)clg_largest_level(codec) : (float)clg_format_max(codec);
    store_inputs(plan, job, &params);

    const clg_dtype dtype = job->writes_codes ? codec->dtype : float_dtype(facts, job, x->info.dtype, blocks);
    const bool normalizes =
        !job->writes_codes && (job->format || job->scale->data) && clg_has_short_range(dtype);
    const int step_terms = job->dots_with ? clg_dot_step_terms(job->dots_with) : 0;
    clg_quantized result = {.values = step_terms ? reserve_dot_steps(plan, &x->info, step_terms)
                                                 : clg_reserve_tensor(plan, dtype, &x->info)};
    if (job->writes_codes) result.format = *codec;
    if (job->writes_codes || normalizes)
        result.scales =
            clg_reserve_workspace(plan, clg_mul(clg_mul(rows, normalizes ? 1 : blocks), sizeof(float)));

    const int64_t items =
        clg_mul(clg_mul(rows, clg_ceil_div(blocks, ROW_BLOCKS)), clg_default_group_size(facts));
    clg_dispatch *dispatch =
        clg_add_quant_dispatch(plan, facts, &rows_source, items, x->data, &result, result.values.data);
    params.codec.codebook_at = clg_define_levels(plan, dispatch, codec, 8);
    dispatch->launch.params.rows = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_define_type(dispatch, "SRC_T", x->info.dtype);
    clg_define_type(dispatch, "DST_T", dtype);
    clg_define_type(dispatch, "REAL_T", dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32);
    clg_define_int(dispatch, "QUANTIZES", job->format != NULL);
    clg_define_int(dispatch, "WRITES_CODES", job->writes_codes);
    clg_define_int(dispatch, "NORMALIZES", normalizes);
    clg_define_int(dispatch, "STEP_TERMS", step_terms);
    if (step_terms) clg_define_int(dispatch, "CODE_BITS", job->dots_with->code_bits);
    return result;
}
