/* From the statistics' Gram matrices to Cholesky factors: damping, the input transform, and the order. */
#include <float.h>
#include <stdlib.h>

#include "ops/methods/statistics.h"

/* What a factor is made from. The damped matrix is gram * unit + sink @ sink.T, but for its diagonal. It
 * takes the first `size` of the Gram matrix's `width` rows and columns. */
typedef struct {
    clg_span gram;
    int64_t width, size;
    double unit, *diagonal, *sink;
    clg_input_transform transform;
} damped_gram;

/* A transformer's first token, its attention sink, can have little energy but matters to all others. Such
 * samples show as far outliers, and their mean then counts as much as all samples do. Gradients say more, and
 * take its place. */
static void find_sink(const clg_statistics *statistics, double *sink)
{
    enum { DEVIATIONS = 5 };
    const clg_totals *totals = &statistics->totals;
    if (totals->n || !totals->live) return;
    const double mean = totals->logs / totals->live,
                 variance = totals->log_squares / totals->live - mean * mean,
                 below = mean - log(totals->sink_energy / totals->sink_shares);
    if (below < log(2) || below * below < DEVIATIONS * DEVIATIONS * variance) return;
    for (int64_t k = 0; k < totals->k; k++)
        sink[k] = clg_sums_of(statistics, COLUMN_SINK)[k] / totals->sink_shares * sqrt(totals->live);
}

/* In samples of unit norm. */
static double kurtosis_of(const clg_statistics *statistics, int64_t input)
{
    const double shares = clg_sums_of(statistics, COLUMN_SHARES)[input],
                 squares = clg_sums_of(statistics, COLUMN_SHARE_SQUARES)[input];
    return shares > 0 ? statistics->totals.live * squares / shares / shares : 0;
}

/* The fewer the samples, and the heavier the inputs' tails, the less their correlations can be trusted.
 * Weighted samples count for fewer. */
static clg_status damping_share(clg_job *job, const clg_statistics *statistics, double *share)
{
    const clg_totals *totals = &statistics->totals;
    const double scarcity = (double)totals->k / fmax(totals->live, 1);
    double *kurtoses, kurtosis;
    CLG_TRY(CLG_TAKE_ARRAY(job, totals->k, &kurtoses));
    for (int64_t i = 0; i < totals->k; i++) kurtoses[i] = kurtosis_of(statistics, i);
    CLG_TRY(clg_median(job, kurtoses, totals->k, &kurtosis));
    *share = (totals->n ? 0.65 : 0.15) * fmin(fmax(kurtosis / 3, 1), 10) * fmin(scarcity, sqrt(scarcity));
    return CLG_OK;
}

/* Not yet damped. */
static clg_status open_inputs(clg_job *job, const clg_statistics *statistics, damped_gram *gram)
{
    const int64_t k = statistics->totals.k;
    *gram = (damped_gram){statistics->hessian, k, k, ldexp(1, 2 * (int)statistics->totals.exponent)};
    CLG_TRY(CLG_TAKE_ARRAY(job, k, &gram->diagonal));
    double *diagonal = gram->diagonal;
    for (int64_t i = 0; i < k; i++) diagonal[i] = sqrt(clg_sums_of(statistics, COLUMN_SQUARES)[i]);
    CLG_TRY(clg_revive(job, diagonal, k));
    for (int64_t i = 0; i < k; i++) diagonal[i] *= diagonal[i];
    return CLG_OK;
}

/* The diagonal is raised in terms of typical samples, since outliers would dominate a mean: by a typical
 * input's energy, and by an input's own as far as it varies. A constant, whose kurtosis is 1, has no chance
 * correlations. `need` is a factor of that. */
static clg_status damp_inputs(clg_job *job, const clg_statistics *statistics,
                              const clg_input_transform *transform, double need, damped_gram *damped)
{
    const clg_totals *totals = &statistics->totals;
    const double of_a_sample = exp(totals->logs / fmax(totals->live, 1));
    double typical, share;
    CLG_TRY(open_inputs(job, statistics, damped));
    damped->transform = *transform;
    CLG_TRY(CLG_TAKE_ARRAY(job, totals->k, &damped->sink));
    find_sink(statistics, damped->sink);
    CLG_TRY(damping_share(job, statistics, &share));
    CLG_TRY(clg_median(job, damped->diagonal, totals->k, &typical));
    if (totals->live) typical = fmin(typical, of_a_sample * totals->live / (double)totals->k);
    for (int64_t i = 0; i < totals->k; i++) {
        const double energy = damped->diagonal[i], between = sqrt(typical) * sqrt(energy),
                     own = fmin(energy, of_a_sample * clg_sums_of(statistics, COLUMN_SHARES)[i]),
                     varies = fmin(fmax((kurtosis_of(statistics, i) - 1) / 2, 0), 1);
        damped->diagonal[i] += damped->sink[i] * damped->sink[i] + 0.005 * (typical + between) +
                               need * share * (fmin(typical, between) + varies * own);
    }
    return CLG_OK;
}

