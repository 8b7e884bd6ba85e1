/* A step of gemv.cl for int8 activations and integer weights.
 *
 * Compile time: those of q8_block_products.cl, with four lanes; ROWS; VECTORS, which is 1.
 * Run time:     a row of A is `q8_block`s. */
#pragma once

#include "operand/epilogue.cl"
#include "operand/weight_product.cl"
#include "portable/q8_block_products.cl"

#define LANES 4
#define SCALES_ACCUMULATORS 0

INLINE void add_step(acc_vec acc[ROWS][VECTORS], global const float *const a[ROWS], const packed_weights w,
                     uint step, uint column)
{
    const int step_words = STEP_K / PACK_FACTOR;
    const group_scales group = read_scales(w.data, w.layout, step * STEP_K / w.layout.block_k, column);
    const word_cursor first = find_words(w.data, w.layout, step * step_words, column);
    uint4 bytes4[STEP_DOT4S];
    UNROLLED
    for (int q = 0; q < STEP_DOT4S; q++) {
        const uint word = q / WORD_DOT4S;
        bytes4[q] = signed_bytes4(load_words_at(words_below(first, word), step * step_words + word, 0),
                                  q % WORD_DOT4S);
    }
    UNROLLED
    for (int i = 0; i < ROWS; i++) {
        global const float *pairs = a[i] + (size_t)step * 2 * STEP_PAIRS;
        uint4 dots = as_uint(DOTS_ORIGIN);
        UNROLLED
        for (int q = 0; q < STEP_DOT4S; q += 2) {
            const uint2 elements = as_uint2(READ_ALIGNED(float, 2, pairs + q));
            dots = add_dots4(add_dots4(dots, elements.x, true, bytes4[q], true), elements.y, true,
                             bytes4[q + 1], true);
        }
        const float2 row = READ_ALIGNED(float, 2, pairs + STEP_DOT4S);
        acc[i][0] = add_q8_block_product(acc[i][0], dots, row.x, row.y, signed_zeros(group), group.scales,
                                         group.offsets);
    }
}
