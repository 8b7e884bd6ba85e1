/* The integer output stages, bit for bit as docs/output-stages.md defines them.
 *
 * Compile time: STAGE, EPILOGUE_WIDTH, DST_T. */
#pragma once

typedef VECTOR(int, EPILOGUE_WIDTH) int_vec;
typedef VECTOR(uint, EPILOGUE_WIDTH) uint_vec;
typedef VECTOR(long, EPILOGUE_WIDTH) long_vec;
typedef VECTOR(float, EPILOGUE_WIDTH) float_vec;
#define to_ints CONVERT(int, EPILOGUE_WIDTH)
#define to_longs CONVERT(long, EPILOGUE_WIDTH)
#define to_floats CONVERT(float, EPILOGUE_WIDTH)
#define as_ints AS(int, EPILOGUE_WIDTH)
#define as_uints AS(uint, EPILOGUE_WIDTH)
#define as_floats AS(float, EPILOGUE_WIDTH)

#if STAGE >= STAGE_EVEN

/* x * multiplier + addend, in 64 bits. */
INLINE long_vec multiply_wide(int_vec x, int_vec multiplier, long_vec addend)
{
#if PTX
    int left[EPILOGUE_WIDTH], right[EPILOGUE_WIDTH];
    long totals[EPILOGUE_WIDTH];
    VSTORE(EPILOGUE_WIDTH)(x, 0, left);
    VSTORE(EPILOGUE_WIDTH)(multiplier, 0, right);
    VSTORE(EPILOGUE_WIDTH)(addend, 0, totals);
    UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) totals[i] = ptx_multiply_wide(left[i], right[i], totals[i]);
    return VLOAD(EPILOGUE_WIDTH)(0, totals);
#else
    return to_longs(x) * to_longs(multiplier) + addend;
#endif
}

/* Both give the result: y plus the zero point, within the bounds. */
INLINE int_vec finish_64(long_vec y, const epilogue_params e)
{
    return to_ints(clamp(y + (long)e.zero_point, (long)e.min, (long)e.max));
}
INLINE int_vec finish_32(int_vec y, const epilogue_params e)
{
    return min(max(y, e.min - e.zero_point), e.max - e.zero_point) + e.zero_point;
}

/* Far enough outside int32 that any zero point leaves it outside, and near enough to convert. */
INLINE long_vec whole_floats_to_longs(float_vec y) { return to_longs(clamp(y, -0x1p40f, 0x1p40f)); }

/* Next to 1.5 * 2^23 floats are one apart, so adding it rounds, and the integer is in the low bits. */
#define ROUNDER 0x1.8p23f

INLINE int_vec scale_even(int_vec x, float_vec scale, const epilogue_params e)
{
#pragma OPENCL FP_CONTRACT OFF
    const float_vec y = to_floats(x) * scale;
    if (sizeof(DST_T) == 4) return finish_64(whole_floats_to_longs(rint(y)), e);
    /* y is never NaN, which clamp() would take a CPU three times as long to allow for. */
    const float_vec bounded = min(max(y, (float)(e.min - e.zero_point)), (float)(e.max - e.zero_point));
    return as_ints(bounded + ROUNDER + (float)e.zero_point) - as_int(ROUNDER);
}

INLINE int_vec scale_away(int_vec x, float_vec scale, const epilogue_params e)
{
#pragma OPENCL FP_CONTRACT OFF
    const float_vec y = round(to_floats(x) * scale + (float)e.zero_point);
    if (sizeof(DST_T) == 4) return to_ints(clamp(whole_floats_to_longs(y), (long)e.min, (long)e.max));
    return to_ints(clamp(y, (float)e.min, (float)e.max));
}

INLINE int_vec scale_double(int_vec x, int_vec multiplier, int_vec shift, const epilogue_params e)
{
    if (e.needs_64_bits) {
        const long_vec shifted = to_longs(x) * ((long_vec)1 << to_longs(max(-shift, 0)));
        x = to_ints(clamp(shifted, (long)INT_MIN, (long)INT_MAX));
        shift = max(shift, 0);
    }
    /* Shifting twice is shifting once, with the second rounding's half step scaled by 2^31. That half is one
     * less for a negative sum, which sends its ties away from zero, and nothing without a second shift. */
    const int_vec half_step = as_ints((uint_vec)1 << as_uints(shift) >> 1);
    const int_vec signed_half = max(half_step + (x >> 31), 0);
    const long_vec nudge = upsample(signed_half >> 1, (as_uints(signed_half) << 31) + (1u << 30));
    const int_vec y = to_ints(multiply_wide(x, multiplier, nudge) >> to_longs(shift + 31));
    return e.needs_64_bits ? finish_64(to_longs(y), e) : finish_32(y, e);
}

INLINE int_vec scale_single(int_vec x, int_vec multiplier, int_vec shift, const epilogue_params e)
{
    const long_vec total_shift = to_longs(shift + 31);
    const long_vec y = multiply_wide(x, multiplier, (long_vec)1 << total_shift >> 1) >> total_shift;
    return e.needs_64_bits ? finish_64(y, e) : finish_32(to_ints(y), e);
}

INLINE int_vec scale_integer(int_vec x, int_vec offset, int_vec multiplier, int_vec shift,
                             const epilogue_params e)
{
    const long_vec product = (to_longs(x) + to_longs(offset)) * to_longs(multiplier), by = to_longs(shift);
    if (STAGE == STAGE_FLOOR) return finish_64(product >> by, e);
    const long_vec magnitude = (max(product, -product) + ((long_vec)1 << by >> 1)) >> by;
    return finish_64(product < 0L ? -magnitude : magnitude, e);
}

/* The float64 product of x and a scale, rounded with ties away from zero, in integers because not every
 * device has float64. The product's own rounding matters only where it lifts it onto a tie, and adding half a
 * unit in its last place does the same. */
INLINE int_vec scale_float64(int_vec x, int_vec high_bits, int_vec low_bits, int_vec shift,
                             const epilogue_params e)
{
    const long_vec size = to_longs(abs(x)), high = size * to_longs(high_bits),
                   low = size * to_longs(low_bits);
    const long_vec half_unit = (long_vec)(1L << 32) >> min(clz(high + (low >> LOW_SCALE_BITS)), 63L);
    const long_vec product = high + ((low + half_unit) >> LOW_SCALE_BITS);
    const long_vec magnitude = ((product >> to_longs(shift + 30)) + 1L) >> 1;
    /* Mesa 22 loses the sign in a choice between the magnitude and its negative. */
    const long_vec sign = to_longs(x >> 31);
    return finish_64((magnitude ^ sign) - sign, e);
}

INLINE int_vec requantize(int_vec x, const int_vec values[STAGE_VALUES], const epilogue_params e)
{
    const int_vec multiplier = values[VALUE_MULTIPLIER], shift = values[VALUE_SHIFT];
#if STAGE == STAGE_EVEN
    return scale_even(x, as_floats(multiplier), e);
#elif STAGE == STAGE_AWAY
    return scale_away(x, as_floats(multiplier), e);
#elif STAGE == STAGE_DOUBLE
    return scale_double(x, multiplier, shift, e);
#elif STAGE == STAGE_SINGLE
    return scale_single(x, multiplier, shift, e);
#elif STAGE == STAGE_WRAP
    return e.max == 1 ? as_ints(min(as_uints(x), 1u)) : x & e.max;
#elif STAGE == STAGE_FLOAT64
    return scale_float64(x, multiplier, values[VALUE_OFFSET], shift, e);
#else
    return scale_integer(x, values[VALUE_OFFSET], multiplier, shift, e);
#endif
}

#endif
