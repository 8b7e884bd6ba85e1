/* FP8 with NaN and without infinity. */
#pragma once

DEFINE_MINIFLOAT(e4m3bits, 4, 3, 0x7E, false)
#define DECODE_e4m3bits(n, bits) JOIN(from_e4m3bits_, n)(bits)
#define ENCODE_e4m3bits(n, x) JOIN(to_e4m3bits_, n)(x)
#define CAST_e4m3bits(n, x) CAST_MINIFLOAT(e4m3bits, n, x)
