/* Rows of int8 codes times integer weights, on a CPU. Each step of K is an exact dot product of bytes, which
 * both sides' scales then turn into floats. A work-item takes a block of results, in tiles of ROWS rows and
 * RUNS vectors of columns.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, of byte_dots.cl and of q8_block.cl; ROWS, RUNS;
 *               QUANTIZES_ROWS, where each work-item quantizes its own rows, into ROOM_BYTES of local memory.
 * Run time:     a row of A is `dot_step`s, or contiguous floats. A step lies in one block of either side.
 * Edges:        rows clamp to the block's last, and both sides are padded. */

#define STEP_WORDS (STEP_TERMS / WORD_TERMS)
#define WORD_QUADS (WORD_TERMS / 4)
#define PARTIAL_WORDS ((4 * PARTIAL_QUADS < STEP_TERMS ? 4 * PARTIAL_QUADS : STEP_TERMS) / WORD_TERMS)
/* How far ahead the weights are fetched. */
#define AHEAD_BYTES 8192

#if QUANTIZES_ROWS
typedef local const dot_step *step_pointer;
#else
typedef global const dot_step *step_pointer;
#endif

STATIC_ASSERT(PARTIAL_WORDS > 0 && WEIGHT_PANEL % (RUNS * LANES) == 0, the_tile_suits_the_kernel);

/* The first `rows` of a tile, which is a constant, at one step. */
typedef struct {
    step_pointer of[ROWS];
    int rows;
} tile_rows;

#define FOR_EACH_ROW(i, a)                                                                                   \
    UNROLLED                                                                                                 \
    for (int i = 0; i < ROWS; i++)                                                                           \
        if (i < (a).rows)

/* PARTIAL_WORDS words of the step, from `first_word` on. */
INLINE void add_words(dot_run dots[ROWS][RUNS], const tile_rows a, const word_cursor first, ulong step,
                      uint first_word)
{
    partial_run partials[ROWS][RUNS];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++)
        partials[i / RUNS][i % RUNS] = __builtin_astype((word_run)0, partial_run);
#pragma unroll 4
    for (uint word = first_word; word < first_word + PARTIAL_WORDS; word++) {
        const word_cursor at = words_below(first, word);
        UNROLLED
        for (int line = 0; line < RUNS * LANES / 16; line++)
            prefetch_lines(at.low + AHEAD_BYTES + line * CACHE_LINE_BYTES, 0, 1);
        UNROLLED
        for (int quad = 0; quad < WORD_QUADS; quad++) {
            code_run weights[RUNS];
            UNROLLED
            for (int j = 0; j < RUNS; j++)
                weights[j] = load_words_at(at, step * STEP_WORDS + word, j * LANES) >> 4 * quad &
                             CODE_MASK * 0x01010101u;
            FOR_EACH_ROW (i, a) {
                const uint terms = a.of[i][step].quads[word * WORD_QUADS + quad];
                UNROLLED
                for (int j = 0; j < RUNS; j++) partials[i][j] = add_quads(partials[i][j], weights[j], terms);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++)
        dots[i / RUNS][i % RUNS] += widen_partial(partials[i / RUNS][i % RUNS]);
}

INLINE void add_step(sum_run sums[ROWS][RUNS], const tile_rows a, const packed_weights w,
                     global const char *record, ulong step, uint column)
{
    const word_cursor first = find_words(w.data, w.layout, step * STEP_WORDS, column);
    prefetch_lines(record + 16 * RECORD_BYTES, CACHE_LINE_BYTES,
                   (RECORD_BYTES + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES);
    dot_run dots[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint word = 0; word < STEP_WORDS; word += PARTIAL_WORDS) add_words(dots, a, first, step, word);
    UNROLLED
    for (int j = 0; j < RUNS; j++) {
        const weight_blocks blocks = decode_blocks(load_blocks(record, column + j * LANES), w.layout);
        const sum_run zeros = CONVERT(float, LANES)(AS(int, LANES)(blocks.zeros));
        FOR_EACH_ROW (i, a) {
            /* These integers are below 2^24, so the difference is exact. */
            const float row_sum = a.of[i][step].sum;
            sum_run scaled = (CONVERT(float, LANES)(dots[i][j]) - zeros * row_sum) * blocks.scales;
            if (ADDS_OFFSETS) scaled += blocks.offsets * row_sum;
            sums[i][j] += scaled * a.of[i][step].scale;
        }
    }
}

INLINE void multiply_tile(sum_run results[ROWS][RUNS], const tile_rows a, const packed_weights w,
                          const tile_place place, uint column)
{
    const uint block_steps = w.layout.block_k / STEP_TERMS, first_step = place.k_begin / STEP_TERMS;
    global const char *record = w.data + record_offset(w.layout, first_step / block_steps, column);
    uint steps_left = block_steps - first_step % block_steps;
    sum_run sums[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (ulong step = first_step; step * STEP_TERMS < place.k_end; step++) {
        add_step(sums, a, w, record, step, column);
        if (--steps_left == 0) record += RECORD_BYTES, steps_left = block_steps;
    }
    FOR_EACH_ROW (i, a) {
        UNROLLED
        for (int j = 0; j < RUNS; j++) results[i][j] = sums[i][j];
    }
}

KERNEL multiply_block_dots(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const packed_weights w = WEIGHTS_OPEN();
    const reader rows_of_a = READER_OPEN(offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const long row_steps = (p.k + STEP_TERMS - 1) / STEP_TERMS;
#if QUANTIZES_ROWS
    local dot_step steps[ROOM_BYTES / sizeof(dot_step)];
    for (int row = 0; row < rows; row++)
        quantize_row(steps + row * row_steps, reader_row(&rows_of_a, first_row + row), p.k, w.layout.block_k);
#else
    const step_pointer steps = (step_pointer)reader_row(&rows_of_a, first_row);
#endif

    for (int column = first_column; column < first_column + columns; column += RUNS * LANES) {
        for (int row = 0, taken; row < rows; row += taken) {
            tile_rows a;
            UNROLLED
            for (int i = 0; i < ROWS; i++) a.of[i] = steps + min(row + i, rows - 1) * row_steps;
            sum_run results[ROWS][RUNS];
            if (ROWS > 1 && rows - row > 1) {
                a.rows = ROWS, taken = min(ROWS, rows - row);
                multiply_tile(results, a, w, place, column);
            } else {
                a.rows = taken = 1;
                multiply_tile(results, a, w, place, column);
            }
            NOT_UNROLLED
            for (int j = 0; j < RUNS; j++) {
                const epilogue_columns values = epilogue_load_columns(&ep, column + j * LANES);
                NOT_UNROLLED
                for (int i = 0; i < taken; i++) {
                    const epilogue_row line = epilogue_load_row(&ep, first_row + row + i, 0);
                    sink_store(&ep, &line, &values, results[i][j]);
                }
            }
        }
    }
}
