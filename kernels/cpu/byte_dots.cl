/* What cpu_w4a8.cl multiplies with on x86: four-way dot products of a lane's unsigned digits with signed
 * activations. They gather in a partial_vec, which is sure to hold PARTIAL_DOT4S of them.
 *
 * Compile time: those of byte_weights.cl and q8_block.cl; ROWS, VECTORS. */
#pragma once

#include "cpu/byte_weights.cl"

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
#else
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8)
        acc += (digits >> shift & 0xFF) * (uint)(char)(elements >> shift);
    return acc;
#endif
}
INLINE dot_vec widen_partial(partial_vec acc, uint factor) { return AS(int, LANES)(acc * factor); }
#endif

#define PARTIAL_LENGTH (PARTIAL_DOT4S < STEP_DOT4S ? PARTIAL_DOT4S : STEP_DOT4S)

typedef struct {
    step_digits digits[VECTORS];
    byte_scales groups[VECTORS];
} held_weights;

INLINE void hold_weights(held_weights *w, const weight_step at, int lane)
{
    UNROLLED
    for (int j = 0; j < VECTORS; j++) {
        decode_step(w->digits[j], at, lane + j * LANES);
        w->groups[j] = decode_byte_scales(at, lane + j * LANES);
    }
}

INLINE acc_vec row_of_accumulators(acc_vec acc[][PANEL_VECTORS], int i, int j) { return acc[i][j]; }

INLINE void add_partial_dots(dot_vec dots[ROWS][VECTORS], const step_digits weights[VECTORS],
                             q8_block_pointer a, long stride, int rows, int first_dot4)
{
    partial_vec partials[DIGITS][ROWS][VECTORS];
    UNROLLED
    for (int term = 0; term < PARTIAL_LENGTH * DIGITS; term++) {
        const int dot4 = first_dot4 + term / DIGITS, digit = term % DIGITS;
        FOR_EACH_VECTOR (i, j, rows) {
            partial_vec *partial = &partials[digit][i][j];
            if (dot4 == first_dot4) *partial = __builtin_astype((word_vec)0, partial_vec);
            *partial = add_partial_dot4(*partial, weights[j][digit][dot4], a[i * stride].bytes4[dot4]);
            if (dot4 == first_dot4 + PARTIAL_LENGTH - 1)
                dots[i][j] += widen_partial(*partial, 1 << DIGIT_BITS * digit);
        }
    }
}

INLINE void add_rows(acc_vec acc[][PANEL_VECTORS], int first_vector, const held_weights *w,
                     q8_block_pointer a, long stride, int rows)
{
    dot_vec dots[ROWS][VECTORS] = {{0}};
    UNROLLED
    for (int dot4 = 0; dot4 < STEP_DOT4S; dot4 += PARTIAL_LENGTH)
        add_partial_dots(dots, w->digits, a, stride, rows, dot4);
    FOR_EACH_VECTOR (i, j, rows) {
        acc_vec scaled = CONVERT(float, LANES)(dots[i][j]);
        /* These integers are below 2^24, so the difference is exact. */
        if (HAS_ZEROS) scaled -= SUMS_HOLD_ZERO ? a[i * stride].sum : w->groups[j].zeros * a[i * stride].sum;
        scaled *= w->groups[j].scales;
        if (ADDS_OFFSETS) scaled += w->groups[j].offsets * a[i * stride].sum;
        acc[i][first_vector + j] += scaled * a[i * stride].scale;
    }
}
