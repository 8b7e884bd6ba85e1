/* What the errors E of quantized weights cost: the sum of (H @ E) * (E @ G), for the statistics' Gram
 * matrices. */
#include <inttypes.h>

#include "ops/methods/statistics.h"
#include "plan/operand/matrix.h"

static clg_status check_weights(const clg_totals *totals, const clg_tensor_info *w, bool needs_hessian,
                                clg_error *err)
{
    CLG_TRY(clg_tensor_check(w, "the weight", err));
    if (w->rank != 2 || w->shape[0] != totals->k)
        return clg_fail(err, CLG_INVALID,
                        "the weight has shape %s, but the statistics are of %" PRId64
                        " inputs; a weight is (K, N), so transpose PyTorch's",
                        CLG_SHAPE(w), totals->k);
    if (totals->n && w->shape[1] != totals->n)
        return clg_fail(err, CLG_INVALID,
                        "the weight has shape %s, but the statistics have gradients of %" PRId64 " outputs",
                        CLG_SHAPE(w), totals->n);
    if (totals->k && !totals->samples) return clg_fail(err, CLG_INVALID, "the statistics hold no samples");
    if (needs_hessian && !totals->has_hessian)
        return clg_fail(err, CLG_INVALID, "the statistics have no Hessian, so they serve only SmoothQuant");
    return clg_check_dimension(w->shape[1], "N", err);
}

clg_status clg_open_layer(clg_job *job, const clg_statistics *statistics, const clg_array *w,
                          bool needs_hessian, clg_layer *layer)
{
    clg_array stored = *w;
    float peak;
    *layer = (clg_layer){statistics, {w->info}};
    CLG_TRY(clg_check_statistics(statistics, w, "the weight", job->err));
    CLG_TRY(check_weights(&statistics->totals, &w->info, needs_hessian, job->err));
    if (!clg_is_row_major(&w->info)) stored.info = clg_transposed(&w->info);
    CLG_TRY(clg_open_reals(&stored, &layer->w.span, job->err));
    if (!w->ctx) CLG_TRY(clg_lend(job, layer->w.span, &layer->w.span));
    CLG_TRY(clg_find_peak(job, &layer->w, &peak));
    if (!isfinite(peak))
        return clg_fail(job->err, CLG_INVALID,
                        "the weight holds NaN, or a value that is infinite in float32");
    layer->unit = clg_unit_for(peak);
    return CLG_OK;
}

clg_layer clg_sample_columns(const clg_layer *layer, int64_t count)
{
    /* The loss of a column with fewer inputs is too much a matter of chance. */
    enum { FEWEST_INPUTS = 512 };
    clg_layer sample = *layer;
    clg_tensor_info *info = &sample.w.info;
    if (info->shape[0] < FEWEST_INPUTS || info->shape[1] <= count) return sample;
    sample.sample_step = info->shape[1] / count;
    info->shape[1] = count, info->strides_bytes[1] *= sample.sample_step;
    return sample;
}

static plain_strides strides_of(const clg_tensor_info *info)
{
    const int64_t bytes = clg_item_bytes(info->dtype);
    return (plain_strides){info->strides_bytes[0] / bytes, info->strides_bytes[1] / bytes};
}

static clg_status dequantize(clg_job *job, const clg_qtensor *q, clg_reals *reals)
{
    const clg_tensor_info *values = &clg_base_of(q)->described.info.values;
    const clg_tensor_info stored = clg_tensor_dense(CLG_FLOAT32, 2, values->shape);
    clg_qtensor *copy = NULL;
    reals->info = q->info.is_transposed ? clg_transposed(&stored) : stored;
    CLG_TRY(clg_take_scratch(job, (int64_t)clg_tensor_extent_bytes(&stored), &reals->span));
    if (!q->info.ctx) CLG_TRY(clg_copy_qtensor(job, q, &copy));
    const clg_status status =
        clg_dequantize(copy ? copy : q, &(clg_array){reals->info, NULL, job->ctx, reals->span}, job->err);
    clg_qtensor_release(copy);
    return status;
}

/* Without a product by G, the factors of the columns stand for its diagonal. */
static clg_status find_errors(clg_job *job, const clg_layer *layer, const clg_qtensor *q, bool takes_diagonal,
                              clg_view errors)
{
    const clg_reals *w = &layer->w;
    const int64_t n = w->info.shape[1];
    clg_reals rounded;
    clg_span sent;
    float *factors;
    CLG_TRY(CLG_TAKE_ARRAY(job, n, &factors));
    for (int64_t i = 0; i < n; i++) {
        const clg_statistics *statistics = layer->statistics;
        const int64_t output = i * clg_max(layer->sample_step, 1);
        factors[i] =
            takes_diagonal
                ? (float)sqrt(clg_output_energies(statistics)[output] / (double)statistics->totals.samples)
                : 1;
    }
    CLG_TRY(clg_send(job, clg_host_span(factors, (size_t)n * sizeof *factors), &sent));
    CLG_TRY(dequantize(job, q, &rounded));
    if (rounded.info.shape[1] > n) rounded.info.strides_bytes[1] *= layer->sample_step;
    const clg_method_desc desc = {CLG_FIND_ERRORS,
                                  errors.rows,
                                  errors.columns,
                                  {errors.memory, rounded.span, w->span, sent},
                                  w->info.dtype,
                                  .params.errors = {.rounded = strides_of(&rounded.info),
                                                    .weights = strides_of(&w->info),

                                                    .factor = 1 / layer->unit}};
    return clg_run_method_kernel(job, &desc);
}

