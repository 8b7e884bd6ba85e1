/* Adding samples to statistics. The device passes over them, and the host works with a few numbers for each
 * row and each column. */
#include <inttypes.h>

#include "ops/methods/statistics.h"
#include "plan/operand/matrix.h"

/* x or the gradients: all of them, and a chunk where the job works. */
typedef struct {
    const clg_array *array;
    clg_span all;
    float unit;
    clg_reals chunk;
    double *energies; /* of its rows */
    sample_weights *factors;
    clg_known_kernels *known;
} samples_of;

static clg_status open_samples(clg_job *job, const clg_statistics *self, samples_of *side, const char *name)
{
    clg_job where_they_lie = {side->array->ctx, job->err, job->interrupt};
    float peak = 0;
    CLG_TRY(clg_check_statistics(self, side->array, name, job->err));
    CLG_TRY(clg_open_reals(side->array, &side->all, job->err));
    CLG_TRY(clg_end_job(&where_they_lie,
                        clg_find_peak(&where_they_lie, &(clg_reals){side->array->info, side->all}, &peak),
                        NULL));
    if (!isfinite(peak))
        return clg_fail(job->err, CLG_INVALID, "%s holds NaN, or a value that is infinite in float32", name);
    side->unit = clg_unit_for(peak);
    return CLG_TAKE_ARRAY(job, 1, &side->known);
}

static clg_status open_chunk(clg_job *job, samples_of *side, int64_t first, int64_t rows)
{
    const clg_tensor_info *info = &side->array->info;
    const int64_t row_bytes = info->shape[1] * clg_item_bytes(info->dtype);
    clg_reals *chunk = &side->chunk;
    *chunk = (clg_reals){clg_tensor_dense(info->dtype, 2, (int64_t[]){rows, info->shape[1]}),
                         clg_subspan(side->all, first * row_bytes, rows * row_bytes)};
    if (!side->array->ctx) CLG_TRY(clg_send(job, chunk->span, &chunk->span));
    CLG_TRY(CLG_TAKE_ARRAY(job, rows, &side->energies));
    CLG_TRY(CLG_TAKE_ARRAY(job, rows, &side->factors));
    CLG_TRY(clg_dot_rows(job, &chunk->info, chunk->span, chunk->span, 1 / side->unit, side->energies));
    for (int64_t t = 0; t < rows; t++) side->energies[t] *= (double)side->unit * side->unit;
    return CLG_OK;
}

/* Adds the weighted samples' products to the lower triangle of `gram`, and gives COLUMN_SUMS arrays for each
 * slab. */
static clg_status add_products(clg_job *job, const samples_of *side, clg_span gram, double beta,
                               const float **slabs)
{
    const int64_t rows = side->chunk.info.shape[0], width = side->chunk.info.shape[1],
                  slab_count = clg_ceil_div(rows, SAMPLES_OF_A_SLAB),
                  strip = clg_runs_serially(job) ? clg_round_up(clg_max(width / 16, 192), PANEL) : 4096;
    clg_view weighted, sums;
    clg_span factors;
    CLG_TRY(clg_send(job, clg_host_span(side->factors, (size_t)rows * sizeof *side->factors), &factors));
    CLG_TRY(clg_take_matrix(job, rows, width, &weighted));
    CLG_TRY(clg_take_matrix(job, slab_count * COLUMN_SUMS, width, &sums));
    const clg_method_desc desc = {
        CLG_WEIGH_SAMPLES,      slab_count,
        clg_ceil_div(width, 8), {weighted.memory, sums.memory, side->chunk.span, factors},
        side->chunk.info.dtype, .params.matrix = {.height = rows, .width = width, .factor = 1 / side->unit}};
    CLG_TRY(clg_run_method_kernel(job, &desc));
    CLG_TRY(clg_download(job, sums.memory, slabs));
    for (int64_t start = 0; gram.mem && start < width; start += strip) {
        const int64_t stop = clg_min(start + strip, width);
        CLG_TRY(clg_update(
            job, &(clg_update_args){clg_transposed_view(clg_columns_of(weighted, start, stop)),
                                    clg_columns_of(weighted, 0, stop),
                                    clg_block_of(clg_view_of(gram, width, width), start, stop, 0, stop), 1,
                                    beta, CLG_FAST, side->known}));
    }
    return CLG_OK;
}

