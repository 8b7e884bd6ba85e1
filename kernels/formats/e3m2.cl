/* FP6 whose codes are all finite. */
#pragma once

DEFINE_MINIFLOAT(e3m2bits, 3, 2, 0x1F, false)
#define DECODE_e3m2bits(n, bits) JOIN(from_e3m2bits_, n)(bits)
#define ENCODE_e3m2bits(n, x) JOIN(to_e3m2bits_, n)(x)
#define CAST_e3m2bits(n, x) CAST_MINIFLOAT(e3m2bits, n, x)
