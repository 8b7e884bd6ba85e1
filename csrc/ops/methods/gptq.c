/* GPTQ (Frantar et al., 2022): round one input's weights at a time, and let the rest make up for the error.
 * kernels/methods/sweep.cl has the formula.
 *
 * Columns are swept in slabs. With output gradients, the later slabs also make up for the errors of the
 * earlier, by the gradients' Gram matrix, as in YAQA (arXiv 2505.22988). */
#include "ops/methods/statistics.h"

/* Without a format, it is back substitution in `errors`. */
typedef struct {
    const clg_factor *rows;
    clg_view errors;
    clg_known_kernels *known;
    const clg_format *format;
    sweep_params params;
    clg_span columns, weights, qparams;
} sweep;

static clg_span positions_of(const clg_factor *factor, int64_t start, int64_t stop)
{
    return clg_subspan(factor->resident_positions, start * (int64_t)sizeof(position),
                       (stop - start) * (int64_t)sizeof(position));
}

static clg_status sweep_panel(clg_job *job, const sweep *self, int64_t start, bool is_fresh)
{
    const int64_t stop = start + PANEL;
    clg_method_desc desc = {self->format ? CLG_SWEEP : CLG_SUBSTITUTE,
                            1,
                            self->errors.columns,
                            {positions_of(self->rows, start, stop),
                             clg_span_of(clg_rows_of(self->errors, start, stop)),
                             clg_span_of(clg_rows_of(self->rows->squares, start, stop)), self->columns,
                             self->weights, self->qparams},
                            .format = self->format,
                            .params.sweep = self->params};
    desc.params.sweep.errors_stride = self->errors.down;
    desc.params.sweep.starts_at_zero = is_fresh;
    return clg_run_method_kernel(job, &desc);
}

/* For rows that have been given the errors of all later ones. Halving leaves most of the work to a few large
 * products. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static clg_status sweep_rows(clg_job *job, const sweep *self, int64_t start, int64_t stop)
{
    const bool is_fresh = self->format && stop == self->errors.rows;
    const int64_t middle = start + clg_round_up((stop - start) / 2, PANEL);
    if (stop - start == PANEL) return sweep_panel(job, self, start, is_fresh);
    CLG_TRY(sweep_rows(job, self, middle, stop));
    CLG_TRY(clg_update(job, &(clg_update_args){clg_block_of(self->rows->matrix, start, middle, middle, stop),
                                               clg_rows_of(self->errors, middle, stop),
                                               clg_rows_of(self->errors, start, middle), 1, !is_fresh,
                                               CLG_FAST, self->known}));
    return sweep_rows(job, self, start, middle);
}

/* Moves the weights of the columns before a slab to where they best cancel its errors. Back substitution
 * first turns the factor's part above the slab into how far each moves for each error. */
static clg_status pass_on_errors(clg_job *job, const sweep *slab, const clg_factor *outputs, int64_t start)
{
    const clg_view errors = slab->errors,
                   shares = clg_block_of(outputs->matrix, 0, start, start, start + errors.columns);
    clg_view room;
    clg_known_kernels known = {0};
    CLG_TRY(sweep_rows(job, &(sweep){outputs, shares, &known}, 0, start));
    CLG_TRY(clg_take_matrix(job, errors.rows, errors.columns, &room));
    for (int64_t first = 0; first < start; first += room.columns) {
        const int64_t end = clg_min(first + room.columns, start);
        const clg_view shifts = clg_view_of(room.memory, errors.rows, end - first);
        const clg_method_desc desc = {
            CLG_SHIFT_WEIGHTS,
            shifts.rows,
            shifts.columns,
            {slab->weights, shifts.memory, slab->rows->resident_positions, positions_of(outputs, first, end)},
            .params.matrix = {.width = slab->params.weights_stride, .factor = slab->params.unit}};
        CLG_TRY(
            clg_update(job, &(clg_update_args){errors, clg_transposed_view(clg_rows_of(shares, first, end)),
                                               shifts, 1, 0, CLG_FAST}));
        CLG_TRY(clg_run_method_kernel(job, &desc));
    }
    return CLG_OK;
}

