/* Indexing a quantized tensor. Each of its parts is gathered by the same selection, in its own units. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "ops/qtensor/storage.h"

/* What a selection takes of one axis of the tensor. */
typedef struct {
    int first, rank; /* among the result's axes */
    int64_t count, start, step;
    const int64_t *indices;
} axis_selection;

static axis_selection selection_along(const clg_selection *selection, int axis)
{
    axis_selection along = {.count = 1, .start = selection->starts[axis]};
    for (int d = selection->rank - 1; d >= 0; d--) {
        if (selection->axes[d].source != axis) continue;
        along.first = d, along.rank++, along.step = selection->axes[d].step;
        along.count = clg_mul(along.count, selection->axes[d].length);
    }
    if (along.rank && axis == selection->indexed_axis) along.indices = selection->indices;
    return along;
}

static int64_t index_at(const axis_selection *along, int64_t i)
{
    return along->indices ? along->indices[i] : along->start + i * along->step;
}

static clg_status check_selection(const clg_selection *selection, const clg_tensor_info *values,
                                  clg_error *err)
{
    if (selection->rank < 0 || selection->rank > CLG_MAX_RANK)
        return clg_fail(err, CLG_INVALID, "the result has %d dimensions, but the most is %d", selection->rank,
                        CLG_MAX_RANK);
    for (int d = 0; d < selection->rank; d++) {
        const int source = selection->axes[d].source;
        const int64_t length = selection->axes[d].length, step = selection->axes[d].step;
        if (source < -1 || source >= values->rank || length < 0 || length > CLG_TOO_LARGE ||
            (source < 0 && length != 1) || step < -CLG_TOO_LARGE ||
            clg_mul(llabs(step), clg_max(length - 1, 0)) >= CLG_TOO_LARGE)
            return clg_fail(err, CLG_INVALID, "axis %d of the selection is not one of shape %s", d,
                            CLG_SHAPE(values));
    }
    for (int axis = 0; axis < values->rank; axis++) {
        const axis_selection along = selection_along(selection, axis);
        for (int d = 1; d < along.rank; d++)
            if (!along.indices || selection->axes[along.first + d].source != axis)
                return clg_fail(err, CLG_INVALID, "axis %d is selected twice", axis);
        for (int64_t i = 0; i < along.count; i += along.indices ? 1 : clg_max(along.count - 1, 1))
            if (index_at(&along, i) < 0 || index_at(&along, i) >= values->shape[axis])
                return clg_fail(err, CLG_INVALID, "index %" PRId64 " is outside axis %d of shape %s",
                                index_at(&along, i), axis, CLG_SHAPE(values));
    }
    return CLG_OK;
}

/* The last block of the axis may be short, if it stays the last. */
static clg_status check_whole_blocks(const axis_selection *along, int axis, int64_t length, int64_t block,
                                     const char *kind, clg_error *err)
{
    bool is_whole = along->rank == 1;
    for (int64_t i = 0; is_whole && i < along->count; i++)
        is_whole =
            i % block ? index_at(along, i) == index_at(along, i - 1) + 1 : index_at(along, i) % block == 0;
    if (is_whole && along->count % block) is_whole = index_at(along, along->count - 1) == length - 1;
    if (is_whole || block == 1 || length == 1) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "it breaks up the %s of %" PRId64
                    " along axis %d; take a slice from one multiple of %" PRId64
                    " to another there, or index dequantize()",
                    kind, block, axis, block);
}

/* Scales along an axis that becomes several, or none, go on as blocks along another. */
static clg_status select_format(const clg_qtensor_info *info, const clg_selection *selection,
                                clg_format *format, clg_error *err)
{
    *format = info->format;
    if (format->granularity == CLG_PER_TENSOR) return CLG_OK;
    const axis_selection along = selection_along(selection, format->axis);
    if (format->granularity == CLG_PER_BLOCK) {
        const bool has_super_blocks = format->super_block && format->super_block != CLG_WHOLE_AXIS;
        CLG_TRY(check_whole_blocks(&along, format->axis, info->values.shape[format->axis],
                                   has_super_blocks ? format->super_block : format->block,
                                   has_super_blocks ? "super-blocks" : "blocks", err));
        if (along.rank != 1 || info->values.shape[format->axis] == 1) format->block = 1;
    } else if (along.rank > 1) {
        const int last = selection->rank - 1, other = selection->axes[last].source == format->axis ? 0 : last;
        format->granularity = CLG_PER_BLOCK;
        format->block =
            selection->axes[other].source == format->axis ? 1 : clg_max(selection->axes[other].length, 1);
        format->axis = other;
        return CLG_OK;
    }
    format->axis = along.first;
    return CLG_OK;
}

