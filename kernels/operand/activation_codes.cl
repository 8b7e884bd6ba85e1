/* Dynamic quantization of activations to 8 bits, with symmetric scales per token or per group.
 *
 * Compile time: CODE_T; CODES_ARE_FLOATS; CONVERTS_TO_E4M3, where that is CODE_T and an instruction gives
 *               it. */
#pragma once

#include "common/quotient.cl"

/* As bits, whose order puts infinity and NaN above every number. */
INLINE uint largest_magnitude(float8 x)
{
    const uint8 eight = as_uint8(x) & 0x7FFFFFFFu;
    const uint4 four = max(eight.lo, eight.hi);
    return max(max(four.x, four.y), max(four.z, four.w));
}

/* It is normal, or NaN for a block that is not finite. */
INLINE float scale_for(uint largest, float largest_level)
{
    if (largest >= 0x7F800000u) return NAN;
    return fmax(quotient_1(as_float(largest), largest_level), FLT_MIN);
}

/* A scale that a power of two has lifted to between 1 and 2. */
typedef struct {
    float lift, lifted, reciprocal;
} divisor;

INLINE divisor divisor_of(float scale)
{
    const float lift = as_float(RECIPROCAL_BITS - (as_uint(scale) & 0x7F800000u)), lifted = scale * lift;
    const divisor by = {lift, lifted, quotient_1(1, lifted)};
    return by;
}

/* The codes of codec.cl's encode(), for less work. With a correctly rounded reciprocal, one correction gives
 * the correctly rounded quotient, which is known to be in range. */
INLINE uchar8 activation_codes(float8 x, const divisor by)
{
#pragma OPENCL FP_CONTRACT OFF
    x *= by.lift;
    const float8 near = x * by.reciprocal,
                 steps = fma(fma(-near, (float8)by.lifted, x), (float8)by.reciprocal, near);
#if !CODES_ARE_FLOATS
    /* The addition rounds to an integer, which the low bits then hold. */
    return convert_uchar8(as_uint8(steps + 0x1.8p23f));
#elif CONVERTS_TO_E4M3
    float each[8];
    ushort pairs[4];
    vstore8(steps, 0, each);
    UNROLLED
    for (int i = 0; i < 4; i++)
        __asm__("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
                : "=h"(pairs[i])
                : "f"(each[2 * i + 1]), "f"(each[2 * i]));
    return as_uchar8(vload4(0, pairs));
#else
    return NARROW(CODE_T, 8, steps);
#endif
}
