#include "plan/op/qtensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/tensor_info.h"
#include "format/qtensor.h"
#include "plan/prologue/convert.h"

static const clg_kernel_source ranges_source = {"find_ranges", "tensor/ranges.cl"},
                               choose_source = {"choose_from_ranges", "tensor/choose.cl"},
                               search_source = {"search_qparams", "tensor/search.cl"},
                               try_source = {"try_clipping", "tensor/clip.cl"},
                               pick_source = {"pick_clipping", "tensor/clip.cl"},
                               gather_source = {"gather", "tensor/gather.cl"},
                               transform_source = {"transform", "tensor/transform.cl"};

_Static_assert((int)CLG_QPARAM_ARRAYS == QPARAM_ARRAYS && (int)CLG_LEAST_SQUARES == CHOOSER_LEAST_SQUARES &&
                   CLG_MAX_RANK == GATHER_RANK,
               "kernels take the public numbers");

static const clg_ref in_a = {CLG_SLOT_A, 0}, in_dst = {CLG_SLOT_DST, 0};

static void use_bytes(clg_plan *plan, clg_slot slot, const char *name, int64_t bytes, int64_t alignment_bytes)
{
    plan->extents[slot] = (clg_extent){name, bytes, alignment_bytes};
}

static void use_floats(clg_plan *plan, clg_slot slot, const char *name, int64_t count)
{
    use_bytes(plan, slot, name, clg_mul(count, sizeof(float)), sizeof(float));
}

static block_view view_along(const clg_tensor_info *info, int axis, int64_t block)
{
    block_view view = {1, 1, 1};
    for (int d = 0; d < info->rank; d++)
        *(axis < 0 || d == axis ? &view.along : d < axis ? &view.outer : &view.inner) *= info->shape[d];
    view.block = clg_clamp(view.along, 1, block);
    return view;
}

static int64_t blocks_in(block_view view)
{
    return view.outer * clg_ceil_div(view.along, view.block) * view.inner;
}

/* Reals, or ranges that were found already. */
typedef struct {
    clg_ref data;
    clg_dtype dtype;
    bool are_ranges;
} reduced;

/* A long block that is a whole axis is reduced in stages, so that many work-items share it. Without a `dst`,
 * the result is in the workspace. */
static reduced add_ranges(clg_plan *plan, const clg_device_facts *facts, reduced src, block_view view,
                          const clg_ref *dst)
{
    enum { STAGE_LENGTH = 64, MOST_ABREAST = 256 };
    const bool is_staged = view.block == view.along && view.block > 2L * STAGE_LENGTH;
    const int64_t inner = view.inner;
    /* Neighbouring lanes take neighbouring values. */
    while (is_staged && view.inner < MOST_ABREAST && view.along % 2 == 0 && view.along >= 2L * STAGE_LENGTH)
        view.along /= 2, view.inner *= 2;
    if (is_staged) view.block = STAGE_LENGTH;
    const int64_t groups = blocks_in(view);
    const reduced result = {dst && !is_staged
                                ? *dst
                                : clg_reserve_workspace(plan, groups * RANGE_ARRAYS * (int64_t)sizeof(float)),
                            CLG_FLOAT32, true};
    const ranges_params params = {.units = groups,
                                  .view = view,
                                  .src_array_length = src.are_ranges * view.outer * view.along * view.inner};
    clg_add_tensor_dispatch(
        plan, facts, &(clg_tensor_work){&ranges_source, &params, sizeof params, view.block},
        (clg_ref[QUANT_BUFFERS]){[QUANT_SRC] = src.data, [QUANT_DST] = result.data}, src.dtype);
    view.along = view.block = clg_ceil_div(view.along, view.block) * (view.inner / inner);
    view.inner = inner;
    return is_staged ? add_ranges(plan, facts, result, view, dst) : result;
}

static clg_status check_loop(const clg_device_facts *facts, int64_t length, clg_error *err)
{
    if (!facts->longest_loop || length <= facts->longest_loop) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "%s cuts long loops short, and takes blocks of at most %" PRId64,
                    facts->info.name, facts->longest_loop);
}