/* Any new scales are in the job's scratch memory. */
static clg_status select_transform(clg_job *on_host, const clg_qtensor_info *info,
                                   const clg_selection *selection, clg_input_transform *transform)
{
    *transform = info->transform;
    if (transform->axis >= info->values.rank) return CLG_OK;
    const axis_selection along = selection_along(selection, transform->axis);
    const int64_t inputs = info->values.shape[transform->axis];
    if (transform->rotation)
        CLG_TRY(check_whole_blocks(&along, transform->axis, inputs, transform->rotation, "rotations",
                                   on_host->err));
    if (clg_has_transform(transform) && along.rank != 1)
        return clg_fail(on_host->err, CLG_INVALID,
                        "axis %d has input scales or an order, so it must stay one axis; take a slice there, "
                        "or index dequantize()",
                        transform->axis);
    if (transform->order && (along.indices || along.count != inputs || (inputs > 1 && along.step != 1)))
        return clg_fail(on_host->err, CLG_INVALID,
                        "it breaks up the blocks along axis %d, whose inputs are in activation order; take "
                        "that axis whole, or index dequantize()",
                        transform->axis);
    transform->axis = along.first;
    if (!transform->scales) return CLG_OK;
    clg_span room;
    CLG_TRY(clg_take_scratch(on_host, (along.count + 1) * (int64_t)sizeof(float), &room));
    float *scales = clg_host_address(room);
    for (int64_t i = 0; i < along.count; i++) scales[i] = transform->scales[index_at(&along, i)];
    transform->scales = scales;
    return CLG_OK;
}

/* `base` is the shape whose part `stream` is, in the order of the tensor's base. */
static clg_status gather_from(clg_job *job, clg_job *on_host, const clg_qtensor *q,
                              const clg_tensor_info *base, clg_span stream, const clg_selection *selection,
                              int part, clg_storage *made)
{
    const clg_part from = clg_part_of(&clg_base_of(q)->described.info.format, base, part),
                   to = clg_stored_part(made, part);
    const int bits = clg_format_bits(&from.format), last = from.items.rank - 1;
    clg_gather_desc desc = {.selection = {.src_bits = bits, .dst_bits = bits}, .src_count = from.count};
    gather_params *gather = &desc.selection;
    int64_t strides[CLG_MAX_RANK], serves[CLG_MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        const int stored = q->info.is_transposed ? last - axis : axis;
        serves[axis] = from.serves[stored];
        strides[axis] = from.items.shape[stored] == 1
                            ? 0
                            : from.items.strides_bytes[stored] / clg_item_bytes(from.items.dtype);
        if (!selection_along(selection, axis).indices)
            gather->first += selection->starts[axis] / serves[axis] * strides[axis];
    }
    for (int d = 0; d < selection->rank; d++) {
        const int source = selection->axes[d].source;
        const bool is_indexed = selection->indices && source == selection->indexed_axis;
        if (is_indexed && desc.table) {
            gather->lengths[gather->indexed_axis] *= to.items.shape[d];
            continue;
        }
        if (is_indexed) desc.table = selection->indices, gather->indexed_axis = gather->rank;
        gather->lengths[gather->rank] = to.items.shape[d];
        gather->strides[gather->rank++] = source < 0 || to.items.shape[d] + is_indexed == 1
                                              ? 0
                                              : strides[source] * (is_indexed ? 1 : selection->axes[d].step);
    }
    if (desc.table && !strides[selection->indexed_axis]) desc.table = NULL;
    if (desc.table && serves[selection->indexed_axis] > 1) {
        const int64_t block = serves[selection->indexed_axis], count = gather->lengths[gather->indexed_axis];
        clg_span room;
        CLG_TRY(clg_take_scratch(on_host, count * (int64_t)sizeof(int64_t), &room));
        int64_t *blocks = clg_host_address(room);
        for (int64_t i = 0; i < count; i++) blocks[i] = desc.table[i * block] / block;
        desc.table = blocks;
    }
    return clg_run_step(job, &clg_gather_planner, &desc,
                        (clg_run_args){.a = stream, .dst = made->parts[part]}, (clg_parameters){0});
}

