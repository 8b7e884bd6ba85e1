/* Four-way dot products of bytes: a lane's unsigned digits with signed activations. They gather in a
 * partial_vec, which is sure to hold PARTIAL_DOT4S of them.
 *
 * Compile time: those of dot_products.cl; DIGITS of DIGIT_BITS, which only VNNI and sdot take 8 of. */
#pragma once

#include "cpu/dot_products.cl"
#include "formats/levels.cl"

typedef VECTOR(int, LANES) dot_vec;

#if X86_BITS == 512 && CALLS_INTRINSICS
short_vec pmaddubsw(code_bytes, code_bytes) __asm__("llvm.x86.avx512.pmaddubs.w.512");
dot_vec pmaddwd(short_vec, short_vec) __asm__("llvm.x86.avx512.pmaddw.d.512");
#elif X86_BITS == 512
#define pmaddubsw __builtin_ia32_pmaddubsw512
#define pmaddwd __builtin_ia32_pmaddwd512
#elif X86_BITS && CALLS_INTRINSICS
short_vec pmaddubsw(code_bytes, code_bytes) __asm__("llvm.x86.avx2.pmadd.ub.sw");
dot_vec pmaddwd(short_vec, short_vec) __asm__("llvm.x86.avx2.pmadd.wd");
#elif X86_BITS
#define pmaddubsw __builtin_ia32_pmaddubsw256
#define pmaddwd __builtin_ia32_pmaddwd256
#endif

#if X86_BITS && !HAS_VNNI
/* Sums of two products are shorts. pmaddubsw never saturates on digits of up to 7 bits. */
#define PARTIAL_DOT4S (128 >> DIGIT_BITS)
typedef short_vec partial_vec;

INLINE partial_vec add_partial_dot4(partial_vec acc, word_vec digits, uint elements)
{
    return acc + pmaddubsw(as_bytes(digits), as_bytes(elements));
}
INLINE dot_vec widen_partial(partial_vec acc, uint factor)
{
    return __builtin_astype(pmaddwd(acc, as_shorts(factor * 0x10001)), dot_vec);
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