static clg_status plan_ranges(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    const clg_ranges_desc *desc = description;
    const clg_format *format = &desc->format;
    block_view view = view_along(&desc->reals, format->granularity == CLG_PER_TENSOR ? -1 : format->axis,
                                 format->granularity == CLG_PER_BLOCK ? format->block : CLG_TOO_LARGE);
    reduced src = {in_a, desc->reals.dtype, false};
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->reals, "x", err));
    if (view.block < view.along) CLG_TRY(check_loop(facts, view.block, err));
    if (format->granularity == CLG_PER_INDEX) {
        if (view.inner > 1)
            src = add_ranges(plan, facts, src,
                             (block_view){view.outer * view.along, view.inner, 1, view.inner}, NULL);
        view = (block_view){1, view.outer, view.along, view.outer};
    }
    const int64_t groups = blocks_in(view);
    use_floats(plan, CLG_SLOT_DST, "the ranges", RANGE_ARRAYS * groups);
    use_floats(plan, CLG_SLOT_INDICES, "the whole range", RANGE_ARRAYS);
    src = add_ranges(plan, facts, src, view, &in_dst);
    add_ranges(plan, facts, src, (block_view){1, groups, 1, groups}, &(clg_ref){CLG_SLOT_INDICES, 0});
    return CLG_OK;
}

/* For a view along that axis. Within a row, all errors weigh the same. */
static clg_long store_by_row(clg_plan *plan, const clg_choose_desc *desc, const float *values, int axis)
{
    return clg_copy_to_constants(plan, axis == 0 ? values : NULL,
                                 desc->reals.shape[0] * (int64_t)sizeof(float));
}

static clg_dispatch *add_search(clg_plan *plan, const clg_device_facts *facts, const clg_tensor_work *work,
                                const clg_ref buffers[QUANT_BUFFERS], const clg_choose_desc *desc)
{
    clg_dispatch *dispatch = clg_add_tensor_dispatch(plan, facts, work, buffers, desc->reals.dtype);
    clg_define_int(dispatch, "LEVELS", clg_number_type_of(&desc->format).kind);
    return dispatch;
}

static clg_status plan_choose(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    enum { SEARCH_PASSES = 30, CHOICE_COST = 16 };
    const clg_choose_desc *desc = description;
    const clg_format *format = &desc->format;
    const clg_tensor_info scales = clg_scales_of(format, &desc->reals);
    const int64_t groups = clg_element_count(&scales);
    choose_params params = {
        .units = groups, .chooser = clg_chooser_of(format), .codebook_at = clg_store_codebook(plan, format)};
    clg_ref buffers[QUANT_BUFFERS] = {[QUANT_SRC] = in_a, [QUANT_DST] = in_dst};
    use_floats(plan, CLG_SLOT_DST, "the qparams", QPARAM_ARRAYS * groups);
    if (format->chooser != CLG_LEAST_SQUARES) {
        use_floats(plan, CLG_SLOT_A, "the ranges", RANGE_ARRAYS * groups);
        use_floats(plan, CLG_SLOT_SCALES, "their bounds", RANGE_ARRAYS * groups);
        buffers[QUANT_SCALES].slot = CLG_SLOT_SCALES;
        clg_add_tensor_dispatch(plan, facts,
                                &(clg_tensor_work){&choose_source, &params, sizeof params, CHOICE_COST},
                                buffers, CLG_FLOAT32);
        return CLG_OK;
    }

    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->reals, "x", err));
    params.view = view_along(&desc->reals, format->axis, format->block);
    params.importance_at = store_by_row(plan, desc, desc->importance.energies, format->axis);
    params.super_blocks = clg_ceil_div(format->super_block, format->block);
    const clg_tensor_work search = {&search_source, &params, sizeof params, SEARCH_PASSES * format->block};
    add_search(plan, facts, &search, buffers, desc);
    if (!format->super_block) return CLG_OK;

    const block_view supers = view_along(&scales, format->axis, params.super_blocks);
    reduced first_stage = {in_dst, CLG_FLOAT32, false};
    buffers[QUANT_SCALES] = add_ranges(plan, facts, first_stage, supers, NULL).data;
    first_stage.data.offset_bytes = QPARAM_OFFSETS * groups * (int64_t)sizeof(float);
    if (format->has_offsets) buffers[QUANT_OFFSETS] = add_ranges(plan, facts, first_stage, supers, NULL).data;
    params.super_groups = blocks_in(supers);
    params.finds_multiples = true;
    add_search(plan, facts, &search, buffers, desc);
    return CLG_OK;
}

