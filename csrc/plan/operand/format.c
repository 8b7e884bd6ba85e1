/* Checking a format, and describing it to kernels. */
#include <inttypes.h>
#include <math.h>

#include "plan/operand/quantized.h"

static int levels_kind(const clg_format *format)
{
    return format->codebook              ? LEVELS_ARE_LISTED
           : clg_is_float(format->dtype) ? LEVELS_ARE_FLOATS
                                         : LEVELS_ARE_INTEGERS;
}

int clg_format_bits(const clg_format *format)
{
    return format->bits ? format->bits : clg_traits_of(format->dtype)->bits;
}

static int lowest_integer(const clg_format *format)
{
    return clg_dtype_kind(format->dtype) == CLG_KIND_SIGNED ? -(1 << (clg_format_bits(format) - 1)) : 0;
}

int clg_format_min(const clg_format *format) { return lowest_integer(format) + format->is_narrow; }

int clg_format_max(const clg_format *format)
{
    return format->codebook ? format->codebook_size - 1
                            : lowest_integer(format) + (1 << clg_format_bits(format)) - 1;
}

static clg_status check_values(const clg_format *format, clg_error *err)
{
    const clg_traits *traits = clg_traits_of(format->dtype);
    const bool is_integer = clg_is_integer(format->dtype);
    if (is_integer ? traits->bits > 16 : traits->arithmetic[CLG_HIGHEST] != CLG_MINIFLOAT)
        return clg_fail(err, CLG_INVALID_TYPE,
                        "its values are %s, but must be 8- or 16-bit integers, or floats of one byte",
                        traits->name);
    const int bits = clg_format_bits(format), least_bits = is_integer ? 2 : traits->bits;
    if (bits < least_bits || bits > traits->bits)
        return clg_fail(err, CLG_INVALID, "bits is %d, but %s holds %d to %d", bits, traits->name, least_bits,
                        traits->bits);
    if (levels_kind(format) != LEVELS_ARE_INTEGERS && (format->has_zero_points || format->zero_point))
        return clg_fail(err, CLG_INVALID, "only integers without a codebook have zero points");
    if (!format->codebook &&
        (format->zero_point < lowest_integer(format) || format->zero_point > clg_format_max(format)))
        return clg_fail(err, CLG_INVALID, "the zero point %d is not among its values", format->zero_point);
    if (!format->codebook) return CLG_OK;
    if (format->dtype != CLG_UINT8 || format->codebook_size < 2 || format->codebook_size > 1 << bits)
        return clg_fail(err, CLG_INVALID, "a codebook of %d levels does not suit %s of %d bits",
                        format->codebook_size, traits->name, bits);
    for (int i = 0; i < format->codebook_size; i++)
        if (!isfinite(format->codebook[i]))
            return clg_fail(err, CLG_INVALID, "level %d of its codebook is not finite", i);
    return CLG_OK;
}

static clg_status check_scales(const clg_format *format, clg_error *err)
{
    const clg_dtype dtype = format->scale_dtype;
    if ((unsigned)format->granularity > CLG_PER_BLOCK)
        return clg_fail(err, CLG_INVALID, "granularity %d is unknown", (int)format->granularity);
    if (format->granularity == CLG_PER_BLOCK && format->block < 1)
        return clg_fail(err, CLG_INVALID, "block is %" PRId64 ", but must be at least 1", format->block);
    if (dtype &&
        ((!clg_is_float(dtype) && clg_dtype_kind(dtype) != CLG_KIND_EXPONENT) || clg_item_bytes(dtype) > 4))
        return clg_fail(err, CLG_INVALID_TYPE, "its scales are %s, but must be floats of at most 32 bits",
                        clg_dtype_name(dtype));
    if (format->has_offsets && !dtype)
        return clg_fail(err, CLG_INVALID, "an array of offsets needs one of scales");
    if (!isfinite(format->scale) || !isfinite(format->offset))
        return clg_fail(err, CLG_INVALID, "its scale and offset are %g and %g, but must be finite",
                        format->scale, format->offset);
    return CLG_OK;
}

clg_status clg_check_format(const clg_format *format, const char *name, clg_error *err)
{
    const clg_status status = check_values(format, err);
    return clg_in_context(err, status == CLG_OK ? check_scales(format, err) : status, name);
}

double clg_least_level(const clg_format *format)
{
    double least = format->codebook ? INFINITY : clg_traits_of(format->dtype)->least;
    for (int i = 0; format->codebook && i < format->codebook_size; i++)
        if (format->codebook[i] != 0) least = fmin(least, fabsf(format->codebook[i]));
    return least;
}

double clg_largest_level(const clg_format *format)
{
    if (levels_kind(format) == LEVELS_ARE_INTEGERS) return 1 << clg_format_bits(format);
    double largest = format->codebook ? 0 : clg_traits_of(format->dtype)->largest;
    for (int i = 0; format->codebook && i < format->codebook_size; i++)
        largest = fmax(largest, fabsf(format->codebook[i]));
    return largest;
}

