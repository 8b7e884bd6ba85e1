#include "plan/op/methods.h"

#include <math.h>
#include <string.h>

#include "plan/op/products.h"

static void use_matrix(clg_plan *plan, const clg_tensor *matrix)
{
    clg_extent *extent = &plan->extents[matrix->data.slot];
    const int64_t end = matrix->data.offset_bytes + (int64_t)clg_tensor_extent_bytes(&matrix->info);
    *extent = (clg_extent){"a matrix", clg_max(extent->bytes, end), sizeof(float)};
}

/* Every engine reads an element of c only to write that element of dst, so the two can be one. */
static clg_status plan_update(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    const clg_update_desc *desc = description;
    clg_product product = {.precision = desc->precision, .a_dtype = CLG_FLOAT32, .b_dtype = CLG_FLOAT32};
    use_matrix(plan, &desc->a), use_matrix(plan, &desc->b), use_matrix(plan, &desc->dst);
    CLG_TRY(clg_product_set_operands(&product, &desc->a, &desc->b, err));
    clg_product_set_dst(&product, &desc->dst);
    if (desc->beta != 0) product.c = product.dst;
    CLG_TRY(clg_set_float_epilogue(&product, desc->alpha, desc->beta, &(clg_activation){0}, err));
    return clg_plan_product(plan, facts, &product, &desc->kernel, err);
}

const clg_slot clg_method_slots[] = {CLG_SLOT_DST,      CLG_SLOT_A,           CLG_SLOT_B,
                                     CLG_SLOT_SCALES,   CLG_SLOT_ZERO_POINTS, CLG_SLOT_OFFSETS,
                                     CLG_SLOT_CONSTANTS};

/* A column of the work costs as much as passing over `cost` values. Where a GPU gets few work-items, its
 * work-groups are small, to reach every unit. A CPU's work-group takes `serial_columns`. */
static const struct {
    clg_kernel_source source;
    int cost, most_items, serial_columns;
    bool has_lanes;
} kernels[] = {
    [CLG_DOT_ROWS] = {{"dot_rows", "methods/samples.cl"}, DOT_PIECE, 8, 64},
    [CLG_WEIGH_SAMPLES] = {{"weigh_samples", "methods/samples.cl"}, 8 * SAMPLES_OF_A_SLAB, 32, 16},
    [CLG_FIND_ERRORS] = {{"find_errors", "methods/samples.cl"}, 1, 256, 4096},
    [CLG_MIRROR] = {{"mirror", "methods/factor.cl"}, 16, 128, 4096},
    [CLG_DAMP] = {{"damp", "methods/factor.cl"}, 1, 256, 4096},
    [CLG_REORDER] = {{"reorder", "methods/factor.cl"}, 4, 256, 4096},
    [CLG_FACTOR_PANEL] = {{"factor_panel", "methods/factor.cl"}, 256, 256, 32, true},
    [CLG_SUBSTITUTE] = {{"sweep", "methods/sweep.cl"}, 256, PANEL, 4, true},
    [CLG_SWEEP] = {{"sweep", "methods/sweep.cl"}, 512, PANEL, 4, true},
    [CLG_SHIFT_WEIGHTS] = {{"shift_weights", "methods/sweep.cl"}, 2, 256, 4096},
};

int clg_swept_block(const clg_format *format)
{
    const bool fits = format->block == LONGEST_SWEPT_BLOCK || format->block == LONGEST_SWEPT_BLOCK / 2;
    return fits && format->axis == 0 && format->chooser != CLG_MICROSCALING ? (int)format->block : 1;
}

/* The trials lie around the qparams that a block has: in a lattice if it has an offset, and otherwise in a
 * row, or in one for each sign. A step moves the outermost level by a share of the levels' spacing. */
