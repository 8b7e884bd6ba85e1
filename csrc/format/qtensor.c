/* The arrays that a quantized tensor consists of. Its size, its copies and its slices follow from this one
 * list. */
#include "format/qtensor.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/errors.h"
#include "format/format.h"

static bool has_part(const clg_format *format, int part)
{
    const bool is_offset = part == CLG_OFFSETS || part == CLG_SUPER_OFFSETS || part == CLG_ENCODER_OFFSETS;
    return format->granularity != CLG_PER_TENSOR && (part != CLG_ZERO_POINTS || format->has_zero_points) &&
           (!is_offset || format->has_offsets) && (!clg_is_super(part) || format->super_block);
}

static clg_format format_of_items(const clg_format *format, int part)
{
    if (part == CLG_CODES) return *format;
    if (part == CLG_ZERO_POINTS)
        return (clg_format){.dtype = format->dtype, .bits = format->bits, .scale = 1};
    if (!format->super_block || clg_is_super(part))
        return (clg_format){.dtype = clg_scale_dtype(format),
                            .scale = part == CLG_SCALES ? format->scale : 1};
    return (clg_format){.dtype = format->sub_scales.min < 0 ? CLG_INT8 : CLG_UINT8,
                        .bits = format->sub_scales.bits,
                        .granularity = CLG_PER_BLOCK,
                        .axis = format->axis,
                        .block = clg_ceil_div(format->super_block, format->block),
                        .scale_dtype = CLG_FLOAT32,
                        .scale = 1};
}

clg_part clg_part_of(const clg_format *format, const clg_tensor_info *values, int part)
{
    if (part != CLG_CODES && !has_part(format, part)) return (clg_part){0};
    clg_part stored = {.format = format_of_items(format, part), .count = 1};
    int64_t shape[CLG_MAX_RANK];
    for (int d = 0; d < values->rank; d++) {
        const bool is_shared = part != CLG_CODES && format->granularity == CLG_PER_INDEX && d != format->axis,
                   has_blocks =
                       part != CLG_CODES && format->granularity == CLG_PER_BLOCK && d == format->axis;
        const int64_t block = clg_is_super(part) ? format->super_block : format->block;
        stored.serves[d] = is_shared ? CLG_TOO_LARGE : has_blocks ? clg_min(block, CLG_TOO_LARGE) : 1;
        shape[d] = is_shared ? 1 : clg_ceil_div(values->shape[d], stored.serves[d]);
        stored.count = clg_mul(stored.count, shape[d]);
    }
    stored.items = clg_tensor_dense(stored.format.dtype, values->rank, shape);
    stored.bytes = clg_ceil_div(clg_mul(stored.count, clg_format_bits(&stored.format)), 8);
    return stored;
}

clg_format clg_expert_format(const clg_qtensor *w)
{
    clg_format format = w->info.format;
    if (clg_is_stack(w) && format.granularity != CLG_PER_TENSOR)
        format.axis = format.axis ? format.axis - 1 : 1;
    return format;
}

clg_stacked_part clg_as_stack(const clg_part *part, bool is_transposed)
{
    const int rank = part->items.rank;
    clg_stacked_part stacked = {.shape = {1, 1, 1}};
    int64_t stride = 1;
    for (int i = 0; i < rank; i++) {
        const int d = is_transposed ? i : rank - 1 - i;
        const int64_t length = stacked.shape[3 - rank + d] = part->items.shape[d];
        stacked.strides[3 - rank + d] = length == 1 ? 0 : stride;
        stride = clg_mul(stride, length);
    }
    return stacked;
}

clg_tensor_info clg_qparam_info(const clg_format *format, const clg_tensor_info *values, clg_qparam array)
{
    clg_format blocks = *format;
    if (!has_part(format, array) || (array >= CLG_MULTIPLIERS && !clg_encoder_multiplies(format)) ||
        clg_format_axis(format, values, "", &blocks.axis, NULL) != CLG_OK ||
        (format->granularity == CLG_PER_BLOCK && (format->block < 1 || format->super_block < 0)))
        return (clg_tensor_info){0};
    if (clg_is_super(array)) blocks.block = format->super_block;
    blocks.scale_dtype = CLG_FLOAT32;
    return clg_scales_of(&blocks, values);
}

static clg_status check_order(const int32_t *order, int64_t inputs, clg_error *err)
{
    bool *is_taken = calloc((size_t)inputs + 1, 1);
    if (!is_taken) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory to check the inputs' order");
    int64_t k = 0;
    for (; k < inputs && order[k] >= 0 && order[k] < inputs && !is_taken[order[k]]; k++)
        is_taken[order[k]] = true;
    free(is_taken);
    return k == inputs
               ? CLG_OK
               : clg_fail(err, CLG_INVALID, "the order of the inputs is no permutation of %" PRId64, inputs);
}

clg_status clg_check_transform(const clg_input_transform *transform, const clg_tensor_info *values,
                               clg_error *err)
{
    if (!clg_has_transform(transform)) return CLG_OK;
    if (transform->axis < 0 || transform->axis >= values->rank)
        return clg_fail(err, CLG_INVALID, "the inputs run along axis %d, which shape %s lacks",
                        transform->axis, CLG_SHAPE(values));
    const int64_t inputs = values->shape[transform->axis];
    const int size = transform->rotation;
    if (size && (size < 2 || size > CLG_MAX_ROTATION || (size & (size - 1)) || inputs % size)) {
        const int64_t most = inputs ? clg_min(inputs & -inputs, CLG_MAX_ROTATION) : CLG_MAX_ROTATION;
        return clg_fail(err, CLG_INVALID,
                        "rotate is %d, but must be a power of two from 2 to %d that divides the %" PRId64
                        " inputs; the largest that does is %" PRId64,
                        size, CLG_MAX_ROTATION, inputs, most);
    }
    if (size && transform->order) return clg_fail(err, CLG_INVALID, "rotated inputs cannot be reordered");
    for (int64_t k = 0; transform->scales && k < inputs; k++)
        if (!(transform->scales[k] >= FLT_MIN && transform->scales[k] <= FLT_MAX))
            return clg_fail(err, CLG_INVALID, "input_scale holds %g, but must be positive and finite",
                            transform->scales[k]);
    return transform->order ? check_order(transform->order, inputs, err) : CLG_OK;
}
