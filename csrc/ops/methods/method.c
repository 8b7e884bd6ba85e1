/* A method from end to end: the input scales, the rounding, and the check that the result is a gain.
 *
 * SmoothQuant (Xiao et al., 2022) and AWQ (Lin et al., 2023) choose the s in
 * x @ w = (x / s) @ (s[:, None] * w). */
#include <float.h>
#include <string.h>

#include "clgemm/calibrate.h"
#include "ops/methods/statistics.h"

typedef struct {
    clg_layer layer;
    int64_t k;
    clg_format format;
    int rotation;
    const float *row_peaks;
    float tensor_scale;
} task;

static clg_status load_weights(clg_job *job, const clg_reals *w, const clg_input_transform *transform,
                               clg_reals *own)
{
    own->info = clg_tensor_dense(CLG_FLOAT32, 2, w->info.shape);
    CLG_TRY(clg_take_scratch(job, (int64_t)clg_tensor_extent_bytes(&own->info), &own->span));
    CLG_TRY(clg_run_step(job, &clg_cast_planner, &(clg_cast_desc){w->info, own->info},
                         (clg_run_args){.a = w->span, .dst = own->span}, (clg_parameters){0}));
    return clg_has_transform(transform) ? clg_apply_transform(job, own, transform, own->span) : CLG_OK;
}

static clg_status round_weights(clg_job *job, const task *self, const float *scales,
                                clg_method_rounding rounding, clg_storage **made)
{
    const clg_statistics *statistics = self->layer.statistics;
    const clg_input_transform transform = {0, scales, self->rotation};
    clg_chosen chosen = {self->format, self->tensor_scale};
    clg_reals w = self->layer.w;
    float *energies = NULL, *correlations = NULL;
    if (!w.span.size_bytes) rounding = CLG_ROUND_TO_NEAREST;
    if (rounding == CLG_CLIP_BY_OUTPUTS) {
        clg_job inner = clg_inner_job(job);
        CLG_TRY(CLG_TAKE_ARRAY(job, self->k, &energies));
        CLG_TRY(CLG_TAKE_ARRAY(job, self->k, &correlations));
        CLG_TRY(clg_end_job(
            &inner, clg_describe_inputs(&inner, statistics, &transform, energies, correlations), NULL));
    }
    if (rounding == CLG_GPTQ || clg_has_transform(&transform) || !clg_is_row_major(&w.info))
        CLG_TRY(load_weights(job, &self->layer.w, &transform, &w));
    CLG_TRY(rounding == CLG_GPTQ ? clg_round_by_gptq(job, statistics, &transform, &w, &chosen)
                                 : clg_choose(job, &w, rounding ? CLG_CLIPS_FINELY : CLG_KEEPS_RANGES,
                                              (clg_importances){energies, correlations}, &chosen));
    return clg_encode_chosen(job, &w, &chosen, &transform, made);
}

static clg_status quantize_layer(clg_job *job, const task *self, const float *scales,
                                 clg_method_rounding rounding, clg_qtensor **out)
{
    clg_job inner = clg_inner_job(job);
    clg_storage *made = NULL;
    const clg_status status = clg_end_job(&inner, round_weights(&inner, self, scales, rounding, &made), NULL);
    return clg_deliver(made, status, out);
}

/* Weights that the format cannot express with those scales are no candidate, and have an infinite loss.
 * `kept` is optional. */
static clg_status try_candidate(clg_job *job, const task *self, const float *scales,
                                clg_method_rounding rounding, clg_qtensor **kept, double *loss)
{
    clg_qtensor *q;
    clg_status status = quantize_layer(job, self, scales, rounding, &q);
    *loss = INFINITY;
    if (status == CLG_INVALID) return CLG_OK;
    if (status == CLG_OK) status = clg_measure_loss(job, &self->layer, q, loss);
    if (kept)
        *kept = q;
    else
        clg_qtensor_release(q);
    return status;
}

