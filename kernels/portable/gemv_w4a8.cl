/* A step of gemv.cl for rows of int8 codes, and integer weights.
 *
 * Compile time: those of q8_block_products.cl, with four lanes; ROWS; RUNS, which is 1.
 * Run time:     a row of A is `dot_step`s. */

#define LANES 4
#define SCALES_SUMS 0

INLINE void add_step(sum_run sums[ROWS][RUNS], global const float *const a[ROWS], const packed_weights w,
                     uint step, uint column)
{
    const int step_words = STEP_TERMS / WORD_TERMS;
    const weight_blocks blocks = read_blocks(w.data, w.layout, step * STEP_TERMS / w.layout.block_k, column);
    const word_cursor first = find_words(w.data, w.layout, step * step_words, column);
    uint4 quads[STEP_QUADS];
    UNROLLED
    for (int q = 0; q < STEP_QUADS; q++) {
        const uint word = q / WORD_QUADS;
        quads[q] = signed_quads(load_words_at(words_below(first, word), step * step_words + word, 0),
                                q % WORD_QUADS);
    }
    UNROLLED
    for (int i = 0; i < ROWS; i++) {
        global const float *pairs = a[i] + (size_t)step * 2 * STEP_PAIRS;
        uint4 dots = as_uint(DOTS_ORIGIN);
        UNROLLED
        for (int q = 0; q < STEP_QUADS; q += 2) {
            const uint2 terms = as_uint2(READ_ALIGNED(float, 2, pairs + q));
            dots =
                add_dots4(add_dots4(dots, terms.x, true, quads[q], true), terms.y, true, quads[q + 1], true);
        }
        const float2 row = READ_ALIGNED(float, 2, pairs + STEP_QUADS);
        sums[i][0] = add_step_product(sums[i][0], dots, row.x, row.y, signed_zeros(blocks), blocks.scales,
                                      blocks.offsets);
    }
}