static clg_status rotate_both_sides(clg_job *job, int rotation, clg_view matrix, int64_t size,
                                    double *diagonal)
{
    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){matrix.rows, matrix.columns});
    const clg_span span = clg_span_of(matrix);
    const clg_gather_desc entries = {
        {.rank = 1, .lengths = {size}, .strides = {matrix.down + 1}, .src_bits = 32, .dst_bits = 32},
        .src_count = matrix.rows * matrix.columns};
    clg_view gathered;
    const float *found;
    for (int axis = 0; axis < 2; axis++) {
        const clg_transform_desc desc = {square, {.axis = axis, .rotation = rotation}, .is_in_place = true};
        CLG_TRY(clg_run_step(job, &clg_transform_planner, &desc, (clg_run_args){.dst = span},
                             (clg_parameters){0}));
    }
    CLG_TRY(clg_take_matrix(job, 1, size, &gathered));
    CLG_TRY(clg_run_step(job, &clg_gather_planner, &entries,
                         (clg_run_args){.a = span, .dst = gathered.memory}, (clg_parameters){0}));
    CLG_TRY(clg_download(job, gathered.memory, &found));
    for (int64_t i = 0; i < size; i++) diagonal[i] = fmaxf(found[i], 0x1p-60f);
    return CLG_OK;
}

/* Writes the matrix after the transform, in a unit of its own, and gives its diagonal. */
static clg_status transform_gram(clg_job *job, const damped_gram *damped, clg_view matrix, double *diagonal)
{
    const float *scales = damped->transform.scales;
    damping *table;
    clg_span sent;
    double largest = DBL_MIN;
    CLG_TRY(CLG_TAKE_ARRAY(job, clg_round_up(damped->size, PANEL), &table));
    for (int64_t i = 0; i < damped->size; i++) {
        diagonal[i] = scales ? damped->diagonal[i] / scales[i] / scales[i] : damped->diagonal[i];
        largest = fmax(largest, diagonal[i]);
    }
    for (int64_t i = 0; i < damped->size; i++) {
        const double factor = 1 / sqrt(largest) / (scales ? scales[i] : 1);
        diagonal[i] = fmax(diagonal[i] / largest, 0x1p-60);
        table[i] = (damping){(float)fmin(factor * sqrt(damped->unit), FLT_MAX),
                             damped->sink ? (float)(factor * damped->sink[i]) : 0, (float)diagonal[i]};
    }
    CLG_TRY(clg_send(job, clg_host_span(table, (size_t)matrix.rows * sizeof *table), &sent));
    const clg_method_desc desc = {CLG_DAMP,
                                  matrix.rows,
                                  matrix.columns,
                                  {clg_span_of(matrix), damped->gram, sent},
                                  .params.matrix.width = damped->width};
    CLG_TRY(clg_run_method_kernel(job, &desc));
    return damped->transform.rotation
               ? rotate_both_sides(job, damped->transform.rotation, matrix, damped->size, diagonal)
               : CLG_OK;
}

static clg_status take_square(clg_job *job, int64_t size, clg_view *matrix)
{
    return clg_take_matrix(job, clg_round_up(size, PANEL), clg_round_up(size, PANEL), matrix);
}

/* One step of the power method on the inputs' correlation matrix. Whatever mix of the inputs it starts from,
 * the result is their correlations with that mix. */
