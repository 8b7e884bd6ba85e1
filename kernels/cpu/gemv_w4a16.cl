/* A CPU's step of gemv.cl for float activations, and weights that are dequantized in registers.
 *
 * Compile time: those of weights.cl; A_T, ROWS, VECTORS, STEP_K; X_EXPONENT, of the power of two that
 *               raises the least level to 1.
 * Run time:     A has contiguous rows that are padded with zeros to whole steps. */
#pragma once

#include "operand/epilogue.cl"
#include "operand/weight_product.cl"

#define LANES EPILOGUE_WIDTH
#define STEP_WORDS (STEP_K / PACK_FACTOR)
/* Scaling a step's accumulators saves a multiplication for each weight. The activations are raised for that,
 * so that no product with a level underflows. */
#define SCALES_ACCUMULATORS (X_EXPONENT < 24 && !ADDS_OFFSETS && ACC_BYTES == 4)
#define X_FACTOR (SCALES_ACCUMULATORS ? (ACC_T)(1 << X_EXPONENT % 24) : 1)
#if SCALES_ACCUMULATORS && HAS_SHUFFLES && LEVELS == LEVELS_ARE_FLOATS && CODE_BITS == 8
/* The activations take this multiplication too. */
#define LEVEL_UNIT MINIFLOAT_UNIT
#define levels_in_units(words, k, zeros, book) minifloats_in(words, code_shift(k) / 8)
#else
#define LEVEL_UNIT 1
#define levels_in_units centred_levels
#endif
/* A result's sums that do not wait for each other. */
#define CHAINS (ROWS > 2 ? 1 : X86_BITS == 512 ? 4 / ROWS : 2 / ROWS)

#if STEP_K >= LANES
#define X_LANES LANES
#else
#define X_LANES STEP_K
#endif
#define to_acc CONVERT(ACC_T, LANES)

/* A step of a row. It is volatile so that it is broadcast from memory, which takes no vector unit. */
typedef volatile union {
    VECTOR(ACC_T, X_LANES) vectors[STEP_K / X_LANES];
    ACC_T elements[STEP_K];
} row_step;

/* Two vectors of columns, from `first` on. More would not fit the registers. */
INLINE void add_vectors(acc_vec acc[ROWS][VECTORS], int first, const row_step x[ROWS], const packed_weights w,
                        const word_cursor at, const scale_cursor scales, uint step)
{
    group_scales groups[2];
    UNROLLED
    for (int j = 0; j < 2; j++) groups[j] = decode_scales(load_scales(scales, (first + j) * LANES), w.layout);
    acc_vec sums[ROWS][2][CHAINS] = {{{0}}};
#if ROWS <= 2
    UNROLLED
#else
    /* Intel's compiler takes many seconds over a longer body. */
    NOT_UNROLLED
#endif
    for (uint word = 0; word < STEP_WORDS; word++) {
        code_vec words[2];
        UNROLLED
        for (int j = 0; j < 2; j++)
            words[j] = load_words_at(words_below(at, word), step * STEP_WORDS + word, (first + j) * LANES);
        UNROLLED
        for (int each = 0; each < PACK_FACTOR * ROWS; each++) {
            const int t = each / ROWS, i = each % ROWS;
            const ACC_T element = x[i].elements[word * PACK_FACTOR + t];
            UNROLLED
            for (int j = 0; j < 2; j++)
                sums[i][j][t % CHAINS] +=
                    element * to_acc(SCALES_ACCUMULATORS
                                         ? levels_in_units(words[j], t, groups[j].zeros, w.book)
                                         : dequantize_code(words[j], t, groups[j], w.book));
        }
    }
    UNROLLED
    for (int each = 0; each < 2 * ROWS; each++) {
        const int i = each / 2, j = each % 2;
        acc_vec sum = sums[i][j][0];
        UNROLLED
        for (int chain = 1; chain < CHAINS; chain++) sum += sums[i][j][chain];
        acc[i][first + j] += sum * (SCALES_ACCUMULATORS ? to_acc(groups[j].scales) : 1) * (1 / X_FACTOR);
    }
}

INLINE void add_step(acc_vec acc[ROWS][VECTORS], global const A_T *const a[ROWS], const packed_weights w,
                     uint step, uint column)
{
    const scale_cursor scales = find_scales(w.data, w.layout, step * STEP_K / w.layout.block_k, column);
    const word_cursor words = find_words(w.data, w.layout, step * STEP_WORDS, column);
    prefetch_scales(scales, 8, 1);
    prefetch_words(words, STEP_K, 512);
    row_step x[ROWS];
    UNROLLED
    for (int each = 0; each < ROWS * STEP_K; each += X_LANES) {
        const int i = each / STEP_K, k = each % STEP_K;
        x[i].vectors[k / X_LANES] =
            WIDEN(A_T, ACC_T, X_LANES, READ(A_T, X_LANES, a[i] + (size_t)step * STEP_K + k)) *
            (X_FACTOR * LEVEL_UNIT);
    }
    NOT_UNROLLED
    for (int first = 0; first < VECTORS; first += 2) add_vectors(acc, first, x, w, words, scales, step);
}
