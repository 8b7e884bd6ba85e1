/* bfloat16: the upper half of a float32. */
#pragma once

DEFINE_STORAGE(bf16bits, ushort)
#define DECODE_bf16bits(n, bits) AS(float, n)(CONVERT(uint, n)(bits) << 16)
#define ENCODE_bf16bits(n, x) JOIN(to_bf16_, n)(x)
#define CAST_bf16bits ENCODE_bf16bits

#if PTX
DEFINE_PTX_ENCODERS(to_bf16, "bf16")
#else
/* The carry of rounding could turn a NaN into a number. */
#define DEFINE_BF16_ENCODER(n, type)                                                                         \
    INLINE VECTOR(type, n) to_bf16_##n(VECTOR(float, n) x)                                                   \
    {                                                                                                        \
        const VECTOR(uint, n) bits = AS(uint, n)(x);                                                         \
        const VECTOR(uint, n) rounded = bits + 0x7FFFu + (bits >> 16 & 1u);                                  \
        return CONVERT(ushort, n)((x != x ? bits | 0x400000u : rounded) >> 16);                              \
    }
FOR_EACH_WIDTH(DEFINE_BF16_ENCODER, bf16bits)
#endif
