/* FP4, whose codes are all finite. */
#pragma once

DEFINE_MINIFLOAT(e2m1bits, 2, 1, 0x7, false)
#define DECODE_e2m1bits(n, bits) JOIN(from_e2m1bits_, n)(bits)
#define ENCODE_e2m1bits(n, x) JOIN(to_e2m1bits_, n)(x)
#define CAST_e2m1bits(n, x) CAST_MINIFLOAT(e2m1bits, n, x)