static int64_t group_length(const clg_choose_desc *desc, const clip_params *params)
{
    return clg_element_count(&desc->reals) / params->groups;
}

/* Both ends move together, coarsely; again for a long group, whose tails may be heavy; then each alone,
 * unless the format is symmetric; then both, finely. Small floats lie furthest apart at the top, where MX
 * also clips, so a wider range can be better for them. */
static int store_moves(clg_plan *plan, const clg_choose_desc *desc, clip_params *params)
{
    const clg_format *format = &desc->format;
    const int64_t length = group_length(desc, params);
    enum { MOST_ROUNDS = 5, LONGEST_SHORT_GROUP = 128 };
    /* clang-format off */
    static const float
        coarse[CLIP_TRIALS] = {1, 0.94f, 0.88f, 0.82f, 0.75f, 0.67f, 0.58f, 0.48f, 0.38f, 0.28f, 0.18f, 0.1f},
        middling[CLIP_TRIALS] = {1, 0.3f, 0.55f, 0.72f, 0.83f, 0.9f, 0.96f, 1.05f, 1.12f, 1.3f, 1.7f, 3},
        fine[CLIP_TRIALS] = {1, 0.86f, 0.92f, 0.955f, 0.97f, 0.98f, 0.99f, 1.01f, 1.02f, 1.035f, 1.06f, 1.13f};
    /* clang-format on */
    const bool is_float = clg_is_float(format->dtype),
               has_two_ends = format->has_offsets || params->chooser.chooser == CHOOSER_MIN_MAX;
    const float fineness = is_float ? 1 : fminf(4 / sqrtf((float)(1 << format->bits)), 1);
    clip_move moves[MOST_ROUNDS][CLIP_TRIALS];
    int rounds = 0;
    for (int i = 0; i < CLIP_TRIALS; i++) {
        const float wider = i % 2 ? 1.5f : 1.2f, first = is_float && i >= CLIP_TRIALS - 2 ? wider : coarse[i],
                    last = 1 + (fine[i] - 1) * fineness;
        rounds = 0;
        moves[rounds++][i] = (clip_move){first, first};
        if (length > LONGEST_SHORT_GROUP) moves[rounds++][i] = (clip_move){middling[i], middling[i]};
        if (has_two_ends) moves[rounds++][i] = (clip_move){middling[i], 1};
        if (has_two_ends) moves[rounds++][i] = (clip_move){1, middling[i]};
        moves[rounds++][i] = (clip_move){last, last};
    }
    rounds -= desc->clipping == CLG_CLIPS_ROUGHLY && length <= LONGEST_SHORT_GROUP;
    params->widest = is_float ? 1.5f : 1;
    params->moves_at = clg_copy_to_constants(plan, moves, rounds * (int64_t)sizeof *moves);
    return rounds;
}

/* Many work-items share a long group, in pieces that leave about as much to add up as each has to measure. */
static void cut_into_pieces(const clg_choose_desc *desc, int *axis, clip_params *params)
{
    enum { SHORTEST_PIECE = 256 };
    const clg_format *format = &desc->format;
    const int64_t piece = clg_max((int64_t)sqrt((double)group_length(desc, params)), SHORTEST_PIECE);
    *axis = format->granularity != CLG_PER_TENSOR ? format->axis : desc->importance.energies ? 0 : -1;
    block_view view =
        view_along(&desc->reals, *axis, format->granularity == CLG_PER_BLOCK ? format->block : CLG_TOO_LARGE);
    if (format->granularity == CLG_PER_INDEX) {
        *axis = view.inner == 1 && view.outer == desc->reals.shape[0] ? 0 : -1;
        params->outer_pieces = view.inner == 1 ? clg_ceil_div(view.outer, piece) : view.outer;
        view = view.inner == 1 ? (block_view){1, view.outer, view.along}
                               : (block_view){view.outer * view.along, view.inner, 1};
    }
    if (format->granularity != CLG_PER_BLOCK) view.block = clg_min(view.along, piece);
    params->view = view;
    params->units = blocks_in(view);
    params->inner_pieces = params->units / params->groups / params->outer_pieces;
}

