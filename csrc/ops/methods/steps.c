#include "ops/methods/steps.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/context.h"

static clg_tensor_info info_of(clg_view view)
{
    return (clg_tensor_info){CLG_FLOAT32,
                             2,
                             {view.rows, view.columns},
                             {view.down * (int64_t)sizeof(float), view.across * (int64_t)sizeof(float)}};
}

clg_span clg_span_of(clg_view view)
{
    const clg_tensor_info info = info_of(view);
    return clg_subspan(view.memory, view.first * (int64_t)sizeof(float),
                       (int64_t)clg_tensor_extent_bytes(&info));
}

clg_status clg_take_matrix(clg_job *job, int64_t rows, int64_t columns, clg_view *view)
{
    *view = clg_view_of((clg_span){0}, rows, columns);
    return clg_take_scratch(job, clg_mul(clg_mul(rows, columns), sizeof(float)), &view->memory);
}

bool clg_runs_serially(const clg_job *job) { return job->ctx->device.facts.target->is_serial; }

/* The steps are many and short, so the queue is kept short enough to be left at an interruption. */
static clg_status run_step(clg_job *job, const clg_planner *planner, const void *desc,
                           const clg_span *in_slot)
{
    if (job->interrupt.is_wanted && clg_context_is_busy(job->ctx)) {
        CLG_TRY(clg_context_finish(job->ctx, job->err));
        CLG_TRY(clg_ask_to_stop(&job->interrupt, job->err));
    }
    return clg_run_step(
        job, planner, desc,
        (clg_run_args){.a = in_slot[CLG_SLOT_A], .b = in_slot[CLG_SLOT_B], .dst = in_slot[CLG_SLOT_DST]},
        (clg_parameters){in_slot[CLG_SLOT_SCALES], in_slot[CLG_SLOT_ZERO_POINTS], in_slot[CLG_SLOT_OFFSETS]});
}

static clg_tensor tensor_in(clg_slot slot, clg_view view, const clg_view *dst)
{
    return (clg_tensor){
        info_of(view),
        {view.memory.mem == dst->memory.mem ? CLG_SLOT_DST : slot, view.first * (int64_t)sizeof(float)}};
}

clg_status clg_update(clg_job *job, clg_view a, clg_view b, clg_view dst, double alpha, double beta,
                      clg_precision precision)
{
    const clg_update_desc desc = {tensor_in(CLG_SLOT_A, a, &dst),
                                  tensor_in(CLG_SLOT_B, b, &dst),
                                  tensor_in(CLG_SLOT_DST, dst, &dst),
                                  alpha,
                                  beta,
                                  precision};
    return run_step(job, &clg_update_planner, &desc,
                    (clg_span[CLG_SLOT_COUNT]){
                        [CLG_SLOT_A] = a.memory, [CLG_SLOT_B] = b.memory, [CLG_SLOT_DST] = dst.memory});
}

clg_status clg_run_method_kernel(clg_job *job, const clg_method_desc *desc)
{
    clg_span in_slot[CLG_SLOT_COUNT] = {0};
    for (int i = 0; i < CLG_COUNT(desc->buffers); i++) in_slot[clg_method_slots[i]] = desc->buffers[i];
    return run_step(job, &clg_method_planner, desc, in_slot);
}

static clg_status dot_rows(clg_job *job, const clg_tensor_info *info, clg_span a, clg_span b, float factor,
                           double *sums)
{
    clg_view pieces;
    const float *found;
    CLG_TRY(clg_take_matrix(job, info->shape[0], clg_ceil_div(info->shape[1], DOT_PIECE), &pieces));
    const clg_method_desc desc = {
        CLG_DOT_ROWS,          pieces.rows, pieces.columns,
        {pieces.memory, a, b}, info->dtype, .params.matrix = {.width = info->shape[1], .factor = factor}};
    CLG_TRY(clg_run_method_kernel(job, &desc));
    CLG_TRY(clg_download(job, pieces.memory, &found));
    for (int64_t row = 0; row < pieces.rows; row++)
        for (int64_t piece = 0; piece < pieces.columns; piece++) sums[row] += *found++;
    return CLG_OK;
}

clg_status clg_dot_rows(clg_job *job, const clg_tensor_info *info, clg_span a, clg_span b, float factor,
                        double *sums)
{
    clg_job inner = clg_inner_job(job);
    return clg_end_job(&inner, dot_rows(&inner, info, a, b, factor, sums), NULL);
}

float clg_unit_for(float magnitude)
{
    return ldexpf(1, (int)clg_clamp(magnitude > 0 ? ilogbf(magnitude) : 0, -126, 126));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

clg_status clg_median(clg_job *job, const double *values, int64_t count, double *median)
{
    double *sorted;
    size_t kept = 0;
    CLG_TRY(CLG_TAKE_ARRAY(job, count, &sorted));
    for (int64_t i = 0; i < count; i++)
        if (values[i] > 0) sorted[kept++] = values[i];
    qsort(sorted, kept, sizeof *sorted, ascending);
    *median = kept ? (sorted[(kept - 1) / 2] + sorted[kept / 2]) / 2 : 1;
    return CLG_OK;
}

clg_status clg_revive(clg_job *job, double *sizes, int64_t count)
{
    double median;
    CLG_TRY(clg_median(job, sizes, count, &median));
    for (int64_t i = 0; i < count; i++) sizes[i] = sizes[i] > 0 ? fmax(sizes[i], median / 50) : median;
    return CLG_OK;
}
