/* Encoding and decoding. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source convert_source = {"convert", "portable/prologue/convert.cl"};

/* Sees a tensor as rows along which the scale changes at most once in a block. */
static convert_params find_rows(const clg_tensor_info *info, const clg_format *format)
{
    const bool is_uniform = format->granularity == CLG_PER_TENSOR,
               has_blocks = format->granularity == CLG_PER_BLOCK;
    const int axis = format->axis + (format->axis < 0 ? info->rank : 0);
    int64_t outer = 1, along = 1, inner = 1;
    for (int d = 0; d < info->rank; d++)
        *(is_uniform || d == axis ? &along : d < axis ? &outer : &inner) *= info->shape[d];
    const int64_t block = is_uniform ? along : has_blocks ? clg_min(format->block, along) : 1;
    convert_params rows = {.outer_stride = has_blocks ? clg_ceil_div(along, block) * inner : 0,
                           .inner_rows = 1,
                           .block_rows = 1,
                           .rows = outer,
                           .length = along,
                           .block_length = block};
    if (inner == 1) return rows;
    rows.rows *= rows.inner_rows = along;
    rows.block_rows = block;
    rows.inner_stride = has_blocks ? inner : 1;
    rows.length = inner;
    rows.block_length = has_blocks ? 1 : inner;
    return rows;
}

void clg_plan_convert(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *reals,
                      const clg_quantized *quantized, clg_conversion conversion, bool multiplies)
{
    static const int roundings[] = {
        [CLG_ENCODE] = ROUNDS_TO_EVEN, [CLG_ENCODE_AWAY] = ROUNDS_AWAY, [CLG_ENCODE_HALF_UP] = ROUNDS_UP};
    const clg_format *format = &quantized->format;
    const bool encodes = conversion != CLG_DECODE;
    const clg_tensor *src = encodes ? reals : &quantized->values, *dst = encodes ? &quantized->values : reals;
    const int vectors_per_item = facts->target->is_serial ? 1024 : 1;
    convert_params params = find_rows(&reals->info, format);
    params.items_per_row = clg_ceil_div(params.length, 8L * vectors_per_item);
    params.codec = clg_codec_of(format);
    params.codec.rounding = roundings[conversion];
    params.codec.multiplies = multiplies;
    /* Adding -0, like subtracting 0, keeps the sign of a zero. */
    if (format->offset == 0) params.codec.offset = encodes ? 0.0f : -0.0f;

    clg_dispatch *dispatch = clg_add_quant_dispatch(
        plan, facts, &convert_source, params.rows * params.items_per_row, src->data, quantized, dst->data);
    params.codec.codebook_at = clg_define_levels(plan, dispatch, format, 8);
    dispatch->launch.params.convert = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_allow_parts(&dispatch->launch, offsetof(convert_params, first_group));
    clg_define_type(dispatch, "SRC_T", src->info.dtype);
    clg_define_type(dispatch, "DST_T", dst->info.dtype);
    clg_define_type(dispatch, "SCALE_T", clg_scale_dtype(format));
    clg_define_int(dispatch, "ENCODES", encodes);
    clg_define_int(dispatch, "VECTORS_PER_ITEM", vectors_per_item);
}

static clg_status plan_convert(const clg_device_facts *facts, const void *description, clg_plan *plan,
                               clg_error *err)
{
    const clg_convert_desc *desc = description;
    clg_quantized given;
    if ((unsigned)desc->conversion > CLG_ENCODE_HALF_UP)
        return clg_fail(err, CLG_INVALID, "conversion %d is unknown", (int)desc->conversion);
    CLG_TRY(clg_use_quantized(plan, &desc->src, &desc->format, "x", &given, err));
    const clg_tensor src = given.values;
    const clg_dtype dtype = src.info.dtype, values = given.format.dtype;
    const bool encodes = desc->conversion != CLG_DECODE;
    if (encodes ? !clg_is_float(dtype) || (dtype == CLG_FLOAT64 && !facts->info.has_float64)
                : dtype != values)
        return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but must be %s", clg_dtype_name(dtype),
                        encodes ? "a float that the device has" : clg_dtype_name(values));
    const clg_tensor_info expected =
        clg_tensor_dense(encodes ? values : CLG_FLOAT32, src.info.rank, src.info.shape);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, &desc->dst, err));
    if (!clg_has_work(plan)) return CLG_OK;
    CLG_TRY(clg_check_row_major(&src.info, "x", err));
    CLG_TRY(clg_check_row_major(&plan->summary.dst, "out", err));
    const clg_tensor dst = clg_tensor_in(CLG_SLOT_DST, &expected);
    if (encodes) given.values = dst;
    clg_plan_convert(plan, facts, encodes ? &src : &dst, &given, desc->conversion, desc->multiplies);
    return CLG_OK;
}

const clg_planner clg_convert_planner = {"quantize", plan_convert};