/* `columns` is whole super-blocks. */
static task sample_of(const task *self, int64_t columns)
{
    task sample = *self;
    sample.layer = clg_sample_columns(&self->layer, columns);
    return sample;
}

static double centre_of(const double *values, int64_t count)
{
    double least = INFINITY, greatest = 0;
    for (int64_t i = 0; i < count; i++) least = fmin(least, values[i]), greatest = fmax(greatest, values[i]);
    return sqrt(least) * sqrt(greatest);
}

/* Writes float32 scales with which the weights stay finite, there and back. */
static void make_usable(const task *self, double *wanted, float *scales)
{
    const double widest = 0x1p30, largest_half = 65504;
    double peak = 0, least = 1;
    for (int64_t i = 0; i < self->k; i++) {
        wanted[i] = fmin(fmax(wanted[i], 1 / widest), widest);
        if (self->format.scale_dtype == CLG_FLOAT16)
            wanted[i] = fmin(wanted[i], fmax(largest_half / self->row_peaks[i], 1));
        peak = fmax(peak, self->row_peaks[i] * wanted[i]), least = fmin(least, wanted[i]);
    }
    for (int64_t i = 0; i < self->k; i++)
        scales[i] =
            (float)(peak / least > FLT_MAX / 4 ? fmax(fmin(wanted[i], FLT_MAX / 2 / self->row_peaks[i]), 1)
                                               : wanted[i]);
}

/* A statistic of the inputs, once they are divided by the scales so far. */
static clg_status sizes_of_inputs(clg_job *job, const task *self, int array, const float *scales,
                                  double **sizes)
{
    CLG_TRY(CLG_TAKE_ARRAY(job, self->k, sizes));
    for (int64_t i = 0; i < self->k; i++)
        (*sizes)[i] = clg_sums_of(self->layer.statistics, array)[i] / scales[i];
    return clg_revive(job, *sizes, self->k);
}

static clg_status smoothquant(clg_job *job, const task *self, double alpha, const float *before,
                              float *scales)
{
    double *wanted, *row_peaks;
    CLG_TRY(sizes_of_inputs(job, self, COLUMN_PEAKS, before, &wanted));
    CLG_TRY(CLG_TAKE_ARRAY(job, self->k, &row_peaks));
    for (int64_t i = 0; i < self->k; i++) row_peaks[i] = (double)self->row_peaks[i] * before[i];
    CLG_TRY(clg_revive(job, row_peaks, self->k));
    for (int64_t i = 0; i < self->k; i++)
        wanted[i] = before[i] * pow(wanted[i], alpha) / pow(row_peaks[i], 1 - alpha);
    /* A common factor changes nothing, except that a large one pushes float16 scales out of their range. */
    const double centre = centre_of(wanted, self->k);
    for (int64_t i = 0; i < self->k && fabs(log2(centre)) >= 8; i++) wanted[i] /= centre;
    make_usable(self, wanted, scales);
    return CLG_OK;
}

static clg_status awq(clg_job *job, const task *self, double alpha, const float *before, float *scales)
{
    double *wanted;
    CLG_TRY(sizes_of_inputs(job, self, COLUMN_MAGNITUDES, before, &wanted));
    const double centre = centre_of(wanted, self->k);
    for (int64_t i = 0; i < self->k; i++) wanted[i] = before[i] * pow(wanted[i] / centre, alpha);
    make_usable(self, wanted, scales);
    return CLG_OK;
}

