#include "ops/methods/steps.h"

#include <math.h>
#include <stdio.h>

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

clg_status clg_update(clg_job *job, const clg_update_args *args)
{
    const clg_view *dst = &args->dst;
    clg_kernel *known =
        args->known ? &args->known->of_size[clg_ceil_log2(args->a.columns)] : &(clg_kernel){0};
    clg_update_desc desc = {tensor_in(CLG_SLOT_A, args->a, dst),
                            tensor_in(CLG_SLOT_B, args->b, dst),
                            tensor_in(CLG_SLOT_DST, *dst, dst),
                            args->alpha,
                            args->beta,
                            args->precision};
    if (known->name[0])
        snprintf(desc.kernel.name, sizeof desc.kernel.name, "%.*s/1", (int)sizeof known->name - 3,
                 known->name);
    CLG_TRY(run_step(
        job, &clg_update_planner, &desc,
        (clg_span[CLG_SLOT_COUNT]){
            [CLG_SLOT_A] = args->a.memory, [CLG_SLOT_B] = args->b.memory, [CLG_SLOT_DST] = dst->memory}));
    if (!clg_runs_serially(job)) *known = job->last_kernel;
    return CLG_OK;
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

/* Hoare's selection. No value before that place is then greater, and none after it is less. */
static double select_place(double *values, int64_t count, int64_t place)
{
    for (int64_t first = 0, last = count - 1; first < last;) {
        const double pivot = values[place];
        int64_t low = first, high = last;
        while (low <= high) {
            while (values[low] < pivot) low++;
            while (values[high] > pivot) high--;
            if (low > high) break;
            const double moved = values[low];
            values[low++] = values[high], values[high--] = moved;
        }
        if (high < place) first = low;
        if (place < low) last = high;
    }
    return values[place];
}

clg_status clg_median(clg_job *job, const double *values, int64_t count, double *median)
{
    double *positive;
    int64_t kept = 0;
    CLG_TRY(CLG_TAKE_ARRAY(job, count, &positive));
    for (int64_t i = 0; i < count; i++)
        if (values[i] > 0) positive[kept++] = values[i];

    *median = kept ? select_place(positive, kept, kept / 2) : 1;
    return CLG_OK;
}

clg_status clg_revive(clg_job *job, double *sizes, int64_t count)
{
    double median;
    CLG_TRY(clg_median(job, sizes, count, &median));
    for (int64_t i = 0; i < count; i++) sizes[i] = sizes[i] > 0 ? fmax(sizes[i], median / 50) : median;
    return CLG_OK;
}
