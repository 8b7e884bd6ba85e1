/* Float32 matrices on a device, and the steps that the methods take on them. */
#ifndef CLG_METHODS_STEPS_H
#define CLG_METHODS_STEPS_H

#include "base/checked.h"
#include "ops/qtensor/job.h"
#include "plan/op/methods.h"

/* Strides and `first` count floats. */
typedef struct {
    clg_span memory;
    int64_t first, rows, columns, down, across;
} clg_view;

static inline clg_view clg_view_of(clg_span memory, int64_t rows, int64_t columns)
{
    return (clg_view){memory, 0, rows, columns, columns, 1};
}
static inline clg_view clg_transposed_view(clg_view view)
{
    return (clg_view){view.memory, view.first, view.columns, view.rows, view.across, view.down};
}
static inline clg_view clg_rows_of(clg_view view, int64_t start, int64_t stop)
{
    view.first += start * view.down, view.rows = stop - start;
    return view;
}
static inline clg_view clg_columns_of(clg_view view, int64_t start, int64_t stop)
{
    view.first += start * view.across, view.columns = stop - start;
    return view;
}
static inline clg_view clg_block_of(clg_view view, int64_t start, int64_t stop, int64_t first_column,
                                    int64_t end_column)
{
    return clg_columns_of(clg_rows_of(view, start, stop), first_column, end_column);
}
/* From its first element to its last. */
clg_span clg_span_of(clg_view view);
clg_status clg_take_matrix(clg_job *job, int64_t rows, int64_t columns, clg_view *view);

bool clg_runs_serially(const clg_job *job);

/* On a GPU, choosing a kernel takes longer than a small product does. A series of like products keeps here
 * the choice for each size of K, to a factor of two. */
typedef struct {
    clg_kernel of_size[32];
} clg_known_kernels;

/* dst = alpha * a @ b + beta * dst */
typedef struct {
    clg_view a, b, dst;
    double alpha, beta;
    clg_precision precision;
    clg_known_kernels *known; /* optional */
} clg_update_args;

clg_status clg_update(clg_job *job, const clg_update_args *args);
clg_status clg_run_method_kernel(clg_job *job, const clg_method_desc *desc);
/* Adds to `sums` the dot product of each row of a with that of b, after both are multiplied by `factor`. They
 * are row-major, and of one shape and dtype. */
clg_status clg_dot_rows(clg_job *job, const clg_tensor_info *info, clg_span a, clg_span b, float factor,
                        double *sums);

/* The power of two by which values of at most that magnitude are divided, so that their squares are in range.
 */
float clg_unit_for(float magnitude);
/* Of those values that are positive, or 1. */
clg_status clg_median(clg_job *job, const double *values, int64_t count, double *median);
/* Makes sizes positive. One that is 0 may not stay so, and becomes the median. None stays below a fiftieth of
 * that. */
clg_status clg_revive(clg_job *job, double *sizes, int64_t count);

#endif