static clg_status correlate(clg_job *job, clg_view matrix, const double *diagonal, float *correlations)
{
    const int64_t k = matrix.rows;
    float *mix;
    const float *covariances;
    clg_span sent;
    clg_view product;
    CLG_TRY(CLG_TAKE_ARRAY(job, k, &mix));
    for (int64_t i = 0; i < k; i++) mix[i] = (float)(correlations[i] / sqrt(diagonal[i]));
    CLG_TRY(clg_send(job, clg_host_span(mix, (size_t)k * sizeof *mix), &sent));
    CLG_TRY(clg_take_matrix(job, 1, k, &product));
    CLG_TRY(clg_update(job, &(clg_update_args){clg_view_of(sent, 1, k), matrix, product, .alpha = 1}));
    CLG_TRY(clg_download(job, product.memory, &covariances));
    double variance = 0;
    for (int64_t i = 0; i < k; i++) variance += (double)mix[i] * covariances[i];
    for (int64_t i = 0; i < k; i++)
        correlations[i] =
            variance > 0 ? (float)fmin(fmax(covariances[i] / sqrt(variance * diagonal[i]), -1), 1) : 0;
    return CLG_OK;
}

clg_status clg_describe_inputs(clg_job *job, const clg_statistics *statistics,
                               const clg_input_transform *transform, float *energies, float *correlations)
{
    enum { POWER_STEPS = 6 };
    const int64_t k = statistics->totals.k;
    damped_gram damped;
    clg_view matrix;
    double *diagonal, median;
    CLG_TRY(damp_inputs(job, statistics, transform, 1, &damped));
    CLG_TRY(CLG_TAKE_ARRAY(job, k, &diagonal));
    CLG_TRY(take_square(job, k, &matrix));
    CLG_TRY(transform_gram(job, &damped, matrix, diagonal));
    CLG_TRY(clg_median(job, diagonal, k, &median));
    for (int64_t i = 0; i < k; i++) energies[i] = clg_importance(diagonal[i] / median), correlations[i] = 1;
    for (int step = 0; step < POWER_STEPS; step++) {
        clg_job inner = clg_inner_job(job);
        CLG_TRY(clg_end_job(
            &inner, correlate(&inner, clg_block_of(matrix, 0, k, 0, k), diagonal, correlations), NULL));
    }
    return CLG_OK;
}

typedef struct {
    double block_energy, block, energy;
    int index;
} ranked_row;

static int by_rank(const void *left, const void *right)
{
    const ranked_row *a = left, *b = right;
    const double difference = a->block_energy != b->block_energy ? a->block_energy - b->block_energy
                              : a->block != b->block             ? a->block - b->block
                              : a->energy != b->energy           ? a->energy - b->energy
                                                                 : a->index - b->index;
    return (difference > 0) - (difference < 0);
}

/* The sweep starts from the end, with the rows of most energy, while most others can still help. Padding
 * comes first, and then any short block, so that every block starts at a multiple of its length. */
static clg_status rank_rows(clg_job *job, const double *diagonal, int64_t size, int block, double median,
                            position *positions)
{
    const int64_t padding = clg_round_up(size, PANEL) - size;
    ranked_row *rows;
    CLG_TRY(CLG_TAKE_ARRAY(job, size, &rows));
    for (int64_t start = 0; start < size; start += block) {
        const int64_t stop = clg_min(start + block, size);
        double energy = 0;
        for (int64_t i = start; i < stop && stop - start == block; i++) energy += diagonal[i];
        for (int64_t i = start; i < stop; i++)
            rows[i] = (ranked_row){energy, (double)start, diagonal[i], (int)i};
    }
    qsort(rows, (size_t)size, sizeof *rows, by_rank);
    for (int64_t i = 0; i < padding; i++) positions[i].index = -1;
    for (int64_t i = 0; i < size; i++)
        positions[padding + i] = (position){rows[i].index, (float)sqrt(rows[i].energy / median)};
    return CLG_OK;
}

/* Those rows of the factor, from a matrix from which the earlier ones have been taken. Halving leaves most of
 * the work to a few large products. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static clg_status factor_rows(clg_job *job, const clg_factor *factor, clg_view roots, int64_t start,
                              int64_t stop, clg_known_kernels *known)
{
    const clg_view matrix = factor->matrix;
    const int64_t size = matrix.rows, middle = start + clg_round_up((stop - start) / 2, PANEL);
    if (stop - start == PANEL) {
        const clg_method_desc desc = {CLG_FACTOR_PANEL,
                                      1,
                                      size - start,
                                      {clg_span_of(clg_block_of(matrix, start, stop, start, size)),
                                       clg_span_of(clg_rows_of(factor->squares, start, stop)),
                                       clg_span_of(clg_columns_of(roots, start, stop))},
                                      .params.matrix.width = matrix.down};
        return clg_run_method_kernel(job, &desc);
    }
    CLG_TRY(factor_rows(job, factor, roots, start, middle, known));
    CLG_TRY(clg_update(
        job, &(clg_update_args){clg_transposed_view(clg_block_of(matrix, start, middle, middle, stop)),
                                clg_block_of(matrix, start, middle, middle, size),
                                clg_block_of(matrix, middle, stop, middle, size), -1, 1, CLG_HIGH, known}));
    return factor_rows(job, factor, roots, middle, stop, known);
}

static clg_status send_positions(clg_job *job, const clg_factor *factor)
{
    return clg_buffer_write(job->ctx, factor->resident_positions, factor->positions, job->err);
}

/* With a unit diagonal, float32 is enough however much the inputs differ in size. `extra` is added to that,
 * and is what every pivot must keep. */
