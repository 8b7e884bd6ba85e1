/* The arithmetic of quant.compare(), in float64, on pieces of rows. A first pass finds the extremes, from
 * which _measures.py sets the second's histograms and the unit of its squares. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#pragma GCC optimize("O3", "no-trapping-math", "fp-contract=off")
#endif
#include <math.h>

#include "call.h"

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__OPTIMIZE__) && !defined(__clang__)
#define WIDEST_VECTORS __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

enum { PIECE = 512, PIECES_BETWEEN_SIGNALS = 1 << 14 };
/* Half a step is only rounding. The rest allows for the float32 scale. */
#define CLIPPED_STEPS 0.51

/* The rows of the table of channels, of which that of rows has the first two. */
enum { SIGNAL, NOISE, LOW, FLOOR, HIGH, CEILING };
/* The fields of _Totals in _measures.py. */
typedef struct {
    double low, high, error_low, error_high; /* of what the histograms count */
    double max_error, mean_error, clipped, zeroed, non_zero, peak;
} totals;

typedef struct {
    const float *scales, *zero_points, *offsets; /* row-major; NULL for a result that is not quantized */
    const int64_t *strides;                      /* of those, along each axis of the values */
    const double *levels;
    int level_count, has_unit_steps, shows_reals, axis, inputs_axis;
    long long block;           /* along `axis` */
    const float *input_scales; /* optional, along inputs_axis */
    const int64_t *stored_at;  /* likewise */
} quantization;

typedef struct {
    PyArrayObject *reference, *result, *of_channels, *of_rows, *histograms;
    totals *all;
    int axis, last_axis;
    quantization q;
} comparison;

typedef struct {
    int count;
    int64_t row, index[NPY_MAXDIMS];
    double reference[PIECE], result[PIECE], error[PIECE];
    double shown[PIECE], shown_error[PIECE]; /* what the histograms count */
    double scale[PIECE], zero_point[PIECE], offset[PIECE], step[PIECE];
} piece;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH(i) for (int i = 0, end = at->count; i < end; i++)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) ? (a) : (b))
#define SUM(a, b) ((a) + (b))

/* Combines the values of `term` into a total each, or else all into one. That goes by halves, since a running
 * total would not be vectorized. */
#define REDUCE(combine, total, is_each, term)                                                                \
    do {                                                                                                     \
        double terms[PIECE], *into = (total);                                                                \
        FOR_EACH (i) terms[i] = (term);                                                                      \
        int left = at->count;                                                                                \
        for (; left > 1 && !(is_each); left -= left / 2)                                                     \
            for (int i = 0; i < left / 2; i++) terms[i] = combine(terms[i], terms[i + left - left / 2]);     \
        for (int i = 0; i < left; i++) into[i] = combine(into[i], terms[i]);                                 \
    } while (0)
#define OF_ALL(combine, field, term) REDUCE(combine, &self->all->field, false, term)
#define OF_CHANNEL(combine, figure, term)                                                                    \
    REDUCE(combine, PyArray_GETPTR2(self->of_channels, figure, self->axis < 0 ? 0 : at->index[self->axis]),  \
           self->axis == self->last_axis, term)

static void load(double *restrict values, PyArrayObject *array, const piece *at)
{
    const char *first = PyArray_BYTES(array);
    for (int d = 0; d < PyArray_NDIM(array); d++) first += at->index[d] * PyArray_STRIDE(array, d);
    const int64_t stride = PyArray_STRIDE(array, PyArray_NDIM(array) - 1);
    if (PyArray_TYPE(array) == NPY_FLOAT32 && stride == sizeof(float))
        FOR_EACH (i) values[i] = ((const float *)first)[i];
    else if (PyArray_TYPE(array) == NPY_FLOAT32)
        FOR_EACH (i) values[i] = *(const float *)(first + i * stride);
    else
        FOR_EACH (i) values[i] = *(const double *)(first + i * stride);
}

static int64_t group_along(const quantization *q, int axis, int64_t index)
{
    if (q->stored_at && axis == q->inputs_axis) index = q->stored_at[index];
    return (axis == q->axis ? index / q->block : index) * q->strides[axis];
}

static void take_qparams(piece *restrict at, int i, const quantization *q, int64_t group)
{
    at->scale[i] = q->scales[group], at->zero_point[i] = q->zero_points[group];
    if (q->offsets) at->offset[i] = q->offsets[group];
}

