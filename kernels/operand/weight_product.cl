/* What the engines that read quantized weights share. */
#pragma once

#include "operand/experts.cl"
#include "operand/weights.cl"

typedef struct {
    global const char *data;
    weights_layout layout;
    global const codebook *book;
} packed_weights;

#define WEIGHTS_OPEN()                                                                                       \
    (packed_weights)                                                                                         \
    {                                                                                                        \
        OWN_WEIGHTS, p.weights,                                                                              \
            (global const codebook *)(constants_buffer + p.at[MATMUL_CONSTANTS] + p.weights.codebook_at)     \
    }

/* An engine may accumulate activations times levels, and scale afterwards. Such an accumulator can overflow
 * where the product does not, so any that is not finite is made again here, from dequantized weights. Words
 * lie in one scale group. */
INLINE level_vec mend_overflow(level_vec acc, global const A_T *row, const packed_weights w,
                               const tile_place place, uint column)
{
    if (all(isfinite(acc))) return acc;
    level_vec again = 0;
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end; k += PACK_FACTOR) {
        const code_vec words = read_words(w.data, w.layout, k / PACK_FACTOR, column);
        const group_scales group = read_scales(w.data, w.layout, k / w.layout.block_k, column);
        NOT_UNROLLED
        for (int t = 0; t < min(PACK_FACTOR, place.k_end - k); t++)
            again += WIDEN(A_T, float, 1, row[k + t]) * dequantize_code(words, t, group, w.book);
    }
    return isfinite(acc) ? acc : again;
}