/* A sample weighs its gradient's energy, tempered by half of the chunk's median, since a few are far above
 * the rest. */
static clg_status add_gradients(clg_job *job, clg_statistics *self, const samples_of *gradients,
                                double *weights)
{
    clg_totals *totals = &self->totals;
    const int64_t rows = gradients->chunk.info.shape[0];
    const float *slabs;
    double median, energy = 0;
    CLG_TRY(clg_median(job, gradients->energies, rows, &median));
    for (int64_t t = 0; t < rows; t++) energy += gradients->energies[t];
    for (int64_t t = 0; t < rows; t++) {
        weights[t] = energy > 0 ? gradients->energies[t] + median / 2 : 0;
        gradients->factors[t].factor = energy > 0 ? (float)(gradients->unit / sqrt(weights[t])) : 0;
    }
    totals->n = gradients->chunk.info.shape[1], totals->gradient_energy += energy;
    CLG_TRY(add_products(job, gradients, self->gradients, totals->samples > 0, &slabs));
    for (int64_t first = 0; first < rows; first += SAMPLES_OF_A_SLAB, slabs += COLUMN_SUMS * totals->n)
        for (int64_t n = 0; n < totals->n; n++)
            clg_output_energies(self)[n] += slabs[COLUMN_SQUARES * totals->n + n];
    return CLG_OK;
}

static double fourth_power(double x) { return x * x * x * x; }

/* The sink is a mean of the samples in which those of least energy count far the most. */
static void add_energies(clg_statistics *self, const samples_of *x)
{
    clg_totals *totals = &self->totals;
    const int64_t rows = x->chunk.info.shape[0];
    double least = totals->live ? totals->least_energy : INFINITY;
    for (int64_t t = 0; t < rows; t++)
        if (x->energies[t] > 0 && x->energies[t] < least) least = x->energies[t];
    const double decay = totals->live ? fourth_power(least / totals->least_energy) : 0;
    totals->least_energy = least, totals->sink_shares *= decay, totals->sink_energy *= decay;
    for (int64_t k = 0; k < totals->k; k++) clg_sums_of(self, COLUMN_SINK)[k] *= decay;
    for (int64_t t = 0; t < rows; t++) {
        if (x->energies[t] == 0) continue;
        const double share = fourth_power(least / x->energies[t]), logarithm = log(x->energies[t]);
        totals->live++, totals->logs += logarithm, totals->log_squares += logarithm * logarithm;
        totals->sink_shares += share, totals->sink_energy += share * x->energies[t];
        x->factors[t].sink_share = share < 0x1p-40 ? 0 : (float)share;
    }
}

static clg_status add_inputs(clg_job *job, clg_statistics *self, const samples_of *x, const double *weights)
{
    clg_totals *totals = &self->totals;
    const int64_t rows = x->chunk.info.shape[0], k = totals->k, exponent = totals->exponent;
    const float *slabs;
    /* In units of the greatest sample so far, squares neither overflow nor vanish. */
    for (int64_t t = 0; t < rows; t++) {
        if (x->energies[t] > 0) x->factors[t].per_norm = (float)(x->unit / sqrt(x->energies[t]));
        totals->weights += weights[t], x->energies[t] *= weights[t];
        if (x->energies[t] > 0) totals->exponent = clg_max(totals->exponent, ilogb(x->energies[t]) / 2);
    }
    const double unit = ldexp(1, (int)totals->exponent);
    for (int64_t t = 0; t < rows; t++)
        x->factors[t].factor = x->energies[t] > 0 ? (float)(sqrt(weights[t]) * x->unit / unit) : 0;
    add_energies(self, x);
    const double beta = totals->samples ? ldexp(1, 2 * (int)clg_max(exponent - totals->exponent, -60)) : 0;
    CLG_TRY(add_products(job, x, self->hessian, beta, &slabs));
    const double units[COLUMN_SUMS] = {x->unit, x->unit, unit * unit, x->unit, 1, 1};
    for (int64_t first = 0; first < rows; first += SAMPLES_OF_A_SLAB) {
        for (int array = 0; array < COLUMN_SUMS; array++, slabs += k) {
            double *sums = clg_sums_of(self, array);
            for (int64_t i = 0; i < k; i++) {
                const double own = slabs[i] * units[array];
                sums[i] = array != COLUMN_PEAKS ? sums[i] + own : own > sums[i] ? own : sums[i];
            }
        }
    }
    return CLG_OK;
}