static clg_status plan_clip(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_choose_desc *desc = description;
    const clg_tensor_info scales = clg_scales_of(&desc->format, &desc->reals);
    clip_params params = {.outer_pieces = 1,
                          .groups = clg_element_count(&scales),
                          .chooser = clg_chooser_of(&desc->format),
                          .codebook_at = clg_store_codebook(plan, &desc->format)};
    int axis;
    cut_into_pieces(desc, &axis, &params);
    params.importance_at = store_by_row(plan, desc, desc->importance.energies, axis);
    params.correlations_at = store_by_row(plan, desc, desc->importance.correlations, axis);
    const int rounds = store_moves(plan, desc, &params);
    const int64_t pieces = params.units, together = pieces == params.groups ? rounds : 1,
                  cost = together * CLIP_TRIALS * params.view.block;
    CLG_TRY(check_loop(facts, clg_max(cost * (desc->format.codebook ? 16 : 1), pieces / params.groups), err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->reals, "x", err));
    use_floats(plan, CLG_SLOT_OFFSETS, "the ranges", RANGE_ARRAYS * params.groups);
    use_floats(plan, CLG_SLOT_DST, "the clipped ranges", RANGE_ARRAYS * params.groups);
    clg_ref buffers[QUANT_BUFFERS] = {
        [QUANT_SRC] = in_a, [QUANT_OFFSETS] = {CLG_SLOT_OFFSETS}, [QUANT_DST] = in_dst};
    if (pieces > params.groups)
        buffers[QUANT_SCALES] = clg_reserve_workspace(plan, CLIP_TRIALS * pieces * (int64_t)sizeof(float));
    for (; params.first_round < rounds; params.first_round = params.end_round) {
        params.end_round = params.first_round + (int)together;
        params.units = pieces;
        const clg_tensor_work measure = {&try_source, &params, sizeof params, cost};
        clg_define_int(add_search(plan, facts, &measure, buffers, desc), "HAS_CORRELATIONS",
                       params.correlations_at >= 0);
        params.units = params.groups;
        const clg_tensor_work pick = {&pick_source, &params, sizeof params,
                                      CLIP_TRIALS * pieces / params.groups};
        if (pieces > params.groups) clg_add_tensor_dispatch(plan, facts, &pick, buffers, CLG_FLOAT32);
    }
    return CLG_OK;
}

static clg_status plan_convert(const clg_device_facts *facts, const void *description, clg_plan *plan,
                               clg_error *err)
{
    const clg_convert_desc *desc = description;
    const clg_format *format = &desc->format;
    const clg_slot reals = desc->encodes ? CLG_SLOT_A : CLG_SLOT_DST,
                   codes = desc->encodes ? CLG_SLOT_DST : CLG_SLOT_A;
    const clg_tensor_info scales = clg_scales_of(format, &desc->reals);
    const int64_t groups = clg_element_count(&scales);
    CLG_TRY(clg_use_tensor(plan, reals, &desc->reals, "the reals", err));
    use_bytes(plan, codes, "the codes", clg_part_of(format, &desc->reals, CLG_CODES).bytes, 1);
    use_floats(plan, CLG_SLOT_SCALES, "the scales", format->scale_dtype ? groups : 0);
    use_floats(plan, CLG_SLOT_ZERO_POINTS, "the zero points", format->has_zero_points * groups);
    use_floats(plan, CLG_SLOT_OFFSETS, "the offsets", format->has_offsets * groups);
    const clg_conversion conversion = {.reals = clg_tensor_in(reals, &desc->reals),
                                       .quantized = {{.data = {codes}},
                                                     *format,
                                                     {CLG_SLOT_SCALES},
                                                     {CLG_SLOT_ZERO_POINTS},
                                                     {CLG_SLOT_OFFSETS}},
                                       .code_bits = clg_format_bits(format),
                                       .zero_point_dtype = CLG_FLOAT32,
                                       .encodes = desc->encodes,
                                       .multiplies = desc->multiplies};
    clg_plan_conversion(plan, facts, &conversion);
    return CLG_OK;
}