static sweep_params place_qparams(const clg_format *format, const clg_tensor_info *w)
{
    const clg_tensor_info scales = clg_scales_of(format, w);
    const int along = format->granularity == CLG_PER_TENSOR ? INT32_MAX
                                                            : (int)clg_clamp(format->block, 1, INT32_MAX),
              across = format->granularity == CLG_PER_BLOCK ? 1 : INT32_MAX;
    const bool runs_down = format->axis == 0;
    return (sweep_params){.weights_stride = w->shape[1],
                          .groups = clg_element_count(&scales),
                          .group_rows = runs_down ? along : across,
                          .group_width = runs_down ? across : along,
                          .group_stride = scales.rank == 2 ? scales.shape[1] : 1};
}

static clg_status sweep_slabs(clg_job *job, const clg_statistics *statistics, sweep *slab, int64_t n)
{
    /* Few slabs keep a GPU busy. More save memory, and let more outputs make up for each other. */
    enum { SLABS = 4, WIDEST_WHOLE = 4096 };
    clg_factor outputs;
    clg_view room;
    CLG_TRY(clg_factor_outputs(job, statistics, n, &outputs));
    const int64_t slabs = clg_runs_serially(job) ? (outputs.matrix.rows ? 2 * SLABS : SLABS)
                          : outputs.matrix.rows  ? SLABS
                          : n > WIDEST_WHOLE     ? 2
                                                 : 1;
    CLG_TRY(
        clg_take_matrix(job, slab->rows->matrix.rows, clg_round_up(clg_ceil_div(n, slabs), PANEL), &room));
    for (int64_t stop = clg_round_up(n, PANEL); stop > 0; stop -= room.columns) {
        const int64_t start = clg_max(stop - room.columns, 0);
        slab->errors = clg_view_of(room.memory, room.rows, stop - start);
        slab->columns = positions_of(&outputs, start, stop);
        CLG_TRY(sweep_rows(job, slab, 0, room.rows));
        clg_job inner = clg_inner_job(job);
        if (outputs.matrix.rows && start)
            CLG_TRY(clg_end_job(&inner, pass_on_errors(&inner, slab, &outputs, start), NULL));
    }
    return CLG_OK;
}

clg_status clg_round_by_gptq(clg_job *job, const clg_statistics *statistics,
                             const clg_input_transform *transform, const clg_reals *w, clg_chosen *chosen)
{
    /* Above this, a weight that is moved could come back infinite. */
    const float largest_moved = 0x1p110f;
    clg_factor inputs;
    float *importance;
    CLG_TRY(clg_factor_inputs(job, statistics, transform, clg_swept_block(&chosen->format), &inputs));
    CLG_TRY(CLG_TAKE_ARRAY(job, w->info.shape[0], &importance));
    for (const position *row = inputs.positions; row < inputs.positions + inputs.matrix.rows; row++)
        if (row->index >= 0) importance[row->index] = clg_importance(clg_pivot(row));
    CLG_TRY(clg_choose(job, w, CLG_CLIPS_ROUGHLY, (clg_importances){importance}, chosen));
    if (chosen->magnitude > largest_moved) return CLG_OK;

    clg_known_kernels known = {0};
    sweep slab = {&inputs,
                  .known = &known,
                  .format = &chosen->format,
                  .params = place_qparams(&chosen->format, &w->info),
                  .weights = w->span,
                  .qparams = chosen->all};
    slab.params.block = inputs.block;
    slab.params.unit = clg_unit_for(chosen->magnitude);
    /* The weights become values of the stored qparams. */
    chosen->arrays[CLG_MULTIPLIERS] = chosen->arrays[CLG_ENCODER_OFFSETS] = (clg_span){0};
    clg_job inner = clg_inner_job(job);
    return clg_end_job(&inner, sweep_slabs(&inner, statistics, &slab, w->info.shape[1]), NULL);
}
