/* What the engines that read quantized weights share. */

typedef struct {
    global const char *data;
    weights_layout layout;
    global const codebook *book;
} packed_weights;

#define WEIGHTS_OPEN()                                                                                       \
    (packed_weights)                                                                                         \
    {                                                                                                        \
        b_buffer + p.at[MATMUL_B], p.weights,                                                                \
            (global const codebook *)(constants_buffer + p.at[MATMUL_CONSTANTS] + p.weights.codebook_at)     \
    }

/* An engine may sum a row times the levels, and scale afterwards. Such a sum can overflow where the product
 * does not, so any that is not finite is made again here, from dequantized weights. Words lie in one block.
 */
INLINE level_run mend_overflow(level_run sums, global const A_T *row, const packed_weights w,
                               const tile_place place, uint column)
{
    if (all(isfinite(sums))) return sums;
    level_run again = 0;
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end; k += WORD_TERMS) {
        const code_run words = read_words(w.data, w.layout, k / WORD_TERMS, column);
        const weight_blocks blocks = read_blocks(w.data, w.layout, k / w.layout.block_k, column);
        NOT_UNROLLED
        for (int t = 0; t < WORD_TERMS; t++)
            again += WIDEN(A_T, float, 1, row[k + t]) * term_weights(words, t, blocks, w.book);
    }
    return isfinite(sums) ? sums : again;
}
