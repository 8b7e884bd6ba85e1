/* The part of OpenCL C that the choosers, the codec and their kernels keep to, in C. Vectors have one lane
 * here. */
#ifndef CLG_OPENCL_C_H
#define CLG_OPENCL_C_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/params.h"

#define global
#define uchar uint8_t
#define ushort uint16_t
#define uint uint32_t
#define ulong uint64_t

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define UNALIGNED(type, p) (((struct __attribute__((packed, may_alias)) { type value; } *)(p))->value)
#else
#define INLINE static inline
#define UNALIGNED(type, p) (*(type *)(p))
#endif
#define CAN_ACCESS(p, bytes) true
#define ALIGNED_ACCESS 0
/* GCC keeps a loop's sums in memory, so each turn should do more. */
#undef LOADS_AT_ONCE
#define LOADS_AT_ONCE 4
#define PTX 0
#define ON_HOST
#ifdef __GNUC__
#define UNROLLED _Pragma("GCC unroll 16")
/* The place may lie past the array. NOLINTNEXTLINE(performance-no-int-to-ptr) */
#define PREFETCH(p, index) __builtin_prefetch((const void *)((uintptr_t)(p) + (index) * sizeof *(p)), 0, 2)
#else
#define PREFETCH(p, index) (void)0
#define UNROLLED
#endif
#define NOT_UNROLLED
#define LANE_LOOP
#define EXACT_ARITHMETIC

#define VECTOR(type, n) type
#define CONVERT(type, n) (type)
#define AS(type, n) as_##type
#define FOR_EACH_WIDTH(DEFINE, type) DEFINE(1, type)
#define DEFINE_STORAGE(type, bits) typedef bits type;
#define WIDEN(from, to, n, x) (x)

#undef min
#undef max
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define clamp(x, low, high) min(max(x, low), high)
#define fabs fabsf
#define copysign copysignf

INLINE float as_float(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE int as_int(float x)
{
    int bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}
#define as_uint(x) ((uint32_t)as_int(x))

#endif