/* Long rows are quicker. */
static void merge_axes(gather_params *params)
{
    int rank = 1;
    for (int d = 1; d < params->rank; d++) {
        const bool is_indexed = d == params->indexed_axis;
        if (params->lengths[d] == 1 && !is_indexed) continue;
        const bool continues = !is_indexed && rank - 1 != params->indexed_axis &&
                               params->strides[rank - 1] == params->lengths[d] * params->strides[d];
        if (is_indexed) params->indexed_axis = rank;
        const int into = continues ? rank - 1 : rank++;
        params->lengths[into] = params->lengths[d] * (continues ? params->lengths[into] : 1);
        params->strides[into] = params->strides[d];
    }
    params->rank = rank;
}

static clg_status plan_gather(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    (void)err;
    const clg_gather_desc *desc = description;
    gather_params params = desc->selection;
    if (!desc->table) params.indexed_axis = -1;
    if (params.rank == 0) params.lengths[params.rank++] = 1;
    merge_axes(&params);
    params.units = 1;
    for (int d = 0; d < params.rank; d++) params.units *= params.lengths[d];
    if (desc->table)
        params.table_at = clg_copy_to_constants(
            plan, desc->table, params.lengths[params.indexed_axis] * (int64_t)sizeof(int64_t));
    use_bytes(plan, CLG_SLOT_A, "the codes", clg_ceil_div(desc->src_count * params.src_bits, 8), 1);
    use_bytes(plan, CLG_SLOT_DST, "the selection", clg_ceil_div(params.units * params.dst_bits, 8), 1);
    clg_add_tensor_dispatch(plan, facts, &(clg_tensor_work){&gather_source, &params, sizeof params, 1},
                            (clg_ref[QUANT_BUFFERS]){[QUANT_SRC] = in_a, [QUANT_DST] = in_dst}, CLG_FLOAT32);
    return CLG_OK;
}

static clg_status plan_transform(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                 clg_error *err)
{
    enum { COLUMNS_ON_A_CPU = 64 };
    const clg_transform_desc *desc = description;
    const clg_input_transform *transform = &desc->transform;
    const block_view view = view_along(&desc->reals, transform->axis, clg_max(transform->rotation, 1));
    if (!desc->is_in_place) CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->reals, "x", err));
    use_floats(plan, CLG_SLOT_DST, "the result", clg_element_count(&desc->reals));
    transform_params params = {
        .view = view,
        .columns = facts->target->is_serial ? clg_min(view.inner, COLUMNS_ON_A_CPU) : 1,
        .scales_at = clg_copy_to_constants(plan, transform->scales, view.along * (int64_t)sizeof(float)),
        .order_at = -1,
        .norm = (float)(1 / sqrt((double)view.block)),
        .undoes = desc->undoes};
    params.units = view.outer * (view.along / view.block) * clg_ceil_div(view.inner, params.columns);
    int32_t *places =
        transform->order ? clg_reserve_constants(plan, view.along * (int64_t)sizeof *places, &params.order_at)
                         : NULL;
    for (int32_t i = 0; places && i < view.along; i++) places[transform->order[i]] = i;
    /* Its work-items have no lanes. */
    const clg_tensor_work work = {&transform_source, &params, sizeof params,
                                  clg_max(view.block * params.columns, 2)};
    clg_add_tensor_dispatch(
        plan, facts, &work,
        (clg_ref[QUANT_BUFFERS]){[QUANT_SRC] = desc->is_in_place ? in_dst : in_a, [QUANT_DST] = in_dst},
        desc->reals.dtype);
    return CLG_OK;
}

const clg_planner clg_ranges_planner = {"ranges", plan_ranges}, clg_choose_planner = {"scales", plan_choose},
                  clg_clip_planner = {"clipping", plan_clip}, clg_convert_planner = {"codes", plan_convert},
                  clg_gather_planner = {"codes", plan_gather},
                  clg_transform_planner = {"input transform", plan_transform};
