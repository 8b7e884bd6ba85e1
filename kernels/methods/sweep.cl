/* GPTQ's sweep over one panel. With the Hessian R.T @ R, errors E cost the sum of squares of R @ E, whose row
 * k holds only rows k and later of E. So going from the last row up, each is rounded to what cancels those
 * below it. That is the paper's result, without the inverse of the Hessian.
 *
 * Compile time: those of grid.cl; ROUNDS, without which nothing is rounded, and this is back substitution;
 * CHOOSES_QPARAMS, where a block has more than one row. */

#include "formats/choosers.cl"
#include "methods/grid.cl"
#include "tensor/params.h"

/* A step takes a row of the panel, from the last up. Its weights and qparams start at those places. */
typedef struct {
    position row;
    long weights_at, qparams_at;
} step_of_panel;

#define ERRORS_OF(step) WHOLE(float, CODEC_LANES, errors + (PANEL - 1 - (step)) * p.errors_stride)

#if ROUNDS
/* Where the lanes are in a row. Padding is at -1: it reads the last place, and is never stored. */
typedef struct {
    int at[CODEC_LANES], last;
    bool are_adjacent;
} lane_places;

INLINE void find_places(lane_places *places, global const position *columns, int width)
{
    places->are_adjacent = CODEC_LANES > 1, places->last = -1;
    FOR_EACH_LANE (l) {
        places->at[l] = columns[l].index < 0 ? -1 : columns[l].index / width;
        places->last = max(places->last, places->at[l]);
        places->are_adjacent &= places->at[l] == max(places->at[0], 0) + l;
    }
}

INLINE lanes load_lanes(global const float *row, const lane_places *places)
{
    if (places->are_adjacent) return WHOLE(float, CODEC_LANES, row + places->at[0]);
    lane_values x;
    FOR_EACH_LANE (l) x.each[l] = row[places->at[l] < 0 ? places->last : places->at[l]];
    return x.all;
}

INLINE void store_lanes(global float *row, const lane_values x, const lane_places *places)
{
    if (places->are_adjacent) {
        WHOLE(float, CODEC_LANES, row + places->at[0]) = x.all;
    } else {
        FOR_EACH_LANE (l)
            if (places->at[l] >= 0) row[places->at[l]] = x.each[l];
    }
}

/* A work-item's columns of the panel. */
typedef struct {
    local const step_of_panel *steps;
    global const codebook *book;
    lane_places columns, groups;
    lanes unit, per_unit;
    lanes *weights, (*qparams)[PANEL]; /* by step */
} panel_columns;

/* All that the steps need is loaded first, so that a GPU does not wait for memory in each. */
INLINE void load_columns(panel_columns *own, global const float *weights, global const float *qparams,
                         const sweep_params p)
{
    LANE_LOOP
    for (int step = 0; step < PANEL; step++)
        own->weights[step] = load_lanes(weights + own->steps[step].weights_at, &own->columns);
    NOT_UNROLLED
    for (int array = 0; array <= QPARAM_OFFSETS; array++) {
        if (!(p.arrays >> array & 1)) continue;
        LANE_LOOP
        for (int step = 0; step < PANEL; step++)
            own->qparams[array][step] =
                load_lanes(qparams + array * p.groups + own->steps[step].qparams_at, &own->groups);
    }
}

/* The codes come from the rounded weights, so these reciprocals need not be exact. */
INLINE void complete_rounding(lane_rounding *with)
{
    FOR_EACH_LANE (l)
        with->multipliers[l] = fabs(with->scales[l]) < FLT_MIN ? 0 : 1 / with->scales[l],
        with->encoder_offsets[l] = with->offsets[l];
}

INLINE void open_rounding(lane_rounding *with, const panel_columns *own, int step, const sweep_params p)
{
    lane_values of[QPARAM_OFFSETS + 1];
    UNROLLED
    for (int array = 0; array <= QPARAM_OFFSETS; array++)
        of[array].all = p.arrays >> array & 1 ? own->qparams[array][step] : 0;
    FOR_EACH_LANE (l) {
        with->scales[l] = of[QPARAM_SCALES].each[l], with->zero_points[l] = of[QPARAM_ZERO_POINTS].each[l];
        with->offsets[l] = of[QPARAM_OFFSETS].each[l];
    }
    complete_rounding(with);
}

