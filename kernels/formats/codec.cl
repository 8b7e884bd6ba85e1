/* Between real numbers and codes, bit for bit as docs/formats.md defines it. The host compiles this file too.
 *
 * Functions take arrays of CODEC_LANES values, and choose by the number type outside their loops, which
 * compilers then vectorize.
 *
 * Compile time: CODEC_LANES; optionally LEVELS. */
#pragma once

#include "common/quotient.cl"
#include "formats/bf16.cl"
#include "formats/e8m0.cl"

#define FOR_EACH_LANE(lane)                                                                                  \
    LANE_LOOP                                                                                                \
    for (int lane = 0; lane < CODEC_LANES; lane++)

/* real = scale * (level - zero_point) + offset */
typedef struct {
    float scales[CODEC_LANES], zero_points[CODEC_LANES], offsets[CODEC_LANES];
} lane_qparams;

/* Ties go to even. For magnitudes below 2^22. */
INLINE float nearest_integer(float x)
{
    EXACT_ARITHMETIC
    return x + 0x1.8p23f - 0x1.8p23f;
}

/* Steps from the zero point, which are not NaN, become integer levels. */
INLINE void round_to_integers(float *steps, const float *zero_points, const number_type type)
{
    EXACT_ARITHMETIC
    const float least = (float)type.min, greatest = (float)type.max;
    /* Only a cast needs its operand within range. */
    if (type.rounding != ROUNDS_TO_EVEN)
        FOR_EACH_LANE (i) steps[i] = clamp(steps[i], -0x1p17f, 0x1p17f);
    if (type.rounding == ROUNDS_TO_EVEN) {
        FOR_EACH_LANE (i) steps[i] = nearest_integer(steps[i]) + zero_points[i];
    } else if (type.rounding == ROUNDS_AWAY) {
        /* With 0.5 itself, the sum would round the float just below a half up to 1. */
        FOR_EACH_LANE (i)
            steps[i] = (float)(int)(steps[i] + copysign(0x1.FFFFFEp-2f, steps[i])) + zero_points[i];
    } else {
        FOR_EACH_LANE (i) steps[i] = (float)(int)(steps[i] + (0.5f + zero_points[i] - least)) + least;
    }
    FOR_EACH_LANE (i) steps[i] = clamp(steps[i], least, greatest);
}

/* A midpoint takes the lower level. */
INLINE void nearest_entries(int *codes, const float *steps, global const codebook *book, int last_code)
{
    FOR_EACH_LANE (i) codes[i] = 0;
    if (last_code < 16) {
        for (int entry = 0; entry < last_code; entry++) {
            const float midpoint = book->midpoints[entry];
            FOR_EACH_LANE (i) codes[i] += midpoint < steps[i];
        }
    } else {
        for (int stride = CODEBOOK_SIZE / 2; stride > 0; stride /= 2) {
            FOR_EACH_LANE (i) codes[i] += book->midpoints[codes[i] + stride - 1] < steps[i] ? stride : 0;
        }
    }
    FOR_EACH_LANE (i) codes[i] = book->sorted_codes[codes[i]];
}

/* As encoding and then decoding, but quicker, and a tie may go either way. Steps from the zero point, which
 * are not NaN, become the nearest that are levels. */
INLINE void round_to_levels(float *steps, const float *zero_points, const number_type type,
                            global const codebook *book)
{
    EXACT_ARITHMETIC
    if (type.kind == LEVELS_ARE_INTEGERS) {
        const float least = (float)type.min, greatest = (float)type.max;
        FOR_EACH_LANE (i)
            steps[i] = nearest_integer(clamp(steps[i], least - zero_points[i], greatest - zero_points[i]));
    } else if (type.kind == LEVELS_ARE_FLOATS) {
        /* Adding a number whose last place is their spacing rounds to the levels of a binade. */
        const minifloat f = type.fields;
        const float largest = as_float(NORMAL_BITS(f.mantissa_bits, f.bias, f.largest_code));
        const int least_binade = (128 - f.bias) << 23, lift = (23 - f.mantissa_bits) << 23 | 1 << 22;
        FOR_EACH_LANE (i) {
            const float x = clamp(steps[i], -largest, largest),
                        spacer = as_float(max(as_int(x) & 0x7F800000, least_binade) + lift);
            steps[i] = x + spacer - spacer;
        }
    } else if (type.max < 16) {
        float levels[CODEC_LANES];
        FOR_EACH_LANE (i) levels[i] = book->sorted_levels[0];
        for (int entry = 0; entry < type.max; entry++) {
            const float midpoint = book->midpoints[entry], above = book->sorted_levels[entry + 1];
            FOR_EACH_LANE (i) levels[i] = midpoint < steps[i] ? above : levels[i];
        }
        FOR_EACH_LANE (i) steps[i] = levels[i];
    } else {
        int codes[CODEC_LANES];
        nearest_entries(codes, steps, book, type.max);
        FOR_EACH_LANE (i) steps[i] = book->levels[codes[i]];
    }
}

/* Has a statement compiled for one kind of levels, so that its loops need not ask. The host compiles it for
 * each. */