static void propose_moves(sweep_params *params, const clg_format *format)
{
    const chooser_params *chooser = &params->chooser;
    const bool is_signed =
        !format->has_offsets && (chooser->chooser == CHOOSER_GGUF_SIGNED ||
                                 (chooser->chooser == CHOOSER_LEAST_SQUARES && chooser->scales.min < 0));
    const int levels = format->codebook ? format->codebook_size : 1 << clg_format_bits(format);
    params->step = (is_signed ? 0.4f : 0.2f) / (float)levels;
    const int trials = params->trials = format->super_block ? MOST_SWEEP_TRIALS : MOST_SWEEP_TRIALS / 2,
              stride = format->super_block ? 13 : 7;
    for (int trial = 0; trial < trials; trial++) {
        const int place = is_signed ? trial / 2 : trial, steps = place % 2 ? (place + 1) / 2 : -place / 2;
        qparams_move *move = &params->moves[trial];
        *move = (qparams_move){is_signed && trial % 2 ? -1.0f : 1.0f, (float)steps};
        if (format->has_offsets)
            move->shift = 0.8f * ((float)((stride * trial + trials / 2) % trials) / (float)trials - 0.5f);
        if (format->has_offsets && format->super_block) move->steps = truncf(move->steps / 4);
    }
}

static void describe_format(clg_plan *plan, sweep_params *params, const clg_format *format)
{
    params->chooser = clg_chooser_of(format);
    params->codebook_at = clg_store_codebook(plan, format);
    params->super_block = (int)clg_min(format->super_block, INT32_MAX);
    params->arrays = 1 << QPARAM_SCALES | (format->chooser <= CLG_SYMMETRIC) << QPARAM_ZERO_POINTS |
                     format->has_offsets << QPARAM_OFFSETS;
    propose_moves(params, format);
}

static clg_status plan_method(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    (void)err;
    enum { SERIAL_LANES = 16, VALUES_PER_NS = 2 };
    const clg_method_desc *desc = description;
    const bool is_serial = facts->target->is_serial,
               sweeps = desc->kernel == CLG_SWEEP || desc->kernel == CLG_SUBSTITUTE;
    const int lanes = is_serial && kernels[desc->kernel].has_lanes ? SERIAL_LANES : 1,
              group_size = (int)clg_min(clg_default_group_size(facts), kernels[desc->kernel].most_items);
    /* Some work-items of a panel's work-group take its square. */
    const int in_square = desc->kernel == CLG_FACTOR_PANEL && group_size > PANEL ? PANEL : 0,
              group_columns = is_serial ? kernels[desc->kernel].serial_columns : group_size - in_square;
    const int64_t columns = desc->columns / lanes;
    clg_dispatch *dispatch = clg_add_dispatch(plan, facts, &kernels[desc->kernel].source,
                                              desc->rows * clg_ceil_div(columns, group_columns), group_size);
    clg_launch *launch = &dispatch->launch;
    launch->params_bytes = sweeps                            ? sizeof(sweep_params)
                           : desc->kernel == CLG_FIND_ERRORS ? sizeof(errors_params)
                                                             : sizeof(matrix_params);
    memcpy(&launch->params, &desc->params, launch->params_bytes);
    launch->params.grid = (grid_params){.columns = (int)columns, .group_columns = group_columns};
    clg_allow_parts(launch, offsetof(grid_params, first_group));
    launch->rough_ns =
        desc->rows * desc->columns * kernels[desc->kernel].cost / VALUES_PER_NS / facts->info.compute_units;
    if (desc->format) describe_format(plan, &launch->params.sweep, desc->format);
    const bool chooses_qparams = desc->format && launch->params.sweep.block > 1;
    if (chooses_qparams) launch->rough_ns *= launch->params.sweep.trials / 2;
    launch->buffer_count = METHOD_BUFFERS;
    for (int i = 0; i < METHOD_BUFFERS; i++) launch->buffers[i].slot = clg_method_slots[i];
    for (int i = 0; i < CLG_COUNT(desc->buffers); i++)
        plan->extents[clg_method_slots[i]] =
            (clg_extent){"a matrix", (int64_t)desc->buffers[i].size_bytes, 1};
    clg_define_int(dispatch, "CODEC_LANES", lanes);
    if (desc->format) clg_define_int(dispatch, "LEVELS", launch->params.sweep.chooser.codes.kind);
    clg_define_int(dispatch, "CHOOSES_QPARAMS", chooses_qparams);
    clg_define_int(dispatch, "ROUNDS", desc->kernel == CLG_SWEEP);
    clg_define_type(dispatch, "SRC_T", desc->reals ? desc->reals : CLG_FLOAT32);
    return CLG_OK;
}

const clg_planner clg_update_planner = {"product", plan_update}, clg_method_planner = {"method", plan_method};