/* Returns the error of a row, for which the rows below have left `sum` in R @ E. */
INLINE lanes round_row(lane_values *rounded, lanes sum, const panel_columns *own, int step,
                       const lane_rounding *with, const sweep_params p)
{
    const position row = own->steps[step].row;
    lane_values target;
    target.all = own->weights[step] - sum * (row.gain * own->unit);
    number_type codes = p.chooser.codes;
    FOR_THE_KIND(codes, round_trip(rounded->each, target.each, with, codes, own->book));
    return (rounded->all - own->weights[step]) * own->per_unit * row.size;
}

/* Qparams near `from` that the format can store. `super` has the scale and the offset of any super-block. */
INLINE void move_rounding(lane_rounding *to, const lane_rounding *from, const lane_values *super,
                          const qparams_move move, const sweep_params p)
{
    const chooser_params c = p.chooser;
    float wanted[CODEC_LANES];
    FOR_EACH_LANE (l) {
        const float step = max(fabs(from->scales[l]) * p.step, fabs(super[0].each[l]));
        wanted[l] = move.sign * (from->scales[l] + copysign(step, from->scales[l]) * move.steps);
    }
    if (p.super_block) {
        FOR_EACH_LANE (l) to->scales[l] = multiple_near(wanted[l], super[0].each[l], 0, c.scales);
    } else {
        storable_scales(to->scales, wanted, c);
    }
    if (c.has_offsets) {
        FOR_EACH_LANE (l)
            wanted[l] = from->offsets[l] + (from->scales[l] - to->scales[l]) * (0.5f * c.codes.max) +
                        move.shift * to->scales[l];
        if (p.super_block) {
            FOR_EACH_LANE (l) to->offsets[l] = multiple_near(wanted[l], super[1].each[l], 0, c.scales);
        } else {
            FOR_EACH_LANE (l) to->offsets[l] = stored_as(wanted[l], c.super_scales);
        }
    }
    complete_rounding(to);
}

INLINE lanes cost_of_block(const lanes *sums, const panel_columns *own, int first,
                           local const float shares[PANEL][PANEL], const lane_rounding *with,
                           const sweep_params p)
{
    enum { HALF = LONGEST_SWEPT_BLOCK / 2 };
    lanes window[LONGEST_SWEPT_BLOCK], cost = 0;
    UNROLLED
    for (int i = 0; i < LONGEST_SWEPT_BLOCK; i++) window[i] = sums[i];
    /* The last rows need only half the window. */
    UNROLLED
    for (int left = LONGEST_SWEPT_BLOCK; left > 0; left -= HALF) {
        if (left > p.block) continue;
        const int start = first + p.block - left;
        NOT_UNROLLED
        for (int step = start; step < start + HALF; step++) {
            lane_values rounded;
            const lanes error = round_row(&rounded, window[0], own, step, with, p),
                        residual = window[0] + own->steps[step].row.root * error;
            cost += residual * residual;
            slide_window(window, left, shares[step], error);
        }
    }
    return cost;
}

/* Sweeps a block that is one scale group with each trial's qparams, and keeps those of least cost. The first
 * trial is with those that it has. */
INLINE void choose_by_sweeping(lane_rounding *with, const lanes *sums, const panel_columns *own, int first,
                               local const float shares[PANEL][PANEL], global float *qparams,
                               const sweep_params p)
{
    const lane_rounding given = *with;
    lane_values super[2] = {0}, least, cost, scales, offsets;
    UNROLLED
    for (int i = 0; i < 2; i++) {
        if (!p.super_block) continue;
        const long start = own->steps[first].row.index / p.super_block * p.group_stride;
        super[i].all = load_lanes(qparams + (QPARAM_SUPER_SCALES + i) * p.groups + start, &own->groups);
    }
    NOT_UNROLLED
    for (int trial = 0; trial < p.trials; trial++) {
        if (trial) move_rounding(with, &given, super, p.moves[trial], p);
        cost.all = cost_of_block(sums, own, first, shares, with, p);
        FOR_EACH_LANE (l) {
            const bool is_better = trial == 0 || cost.each[l] < least.each[l];
            scales.each[l] = is_better ? with->scales[l] : scales.each[l];
            offsets.each[l] = is_better ? with->offsets[l] : offsets.each[l];
            least.each[l] = is_better ? cost.each[l] : least.each[l];
        }
    }
    FOR_EACH_LANE (l) with->scales[l] = scales.each[l], with->offsets[l] = offsets.each[l];
    complete_rounding(with);
    store_lanes(qparams + own->steps[first].qparams_at, scales, &own->groups);
    if (p.chooser.has_offsets)
        store_lanes(qparams + QPARAM_OFFSETS * p.groups + own->steps[first].qparams_at, offsets,
                    &own->groups);
}
#endif