/* Of a packed copy, only the selected columns, or experts, are unpacked, in the order of the selection. */
static clg_status gather_part(clg_job *job, clg_job *on_host, const clg_qtensor *q, clg_selection selection,
                              int part, clg_storage *made)
{
    if (!clg_stored_part(made, part).bytes) return CLG_OK;
    clg_tensor_info base = clg_base_of(q)->described.info.values;
    const int axis = clg_packed_axis(job, q, part);
    const axis_selection along = axis < 0 ? (axis_selection){0} : selection_along(&selection, axis);
    int64_t *columns = NULL;
    clg_span room, stream;
    if (axis >= 0 && along.count < q->info.values.shape[axis] &&
        clg_part_of(&q->info.format, &q->info.values, part).serves[axis] == 1) {
        CLG_TRY(clg_take_scratch(on_host, along.count * (int64_t)sizeof *columns, &room));
        columns = clg_host_address(room);
        for (int64_t i = 0; i < along.count; i++) columns[i] = index_at(&along, i);
    }
    CLG_TRY(clg_open_part(job, q, part, columns, along.count, &stream));
    if (columns) {
        base.shape[q->info.is_transposed ? base.rank - 1 - axis : axis] = along.count;
        for (int64_t i = 0; i < along.count; i++) columns[i] = i;
        selection.starts[axis] = 0;
        if (along.rank) selection.axes[along.first].step = 1;
        if (along.indices) selection.indices = columns;
    }
    return gather_from(job, on_host, q, &base, stream, &selection, part, made);
}

static clg_tensor_info shape_of(const clg_selection *selection, clg_dtype dtype)
{
    int64_t shape[CLG_MAX_RANK];
    for (int d = 0; d < selection->rank; d++) shape[d] = selection->axes[d].length;
    return clg_tensor_dense(dtype, selection->rank, shape);
}

static clg_status gather_parts(clg_job *job, clg_job *on_host, const clg_qtensor *q,
                               const clg_selection *selection, const clg_format *format, clg_storage **made)
{
    const clg_tensor_info shape = shape_of(selection, format->dtype);
    clg_input_transform transform;
    CLG_TRY(clg_tensor_check(&shape, "the result", job->err));
    CLG_TRY(select_transform(on_host, &q->info, selection, &transform));
    CLG_TRY(clg_new_qtensor(job, &shape, format, &transform, NULL, made));
    for (int part = 0; part < CLG_PARTS; part++)
        CLG_TRY(gather_part(job, on_host, q, *selection, part, *made));
    return CLG_OK;
}

/* A format with one scale holds it in itself, so this reads it from a selection that keeps its axis. */
static clg_status keep_one_scale(clg_job *job, clg_job *on_host, const clg_qtensor *q,
                                 clg_selection selection, clg_format *format)
{
    if (selection.rank == CLG_MAX_RANK)
        return clg_fail(job->err, CLG_INVALID, "it drops the scales' axis, so may give at most %d dimensions",
                        CLG_MAX_RANK - 1);
    format->axis = selection.rank++;
    selection.axes[format->axis].source = -1, selection.axes[format->axis].length = 1;
    clg_storage *kept = NULL;
    float zero_point = (float)format->zero_point;
    clg_status status = gather_parts(job, on_host, q, &selection, format, &kept);
    if (status == CLG_OK)
        status = clg_qtensor_read_qparams(
            &kept->described, &(clg_qparams){{&format->scale, &zero_point, &format->offset}}, job->err);
    if (kept) clg_qtensor_release(&kept->described);
    if (q->info.format.scale != 1 || format->super_block) format->scale_dtype = CLG_FLOAT32;
    format->granularity = CLG_PER_TENSOR, format->axis = 0, format->block = format->super_block = 0;
    format->has_zero_points = false, format->zero_point = (int32_t)zero_point;
    return status;
}

static clg_status select_parts(clg_job *job, clg_job *on_host, const clg_qtensor *q,
                               const clg_selection *selection, clg_storage **made)
{
    clg_format format;
    CLG_TRY(check_selection(selection, &q->info.values, job->err));
    CLG_TRY(select_format(&q->info, selection, &format, job->err));
    const bool has_one_scale = format.granularity == CLG_PER_INDEX
                                   ? !selection_along(selection, q->info.format.axis).rank
                                   : format.granularity == CLG_PER_BLOCK && !selection->rank;
    if (has_one_scale) CLG_TRY(keep_one_scale(job, on_host, q, *selection, &format));
    return gather_parts(job, on_host, q, selection, &format, made);
}

clg_status clg_qtensor_select(const clg_qtensor *q, const clg_selection *selection, clg_qtensor **out,
                              clg_error *err)
{
    clg_job job = {q->info.ctx, err}, on_host = {NULL, err};
    clg_storage *made = NULL;
    const clg_status status = clg_end_job(&on_host, select_parts(&job, &on_host, q, selection, &made), NULL);
    return clg_deliver(made, clg_end_job(&job, status, "the index"), out);
}
