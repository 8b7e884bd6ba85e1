/* From the range of a scale group to its qparams, in each format's own arithmetic. The host compiles this
 * file too.
 *
 * Compile time: those of codec.cl. */
#pragma once

#include "formats/codec.cl"

/* `peak` is the first value of the greatest magnitude. */
typedef struct {
    float low, high, peak;
} value_range;

/* Some encoders multiply by `multiplier` where others divide by the scale, and subtract `encoder_offset`. */
typedef struct {
    float scale, zero_point, offset, multiplier, encoder_offset;
} qparams;

/* The nearest number of a float type. What float16 cannot hold becomes infinite, for the caller to refuse. */
INLINE float stored_as(float x, const number_type type)
{
    if (type.kind == LEVELS_ARE_FLOATS && type.bits == 16 && fabs(x) >= 65520) return x * INFINITY;
    return float_of_code(code_of_float(x, type), type);
}

/* The same, unless that is a subnormal number so far below x that it would clip the range. */
INLINE float stored_scale(float x, const number_type type)
{
    const float nearest = stored_as(x, type);
    return nearest != 0 && fabs(nearest) < 0.99f * fabs(x)
               ? float_of_code(code_of_float(nearest, type) + 1, type)
               : nearest;
}

/* Lays the range, widened to hold 0, onto the integers. */
INLINE qparams choose_affine(const value_range range, const chooser_params c)
{
    EXACT_ARITHMETIC
    const int steps = c.codes.max - c.codes.min;
    const float low = min(range.low, 0.0f), high = max(range.high, 0.0f), least = (float)c.codes.min;
    float scale = c.chooser == CHOOSER_SYMMETRIC ? quotient_1(fabs(range.peak), (float)(steps >> 1))
                                                 : quotient_1(high - low, (float)steps);
    if (scale == INFINITY) scale = quotient_1(high, (float)steps) - quotient_1(low, (float)steps);
    scale = stored_scale(max(low == high ? 1.0f : scale, max(c.min_scale, c.least_scale)), c.scales);
    const float zero_point = c.chooser == CHOOSER_SYMMETRIC
                                 ? (float)((c.codes.min + c.codes.max + 1) >> 1)
                                 : nearest_integer(min(least - quotient_1(low, scale), (float)c.codes.max));
    const qparams chosen = {scale, zero_point};
    return chosen;
}

/* The greatest magnitude goes to the greatest level. Zeros stay zero, even if no level is. */
INLINE float absmax_scale(float magnitude, const chooser_params c)
{
    const float scale = clamp(quotient_1(magnitude, c.largest_level), c.least_scale, FLT_MAX);
    return stored_scale(max(magnitude == 0 ? 0.0f : scale, c.min_scale), c.scales);
}

INLINE int binade_of(float magnitude) { return (as_int(magnitude) >> 23) - 127; }

/* OCP's MX: a power of two that puts the greatest magnitude into the elements' top binade. MXINT8's elements
 * are fractions, so its e8m0 reaches lower than ours, which includes their factor. */
INLINE float microscaling_scale(float magnitude, const chooser_params c)
{
    const int top = binade_of(c.largest_level),
              lowest = c.codes.kind == LEVELS_ARE_INTEGERS ? -127 - top : -127;
    const int exponent = magnitude == 0 ? -127 : max(binade_of(magnitude) - top, lowest);
    return as_float(exponent > -127 ? (exponent + 127) << 23 : 1 << (exponent + 149));
}

/* NVFP4: each block's scale is a small float, from 2^-6 to 448, times the tensor's. */
#define NVFP4_LEAST_SCALE 0x1p-6f
#define NVFP4_LARGEST_SCALE 448.0f

INLINE float nvfp4_tensor_scale(float magnitude, float largest_level)
{
    EXACT_ARITHMETIC
    if (magnitude == 0) return 1;
    float scale =
        max(quotient_1(magnitude, NVFP4_LARGEST_SCALE * largest_level), FLT_MIN / NVFP4_LEAST_SCALE);
    while (scale < INFINITY && NVFP4_LARGEST_SCALE * scale * largest_level == INFINITY)
        scale = as_float(as_int(scale) - 1);
    return scale;
}

INLINE qparams choose_nvfp4(float magnitude, const chooser_params c)
{
    const float unrounded = quotient_1(quotient_1(magnitude, c.largest_level), c.tensor_scale),
                own = stored_as(clamp(unrounded, NVFP4_LEAST_SCALE, NVFP4_LARGEST_SCALE), c.scales);
    const qparams chosen = {own * c.tensor_scale, 0, 0, quotient_1(quotient_1(1, c.tensor_scale), own)};
    return chosen;
}

/* GGUF's encoders work with the scale and the offset as they were before they were rounded. A signed type's
 * peak goes to the lowest integer, which has no opposite, so the scale takes its sign. */
INLINE qparams choose_gguf(const value_range range, const chooser_params c)
{
    const float offset = c.chooser == CHOOSER_GGUF_MIN_MAX ? range.low : 0;
    const float scale = c.chooser == CHOOSER_GGUF_ABSMAX ? quotient_1(fabs(range.peak), (float)c.codes.max)
                        : c.chooser == CHOOSER_GGUF_SIGNED
                            ? quotient_1(range.peak, (float)c.codes.min)
                            : quotient_1(range.high - offset, (float)c.codes.max);
    const qparams chosen = {stored_as(scale, c.scales), 0, stored_as(offset, c.scales), reciprocal_of(scale),
                            offset};
    return chosen;
}

