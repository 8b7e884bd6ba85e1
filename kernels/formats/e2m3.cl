/* FP6 whose codes are all finite. */
#pragma once

DEFINE_MINIFLOAT(e2m3bits, 2, 3, 0x1F, false)
#define DECODE_e2m3bits(n, bits) JOIN(from_e2m3bits_, n)(bits)
#define ENCODE_e2m3bits(n, x) JOIN(to_e2m3bits_, n)(x)
#define CAST_e2m3bits(n, x) CAST_MINIFLOAT(e2m3bits, n, x)
