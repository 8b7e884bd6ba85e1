/* The level that a quantized value stands for, in any format. Every kernel that reads such values decodes
 * them here.
 *
 * Compile time: LEVELS, VALUE_T, and CODE_LANES, the values that are decoded together; CODE_BITS, for
 *               weights. */
#pragma once

typedef VECTOR(uint, CODE_LANES) code_vec;
typedef VECTOR(float, CODE_LANES) level_vec;

/* Sixteen levels fit in registers, where looking one up is a single permutation. */
#if defined(CODE_BITS) && CODE_BITS == 4 &&                                                                  \
    (CODE_LANES == 16 && defined(__AVX512F__) || CODE_LANES == 8 && defined(__AVX2__))
#define PERMUTES_LEVELS 1
#else
#define PERMUTES_LEVELS 0
#endif

#if PERMUTES_LEVELS || (defined(CODE_BITS) && CODE_BITS == 4 && !ALIGNED_ACCESS)
INLINE float16 all_levels(global const codebook *book)
{
#if LEVELS == LEVELS_ARE_FLOATS
    return WIDEN(VALUE_T, float, 16, (uchar16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
#else
    return vload16(0, book->levels);
#endif
}
#endif

/* For the formats whose codes are not the integers themselves. */
INLINE level_vec levels_of(code_vec codes, global const codebook *book)
{
#if PERMUTES_LEVELS && CODE_LANES == 16
    return __builtin_ia32_permvarsf512(all_levels(book), as_int16(codes));
#elif PERMUTES_LEVELS
    return select(__builtin_ia32_permvarsf256(all_levels(book).lo, as_int8(codes)),
                  __builtin_ia32_permvarsf256(all_levels(book).hi, as_int8(codes)), codes << 28);
#elif LEVELS == LEVELS_ARE_FLOATS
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
