/* A GPU's step of gemv.cl for float activations, and weights that are dequantized in registers.
 *
 * Compile time: those of weights.cl; A_T, ROWS, VECTORS, STEP_K.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps. */
#pragma once

#include "operand/epilogue.cl"
#include "operand/weight_product.cl"

#define LANES EPILOGUE_WIDTH
#define STEP_WORDS (STEP_K / PACK_FACTOR)
/* One row saves a multiplication for each weight by scaling a step's accumulator instead. */
#define SCALES_ACCUMULATORS (ROWS == 1 && LEVELS == LEVELS_ARE_INTEGERS && !ADDS_OFFSETS && ACC_BYTES == 4)

#define to_acc CONVERT(ACC_T, LANES)

INLINE void add_step(acc_vec acc[ROWS][VECTORS], global const A_T *const a[ROWS], const packed_weights w,
                     uint step, uint column)
{
    const scale_cursor scales = find_scales(w.data, w.layout, step * STEP_K / w.layout.block_k, column);
    group_scales groups[VECTORS];
    acc_vec unscaled[VECTORS];
    UNROLLED
    for (int j = 0; j < VECTORS; j++) {
        groups[j] = decode_scales(load_scales(scales, j * LANES), w.layout);
        unscaled[j] = 0;
    }
#if GROUP_SIZE > 1
    UNROLLED
#else
    NOT_UNROLLED
#endif
    for (uint word = 0; word < STEP_WORDS; word++) {
        const uint row = step * STEP_WORDS + word;
        ACC_T x[ROWS][PACK_FACTOR];
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            global const A_T *elements = a[i] + (size_t)step * STEP_K + word * PACK_FACTOR;
            VSTORE(PACK_FACTOR)
            (WIDEN(A_T, ACC_T, PACK_FACTOR, READ_ALIGNED(A_T, PACK_FACTOR, elements)), 0, x[i]);
        }
        const word_cursor at = words_below(find_words(w.data, w.layout, step * STEP_WORDS, column), word);
        UNROLLED
        for (int j = 0; j < VECTORS; j++) {
            const code_vec words = load_words_at(at, row, j * LANES);
            UNROLLED
            for (int t = 0; t < PACK_FACTOR; t++) {
                if (SCALES_ACCUMULATORS)
                    unscaled[j] += x[0][t] * to_acc(centred_levels(words, t, groups[j].zeros, w.book));
                UNROLLED
                for (int i = 0; !SCALES_ACCUMULATORS && i < ROWS; i++)
                    acc[i][j] += x[i][t] * to_acc(dequantize_code(words, t, groups[j], w.book));
            }
        }
    }
    UNROLLED
    for (int j = 0; SCALES_ACCUMULATORS && j < VECTORS; j++)
        acc[0][j] += unscaled[j] * to_acc(groups[j].scales);
}
