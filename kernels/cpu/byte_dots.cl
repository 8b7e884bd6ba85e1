/* Four-way dot products of bytes: a lane's unsigned digits with signed activations. They gather in a
 * partial_vec, which is sure to hold PARTIAL_DOT4S of them.
 *
 * Compile time: those of dot_products.cl; DIGITS of DIGIT_BITS, which only VNNI and sdot take 8 of. */
#pragma once

#include "cpu/dot_products.cl"

typedef VECTOR(int, LANES) dot_vec;
typedef short short_vec __attribute__((vector_size(4 * LANES)));

#define HAS_BYTE_VECTORS 1
#if LANES == 16 && defined(__AVX512BW__)
#define pmaddubsw __builtin_ia32_pmaddubsw512
#define pmaddwd __builtin_ia32_pmaddwd512
#define pshufb __builtin_ia32_pshufb512
#elif LANES == 8 && defined(__AVX2__)
#define pmaddubsw __builtin_ia32_pmaddubsw256
#define pmaddwd __builtin_ia32_pmaddwd256
#define pshufb __builtin_ia32_pshufb256
#elif LANES == 16 && CALLS_INTRINSICS
short_vec pmaddubsw(byte_vec, byte_vec) __asm__("llvm.x86.avx512.pmaddubs.w.512");
dot_vec pmaddwd(short_vec, short_vec) __asm__("llvm.x86.avx512.pmaddw.d.512");
byte_vec pshufb(byte_vec, byte_vec) __asm__("llvm.x86.avx512.pshuf.b.512");
#elif LANES == 8 && CALLS_INTRINSICS
short_vec pmaddubsw(byte_vec, byte_vec) __asm__("llvm.x86.avx2.pmadd.ub.sw");
dot_vec pmaddwd(short_vec, short_vec) __asm__("llvm.x86.avx2.pmadd.wd");
byte_vec pshufb(byte_vec, byte_vec) __asm__("llvm.x86.avx2.pshuf.b");
#else
#undef HAS_BYTE_VECTORS
#define HAS_BYTE_VECTORS 0
#endif

#define as_bytes(words) __builtin_astype((word_vec)(words), byte_vec)

/* Each byte of `indices` is below 16. */
INLINE word_vec look_up_bytes(uchar16 table, word_vec indices)
{
    const uint4 words = as_uint4(table);
#if HAS_BYTE_VECTORS && LANES == 16
    return __builtin_astype(pshufb(as_bytes(((uint16)(words, words, words, words))), as_bytes(indices)),
                            word_vec);
#elif HAS_BYTE_VECTORS
    return __builtin_astype(pshufb(as_bytes(((uint8)(words, words))), as_bytes(indices)), word_vec);
#elif HAS_SDOT
    __asm__("tbl %0.16b, {%1.16b}, %0.16b" : "+w"(indices) : "w"(words));
    return indices;
#else
    word_vec found = 0;
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8) {
        const word_vec index = indices >> shift & 15;
        found |= (shuffle(words, index / 4) >> index % 4 * 8 & 0xFF) << shift;
    }
    return found;
#endif
}

#if HAS_BYTE_VECTORS && !HAS_VNNI
/* Sums of two products are shorts. pmaddubsw never saturates on digits of up to 7 bits. */
#define PARTIAL_DOT4S (128 >> DIGIT_BITS)
typedef short_vec partial_vec;

INLINE partial_vec add_partial_dot4(partial_vec acc, word_vec digits, uint elements)
{
    return acc + pmaddubsw(as_bytes(digits), as_bytes(elements));
}
INLINE dot_vec widen_partial(partial_vec acc, uint factor)
{
    return __builtin_astype(pmaddwd(acc, __builtin_astype((word_vec)(factor * 0x10001), short_vec)), dot_vec);
}

#else
#define PARTIAL_DOT4S (1 << 14)
typedef word_vec partial_vec;

INLINE partial_vec add_partial_dot4(partial_vec acc, word_vec digits, uint elements)
{
#if HAS_VNNI
    return add_byte_products(acc, digits, (word_vec)elements);
#elif HAS_SDOT
    return add_word_products(acc, digits, elements, true);
#else
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8)
        acc += (digits >> shift & 0xFF) * (uint)(char)(elements >> shift);
    return acc;
#endif
}
INLINE dot_vec widen_partial(partial_vec acc, uint factor) { return AS(int, LANES)(acc * factor); }
#endif
