/* Arithmetic on sizes, which are never negative. Results stop at CLG_TOO_LARGE rather than overflow, so
 * one comparison at the end of a calculation covers all of it. */
#ifndef CLG_CHECKED_H
#define CLG_CHECKED_H

#include <stdint.h>

#define CLG_TOO_LARGE ((int64_t)1 << 60)
#define CLG_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t clg_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t clg_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clg_clamp(int64_t x, int64_t low, int64_t high)
{
    return clg_min(clg_max(x, low), high);
}

static inline int64_t clg_mul(int64_t a, int64_t b)
{
    return b != 0 && a > CLG_TOO_LARGE / b ? CLG_TOO_LARGE : a * b;
}
static inline int64_t clg_add(int64_t a, int64_t b) { return clg_min(a + b, CLG_TOO_LARGE); }
static inline int64_t clg_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t clg_round_up(int64_t a, int64_t b) { return clg_ceil_div(a, b) * b; }

/* The least e for which 2^e >= x. */
static inline int clg_ceil_log2(int64_t x)
{
    int exponent = 0;
    while (((int64_t)1 << exponent) < x) exponent++;
    return exponent;
}

#endif
