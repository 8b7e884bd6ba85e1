/* The integer output stages, bit for bit as docs/output-stages.md defines them.
 *
 * Compile time: STAGE, EPILOGUE_WIDTH, DST_T. */

typedef VECTOR(int, EPILOGUE_WIDTH) int_run;
typedef VECTOR(uint, EPILOGUE_WIDTH) uint_run;
typedef VECTOR(long, EPILOGUE_WIDTH) long_run;
typedef VECTOR(float, EPILOGUE_WIDTH) float_run;
#define to_ints CONVERT(int, EPILOGUE_WIDTH)
#define to_longs CONVERT(long, EPILOGUE_WIDTH)
#define to_floats CONVERT(float, EPILOGUE_WIDTH)
#define as_ints AS(int, EPILOGUE_WIDTH)
#define as_uints AS(uint, EPILOGUE_WIDTH)
#define as_floats AS(float, EPILOGUE_WIDTH)

#if STAGE >= STAGE_EVEN

/* x * multiplier + addend, in 64 bits. */
INLINE long_run multiply_wide(int_run x, int_run multiplier, long_run addend)
{
#if PTX
    int left[EPILOGUE_WIDTH], right[EPILOGUE_WIDTH];
    long sums[EPILOGUE_WIDTH];
    VSTORE(EPILOGUE_WIDTH)(x, 0, left);
    VSTORE(EPILOGUE_WIDTH)(multiplier, 0, right);
    VSTORE(EPILOGUE_WIDTH)(addend, 0, sums);
    UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) sums[i] = ptx_multiply_wide(left[i], right[i], sums[i]);
    return VLOAD(EPILOGUE_WIDTH)(0, sums);
#else
    return to_longs(x) * to_longs(multiplier) + addend;
#endif
}

/* Both give the result: y plus the zero point, within the bounds. */
INLINE int_run finish_64(long_run y, const epilogue_params e)
{
    return to_ints(clamp(y + (long)e.zero_point, (long)e.min, (long)e.max));
}
INLINE int_run finish_32(int_run y, const epilogue_params e)
{
    return min(max(y, e.min - e.zero_point), e.max - e.zero_point) + e.zero_point;
}

/* Far enough outside int32 that any zero point leaves it outside, and near enough to convert. */
INLINE long_run whole_floats_to_longs(float_run y) { return to_longs(clamp(y, -0x1p40f, 0x1p40f)); }

/* Next to 1.5 * 2^23 floats are one apart, so adding it rounds, and the integer is in the low bits. */
#define ROUNDER 0x1.8p23f

INLINE int_run scale_even(int_run x, float_run scale, const epilogue_params e)
{
#pragma OPENCL FP_CONTRACT OFF
    const float_run y = to_floats(x) * scale;
    if (sizeof(DST_T) == 4) return finish_64(whole_floats_to_longs(rint(y)), e);
    /* y is never NaN, which clamp() would take a CPU three times as long to allow for. */
    const float_run bounded = min(max(y, (float)(e.min - e.zero_point)), (float)(e.max - e.zero_point));
    return as_ints(bounded + ROUNDER + (float)e.zero_point) - as_int(ROUNDER);
}

INLINE int_run scale_away(int_run x, float_run scale, const epilogue_params e)
{
#pragma OPENCL FP_CONTRACT OFF
    const float_run y = round(to_floats(x) * scale + (float)e.zero_point);
    if (sizeof(DST_T) == 4) return to_ints(clamp(whole_floats_to_longs(y), (long)e.min, (long)e.max));
    return to_ints(clamp(y, (float)e.min, (float)e.max));
}

INLINE int_run scale_double(int_run x, int_run multiplier, int_run shift, const epilogue_params e)
{
    if (e.needs_64_bits) {
        const long_run shifted = to_longs(x) * ((long_run)1 << to_longs(max(-shift, 0)));
        x = to_ints(clamp(shifted, (long)INT_MIN, (long)INT_MAX));
        shift = max(shift, 0);
    }
    /* Shifting twice is shifting once, with the second rounding's half step scaled by 2^31. That half is one
     * less for a negative sum, which sends its ties away from zero, and nothing without a second shift. */
    const int_run half_step = as_ints((uint_run)1 << as_uints(shift) >> 1);
    const int_run signed_half = max(half_step + (x >> 31), 0);
    const long_run nudge = upsample(signed_half >> 1, (as_uints(signed_half) << 31) + (1u << 30));
    const int_run y = to_ints(multiply_wide(x, multiplier, nudge) >> to_longs(shift + 31));
    return e.needs_64_bits ? finish_64(to_longs(y), e) : finish_32(y, e);
}

INLINE int_run scale_single(int_run x, int_run multiplier, int_run shift, const epilogue_params e)
{
    const long_run total_shift = to_longs(shift + 31);
    const long_run y = multiply_wide(x, multiplier, (long_run)1 << total_shift >> 1) >> total_shift;
    return e.needs_64_bits ? finish_64(y, e) : finish_32(to_ints(y), e);
}

INLINE int_run scale_integer(int_run x, int_run offset, int_run multiplier, int_run shift,
                             const epilogue_params e)
{
    const long_run product = (to_longs(x) + to_longs(offset)) * to_longs(multiplier), by = to_longs(shift);
    if (STAGE == STAGE_FLOOR) return finish_64(product >> by, e);
    const long_run magnitude = (max(product, -product) + ((long_run)1 << by >> 1)) >> by;
    return finish_64(product < 0L ? -magnitude : magnitude, e);
}

/* The float64 product of x and a scale, rounded with ties away from zero, in integers because not every
 * device has float64. The product's own rounding matters only where it lifts it onto a tie, and adding half a
 * unit in its last place does the same. */
INLINE int_run scale_float64(int_run x, int_run high_bits, int_run low_bits, int_run shift,
                             const epilogue_params e)
{
    const long_run size = to_longs(abs(x)), high = size * to_longs(high_bits),
                   low = size * to_longs(low_bits);
    const long_run half_unit = (long_run)(1L << 32) >> min(clz(high + (low >> LOW_SCALE_BITS)), 63L);
    const long_run product = high + ((low + half_unit) >> LOW_SCALE_BITS);
    const long_run magnitude = ((product >> to_longs(shift + 30)) + 1L) >> 1;
    /* Mesa 22 loses the sign in a choice between the magnitude and its negative. */
    const long_run sign = to_longs(x >> 31);
    return finish_64((magnitude ^ sign) - sign, e);
}

INLINE int_run requantize(int_run x, const int_run values[STAGE_VALUES], const epilogue_params e)
{
    const int_run multiplier = values[VALUE_MULTIPLIER], shift = values[VALUE_SHIFT];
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