/* With the input scales and order undone. */
static void load_qparams(piece *at, const quantization *q, int last_axis)
{
    int64_t first = 0;
    for (int d = 0; d < last_axis; d++) first += group_along(q, d, at->index[d]);
    const int64_t column = at->index[last_axis];
    const bool is_in_order = !q->stored_at || q->inputs_axis != last_axis,
               is_in_blocks = q->axis == last_axis && q->block > 1;
    FOR_EACH (i) at->offset[i] = 0;
    if (is_in_order && !is_in_blocks && q->strides[last_axis]) {
        FOR_EACH (i) take_qparams(at, i, q, first + column + i);
    } else {
        /* Runs of columns share their qparams. */
        for (int i = 0; i < at->count;) {
            const int64_t group = first + group_along(q, last_axis, column + i),
                          run = !is_in_order   ? 1
                                : is_in_blocks ? q->block - (column + i) % q->block
                                               : PIECE;
            for (const int end = i + (int)LEAST(run, at->count - i); i < end; i++)
                take_qparams(at, i, q, group);
        }
    }
    if (!q->input_scales) return;
    FOR_EACH (i) {
        const double divisor =
            q->input_scales[at->index[q->inputs_axis] + (q->inputs_axis == last_axis ? i : 0)];
        at->scale[i] /= divisor, at->offset[i] /= divisor;
    }
}

/* The distance between the two levels around a value, or the two nearest to it. */
static double step_at(const quantization *q, double unrounded)
{
    const double *below = q->levels;
    for (int steps = q->level_count - 1; steps > 1; steps -= steps / 2)
        below += (below[steps / 2] < unrounded) * (int64_t)(steps / 2);
    return below[1] - below[0];
}

/* Leaves the unrounded levels as what is shown. A zero scale has no steps, and a range of one number. */
static void measure_in_steps(piece *at, const quantization *q)
{
    FOR_EACH (i) {
        const double levels = (at->reference[i] - at->offset[i]) / at->scale[i];
        at->shown[i] = (at->scale[i] == 0 ? 0 : levels) + at->zero_point[i], at->step[i] = 1;
    }
    if (!q->has_unit_steps && q->level_count > 1)
        FOR_EACH (i) at->step[i] = step_at(q, at->shown[i]);
    FOR_EACH (i) {
        const double steps = at->error[i] / (fabs(at->scale[i]) * at->step[i]);
        at->shown_error[i] = at->scale[i] == 0 ? 0 : steps;
    }
}

static void open_piece(const comparison *self, piece *at)
{
    int64_t row = at->row;
    for (int d = self->last_axis - 1; d >= 0; row /= PyArray_DIM(self->reference, d--))
        at->index[d] = row % PyArray_DIM(self->reference, d);
    load(at->reference, self->reference, at), load(at->result, self->result, at);
    FOR_EACH (i) at->shown_error[i] = at->error[i] = at->result[i] - at->reference[i];
    if (!self->q.scales) return;
    load_qparams(at, &self->q, self->last_axis);
    measure_in_steps(at, &self->q);
}

static const double *shown_values(const comparison *self, const piece *at)
{
    return self->q.scales && !self->q.shows_reals ? at->shown : at->reference;
}

static double real_of(const piece *at, int i, double level)
{
    return (level - at->zero_point[i]) * at->scale[i] + at->offset[i];
}

static double is_clipped(const piece *at, int i, double lowest, double highest)
{
    const double beyond =
                     GREATEST(lowest - at->shown[i], at->shown[i] - highest) - CLIPPED_STEPS * at->step[i],
                 error = fabs(at->error[i]);
    return (at->scale[i] == 0 ? error : beyond) > 0 ? 1.0 : 0.0;
}

static void find_extremes(const comparison *self, const piece *at)
{
    const double share = 1 / (double)PyArray_SIZE(self->reference), *shown = shown_values(self, at);
    OF_CHANNEL(LEAST, LOW, at->reference[i]);
    OF_CHANNEL(GREATEST, HIGH, at->reference[i]);
    OF_ALL(LEAST, low, shown[i]);
    OF_ALL(GREATEST, high, shown[i]);
    OF_ALL(LEAST, error_low, at->shown_error[i]);
    OF_ALL(GREATEST, error_high, at->shown_error[i]);
    OF_ALL(GREATEST, max_error, fabs(at->error[i]));
    OF_ALL(SUM, mean_error, fabs(at->error[i]) * share);
    OF_ALL(SUM, non_zero, at->reference[i] != 0 ? 1.0 : 0.0);
    OF_ALL(SUM, zeroed, ((at->reference[i] != 0) & (at->result[i] == 0)) ? 1.0 : 0.0);
    if (!self->q.scales) return;
    const double lowest = self->q.levels[0], highest = self->q.levels[self->q.level_count - 1];
    OF_ALL(SUM, clipped, is_clipped(at, i, lowest, highest));
    OF_CHANNEL(LEAST, FLOOR, LEAST(real_of(at, i, lowest), real_of(at, i, highest)));
    OF_CHANNEL(GREATEST, CEILING, GREATEST(real_of(at, i, lowest), real_of(at, i, highest)));
}

