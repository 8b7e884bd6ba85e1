/* A step of gemv.cl for float rows, and weights that are dequantized in registers.
 *
 * Compile time: those of weights.cl; A_T, ROWS, RUNS, STEP_TERMS.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps. */

#define LANES EPILOGUE_WIDTH
#define STEP_WORDS (STEP_TERMS / WORD_TERMS)
/* One row saves a multiplication for each weight by scaling a step's sum instead. */
#define SCALES_SUMS (ROWS == 1 && LEVELS == LEVELS_ARE_INTEGERS && !ADDS_OFFSETS && SUM_BYTES == 4)

#define to_sums CONVERT(SUM_T, LANES)

INLINE void add_step(sum_run sums[ROWS][RUNS], global const A_T *const a[ROWS], const packed_weights w,
                     uint step, uint column)
{
    global const char *record =
        w.data + record_offset(w.layout, step * STEP_TERMS / w.layout.block_k, column);
    weight_blocks blocks[RUNS];
    sum_run unscaled[RUNS];
    UNROLLED
    for (int j = 0; j < RUNS; j++) {
        blocks[j] = decode_blocks(load_blocks(record, column + j * LANES), w.layout);
        unscaled[j] = 0;
    }
    prefetch_lines(record + 8 * RECORD_BYTES, CACHE_LINE_BYTES,
                   (RECORD_BYTES + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES);
#if GROUP_SIZE > 1
    UNROLLED
#else
    NOT_UNROLLED
#endif
    for (uint word = 0; word < STEP_WORDS; word++) {
        const uint row = step * STEP_WORDS + word;
        SUM_T x[ROWS][WORD_TERMS];
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            global const A_T *terms = a[i] + (size_t)step * STEP_TERMS + word * WORD_TERMS;
            VSTORE(WORD_TERMS)(WIDEN(A_T, SUM_T, WORD_TERMS, READ_ALIGNED(A_T, WORD_TERMS, terms)), 0, x[i]);
        }
        const word_cursor at = words_below(find_words(w.data, w.layout, step * STEP_WORDS, column), word);
        prefetch_lines(at.low + 16 * ROW_BYTES, CACHE_LINE_BYTES, RUNS * LANES / 16);
        UNROLLED
        for (int j = 0; j < RUNS; j++) {
            const code_run words = load_words_at(at, row, j * LANES);
            UNROLLED
            for (int t = 0; t < WORD_TERMS; t++) {
                if (SCALES_SUMS)
                    unscaled[j] += x[0][t] * to_sums(centred_levels(words, t, blocks[j].zeros, w.book));
                UNROLLED
                for (int i = 0; !SCALES_SUMS && i < ROWS; i++)
                    sums[i][j] += x[i][t] * to_sums(term_weights(words, t, blocks[j], w.book));
            }
        }
    }
    UNROLLED
    for (int j = 0; SCALES_SUMS && j < RUNS; j++) sums[0][j] += unscaled[j] * to_sums(blocks[j].scales);
}
