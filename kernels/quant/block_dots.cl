/* Rows of int8 codes times integer weights, on a CPU. Each step of K is an exact dot product of bytes, which
 * both sides' scales then turn into floats. A work-item takes ROWS rows and RUNS vectors of columns.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, of quads.cl and of dot_step.cl; ROWS, RUNS.
 * Run time:     a row of A is `dot_step`s. A step lies in one block of either side.
 * Edges:        rows clamp to m - 1, and both sides are padded. */

#define STEP_WORDS (STEP_TERMS / WORD_TERMS)
#define WORD_QUADS (WORD_TERMS / 4)
#define PARTIAL_WORDS ((4 * PARTIAL_QUADS < STEP_TERMS ? 4 * PARTIAL_QUADS : STEP_TERMS) / WORD_TERMS)

_Static_assert(PARTIAL_WORDS > 0 && WEIGHT_PANEL % (RUNS * LANES) == 0, "this is no tile for the kernel");

/* PARTIAL_WORDS words of the step, from `first_word` on. */
INLINE void add_words(dot_run dots[ROWS][RUNS], global const dot_step *const a[ROWS], const word_cursor first,
                      uint step, uint first_word)
{
    partial_run partials[ROWS][RUNS];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++)
        partials[i / RUNS][i % RUNS] = __builtin_astype((word_run)0, partial_run);
#pragma unroll 4
    for (uint word = first_word; word < first_word + PARTIAL_WORDS; word++) {
        const word_cursor at = {first.low + word / rows_sharing(LOW_BITS) * ROW_BYTES,
                                first.high + word / rows_sharing(HIGH_BITS) * ROW_BYTES};
        prefetch_lines(at.low + 16 * ROW_BYTES, CACHE_LINE_BYTES, RUNS * LANES / 16);
        UNROLLED
        for (int quad = 0; quad < WORD_QUADS; quad++) {
            code_run weights[RUNS];
            UNROLLED
            for (int j = 0; j < RUNS; j++)
                weights[j] = load_words_at(at, step * STEP_WORDS + word, j * LANES) >> 4 * quad &
                             CODE_MASK * 0x01010101u;
            UNROLLED
            for (int i = 0; i < ROWS; i++) {
                const uint terms = a[i][step].quads[word * WORD_QUADS + quad];
                UNROLLED
                for (int j = 0; j < RUNS; j++) partials[i][j] = add_quads(partials[i][j], weights[j], terms);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++)
        dots[i / RUNS][i % RUNS] += widen_partial(partials[i / RUNS][i % RUNS]);
}

INLINE void add_step(sum_run sums[ROWS][RUNS], global const dot_step *const a[ROWS], const packed_weights w,
                     global const char *record, uint step, uint column)
{
    const word_cursor first = find_words(w.data, w.layout, step * STEP_WORDS, column);
    prefetch_lines(record + 8 * RECORD_BYTES, CACHE_LINE_BYTES,
                   (RECORD_BYTES + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES);
    dot_run dots[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint word = 0; word < STEP_WORDS; word += PARTIAL_WORDS) add_words(dots, a, first, step, word);
    UNROLLED
    for (int j = 0; j < RUNS; j++) {
        const weight_blocks blocks = decode_blocks(load_blocks(record, column + j * LANES), w.layout);
        const sum_run zeros = CONVERT(float, LANES)(AS(int, LANES)(blocks.zeros));
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            /* These integers are below 2^24, so the difference is exact. */
            const float row_sum = a[i][step].sum;
            sum_run scaled = (CONVERT(float, LANES)(dots[i][j]) - zeros * row_sum) * blocks.scales;
            if (ADDS_OFFSETS) scaled += blocks.offsets * row_sum;
            sums[i][j] += scaled * a[i][step].scale;
        }
    }
}

KERNEL multiply_block_dots(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * ROWS, column = place.column * RUNS * LANES;
    const packed_weights w = WEIGHTS_OPEN();
    const reader rows_of_a = READER_OPEN(offsets);
    global const dot_step *a[ROWS];
    UNROLLED
    for (int i = 0; i < ROWS; i++) a[i] = (global const dot_step *)reader_row(&rows_of_a, first_row + i);

    sum_run sums[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint step = place.k_begin / STEP_TERMS; step * STEP_TERMS < place.k_end; step++) {
        const long record = record_offset(w.layout, step * STEP_TERMS / w.layout.block_k, column);
        add_step(sums, a, w, w.data + record, step, column);
    }

    local sum_run results[ROWS * RUNS];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++) results[i] = sums[i / RUNS][i % RUNS];
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    NOT_UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++) {
        const epilogue_columns columns = epilogue_load_columns(&ep, column + i % RUNS * LANES);
        const epilogue_row row = epilogue_load_row(&ep, first_row + i / RUNS, 0);
        sink_store(&ep, &row, &columns, results[i]);
    }
}
