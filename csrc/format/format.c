/* Checking a format, and what follows from one. */
#include "format/format.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/errors.h"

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

double clg_farthest_level(const clg_format *format)
{
    if (levels_kind(format) != LEVELS_ARE_INTEGERS) return clg_largest_level(format);
    return (double)clg_max(-clg_format_min(format), clg_format_max(format));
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

/* The first format of as many bits, or else more, whose blocks divide `length`. */
static const char *format_for_length(const clg_format *format, int64_t length)
{
    const clg_format *best = NULL, *other;
    for (int i = 0; (other = clg_named_format_at(i)); i++)
        if (other->chooser >= CLG_GGUF_ABSMAX && !other->super_block && length % other->block == 0 &&
            other->bits >= clg_format_bits(format) && (!best || other->bits < best->bits))
            best = other;
    return best ? best->name : NULL;
}

static clg_status check_super_blocks(const clg_format *format, const clg_tensor_info *values,
                                     const char *name, clg_error *err)
{
    const int bits = format->sub_scales.bits,
              least = format->sub_scales.min < 0 ? -(1 << ((bits - 1) & 7)) : 0;
    if (format->granularity != CLG_PER_BLOCK || format->has_zero_points || format->scale != 1 ||
        format->super_block < 0 ||
        (format->super_block % format->block && format->super_block != CLG_WHOLE_AXIS))
        return clg_fail(err, CLG_INVALID, "a super-block is whole blocks, without zero points or a factor");
    if (bits < 2 || bits > 8 || format->sub_scales.min < least || format->sub_scales.max < 1 ||
        format->sub_scales.max >= least + (1 << bits) || format->sub_scales.min > format->sub_scales.max)
        return clg_fail(err, CLG_INVALID, "its blocks' scales must be integers of 2 to 8 bits");
    const int64_t length = values->shape[format->axis];
    if (format->super_block == CLG_WHOLE_AXIS || length % format->super_block == 0) return CLG_OK;
    const char *other = format_for_length(format, length);
    return clg_fail(err, CLG_INVALID,
                    "%s has %" PRId64 " values along axis %d, but %s needs a multiple of %" PRId64
                    "; pad it to %" PRId64 ", or use %s%s",
                    name, length, format->axis, format->name ? format->name : "its format",
                    format->super_block, clg_round_up(length, format->super_block),
                    other ? "the format " : "bits and block", other ? other : "");
}

clg_status clg_fit_format(clg_format *format, const clg_tensor_info *values, const char *name, clg_error *err)
{
    if (!format->scale_dtype) format->scale_dtype = CLG_FLOAT32;
    CLG_TRY(clg_check_format(format, "the format", err));
    CLG_TRY(clg_format_axis(format, values, name, &format->axis, err));
    format->bits = clg_format_bits(format);
    if (format->granularity == CLG_PER_TENSOR) format->has_zero_points = false;
    if (format->granularity != CLG_PER_BLOCK) format->block = 0;
    return format->super_block ? check_super_blocks(format, values, name, err) : CLG_OK;
}

static bool suits_chooser(const clg_format *format)
{
    const bool is_integer = levels_kind(format) == LEVELS_ARE_INTEGERS,
               is_signed = clg_format_min(format) < 0,
               has_wide_scales = clg_traits_of(format->scale_dtype)->is_result;
    if (format->chooser <= CLG_SYMMETRIC)
        return has_wide_scales && !format->has_offsets && !format->super_block;
    if (format->granularity == CLG_PER_TENSOR || format->zero_point) return false;
    if (format->chooser == CLG_LEAST_SQUARES)
        return has_wide_scales && format->block && format->block <= LONGEST_SEARCHED_BLOCK &&
               !clg_is_float(format->dtype) &&
               (format->has_offsets ? is_integer && !is_signed : !is_integer || is_signed);
    if (format->super_block || format->has_offsets != (format->chooser == CLG_GGUF_MIN_MAX)) return false;
    switch (format->chooser) {
    case CLG_BITSANDBYTES: return format->codebook && format->scale_dtype == CLG_FLOAT32;
    case CLG_MICROSCALING:
        return (is_signed || clg_is_float(format->dtype)) &&
               (format->scale_dtype == CLG_FLOAT8_E8M0FNU || format->scale_dtype == CLG_FLOAT32);
    case CLG_NVFP4: return clg_is_float(format->dtype) && format->scale_dtype == CLG_FLOAT8_E4M3FN;
    default: return is_integer && has_wide_scales && is_signed != format->has_offsets;
    }
}

clg_status clg_check_chooser(const clg_format *format, clg_error *err)
{
    if ((unsigned)format->chooser > CLG_LEAST_SQUARES)
        return clg_fail(err, CLG_INVALID, "chooser %d is unknown", (int)format->chooser);
    if (!(format->min_scale >= 0 && format->min_scale <= clg_traits_of(format->scale_dtype)->largest) &&
        format->min_scale != 0)
        return clg_fail(err, CLG_INVALID, "min_scale is %g, which %s scales do not hold", format->min_scale,
                        clg_dtype_name(format->scale_dtype));
    if (suits_chooser(format) && format->offset == 0) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "the format's chooser cannot make such values, scales or offsets");
}