/* Tries five values, and then halves the step around the best, twice. */
static clg_status search_alpha(clg_job *job, const task *self, const float *before, float *scales,
                               double *alpha)
{
    enum { TWENTIETHS = 20, COARSE_TRIALS = 5 };
    static const int moves[] = {0, 4, 8, 12, 16, -2, 2, -1, 1};
    const task sample = sample_of(self, 512);
    double least = INFINITY;
    int best = 0, centre = 0;
    for (int trial = 0; trial < CLG_COUNT(moves); trial++) {
        if (trial >= COARSE_TRIALS && moves[trial] < 0) centre = best;
        const int step = centre + moves[trial];
        if (step < 0) continue;
        clg_job inner = clg_inner_job(job);
        double loss;
        CLG_TRY(clg_end_job(&inner, awq(&inner, self, (double)step / TWENTIETHS, before, scales), NULL));
        CLG_TRY(try_candidate(job, &sample, scales, CLG_ROUND_TO_NEAREST, NULL, &loss));
        if (loss < least) least = loss, best = step;
    }
    *alpha = (double)best / TWENTIETHS;
    return CLG_OK;
}

static clg_status find_row_peaks(clg_job *job, task *self)
{
    const clg_reals *w = &self->layer.w;
    const clg_format by_rows = {
        .dtype = CLG_INT8, .granularity = CLG_PER_INDEX, .axis = !clg_is_row_major(&w->info), .scale = 1};
    const clg_array stored = {by_rows.axis ? clg_transposed(&w->info) : w->info, NULL, job->ctx, w->span};
    float *ranges;
    CLG_TRY(CLG_TAKE_ARRAY(job, RANGE_ARRAYS * self->k, &ranges));
    CLG_TRY(clg_find_ranges(&stored, &by_rows, "x", ranges, job->err));
    for (int64_t i = 0; i < self->k; i++) ranges[i] = fabsf(ranges[RANGE_PEAKS * self->k + i]);
    self->row_peaks = ranges;
    return CLG_OK;
}

/* Also gives the scales that the caller has settled, which are those without a last search. */
static clg_status scale_inputs(clg_job *job, task *self, const clg_method_args *args, float **scales,
                               float **settled)
{
    CLG_TRY(find_row_peaks(job, self));
    CLG_TRY(CLG_TAKE_ARRAY(job, self->k, scales));
    CLG_TRY(CLG_TAKE_ARRAY(job, self->k, settled));
    for (int64_t i = 0; i < self->k; i++) (*scales)[i] = (*settled)[i] = 1;
    for (int i = 0; i < CLG_COUNT(args->scalings) && args->scalings[i] && self->layer.w.span.size_bytes;
         i++) {
        const bool searches = args->scalings[i] == CLG_AWQ && !args->alpha;
        double alpha = args->alpha ? *args->alpha : 0.5;
        memcpy(*settled, *scales, (size_t)self->k * sizeof(float));
        if (searches) CLG_TRY(search_alpha(job, self, *settled, *scales, &alpha));
        CLG_TRY((args->scalings[i] == CLG_AWQ ? awq : smoothquant)(job, self, alpha, *settled, *scales));
        if (!searches) memcpy(*settled, *scales, (size_t)self->k * sizeof(float));
    }
    return CLG_OK;
}

static clg_status keep_better(clg_job *job, const task *self, const float *scales,
                              clg_method_rounding rounding, clg_qtensor **best, double *least)
{
    clg_qtensor *rival = NULL;
    double loss;
    const clg_status status = try_candidate(job, self, scales, rounding, &rival, &loss);
    const bool is_better = status == CLG_OK && loss < *least;
    clg_qtensor_release(is_better ? *best : rival);
    if (is_better) *best = rival, *least = loss;
    return status;
}

/* Damping, and the choice of each scale by itself, can leave a method behind simpler rounding, which then
 * takes its place. Most layers are so far ahead that a sample of their columns settles it. */
static clg_status ensure_gain(clg_job *job, const task *self, const float *scales, clg_qtensor **q)
{
    const double clear_gain = 0.7;
    const task sample = sample_of(self, 256);
    double on_sample = 0, on_all = -1;
    if (sample.layer.sample_step) CLG_TRY(clg_measure_loss(job, &sample.layer, *q, &on_sample));
    /* A format that searches does not clip. */
    for (int clips = 0; clips <= (self->format.chooser != CLG_LEAST_SQUARES); clips++) {
        const clg_method_rounding rounding = clips ? CLG_CLIP_BY_WEIGHTS : CLG_ROUND_TO_NEAREST;
        double theirs = 0;
        if (sample.layer.sample_step) CLG_TRY(try_candidate(job, &sample, scales, rounding, NULL, &theirs));
        if (on_sample < clear_gain * theirs) continue;
        if (on_all < 0) CLG_TRY(clg_measure_loss(job, &self->layer, *q, &on_all));
        CLG_TRY(keep_better(job, self, scales, rounding, q, &on_all));
    }
    return CLG_OK;
}

