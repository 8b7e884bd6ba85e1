/* Correctly rounded division, which OpenCL does not promise. */
#pragma once

/* One correction comes within a unit of x / y, and fma's exact remainders then tell which of the two
 * neighbours is nearer. */
#define DEFINE_QUOTIENT(n)                                                                                   \
    INLINE VECTOR(float, n) quotient_##n(VECTOR(float, n) x, VECTOR(float, n) y)                             \
    {                                                                                                        \
        typedef VECTOR(float, n) floats;                                                                     \
        /* Keeps the remainders clear of underflow, and the reciprocal that a device may use within range.   \
         */                                                                                                  \
        const floats lift = fabs(y) < 0x1p-60f  ? (floats)0x1p64f                                            \
                            : fabs(y) > 0x1p60f ? (floats)0x1p-64f                                           \
                                                : (floats)1;                                                 \
        x *= lift, y *= lift;                                                                                \
        const floats rough = x / y, near = rough + fma(-rough, y, x) / y, remainder = fma(-near, y, x);      \
        const VECTOR(int, n) towards_zero = (AS(int, n)(remainder) ^ AS(int, n)(x)) >> 31;                   \
        const floats other = AS(float, n)(AS(int, n)(near) + (towards_zero | 1));                            \
        const floats best = fabs(fma(-other, y, x)) < fabs(remainder) ? other : near;                        \
        return fabs(near) < INFINITY ? copysign(best, rough) : rough;                                        \
    }

#ifdef ON_HOST
#define quotient_1(x, y) ((float)(x) / (y))
#elif PTX
INLINE float quotient_1(float x, float y)
{
    __asm__("div.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

INLINE float8 quotient_8(float8 x, float8 y)
{
    float each[8], divisors[8];
    vstore8(x, 0, each), vstore8(y, 0, divisors);
    UNROLLED
    for (int i = 0; i < 8; i++) each[i] = quotient_1(each[i], divisors[i]);
    return vload8(0, each);
}
#else
DEFINE_QUOTIENT(8)
#if !ALIGNED_ACCESS && defined(cl_khr_fp64)
/* A CPU divides float64 quickly, and that has digits enough for the second rounding to do no harm. */
INLINE float quotient_1(float x, float y) { return (float)((double)x / y); }
#else
DEFINE_QUOTIENT(1)
#endif
#endif
