/* Four-way dot products of bytes: a lane's unsigned codes with signed activations. They gather in a
 * partial_vec, which is sure to hold PARTIAL_DOT4S of them.
 *
 * Compile time: those of dot_products.cl; LOW_BITS, HIGH_BITS; CALLS_INTRINSICS, for a compiler that lacks
 *               x86's builtins but takes LLVM's names for them. */
#pragma once

#include "cpu/dot_products.cl"

typedef VECTOR(int, LANES) dot_vec;

#if LANES == 16 && defined(__AVX512BW__) || LANES == 8 && defined(__AVX2__)
#define HAS_BUILTINS 1
#else
#define HAS_BUILTINS 0
#endif

#if !HAS_VNNI && (HAS_BUILTINS || CALLS_INTRINSICS)
/* Sums of two products are shorts. pmaddubsw never saturates on codes of up to 7 bits. */
#define PARTIAL_DOT4S (128 >> (LOW_BITS + HIGH_BITS))
typedef short partial_vec __attribute__((vector_size(4 * LANES)));

#if HAS_BUILTINS && LANES == 16
#define pmaddubsw __builtin_ia32_pmaddubsw512
#define pmaddwd __builtin_ia32_pmaddwd512
#elif HAS_BUILTINS
#define pmaddubsw __builtin_ia32_pmaddubsw256
#define pmaddwd __builtin_ia32_pmaddwd256
#elif LANES == 16
partial_vec pmaddubsw(byte_vec, byte_vec) __asm__("llvm.x86.avx512.pmaddubs.w.512");
dot_vec pmaddwd(partial_vec, partial_vec) __asm__("llvm.x86.avx512.pmaddw.d.512");
#else
partial_vec pmaddubsw(byte_vec, byte_vec) __asm__("llvm.x86.avx2.pmadd.ub.sw");
dot_vec pmaddwd(partial_vec, partial_vec) __asm__("llvm.x86.avx2.pmadd.wd");
#endif

INLINE partial_vec add_partial_dot4(partial_vec acc, word_vec codes, uint elements)
{
    return acc + pmaddubsw(__builtin_astype(codes, byte_vec), __builtin_astype((word_vec)elements, byte_vec));
}
INLINE dot_vec widen_partial(partial_vec acc)
{
    return __builtin_astype(pmaddwd(acc, __builtin_astype((word_vec)0x10001, partial_vec)), dot_vec);
}

#else
#define PARTIAL_DOT4S (1 << 14)
typedef word_vec partial_vec;

INLINE partial_vec add_partial_dot4(partial_vec acc, word_vec codes, uint elements)
{
#if HAS_VNNI
    return add_byte_products(acc, codes, (word_vec)elements);
#else
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8)
        acc += (codes >> shift & 0xFF) * (uint)(char)(elements >> shift);
    return acc;
#endif
}
INLINE dot_vec widen_partial(partial_vec acc) { return AS(int, LANES)(acc); }
#endif
