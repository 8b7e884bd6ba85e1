/* FP8 with infinity and NaN: the upper half of a float16. */
#pragma once

DEFINE_MINIFLOAT(e5m2bits, 5, 2, 0x7B, true)
#define DECODE_e5m2bits(n, bits) JOIN(from_e5m2bits_, n)(bits)
#define ENCODE_e5m2bits(n, x) JOIN(to_e5m2bits_, n)(x)
#define CAST_e5m2bits(n, x) CAST_MINIFLOAT(e5m2bits, n, x)