bool clg_holds_levels(const clg_format *format, clg_dtype dtype)
{
    /* Only a codebook's levels have more digits than a subnormal number keeps. */
    const clg_traits *traits = clg_traits_of(dtype);
    return clg_largest_level(format) <= traits->largest &&
           clg_least_level(format) >= ldexp(traits->least, format->codebook ? traits->digits - 1 : 0);
}

static int axis_of(const clg_format *format, const clg_tensor_info *values)
{
    return format->granularity == CLG_PER_TENSOR ? 0 : format->axis + (format->axis < 0 ? values->rank : 0);
}

clg_status clg_format_axis(const clg_format *format, const clg_tensor_info *values, const char *name,
                           int *axis, clg_error *err)
{
    *axis = axis_of(format, values);
    if (format->granularity == CLG_PER_TENSOR || (*axis >= 0 && *axis < values->rank)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "axis %d is out of range for %s of shape %s", format->axis, name,
                    CLG_SHAPE(values));
}

clg_tensor_info clg_scales_of(const clg_format *format, const clg_tensor_info *values)
{
    const int axis = axis_of(format, values);
    if (format->granularity != CLG_PER_BLOCK)
        return clg_tensor_dense(clg_scale_dtype(format), format->granularity == CLG_PER_INDEX,
                                &values->shape[axis]);
    clg_tensor_info blocks = *values;
    blocks.shape[axis] = clg_ceil_div(values->shape[axis], clg_min(format->block, CLG_TOO_LARGE));
    return clg_tensor_dense(clg_scale_dtype(format), blocks.rank, blocks.shape);
}

static clg_status use_parameter(clg_plan *plan, clg_slot slot, clg_dtype dtype, const clg_tensor_info *like,
                                const char *name, clg_ref *ref, clg_error *err)
{
    const clg_tensor_info info = clg_tensor_dense(dtype, like->rank, like->shape);
    *ref = (clg_ref){slot, 0};
    return clg_use_tensor(plan, slot, &info, name, err);
}

clg_status clg_use_quantized(clg_plan *plan, const clg_tensor_info *info, const clg_format *format,
                             const char *name, clg_quantized *quantized, clg_error *err)
{
    int axis;
    *quantized = (clg_quantized){.values = clg_tensor_in(CLG_SLOT_A, info), .format = *format};
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, info, name, err));
    if (info->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "%s cannot be packed", name);
    CLG_TRY(clg_check_format(format, "the format", err));
    CLG_TRY(clg_format_axis(format, info, name, &axis, err));
    const clg_tensor_info scales = clg_scales_of(format, info);
    if (format->scale_dtype)
        CLG_TRY(
            use_parameter(plan, CLG_SLOT_SCALES, scales.dtype, &scales, "scales", &quantized->scales, err));
    if (format->has_zero_points)
        CLG_TRY(use_parameter(plan, CLG_SLOT_ZERO_POINTS, format->dtype, &scales, "zero_points",
                              &quantized->zero_points, err));
    if (format->has_offsets)
        CLG_TRY(use_parameter(plan, CLG_SLOT_OFFSETS, scales.dtype, &scales, "offsets", &quantized->offsets,
                              err));
    return CLG_OK;
}

static void write_codebook(codebook *book, const clg_format *format)
{
    const float *levels = format->codebook;
    int *codes = book->sorted_codes;
    for (int code = 0; code < format->codebook_size; code++) {
        book->levels[code] = levels[code];
        int place = code;
        for (; place > 0 && levels[codes[place - 1]] > levels[code]; place--) codes[place] = codes[place - 1];
        codes[place] = code;
    }
    for (int i = 0; i < CODEBOOK_SIZE; i++)
        book->midpoints[i] = i + 1 < format->codebook_size
                                 ? (float)(((double)levels[codes[i]] + levels[codes[i + 1]]) / 2)
                                 : INFINITY;
}

clg_long clg_define_levels(clg_plan *plan, clg_dispatch *dispatch, const clg_format *format, int lanes)
{
    clg_define_int(dispatch, "LEVELS", levels_kind(format));
    clg_define_type(dispatch, "VALUE_T", format->dtype);
    clg_define_int(dispatch, "CODE_LANES", lanes);
    clg_long offset_bytes = 0;
    codebook *book = format->codebook ? clg_reserve_constants(plan, sizeof *book, &offset_bytes) : NULL;
    if (book) write_codebook(book, format);
    return offset_bytes;
}

codec_params clg_codec_of(const clg_format *format)
{
    return (codec_params){.has_scales = format->scale_dtype != CLG_NO_DTYPE,
                          .has_zeros = format->has_zero_points,
                          .has_offsets = format->has_offsets,
                          .scale = format->scale,
                          .zero_point = (float)format->zero_point,
                          .offset = format->offset,
                          .min = clg_format_min(format),
                          .max = clg_format_max(format)};
}
