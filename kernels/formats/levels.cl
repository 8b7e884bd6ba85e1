/* The level that a quantized value stands for, in any format. Every kernel that reads such values decodes
 * them here.
 *
 * Compile time: LEVELS, VALUE_T, and CODE_LANES, the values that are decoded together. */
#pragma once

typedef VECTOR(uint, CODE_LANES) code_vec;
typedef VECTOR(float, CODE_LANES) level_vec;

#if ALIGNED_ACCESS
#define HAS_SHUFFLES 0
#define X86_BITS 0
#else
#include "common/shuffles.cl"
#include "formats/half.cl"

/* Of codes of 4 bits. */
INLINE float16 all_levels(global const codebook *book)
{
    const uchar16 codes = (uchar16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#if LEVELS == LEVELS_ARE_INTEGERS
    return convert_float16(codes);
#elif LEVELS == LEVELS_ARE_FLOATS
    return WIDEN(VALUE_T, float, 16, codes);
#else
    return READ(float, 16, book->levels);
#endif
}
#endif

#if HAS_SHUFFLES && LEVELS == LEVELS_ARE_FLOATS
#define FIELDS_OF_EXPANDED(type) FIELDS_OF(type)
#define MINIFLOAT_UNIT (1 << (15 - JOIN(VALUE_T, _BIAS)))

/* The minifloat in one byte of each word, in MINIFLOAT_UNITs. It passes through float16, whose subnormal
 * numbers a CPU converts at full speed. The fields move as in minifloat.cl's HALVES, for two bytes at once.
 */
INLINE level_vec minifloats_in(code_vec words, int byte)
{
    const minifloat f = FIELDS_OF_EXPANDED(VALUE_T);
    const short last = (1 << f.sign_bit) - 1, shift = 10 - f.mantissa_bits;
    const short_vec at_top = as_shorts(SHUFFLE_BYTES(words, words, UNZIPPED_WHOLE, 2))
                             << (short)((byte % 2 ? 7 : 15) - f.sign_bit);
    short_vec halves = at_top >> (short)(15 - f.sign_bit - shift) & (short)(0x8000 | last << shift);
    if (f.largest_code < last && !f.has_infinity) halves |= (halves + (short)(1 << shift)) & (short)0x4000;
    const code_vec both = as_words(halves);
    return WIDEN(halfbits, float, CODE_LANES, AS(ushort, CODE_LANES)(byte / 2 ? both.hi : both.lo));
}
#endif

/* For the formats whose codes are not the integers themselves. */
INLINE level_vec levels_of(code_vec codes, global const codebook *book)
{
#if LEVELS == LEVELS_ARE_FLOATS
    return WIDEN(VALUE_T, float, CODE_LANES, CONVERT(uchar, CODE_LANES)(codes));
#else
    uint each_code[CODE_LANES];
    float each_level[CODE_LANES];
    VSTORE(CODE_LANES)(codes, 0, each_code);
    UNROLLED
    for (int i = 0; i < CODE_LANES; i++) each_level[i] = book->levels[each_code[i]];
    return VLOAD(CODE_LANES)(0, each_level);
#endif
}

/* `centred` is a level less its zero point. An offset of -0 changes nothing. */
INLINE level_vec reals_of(level_vec centred, level_vec scales, level_vec offsets)
{
#pragma OPENCL FP_CONTRACT OFF
    return centred * scales + offsets;
}
