/* The inside of clg_statistics, and what the methods' files share. */
#ifndef CLG_METHODS_STATISTICS_H
#define CLG_METHODS_STATISTICS_H

#include <math.h>

#include "clgemm/methods.h"
#include "ops/methods/steps.h"
#include "ops/qtensor/quantize.h"

/* A sample x has a weight w, which is 1 without gradients, and the energy e = w |x|^2. These fields and the
 * arrays below are what is saved, so a change needs a new version. */
typedef struct {
    int64_t version, k, n, samples, has_hessian;
    int64_t exponent;               /* the Hessian is in units of 4 to this power */
    double live, logs, log_squares; /* how many e are positive, and the sums of log(e) and its square */
    /* The least positive e, and the sums of a sample's share in the sink, (least / e)^4, and of that times e.
     */
    double least_energy, sink_shares, sink_energy;
    double weights, gradient_energy; /* the sums of w and of |g|^2 */
} clg_totals;

struct clg_statistics {
    clg_context *ctx;
    bool is_damaged;
    clg_totals totals;
    /* COLUMN_SUMS arrays of K: the greatest |x|; and the sums of |x|, of w x^2, of x times its share in the
     * sink, and of x^2 / |x|^2 and its square. Then the N sums of g^2 / w. */
    double *sums;
    clg_span hessian;   /* the sum of w x x.T */
    clg_span gradients; /* the sum of g g.T / w, unless N is too large */
};

static inline double *clg_sums_of(const clg_statistics *statistics, int array)
{
    return statistics->sums + array * statistics->totals.k;
}
static inline double *clg_output_energies(const clg_statistics *statistics)
{
    return clg_sums_of(statistics, COLUMN_SUMS);
}

/* statistics.c. The first makes room for the sums that those totals have, and leaves the matrices as they
 * come. */
clg_status clg_allocate_sums(clg_job *job, clg_statistics *statistics, const clg_totals *totals);
/* Checks that they are whole, and that the array is on their device or the host. */
clg_status clg_check_statistics(const clg_statistics *statistics, const clg_array *array, const char *name,
                                clg_error *err);

/* Finite weights where the job works, row-major or column-major, with statistics that suit them. */
typedef struct {
    const clg_statistics *statistics;
    clg_reals w;
    float unit;
    int64_t sample_step; /* from one column to the next, or 0 for a whole layer */
} clg_layer;

/* loss.c */
clg_status clg_open_layer(clg_job *job, const clg_statistics *statistics, const clg_array *w,
                          bool needs_hessian, clg_layer *layer);
/* Some evenly spaced columns, from which a loss is estimated at little cost. It is the layer itself if that
 * is small. */
clg_layer clg_sample_columns(const clg_layer *layer, int64_t count);
/* Of a sample, q may be of those columns or of all. */
clg_status clg_measure_loss(clg_job *job, const clg_layer *layer, const clg_qtensor *q, double *loss);

/* factor.c. R, for a damped Gram matrix that is R.T @ R in the order of the positions and over their sizes.
 * The squares on its diagonal are apart, one below the other. */
typedef struct {
    clg_view matrix, squares;
    position *positions;
    clg_span resident_positions;
    int block; /* whose rows are together, or 1 */
} clg_factor;

/* What an error costs once the others have made up for it, over the median energy. */
static inline double clg_pivot(const position *row) { return 1 / ((double)row->gain * row->gain); }

/* The least energy comes first. The rows of each block stay together, unless that costs too much. */
clg_status clg_factor_inputs(clg_job *job, const clg_statistics *statistics,
                             const clg_input_transform *transform, int block, clg_factor *factor);
/* Without the gradients' Gram matrix, it has only positions: the N outputs in their own order. */
clg_status clg_factor_outputs(clg_job *job, const clg_statistics *statistics, int64_t n, clg_factor *factor);
/* The damped Hessian's diagonal, over its median, and each input's correlation with their first principal
 * component. */
clg_status clg_describe_inputs(clg_job *job, const clg_statistics *statistics,
                               const clg_input_transform *transform, float *energies, float *correlations);
/* Within the range in which a search still sees the errors of every row. */
static inline float clg_importance(double energy) { return (float)fmin(fmax(energy, 1e-6), 1e6); }

/* gptq.c. Replaces the transformed weights by values of the format, whose qparams it chooses. */
clg_status clg_round_by_gptq(clg_job *job, const clg_statistics *statistics,
                             const clg_input_transform *transform, const clg_reals *w, clg_chosen *chosen);

#endif
