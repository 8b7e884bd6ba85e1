/* GPTQ's sweep over one panel. With the Hessian R.T @ R, errors E cost the sum of squares of R @ E, whose row
 * k holds only rows k and later of E. So going from the last row up, each is rounded to what cancels those
 * below it. That is the paper's result, without the inverse of the Hessian.
 *
 * Compile time: those of grid.cl; ROUNDS, without which nothing is rounded, and this is back substitution. */

#include "formats/choosers.cl"
#include "methods/grid.cl"
#include "tensor/params.h"

typedef VECTOR(float, CODEC_LANES) lanes;

/* Lanes as a vector, for the error update, and as the array that the codec takes. */
typedef union {
    lanes all;
    float each[CODEC_LANES];
} lane_values;

/* Some rows from `top` up, in the columns of a work-item. Entry i of an array is for row top - i. */
typedef struct {
    global float *errors;
    global const float *factor; /* the panel's square of R.T */
    global const position *rows;
    global const codebook *book;
    int top;
    lanes unit, per_unit;
    lane_values weights[SWEEP_WINDOW];
    lane_rounding with[SWEEP_WINDOW];
} block_of_rows;

#define ERRORS_AT(b, row) WHOLE(float, CODEC_LANES, (b)->errors + (row)*p.errors_stride)

/* The window is R @ E so far, for the rows from the top up. Its entries past the block are never used. */
INLINE void open_window(lanes *window, const block_of_rows *b, const sweep_params p)
{
    UNROLLED
    for (int i = 0; i < SWEEP_WINDOW; i++)
        window[i] = p.starts_at_zero || i >= p.block ? 0 : ERRORS_AT(b, b->top - i);
    for (int row = PANEL - 1; row > b->top; row--) {
        const lanes error = ERRORS_AT(b, row);
        global const float *shares = b->factor + row * p.factor_stride + b->top;
        UNROLLED
        for (int i = 0; i < SWEEP_WINDOW; i++) window[i] += shares[-i] * error;
    }
}

/* Returns the cost. If it is final, it stores the errors, and leaves the rounded weights in `b`. */
INLINE lanes sweep_block(block_of_rows *b, const lanes *opened, bool is_final, const sweep_params p)
{
    lanes window[SWEEP_WINDOW], cost = 0;
    UNROLLED
    for (int i = 0; i < SWEEP_WINDOW; i++) window[i] = opened[i];
    NOT_UNROLLED
    for (int step = 0; step < p.block; step++) {
        const int row = b->top - step;
        const position own = b->rows[row];
#if ROUNDS
        const lanes weights = b->weights[step].all;
        lane_values target, rounded;
        target.all = weights - window[0] * own.gain * b->unit;
        round_trip(rounded.each, target.each, b->with + (p.trials ? 0 : step), p.chooser.codes, b->book);
        const lanes error = (rounded.all - weights) * b->per_unit * own.size,
                    residual = (rounded.all - target.all) * b->per_unit * (own.index < 0 ? 0 : 1 / own.gain);
        cost += residual * residual;
        if (is_final) b->weights[step] = rounded;
#else
        const lanes error = -window[0] * (own.gain * own.size);
#endif
        if (is_final) ERRORS_AT(b, row) = error;
        global const float *shares = b->factor + row * p.factor_stride + row;
        UNROLLED
        for (int i = 1; i < SWEEP_WINDOW; i++) window[i - 1] = window[i] + shares[-i] * error;
    }
    return cost;
}

#if ROUNDS
/* A work-item's columns of the weights. Padding takes the place of column 0, and is never stored. */
typedef struct {
    int index[CODEC_LANES], group[CODEC_LANES];
    bool is_real[CODEC_LANES];
} lane_columns;

INLINE void load_lanes(float *x, global const float *row, const int *columns, bool is_present)
{
    if (is_present) {
        FOR_EACH_LANE (l) x[l] = row[columns[l]];
    } else {
        FOR_EACH_LANE (l) x[l] = 0;
    }
}

INLINE void store_lanes(global float *row, const float *x, const lane_columns *columns)
{
    FOR_EACH_LANE (l)
        if (columns->is_real[l]) row[columns->index[l]] = x[l];
}

INLINE void complete_rounding(lane_rounding *with)
{
    FOR_EACH_LANE (l)
        with->multipliers[l] = reciprocal_of(with->scales[l]), with->encoder_offsets[l] = with->offsets[l];
}

INLINE void load_rounding(lane_rounding *with, global const float *qparams, const lane_columns *columns,
                          const sweep_params p)
{
    load_lanes(with->scales, qparams, columns->group, true);
    load_lanes(with->zero_points, qparams + QPARAM_ZERO_POINTS * p.groups, columns->group,
               p.chooser.chooser == CHOOSER_MIN_MAX || p.chooser.chooser == CHOOSER_SYMMETRIC);
    load_lanes(with->offsets, qparams + QPARAM_OFFSETS * p.groups, columns->group, p.chooser.has_offsets);
    complete_rounding(with);
}