/* Takes the panel's positions; its errors, which hold R @ E of the panels below; and its square, as
 * factor_panel wrote it. To round, it also takes the columns' positions, the weights, which it rounds in
 * place, and their qparams. Errors are in p.unit, and times the sizes of their row and column. A column is
 * CODEC_LANES of them. */
GRID_KERNEL(sweep, sweep_params)
{
    LOCAL_SQUARE(shares);
    local step_of_panel steps[PANEL];
    FOR_EACH_ENTRY (row, i) shares[PANEL - 1 - row][i] = BUFFER(float, 2)[row * PANEL + min(i, row)];
    for (int step = get_local_id(0); step < PANEL; step += GROUP_SIZE) {
        const position row = BUFFER(position, 0)[PANEL - 1 - step];
        steps[step].row = row, steps[step].weights_at = max(row.index, 0) * p.weights_stride;
        steps[step].qparams_at = ROUNDS ? max(row.index, 0) / p.group_rows * p.group_stride : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_COLUMN (column) {
        global float *errors = BUFFER(float, 1) + column * CODEC_LANES;
#if ROUNDS
        global const position *columns = BUFFER(position, 3) + column * CODEC_LANES;
        lanes weights[PANEL], qparams[QPARAM_OFFSETS + 1][PANEL];
        panel_columns own;
        lane_values sizes, rounded;
        lane_rounding with;
        own.weights = weights, own.qparams = qparams, own.steps = steps;
        own.book = (global const codebook *)(BUFFER(char, 6) + p.codebook_at);
        find_places(&own.columns, columns, 1), find_places(&own.groups, columns, p.group_width);
        if (own.columns.last < 0) continue;
        FOR_EACH_LANE (l) sizes.each[l] = columns[l].index < 0 ? 1 : columns[l].size;
        own.unit = p.unit / sizes.all, own.per_unit = sizes.all / p.unit;
        load_columns(&own, BUFFER(float, 4), BUFFER(float, 5), p);
#endif
        lanes window[PANEL] = {0};
        if (!p.starts_at_zero) {
            UNROLLED
            for (int step = 0; step < PANEL; step++) window[step] = ERRORS_OF(step);
        }
        NOT_UNROLLED
        for (int step = 0; step < PANEL; step++) {
            const position row = steps[step].row;
#if ROUNDS
            const bool opens_block = !CHOOSES_QPARAMS || !(step & (p.block - 1));
            if (opens_block) open_rounding(&with, &own, step, p);
            if (CHOOSES_QPARAMS && opens_block && row.index >= 0)
                choose_by_sweeping(&with, window, &own, step, shares, BUFFER(float, 5), p);
            const lanes error = round_row(&rounded, window[0], &own, step, &with, p);
            if (row.index >= 0) store_lanes(BUFFER(float, 4) + steps[step].weights_at, rounded, &own.columns);
#else
            const lanes error = -window[0] * (row.gain * row.size);
#endif
            ERRORS_OF(step) = error;
            slide_window(window, PANEL, shares[step], error);
        }
    }
}

/* Takes the weights, and adds shifts to them that are laid out as errors are. Then come the positions of
 * their rows and columns. */
GRID_KERNEL(shift_weights, matrix_params)
{
    const position down = BUFFER(position, 2)[ROW];
    FOR_EACH_COLUMN (column) {
        const position across = BUFFER(position, 3)[column];
        if (down.index < 0 || across.index < 0) continue;
        BUFFER(float, 0)
        [down.index * p.width + across.index] +=
            BUFFER(float, 1)[ROW * p.columns + column] / down.size / across.size * p.factor;
    }
}