static clg_status open_task(clg_job *job, const clg_method_args *args, task *self)
{
    const clg_scaling *scalings = args->scalings;
    if ((unsigned)args->rounding > CLG_GPTQ || (unsigned)scalings[0] > CLG_SMOOTHQUANT ||
        (unsigned)scalings[1] > CLG_SMOOTHQUANT)
        return clg_fail(job->err, CLG_INVALID, "the rounding or a scaling is unknown");
    if (args->alpha && !(*args->alpha >= 0 && *args->alpha <= 1))
        return clg_fail(job->err, CLG_INVALID, "alpha is %g, but must be from 0 to 1", *args->alpha);
    const bool needs_hessian =
        args->rounding >= CLG_CLIP_BY_OUTPUTS || scalings[0] == CLG_AWQ || scalings[1] == CLG_AWQ;
    *self = (task){.k = args->statistics->totals.k, .format = args->format, .rotation = args->rotation};
    CLG_TRY(clg_open_layer(job, args->statistics, &args->w, needs_hessian, &self->layer));
    CLG_TRY(clg_check_transform(&(clg_input_transform){.rotation = args->rotation}, &args->w.info, job->err));
    CLG_TRY(clg_fit_format(&self->format, &args->w.info, "x", job->err));
    return clg_check_chooser(&self->format, job->err);
}

static clg_status follow_sibling(clg_job *job, const clg_method_args *args, task *self, const float **scales)
{
    const clg_qtensor_info *sibling = &args->sibling->info;
    *scales = sibling->transform.scales;
    if (args->scalings[0] || (*scales && sibling->values.shape[sibling->transform.axis] != self->k))
        return clg_fail(job->err, CLG_INVALID,
                        "a sibling must have the weight's inputs, and takes the place of scalings");
    if (sibling->format.chooser == CLG_NVFP4 && self->format.chooser == CLG_NVFP4)
        self->tensor_scale = sibling->format.scale;
    return CLG_OK;
}

static clg_status run_method(clg_job *job, const clg_method_args *args, clg_qtensor **q)
{
    task self;
    float *scales = NULL, *settled = NULL;
    const float *shared = NULL;
    CLG_TRY(open_task(job, args, &self));
    if (args->sibling) CLG_TRY(follow_sibling(job, args, &self, &shared));
    if (args->scalings[0]) CLG_TRY(scale_inputs(job, &self, args, &scales, &settled));
    CLG_TRY(quantize_layer(job, &self, shared ? shared : scales, args->rounding, q));
    return args->rounding >= CLG_CLIP_BY_OUTPUTS ? ensure_gain(job, &self, shared ? shared : settled, q)
                                                 : CLG_OK;
}

clg_status clg_quantize_by_method(const clg_method_args *args, clg_qtensor **out, clg_error *err)
{
    *out = NULL;
    if (!args->statistics) return clg_fail(err, CLG_INVALID, "quantize: a method needs statistics");
    clg_job job = {args->statistics->ctx, err, args->interrupt}, on_host = {NULL, err};
    clg_qtensor *resident = NULL;
    clg_status status = clg_end_job(&job, run_method(&job, args, &resident), "quantize");
    if (status == CLG_OK && args->w.ctx) {
        *out = resident;
        return CLG_OK;
    }
    if (status == CLG_OK)
        status = clg_end_job(&on_host, clg_copy_qtensor(&on_host, resident, out), "quantize");
    clg_qtensor_release(resident);
    return status;
}