static clg_status add_chunk(clg_job *job, clg_statistics *self, samples_of *x, samples_of *gradients,
                            int64_t first, int64_t rows)
{
    double *weights;
    CLG_TRY(CLG_TAKE_ARRAY(job, rows, &weights));
    for (int64_t t = 0; t < rows; t++) weights[t] = 1;
    CLG_TRY(open_chunk(job, x, first, rows));
    if (gradients) CLG_TRY(open_chunk(job, gradients, first, rows));
    self->is_damaged = true;
    if (gradients) CLG_TRY(add_gradients(job, self, gradients, weights));
    CLG_TRY(add_inputs(job, self, x, weights));
    self->totals.samples += rows;
    return CLG_OK;
}

static clg_status mirror(clg_job *job, clg_span gram, int64_t size)
{
    return clg_run_method_kernel(
        job,
        &(clg_method_desc){CLG_MIRROR, clg_ceil_div(size, 16), size, {gram}, .params.matrix.width = size});
}

/* Gives N, or 0. */
static clg_status check_shapes(const clg_totals *totals, const clg_samples *samples, int64_t *n,
                               clg_error *err)
{
    const clg_tensor_info *x = &samples->x.info, *gradients = &samples->output_gradients.info;
    if (x->rank != 2 || x->shape[1] != totals->k)
        return clg_fail(err, CLG_INVALID, "x has shape %s, but must be (samples, %" PRId64 ")", CLG_SHAPE(x),
                        totals->k);
    if (gradients->dtype &&
        (gradients->rank != 2 || gradients->shape[0] != x->shape[0] || !gradients->shape[1]))
        return clg_fail(err, CLG_INVALID, "output_gradients has shape %s, but must be (%" PRId64 ", N)",
                        CLG_SHAPE(gradients), x->shape[0]);
    *n = gradients->dtype ? gradients->shape[1] : 0;
    if (!totals->samples || *n == totals->n) return clg_check_dimension(*n, "N", err);
    return clg_fail(err, CLG_INVALID,
                    "these samples have gradients of %" PRId64 " outputs, but the earlier ones of %" PRId64
                    "; give output_gradients in every call or in none, and for one layer",
                    *n, totals->n);
}

static clg_status add(clg_job *job, clg_statistics *self, const clg_samples *samples)
{
    samples_of x = {&samples->x}, of_outputs = {&samples->output_gradients};
    samples_of *gradients = of_outputs.array->info.dtype ? &of_outputs : NULL;
    clg_totals to_come = self->totals;
    CLG_TRY(open_samples(job, self, &x, "x"));
    if (gradients) CLG_TRY(open_samples(job, self, gradients, "output_gradients"));
    CLG_TRY(check_shapes(&self->totals, samples, &to_come.n, job->err));
    if (!x.all.size_bytes) return CLG_OK;
    if (!self->totals.samples) CLG_TRY(clg_allocate_sums(job, self, &to_come));
    /* Long chunks spare a GPU the waits between them, and short ones save memory. */
    const int64_t count = x.array->info.shape[0],
                  chunk = CLG_SAMPLES_AT_A_TIME / (clg_runs_serially(job) ? 4 : 1);
    for (int64_t first = 0; first < count; first += chunk) {
        clg_job inner = clg_inner_job(job);
        CLG_TRY(clg_end_job(
            &inner, add_chunk(&inner, self, &x, gradients, first, clg_min(count - first, chunk)), NULL));
    }
    CLG_TRY(mirror(job, self->hessian, to_come.k));
    CLG_TRY(mirror(job, self->gradients, to_come.n));
    self->is_damaged = false;
    return CLG_OK;
}

clg_status clg_statistics_add(clg_statistics *statistics, const clg_samples *samples, clg_error *err)
{
    clg_job job = {statistics->ctx, err, samples->interrupt};
    return clg_end_job(&job, add(&job, statistics, samples), "add");
}