/* For any chooser but the search. */
INLINE qparams choose_qparams(const value_range range, const chooser_params c)
{
    const float magnitude = fabs(range.peak);
    qparams chosen = {0};
    switch (c.chooser) {
    case CHOOSER_MIN_MAX:
    case CHOOSER_SYMMETRIC: return choose_affine(range, c);
    case CHOOSER_ABSMAX: chosen.scale = absmax_scale(magnitude, c); return chosen;
    case CHOOSER_MICROSCALING: chosen.scale = microscaling_scale(magnitude, c); return chosen;
    case CHOOSER_NVFP4: return choose_nvfp4(magnitude, c);
    case CHOOSER_BITSANDBYTES:
        chosen.scale = magnitude;
        chosen.multiplier = quotient_1(1, max(magnitude, FLT_MIN));
        return chosen;
    default: return choose_gguf(range, c);
    }
}

typedef struct {
    float low[CODEC_LANES], high[CODEC_LANES], peak[CODEC_LANES];
} lane_ranges;

typedef struct {
    float scale[CODEC_LANES], zero_point[CODEC_LANES], offset[CODEC_LANES], multiplier[CODEC_LANES],
        encoder_offset[CODEC_LANES];
} chosen_lanes;

INLINE value_range range_of(const lane_ranges *ranges, int l)
{
    const value_range range = {ranges->low[l], ranges->high[l], ranges->peak[l]};
    return range;
}

INLINE void set_range(lane_ranges *ranges, int l, const value_range range)
{
    ranges->low[l] = range.low, ranges->high[l] = range.high, ranges->peak[l] = range.peak;
}

INLINE void choose_lanes_by(int chooser, chosen_lanes *to, const lane_ranges *ranges, chooser_params c)
{
    c.chooser = chooser;
#ifdef ON_HOST
    if (chooser == CHOOSER_NVFP4) c.scales.kind = LEVELS_ARE_FLOATS, c.scales.bits = 8;
#endif
    FOR_EACH_LANE (l) {
        const qparams chosen = choose_qparams(range_of(ranges, l), c);
        to->scale[l] = chosen.scale, to->zero_point[l] = chosen.zero_point, to->offset[l] = chosen.offset;
        to->multiplier[l] = chosen.multiplier, to->encoder_offset[l] = chosen.encoder_offset;
    }
}

/* A loop that is compiled for one chooser can be vectorized. */
INLINE void choose_lanes(chosen_lanes *to, const lane_ranges *ranges, const chooser_params c)
{
#define CHOOSE_BY(chooser)                                                                                   \
    case chooser: choose_lanes_by(chooser, to, ranges, c); break
    switch (c.chooser) {
        CHOOSE_BY(CHOOSER_MIN_MAX);
        CHOOSE_BY(CHOOSER_SYMMETRIC);
        CHOOSE_BY(CHOOSER_BITSANDBYTES);
        CHOOSE_BY(CHOOSER_MICROSCALING);
        CHOOSE_BY(CHOOSER_NVFP4);
        CHOOSE_BY(CHOOSER_GGUF_ABSMAX);
        CHOOSE_BY(CHOOSER_GGUF_SIGNED);
        CHOOSE_BY(CHOOSER_GGUF_MIN_MAX);
    default: choose_lanes_by(CHOOSER_ABSMAX, to, ranges, c);
    }
}

/* The nearest scales that a format of one level holds, but for MX. */
INLINE void storable_scales(float *scales, const float *wanted, const chooser_params c)
{
    if (c.chooser == CHOOSER_NVFP4) {
        FOR_EACH_LANE (l) scales[l] = choose_nvfp4(wanted[l] * c.largest_level, c).scale;
    } else {
        const float least = max(c.min_scale, c.least_scale);
        FOR_EACH_LANE (l)
            scales[l] = stored_as(copysign(max(fabs(wanted[l]), least), wanted[l]), c.super_scales);
    }
}

INLINE float multiple_near(float wanted, float super_scale, int away, const number_type integers)
{
    const float steps = super_scale == 0 ? 0 : clamp(quotient_1(wanted, super_scale), -0x1p10f, 0x1p10f);
    return super_scale *
           clamp(nearest_integer(steps) + (float)away, (float)integers.min, (float)integers.max);
}

INLINE bool may_overflow(float scale, const chooser_params c)
{
    return scale * c.largest_level * 2 == INFINITY;
}

/* Lowers a scale near float32's limit until all of `range` comes back finite. */
INLINE float finite_scale(const qparams chosen, const value_range range, const chooser_params c,
                          global const codebook *book)
{
    if (chosen.multiplier != 0 || chosen.scale == INFINITY || !may_overflow(chosen.scale, c))
        return chosen.scale;
    float farthest = 0;
    for (int end = 0; end < 2; end++) {
        lane_qparams with;
        float x[CODEC_LANES];
        int codes[CODEC_LANES];
        FOR_EACH_LANE (i) {
            x[i] = end ? range.high : range.low;
            with.scales[i] = chosen.scale, with.zero_points[i] = chosen.zero_point, with.offsets[i] = 0;
        }
        encode(codes, x, &with, false, c.codes, book);
        with.scales[0] = 1;
        decode(x, codes, &with, c.codes, book);
        farthest = max(farthest, fabs(x[0]));
    }
    if (farthest * chosen.scale < INFINITY) return chosen.scale;
    const int below = as_int(quotient_1(FLT_MAX, farthest)) - 1;
    return as_float(c.scales.kind == LEVELS_ARE_BFLOAT16 ? below & ~0xFFFF : below);
}