/* Qparams near `from` that the format can store. `super` has those of any super-block. */
INLINE void move_rounding(lane_rounding *to, const lane_rounding *from, const lane_qparams *super,
                          const qparams_move move, const sweep_params p)
{
    const chooser_params c = p.chooser;
    float wanted[CODEC_LANES];
    FOR_EACH_LANE (l) {
        const float step = max(fabs(from->scales[l]) * p.step, fabs(super->scales[l]));
        wanted[l] = move.sign * (from->scales[l] + copysign(step, from->scales[l]) * move.steps);
    }
    if (p.super_blocks) {
        FOR_EACH_LANE (l) to->scales[l] = multiple_near(wanted[l], super->scales[l], 0, c.scales);
    } else {
        storable_scales(to->scales, wanted, c);
    }
    if (c.has_offsets) {
        FOR_EACH_LANE (l)
            wanted[l] = from->offsets[l] + (from->scales[l] - to->scales[l]) * (0.5f * c.codes.max) +
                        move.shift * to->scales[l];
        if (p.super_blocks) {
            FOR_EACH_LANE (l) to->offsets[l] = multiple_near(wanted[l], super->offsets[l], 0, c.scales);
        } else {
            FOR_EACH_LANE (l) to->offsets[l] = stored_as(wanted[l], c.super_scales);
        }
    }
    complete_rounding(to);
}

/* Sweeps a block that is one scale group with each trial's qparams, and keeps those of least cost. The first
 * trial is with those that it has. */
INLINE void choose_by_sweeping(block_of_rows *b, const lanes *window, global float *qparams, long group_row,
                               const lane_columns *columns, const sweep_params p)
{
    global const float *of_super = qparams + group_row / max(p.super_blocks, 1L) * p.group_stride;
    lane_qparams super;
    load_lanes(super.scales, of_super + QPARAM_SUPER_SCALES * p.groups, columns->group, p.super_blocks);
    load_lanes(super.offsets, of_super + QPARAM_SUPER_OFFSETS * p.groups, columns->group, p.super_blocks);
    const lane_rounding given = b->with[0];
    lane_rounding best = given;
    lane_values least, cost;
    least.all = INFINITY;
    NOT_UNROLLED
    for (int trial = 0; trial < p.trials; trial++) {
        if (trial) move_rounding(b->with, &given, &super, p.moves[trial], p);
        cost.all = sweep_block(b, window, false, p);
        FOR_EACH_LANE (l) {
            const bool is_better = cost.each[l] < least.each[l];
            best.scales[l] = is_better ? b->with[0].scales[l] : best.scales[l];
            best.offsets[l] = is_better ? b->with[0].offsets[l] : best.offsets[l];
            least.each[l] = is_better ? cost.each[l] : least.each[l];
        }
    }
    complete_rounding(&best);
    b->with[0] = best;
    store_lanes(qparams + group_row * p.group_stride, best.scales, columns);
    if (p.chooser.has_offsets)
        store_lanes(qparams + QPARAM_OFFSETS * p.groups + group_row * p.group_stride, best.offsets, columns);
}
#endif

/* Takes the panel's positions; its errors, which hold R @ E of the panels below; and its square of the
 * factor. To round, it also takes the columns' positions, the weights, which it rounds in place, and their
 * qparams. Errors are in p.unit, and times the sizes of their row and column. A column is CODEC_LANES of
 * them. */
GRID_KERNEL(sweep, sweep_params)
{
    FOR_EACH_COLUMN(column)
    {
        block_of_rows b;
        b.rows = BUFFER(position, 0), b.errors = BUFFER(float, 1) + column * CODEC_LANES,
        b.factor = BUFFER(float, 2);
        b.book = (global const codebook *)(BUFFER(char, 6) + p.codebook_at);
#if ROUNDS
        global float *weights = BUFFER(float, 4), *qparams = BUFFER(float, 5);
        lane_columns columns;
        lane_values sizes;
        FOR_EACH_LANE (l) {
            const position own = BUFFER(position, 3)[column * CODEC_LANES + l];
            columns.is_real[l] = own.index >= 0, columns.index[l] = max(own.index, 0);
            columns.group[l] = columns.index[l] / (int)p.group_width;
            sizes.each[l] = own.index < 0 ? 0x1p-30f : own.size;
        }
        b.unit = p.unit / sizes.all, b.per_unit = sizes.all / p.unit;
#endif
        NOT_UNROLLED
        for (b.top = PANEL - 1; b.top >= 0; b.top -= p.block) {
            lanes window[SWEEP_WINDOW];
            open_window(window, &b, p);
#if ROUNDS
            for (int i = 0; i < p.block; i++) {
                const int row = max(b.rows[b.top - i].index, 0);
                load_lanes(b.weights[i].each, weights + row * p.weights_stride, columns.index, true);
                if (i == 0 || !p.trials)
                    load_rounding(b.with + i, qparams + row / (int)p.group_rows * p.group_stride, &columns,
                                  p);
            }
            if (p.trials && b.rows[b.top].index >= 0)
                choose_by_sweeping(&b, window, qparams, b.rows[b.top].index / p.block, &columns, p);
#endif
            sweep_block(&b, window, true, p);
#if ROUNDS
            for (int i = 0; i < p.block; i++) {
                const int row = b.rows[b.top - i].index;
                if (row >= 0) store_lanes(weights + row * p.weights_stride, b.weights[i].each, &columns);
            }
#endif
        }
    }
}

/* Takes the weights, and adds shifts to them that are laid out as errors are. Then come the positions of
 * their rows and columns. */
GRID_KERNEL(shift_weights, matrix_params)
{
    const position down = BUFFER(position, 2)[ROW];
    FOR_EACH_COLUMN(column)
    {
        const position across = BUFFER(position, 3)[column];
        if (down.index < 0 || across.index < 0) continue;
        BUFFER(float, 0)
        [down.index * p.width + across.index] +=
            BUFFER(float, 1)[ROW * p.columns + column] / down.size / across.size * p.factor;
    }
}
