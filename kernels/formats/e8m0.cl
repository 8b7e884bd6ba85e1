/* The scales of OCP's MX formats: 2^(code - 127), and NaN for 255. They are made on the host, so there is no
 * ENCODE. */
#pragma once

DEFINE_STORAGE(e8m0bits, uchar)
#define DECODE_e8m0bits(n, bits) JOIN(from_e8m0_, n)(bits)

/* Both ends of the range set the top bit of the mantissa. */
#define DEFINE_E8M0_DECODER(n, type)                                                                         \
    INLINE VECTOR(float, n) from_e8m0_##n(VECTOR(type, n) stored)                                            \
    {                                                                                                        \
        const VECTOR(int, n) code = CONVERT(int, n)(stored), bits = code << 23;                              \
        return AS(float, n)(((code + 1) & 0xFE) == 0 ? bits | 0x400000 : bits);                              \
    }
FOR_EACH_WIDTH(DEFINE_E8M0_DECODER, e8m0bits)

/* Ties go up, and what is not positive is NaN. Code 0 lies among float32's subnormals, where the tie is
 * later. */
#define CAST_e8m0bits(n, x)                                                                                  \
    CONVERT(uchar, n)                                                                                        \
    (AS(int, n)(x) <= 0         ? (VECTOR(uint, n))0xFF                                                      \
     : AS(int, n)(x) < 0x600000 ? (VECTOR(uint, n))0                                                         \
                                : min((AS(uint, n)(x) + 0x400000u) >> 23, 0xFFu))
