/* float16. Arithmetic on half needs an extension that many devices lack. */
#pragma once

DEFINE_STORAGE(halfbits, ushort)
#define DECODE_halfbits(n, bits) JOIN(from_half_, n)(bits)
#define ENCODE_halfbits(n, x) JOIN(to_half_, n)(x)
#define CAST_halfbits ENCODE_halfbits

#if PTX
INLINE float from_half_1(ushort bits) { return ptx_from_half(bits); }
INLINE float2 from_half_2(ushort2 bits) { return (float2)(ptx_from_half(bits.x), ptx_from_half(bits.y)); }
DEFINE_BY_HALVES(from_half, float, ushort)
DEFINE_PTX_ENCODERS(to_half, "f16")
#else
#define DEFINE_HALF_CONVERSIONS(n, type)                                                                     \
    INLINE VECTOR(float, n) from_half_##n(VECTOR(type, n) bits)                                              \
    {                                                                                                        \
        return VECTOR(vload_half, n)(0, (const half *)&bits);                                                \
    }                                                                                                        \
    INLINE VECTOR(type, n) to_half_##n(VECTOR(float, n) x)                                                   \
    {                                                                                                        \
        VECTOR(type, n) bits;                                                                                \
        JOIN(VECTOR(vstore_half, n), _rte)(x, 0, (half *)&bits);                                             \
        return bits;                                                                                         \
    }
FOR_EACH_WIDTH(DEFINE_HALF_CONVERSIONS, halfbits)
#endif

#if defined(__aarch64__) && !ALIGNED_ACCESS
/* PoCL's vload_half4 is a call, which converts bit by bit. */
INLINE float4 widen_halves(ushort4 bits)
{
    float4 x;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(bits));
    return x;
}
#define from_half_4 widen_halves
#elif defined(__AVX512F__) && !ALIGNED_ACCESS
/* PoCL's vload_half16 converts eight at a time. */
#define from_half_16(bits) __builtin_ia32_vcvtph2ps512_mask(as_short16(bits), (float16)0, -1, 4)
#endif