static clg_status try_factoring(clg_job *job, const damped_gram *damped, int block, float extra,
                                clg_factor *factor, bool *is_sound)
{
    const clg_view matrix = factor->matrix;
    clg_view roots;
    const float *found;
    double *diagonal, median;
    CLG_TRY(CLG_TAKE_ARRAY(job, damped->size, &diagonal));
    CLG_TRY(transform_gram(job, damped, matrix, diagonal));
    CLG_TRY(clg_median(job, diagonal, damped->size, &median));
    CLG_TRY(rank_rows(job, diagonal, damped->size, block, median, factor->positions));
    CLG_TRY(send_positions(job, factor));
    const clg_method_desc desc = {
        CLG_REORDER,
        matrix.rows,
        matrix.columns,
        {clg_span_of(matrix), factor->resident_positions},
        .params.matrix = {.width = matrix.down, .factor = (float)(1 / median), .diagonal = 1 + extra}};
    CLG_TRY(clg_run_method_kernel(job, &desc));
    CLG_TRY(clg_take_matrix(job, 1, matrix.rows, &roots));
    CLG_TRY(factor_rows(job, factor, roots, 0, matrix.rows, &(clg_known_kernels){0}));
    CLG_TRY(clg_download(job, roots.memory, &found));
    *is_sound = true;
    for (int64_t i = matrix.rows - damped->size; i < matrix.rows; i++) {
        *is_sound &= found[i] * found[i] >= extra / 2;
        factor->positions[i].root = found[i];
        factor->positions[i].gain = 1 / (found[i] * factor->positions[i].size);
    }
    return send_positions(job, factor);
}

static clg_status take_positions(clg_job *job, int64_t size, clg_factor *factor)
{
    *factor = (clg_factor){0};
    CLG_TRY(CLG_TAKE_ARRAY(job, clg_round_up(size, PANEL), &factor->positions));
    return clg_take_scratch(job, clg_round_up(size, PANEL) * (int64_t)sizeof(position),
                            &factor->resident_positions);
}

/* Rounding can leave a nearly singular matrix indefinite. It is then damped further. */
static clg_status factor_again(clg_job *job, const damped_gram *damped, int block, clg_factor *factor)
{
    enum { ATTEMPTS = 6 };
    factor->block = block;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        clg_job inner = clg_inner_job(job);
        bool is_sound = false;
        CLG_TRY(clg_end_job(
            &inner, try_factoring(&inner, damped, block, powf(10, (float)attempt - 4), factor, &is_sound),
            NULL));
        if (is_sound) return CLG_OK;
    }
    return clg_fail(job->err, CLG_INVALID,
                    "the statistics are no sums of samples; were they damaged when they were saved?");
}

static clg_status factorize(clg_job *job, const damped_gram *damped, int block, clg_factor *factor)
{
    CLG_TRY(take_positions(job, damped->size, factor));
    CLG_TRY(take_square(job, damped->size, &factor->matrix));
    CLG_TRY(clg_take_matrix(job, factor->matrix.rows, PANEL, &factor->squares));
    return factor_again(job, damped, block, factor);
}

/* Chance correlations come from the part of each input that the others do not explain, so inputs of low rank
 * need less damping. The last pivots of some inputs, undamped, are that part. */