#ifdef LEVELS
#define FOR_THE_KIND(type, statement) (type).kind = LEVELS, statement
#else
#define FOR_THE_KIND(type, statement)                                                                        \
    if ((type).kind == LEVELS_ARE_INTEGERS) {                                                                \
        (type).kind = LEVELS_ARE_INTEGERS, statement;                                                        \
    } else if ((type).kind == LEVELS_ARE_FLOATS) {                                                           \
        (type).kind = LEVELS_ARE_FLOATS, statement;                                                          \
    } else {                                                                                                 \
        (type).kind = LEVELS_ARE_LISTED, statement;                                                          \
    }
#endif

/* qparams as a search takes them: it encodes with the last two. */
typedef struct {
    float scales[CODEC_LANES], zero_points[CODEC_LANES], offsets[CODEC_LANES];
    float multipliers[CODEC_LANES], encoder_offsets[CODEC_LANES];
} lane_rounding;

INLINE float reciprocal_of(float scale) { return fabs(scale) < FLT_MIN ? 0 : quotient_1(1, scale); }

INLINE void round_trip(float *rounded, const float *x, const lane_rounding *with, const number_type type,
                       global const codebook *book)
{
    EXACT_ARITHMETIC
    FOR_EACH_LANE (i) rounded[i] = (x[i] - with->encoder_offsets[i]) * with->multipliers[i];
    round_to_levels(rounded, with->zero_points, type, book);
    FOR_EACH_LANE (i) rounded[i] = rounded[i] * with->scales[i] + with->offsets[i];
}

/* The bits of the greatest power of two up to a magnitude, within the range in which it has a reciprocal. */
INLINE int unit_bits(float magnitude)
{
    return clamp(as_int(magnitude) & 0x7F800000, 0x00800000, 0x7E800000);
}

/* For the types of floats. The first saturates a minifloat. */
INLINE int code_of_float(float x, const number_type type)
{
    return type.kind == LEVELS_ARE_FLOATS     ? minifloat_code_1(x, type.fields)
           : type.kind == LEVELS_ARE_BFLOAT16 ? (int)to_bf16_1(x)
           : type.kind == LEVELS_ARE_E8M0     ? (int)CAST_e8m0bits(1, x)
                                              : as_int(x);
}

INLINE float float_of_code(int code, const number_type type)
{
    return type.kind == LEVELS_ARE_FLOATS     ? minifloat_value_1(code, type.fields)
           : type.kind == LEVELS_ARE_BFLOAT16 ? DECODE_bf16bits(1, code)
           : type.kind == LEVELS_ARE_E8M0     ? from_e8m0_1((uchar)code)
                                              : as_float(code);
}

/* With `multiplies`, the scales are the reciprocals of the true ones. A zero scale gives the zero point, and
 * so does NaN where the type has none. */
INLINE void encode(int *codes, const float *x, const lane_qparams *with, bool multiplies,
                   const number_type type, global const codebook *book)
{
    EXACT_ARITHMETIC
    float steps[CODEC_LANES];
    if (multiplies) {
        FOR_EACH_LANE (i) steps[i] = (x[i] - with->offsets[i]) * with->scales[i];
    } else {
        FOR_EACH_LANE (i) steps[i] = quotient_1(x[i] - with->offsets[i], with->scales[i]);
        FOR_EACH_LANE (i) steps[i] = with->scales[i] == 0 ? 0 : steps[i];
    }
    if (type.kind == LEVELS_ARE_FLOATS) {
        FOR_EACH_LANE (i) codes[i] = minifloat_code_1(steps[i], type.fields);
    } else if (type.kind == LEVELS_ARE_INTEGERS || type.kind == LEVELS_ARE_LISTED) {
        FOR_EACH_LANE (i) steps[i] = steps[i] == steps[i] ? steps[i] : 0;
        if (type.kind == LEVELS_ARE_LISTED) {
            nearest_entries(codes, steps, book, type.max);
        } else {
            round_to_integers(steps, with->zero_points, type);
            FOR_EACH_LANE (i) codes[i] = (int)steps[i];
        }
    } else {
        FOR_EACH_LANE (i) codes[i] = code_of_float(steps[i], type);
    }
}

/* An offset of -0 changes nothing. */
INLINE void decode(float *x, const int *codes, const lane_qparams *with, const number_type type,
                   global const codebook *book)
{
    EXACT_ARITHMETIC
    if (type.kind == LEVELS_ARE_INTEGERS) {
        FOR_EACH_LANE (i) x[i] = (float)codes[i] - with->zero_points[i];
    } else if (type.kind == LEVELS_ARE_LISTED) {
        FOR_EACH_LANE (i) x[i] = book->levels[codes[i]];
    } else if (type.kind == LEVELS_ARE_FLOATS) {
        FOR_EACH_LANE (i) x[i] = minifloat_value_1(codes[i], type.fields);
    } else {
        FOR_EACH_LANE (i) x[i] = float_of_code(codes[i], type);
    }
    FOR_EACH_LANE (i) x[i] = x[i] * with->scales[i] + with->offsets[i];
}
