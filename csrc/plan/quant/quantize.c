/* Quantizing and dequantizing. */
#include <inttypes.h>

#include "plan/quant/quantize.h"

static const clg_kernel_source quantize_source = {"quantize", {"quant/quantize.cl"}, false};

clg_status clg_check_quantized(const clg_tensor_info *info, const char *name, int bits, clg_error *err)
{
    const clg_dtype dtype = info->dtype;
    if (!clg_is_integer_8(dtype) && dtype != CLG_UINT16 && dtype != CLG_INT16)
        return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be 8- or 16-bit integers", name,
                        clg_dtype_name(dtype));
    if (bits < 2 || bits > 8 * clg_item_bytes(dtype))
        return clg_fail(err, CLG_INVALID, "bits is %d, but %s holds 2 to %d", bits, clg_dtype_name(dtype),
                        8 * (int)clg_item_bytes(dtype));
    return CLG_OK;
}

clg_status clg_use_parameter(clg_plan *plan, clg_slot slot, const clg_tensor_info *info, const char *name,
                             const clg_tensor_info *expected, clg_error *err)
{
    CLG_TRY(clg_use_tensor(plan, slot, info, name, err));
    if (info->dtype != expected->dtype || info->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be plain %s", name,
                        clg_dtype_name(info->dtype), clg_dtype_name(expected->dtype));
    if (!clg_same_shape(info, expected))
        return clg_fail(err, CLG_INVALID, "%s has shape %s, but must have %s", name, CLG_SHAPE(info),
                        CLG_SHAPE(expected));
    return CLG_OK;
}

clg_dispatch *clg_add_quantized_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_kernel_source *source, int64_t items, size_t params_bytes)
{
    const int group_size = clg_default_group_size(facts);
    clg_dispatch *dispatch =
        clg_add_dispatch(plan, facts, source, clg_ceil_div(items, group_size), group_size);
    const clg_slot slots[QUANT_BUFFERS] = {CLG_SLOT_A, CLG_SLOT_B, CLG_SLOT_C, CLG_SLOT_DST};
    for (int i = 0; i < QUANT_BUFFERS; i++) dispatch->launch.buffers[i].slot = slots[i];
    dispatch->launch.buffer_count = QUANT_BUFFERS;
    dispatch->launch.params_bytes = params_bytes;
    return dispatch;
}

/* Sees src as rows along which the scale changes at most once in a block, and gives the scale's shape. */
static clg_status find_rows(const clg_quantize_desc *desc, quantize_params *rows, clg_tensor_info *scale,
                            clg_error *err)
{
    const clg_tensor_info *src = &desc->src;
    const int axis = desc->axis < 0 ? desc->axis + src->rank : desc->axis;
    const bool is_uniform = desc->scale.rank == 0;
    if (!is_uniform && (axis < 0 || axis >= src->rank))
        return clg_fail(err, CLG_INVALID, "axis %d is out of range for the shape %s", desc->axis,
                        CLG_SHAPE(src));
    if (desc->block < 0)
        return clg_fail(err, CLG_INVALID, "block is %" PRId64 ", but must not be negative", desc->block);
    int64_t outer = 1, along = 1, inner = 1;
    for (int d = 0; d < src->rank; d++)
        *(is_uniform || d == axis ? &along : d < axis ? &outer : &inner) *= src->shape[d];
    const bool has_blocks = desc->block && !is_uniform;
    const int64_t block = clg_clamp(is_uniform ? along : desc->block, 1, clg_max(along, 1)),
                  blocks = clg_ceil_div(along, block);

    clg_tensor_info blocked = *src;
    if (has_blocks) blocked.shape[axis] = blocks;
    *scale = has_blocks ? clg_tensor_dense(CLG_FLOAT32, src->rank, blocked.shape)
                        : clg_tensor_dense(CLG_FLOAT32, !is_uniform, &blocks);
    *rows = (quantize_params){.outer_stride = has_blocks ? blocks * inner : 0,
                              .inner_rows = 1,
                              .block_rows = 1,
                              .rows = outer,
                              .length = along,
                              .block_length = block};
    if (inner == 1) return CLG_OK;
    rows->rows *= rows->inner_rows = along;
    rows->block_rows = block;
    rows->inner_stride = has_blocks ? inner : 1;
    rows->length = inner;
    rows->block_length = has_blocks ? 1 : inner;
    return CLG_OK;
}

static clg_status plan_quantize(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                clg_error *err)
{
    const clg_quantize_desc *desc = description;
    const clg_tensor_info *src = &desc->src;
    const clg_dtype integers = desc->zero_point.dtype;
    const bool quantizes = clg_is_float(src->dtype);
    const int bits = desc->bits ? desc->bits : 8 * (int)clg_item_bytes(integers);
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, src, "x", err));
    CLG_TRY(clg_check_quantized(&desc->zero_point, "zero_point", bits, err));
    if ((!quantizes && src->dtype != integers) || (src->dtype == CLG_FLOAT64 && !facts->info.has_float64))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "x is %s, but must be a float that the device has, or %s as zero_point is",
                        clg_dtype_name(src->dtype), clg_dtype_name(integers));

    quantize_params params;
    clg_tensor_info expected;
    CLG_TRY(find_rows(desc, &params, &expected, err));
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_B, &desc->scale, "scale", &expected, err));
    expected.dtype = integers;
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_C, &desc->zero_point, "zero_point", &expected, err));
    expected = clg_tensor_dense(quantizes ? integers : CLG_FLOAT32, src->rank, src->shape);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, &desc->dst, err));
    if (!clg_has_work(plan)) return CLG_OK;
    CLG_TRY(clg_check_row_major(src, "x", err));
    CLG_TRY(clg_check_row_major(&desc->scale, "scale", err));
    CLG_TRY(clg_check_row_major(&desc->zero_point, "zero_point", err));
    CLG_TRY(clg_check_row_major(&plan->summary.dst, "out", err));

    const int runs_per_item = facts->target->is_serial ? 1024 : 1;
    params.items_per_row = clg_ceil_div(params.length, 8L * runs_per_item);
    params.min = clg_dtype_min(integers) < 0 ? -(1 << (bits - 1)) : 0;
    params.max = params.min + (1 << bits) - 1;
    clg_dispatch *dispatch = clg_add_quantized_dispatch(plan, facts, &quantize_source,
                                                        params.rows * params.items_per_row, sizeof params);
    dispatch->launch.params.quantize = params;
    clg_define_type(dispatch, "SRC_T", src->dtype);
    clg_define_type(dispatch, "DST_T", expected.dtype);
    clg_define_type(dispatch, "VALUE_T", integers);
    clg_define_int(dispatch, "QUANTIZES", quantizes);
    clg_define_int(dispatch, "RUNS_PER_ITEM", runs_per_item);
    return CLG_OK;
}

const clg_planner clg_quantize_planner = {"quantize", plan_quantize};