static clg_status weigh_errors(clg_job *job, const clg_statistics *statistics, clg_view errors,
                               clg_span gradients, double *sum)
{
    enum { WIDEST_WHOLE = 512 };
    const int64_t k = errors.rows, n = errors.columns,
                  strip = n > WIDEST_WHOLE ? clg_round_up(clg_ceil_div(k, 4), PANEL) : k;
    clg_view left, right = {0};
    double *rows;
    CLG_TRY(CLG_TAKE_ARRAY(job, k, &rows));
    CLG_TRY(clg_take_matrix(job, strip, n, &left));
    if (gradients.mem) CLG_TRY(clg_take_matrix(job, strip, n, &right));
    for (int64_t start = 0; start < k; start += strip) {
        const int64_t stop = clg_min(start + strip, k);
        const clg_view own = clg_rows_of(errors, start, stop);
        const clg_tensor_info info = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){own.rows, n});
        left.rows = right.rows = own.rows;
        CLG_TRY(clg_update(
            job, &(clg_update_args){clg_rows_of(clg_view_of(statistics->hessian, k, k), start, stop), errors,
                                    left, 1, 0, CLG_HIGH}));
        if (gradients.mem)
            CLG_TRY(clg_update(job, &(clg_update_args){own, clg_view_of(gradients, n, n), right,
                                                       1 / (double)statistics->totals.samples, 0, CLG_HIGH}));
        CLG_TRY(
            clg_dot_rows(job, &info, left.memory, clg_span_of(gradients.mem ? right : own), 1, rows + start));
    }
    for (int64_t row = 0; row < k; row++) *sum += rows[row];
    return CLG_OK;
}

static clg_status measure_loss(clg_job *job, const clg_layer *layer, const clg_qtensor *q, double *loss)
{
    const clg_statistics *statistics = layer->statistics;
    const clg_totals *totals = &statistics->totals;
    const clg_span gradients = layer->sample_step ? (clg_span){0} : statistics->gradients;
    clg_job inner = clg_inner_job(job);
    clg_view errors;
    double sum = 0, trace = 0;
    *loss = 0;
    if (!layer->w.span.size_bytes || totals->weights == 0) return CLG_OK;
    CLG_TRY(clg_take_matrix(job, totals->k, layer->w.info.shape[1], &errors));
    CLG_TRY(clg_end_job(&inner, find_errors(&inner, layer, q, totals->n && !gradients.mem, errors), NULL));
    CLG_TRY(weigh_errors(job, statistics, errors, gradients, &sum));
    *loss = sum < 0 ? 0 : ldexp(sum, 2 * (int)totals->exponent) * layer->unit * layer->unit / totals->weights;
    /* H and G give the directions. The gradients' size is their mean energy, without the tempering. */
    for (int64_t n = 0; n < totals->n; n++) trace += clg_output_energies(statistics)[n];
    if (totals->n) *loss *= totals->gradient_energy / trace / 2;
    return CLG_OK;
}

clg_status clg_measure_loss(clg_job *job, const clg_layer *layer, const clg_qtensor *q, double *loss)
{
    clg_job inner = clg_inner_job(job);
    return clg_end_job(&inner, measure_loss(&inner, layer, q, loss), NULL);
}

static clg_status loss_of(clg_job *job, const clg_statistics *statistics, const clg_array *w,
                          const clg_qtensor *q, double *loss)
{
    clg_layer layer;
    CLG_TRY(clg_open_layer(job, statistics, w, true, &layer));
    CLG_TRY(
        clg_check_statistics(statistics, &(clg_array){.ctx = q->info.ctx}, "the quantized array", job->err));
    if (clg_same_shape(&q->info.values, &w->info)) return measure_loss(job, &layer, q, loss);
    return clg_fail(job->err, CLG_INVALID, "the quantized array has shape %s, but the weight has %s",
                    CLG_SHAPE(&q->info.values), CLG_SHAPE(&w->info));
}

clg_status clg_statistics_loss(const clg_statistics *statistics, const clg_array *w, const clg_qtensor *q,
                               const clg_interrupt *interrupt, double *loss, clg_error *err)
{
    clg_job job = {statistics->ctx, err, interrupt ? *interrupt : (clg_interrupt){0}};
    return clg_end_job(&job, loss_of(&job, statistics, w, q, loss), "loss");
}