bool clg_encoder_multiplies(const clg_format *format)
{
    return format->chooser > CLG_SYMMETRIC && format->chooser != CLG_MICROSCALING &&
           format->chooser != CLG_LEAST_SQUARES;
}

clg_format clg_one_level(const clg_format *format)
{
    clg_format one = *format;
    if (one.super_block) one.super_block = 0, one.scale_dtype = CLG_FLOAT32;
    return one;
}

clg_format clg_operand_format(const clg_format *format)
{
    clg_format operand = clg_one_level(format);
    if (operand.granularity == CLG_PER_TENSOR)
        operand.scale_dtype = CLG_NO_DTYPE, operand.has_offsets = false;
    return operand;
}

static minifloat fields_of(const clg_traits *traits)
{
    const int mantissa_bits = traits->digits - 1, sign_bit = traits->bits - 1;
    const bool has_infinity = (traits->last_code & ((1U << mantissa_bits) - 1)) == 0;
    return (minifloat){mantissa_bits, sign_bit, (1 << (sign_bit - mantissa_bits - 1)) - 1,
                       (int)traits->last_code - has_infinity, has_infinity};
}

number_type clg_number_type_of(const clg_format *format)
{
    const clg_dtype dtype = format->dtype;
    number_type type = {.kind = dtype == CLG_FLOAT32          ? LEVELS_ARE_FLOAT32
                                : dtype == CLG_BFLOAT16       ? LEVELS_ARE_BFLOAT16
                                : dtype == CLG_FLOAT8_E8M0FNU ? LEVELS_ARE_E8M0
                                                              : levels_kind(format),
                        .bits = clg_format_bits(format),
                        .rounding =
                            format->chooser == CLG_GGUF_ABSMAX ? ROUNDS_AWAY
                            : format->chooser == CLG_GGUF_SIGNED || format->chooser == CLG_GGUF_MIN_MAX
                                ? ROUNDS_UP
                                : ROUNDS_TO_EVEN};
    if (type.kind == LEVELS_ARE_FLOATS) type.fields = fields_of(clg_traits_of(dtype));
    if (clg_is_integer(dtype)) type.min = clg_format_min(format), type.max = clg_format_max(format);
    return type;
}

/* The least number of a float dtype that is not below x. */
static float rounded_up(float x, clg_dtype dtype)
{
    const clg_traits *traits = clg_traits_of(dtype);
    int exponent;
    frexpf(x, &exponent);
    const double step = fmax(ldexp(1, exponent - traits->digits), traits->least);
    return (float)fmin(ceil(x / step) * step, FLT_MAX);
}

chooser_params clg_chooser_of(const clg_format *format)
{
    const clg_dtype dtype = clg_scale_dtype(format);
    const number_type floats = clg_number_type_of(&(clg_format){.dtype = dtype});
    chooser_params chooser = {.chooser = format->chooser,
                              .has_offsets = format->has_offsets,
                              .largest_level = (float)clg_farthest_level(format),
                              .tensor_scale = format->scale,
                              .codes = clg_number_type_of(format),
                              .scales = floats,
                              .super_scales = floats};
    if (format->chooser <= CLG_SYMMETRIC) {
        if (chooser.codes.kind != LEVELS_ARE_INTEGERS) chooser.chooser = CHOOSER_ABSMAX;
        /* Some devices flush subnormal numbers to zero. */
        chooser.least_scale = rounded_up(FLT_MIN, dtype);
        chooser.min_scale = rounded_up(format->min_scale, dtype);
    }
    if (format->chooser == CLG_LEAST_SQUARES) {
        chooser.scales.min = format->super_block ? format->sub_scales.min : -1;
        chooser.scales.max = format->sub_scales.max;
    }
    return chooser;
}
