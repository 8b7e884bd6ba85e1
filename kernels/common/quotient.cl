/* Correctly rounded division, which OpenCL does not promise. */

/* One correction comes within a unit of x / y, and fma's exact remainders then tell which of the two
 * neighbours is nearer. */
INLINE float8 quotient(float8 x, float8 y)
{
#if PTX
    float each[8], divisors[8];
    vstore8(x, 0, each), vstore8(y, 0, divisors);
    UNROLLED
    for (int i = 0; i < 8; i++) __asm__("div.rn.f32 %0, %0, %1;" : "+f"(each[i]) : "f"(divisors[i]));
    return vload8(0, each);
#else
    /* Keeps the remainders clear of underflow, and the reciprocal that a device may use within range. */
    const float8 lift = fabs(y) < 0x1p-60f  ? (float8)0x1p64f
                        : fabs(y) > 0x1p60f ? (float8)0x1p-64f
                                            : (float8)1;
    x *= lift, y *= lift;
    const float8 rough = x / y, near = rough + fma(-rough, y, x) / y;
    const float8 remainder = fma(-near, y, x);
    const int8 towards_zero = (as_int8(remainder) ^ as_int8(x)) >> 31;
    const float8 other = as_float8(as_int8(near) + (towards_zero | 1));
    const float8 best = fabs(fma(-other, y, x)) < fabs(remainder) ? other : near;
    return isfinite(near) ? copysign(best, rough) : rough;
#endif
}