static void count_in_bins(const comparison *self, const piece *at, int histogram, const double *values,
                          double low, double high)
{
    const double bins = (double)PyArray_DIM(self->histograms, 1), width = high / bins - low / bins;
    int64_t *counts = PyArray_GETPTR2(self->histograms, histogram, 0);
    int places[PIECE];
    FOR_EACH (i) {
        const double place = (values[i] - low) / width;
        places[i] = (int)LEAST(GREATEST(place, 0), bins - 1);
    }
    FOR_EACH (i) counts[places[i]]++;
}

static void sum_squares(const comparison *self, const piece *at)
{
    const totals *all = self->all;
    for (int figure = SIGNAL; figure <= NOISE; figure++) {
        const double *values = figure == SIGNAL ? at->reference : at->error, peak = all->peak;
        double squares[PIECE];
        FOR_EACH (i) squares[i] = values[i] / peak * (values[i] / peak);
        OF_CHANNEL(SUM, figure, squares[i]);
        REDUCE(SUM, PyArray_GETPTR2(self->of_rows, figure, at->row), false, squares[i]);
    }
    count_in_bins(self, at, 0, shown_values(self, at), all->low, all->high);
    count_in_bins(self, at, 1, at->shown_error, all->error_low, all->error_high);
}

static int64_t pieces_per_row(const comparison *self)
{
    return (PyArray_DIM(self->reference, self->last_axis) + PIECE - 1) / PIECE;
}

WIDEST_VECTORS static void take_pieces(const comparison *self, int64_t first, int64_t end, piece *at)
{
    const int64_t columns = PyArray_DIM(self->reference, self->last_axis), across = pieces_per_row(self);
    for (; first < end; first++) {
        at->row = first / across, at->index[self->last_axis] = first % across * PIECE;
        at->count = (int)LEAST(PIECE, columns - at->index[self->last_axis]);
        open_piece(self, at);
        self->histograms ? sum_squares(self, at) : find_extremes(self, at);
    }
}

static const void *data_of(PyObject *array)
{
    return is_given(array) ? PyArray_DATA((PyArrayObject *)array) : NULL;
}

static int parse_quantization(PyObject *object, quantization *q)
{
    PyObject *scales, *zero_points, *offsets, *strides, *levels, *input_scales, *stored_at;
    if (!is_given(object)) return 0;
    if (!PyArg_ParseTuple(object, "OOOOiLOppiOO", &scales, &zero_points, &offsets, &strides, &q->axis,
                          &q->block, &levels, &q->has_unit_steps, &q->shows_reals, &q->inputs_axis,
                          &input_scales, &stored_at))
        return -1;
    q->scales = data_of(scales), q->zero_points = data_of(zero_points), q->offsets = data_of(offsets);
    q->strides = data_of(strides), q->input_scales = data_of(input_scales), q->stored_at = data_of(stored_at);
    q->levels = data_of(levels), q->level_count = (int)PyArray_SIZE((PyArrayObject *)levels);
    return 0;
}

/* One pass, which is the second if it has a table of rows and histograms. It trusts _measures.py for the
 * arrays. */
static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *args)
{
    comparison self = {0};
    PyObject *quantized;
    PyArrayObject *all;
    if (!PyArg_ParseTuple(args, "O!O!iOO!O!|O!O!", &PyArray_Type, &self.reference, &PyArray_Type,
                          &self.result, &self.axis, &quantized, &PyArray_Type, &all, &PyArray_Type,
                          &self.of_channels, &PyArray_Type, &self.of_rows, &PyArray_Type, &self.histograms) ||
        parse_quantization(quantized, &self.q) < 0)
        return NULL;
    self.all = PyArray_DATA(all), self.last_axis = PyArray_NDIM(self.reference) - 1;
    const int64_t pieces =
        PyArray_SIZE(self.reference) / PyArray_DIM(self.reference, self.last_axis) * pieces_per_row(&self);
    piece at = {0};
    for (int64_t first = 0; first < pieces; first += PIECES_BETWEEN_SIGNALS) {
        PyThreadState *thread = PyEval_SaveThread();
        take_pieces(&self, first, LEAST(first + PIECES_BETWEEN_SIGNALS, pieces), &at);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() < 0) return NULL;
    }
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"measure", measure, METH_VARARGS, NULL},
    {0},
};

int add_compare(PyObject *module) { return PyModule_AddFunctions(module, functions); }