static clg_status find_need(clg_job *job, const clg_statistics *statistics, double *need)
{
    enum { FEWEST_INPUTS = 8, MOST_INPUTS = 256 };
    const double live = statistics->totals.live, usual = 0.25, least_need = 0.2;
    const int64_t size = clg_min(clg_min(statistics->totals.k, (int64_t)live / 2), MOST_INPUTS),
                  count = size / 4;
    damped_gram some;
    clg_factor factor;
    double pivots[MOST_INPUTS / 4], pivot;
    *need = 1;
    if (size < FEWEST_INPUTS) return CLG_OK;
    CLG_TRY(open_inputs(job, statistics, &some));
    some.size = size;
    CLG_TRY(factorize(job, &some, 1, &factor));
    const position *last = factor.positions + factor.matrix.rows - count;
    for (int64_t i = 0; i < count; i++) pivots[i] = last[i].root * last[i].root;
    CLG_TRY(clg_median(job, pivots, count, &pivot));
    /* Each of the other inputs explains one sample by chance. */
    const double unexplained = pivot * live / (live - (double)size);
    *need = fmin(fmax(sqrt(unexplained / usual), least_need), 1);
    return CLG_OK;
}

/* What the sweep's errors are expected to cost. */
static double sum_pivots(const clg_factor *factor)
{
    double sum = 0;
    for (const position *row = factor->positions; row < factor->positions + factor->matrix.rows; row++)
        if (row->index >= 0) sum += clg_pivot(row);
    return sum;
}

static int by_value(const void *left, const void *right)
{
    return (*(const float *)left > *(const float *)right) - (*(const float *)left < *(const float *)right);
}

/* Of the pivots in the order of energy alone, as if the greatest sizes then met the least roots. */
static clg_status estimate_pivots(clg_job *job, const clg_factor *factor, int64_t size, double *sum)
{
    const position *rows = factor->positions + factor->matrix.rows - size;
    float *sizes, *roots;
    CLG_TRY(CLG_TAKE_ARRAY(job, size, &sizes));
    CLG_TRY(CLG_TAKE_ARRAY(job, size, &roots));
    for (int64_t i = 0; i < size; i++) sizes[i] = rows[i].size, roots[i] = rows[i].root;
    qsort(sizes, (size_t)size, sizeof *sizes, by_value), qsort(roots, (size_t)size, sizeof *roots, by_value);
    *sum = 0;
    for (int64_t i = 0; i < size; i++) *sum += pow((double)sizes[i] * roots[size - 1 - i], 2);
    return CLG_OK;
}

/* Blocks that stay together choose their qparams in the sweep, which gains about a tenth. But an outlier in a
 * late block has few inputs left to make up for it, which can lose far more. */
static clg_status choose_order(clg_job *job, const damped_gram *damped, clg_factor *factor)
{
    const double gain_of_blocks = 1.1, in_blocks = sum_pivots(factor);
    const int block = factor->block;
    double estimate;
    CLG_TRY(estimate_pivots(job, factor, damped->size, &estimate));
    if (in_blocks < gain_of_blocks * estimate) return CLG_OK;
    CLG_TRY(factor_again(job, damped, 1, factor));
    return in_blocks < gain_of_blocks * sum_pivots(factor) ? factor_again(job, damped, block, factor)
                                                           : CLG_OK;
}

clg_status clg_factor_inputs(clg_job *job, const clg_statistics *statistics,
                             const clg_input_transform *transform, int block, clg_factor *factor)
{
    damped_gram damped;
    clg_job inner = clg_inner_job(job);
    double need;
    CLG_TRY(clg_end_job(&inner, find_need(&inner, statistics, &need), NULL));
    CLG_TRY(damp_inputs(job, statistics, transform, need, &damped));
    CLG_TRY(factorize(job, &damped, block, factor));
    return block > 1 ? choose_order(job, &damped, factor) : CLG_OK;
}

/* The gradients' correlations are damped too. Some of the mean energy is added to each output's, so that
 * errors are not piled on those that the samples left idle, such as inputs of a GELU that were always
 * negative. */
clg_status clg_factor_outputs(clg_job *job, const clg_statistics *statistics, int64_t n, clg_factor *factor)
{
    if (!statistics->gradients.mem) {
        CLG_TRY(take_positions(job, n, factor));
        for (int64_t i = 0; i < clg_round_up(n, PANEL); i++)
            factor->positions[i] = (position){i < n ? (int)i : -1, 1};
        return send_positions(job, factor);
    }
    const double *energies = clg_output_energies(statistics);
    damped_gram damped = {statistics->gradients, n, n, 1};
    double mean = 0;
    CLG_TRY(CLG_TAKE_ARRAY(job, n, &damped.diagonal));
    for (int64_t i = 0; i < n; i++) mean += energies[i] / (double)n;
    for (int64_t i = 0; i < n; i++) damped.diagonal[i] = 1.3 * energies[i] + 0.3 * (mean > 0 ? mean : 1);
    return factorize(job, &damped, 1, factor);
}
