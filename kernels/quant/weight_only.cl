/* A few float rows times quantized weights, which are dequantized in registers. A work-item takes ROWS rows
 * and RUNS vectors of columns. On a GPU, the work-items of a group cover a panel, and take the steps of K in
 * turn; their sums are added in a fixed order at the end. On a CPU one work-item takes all the steps.
 *
 * Compile time: those of weights.cl; A_T, ROWS, RUNS; STEP_WORDS, which lie in one block; ITEMS_ACROSS, the
 *               work-items that take the same steps.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#define LANES EPILOGUE_WIDTH
#define STEP_TERMS (STEP_WORDS * WORD_TERMS)
#define SLICES (GROUP_SIZE / ITEMS_ACROSS)
/* One row saves a multiplication for each weight by scaling a step's sum instead. */
#define SCALES_SUMS (ROWS == 1 && LEVELS == LEVELS_ARE_INTEGERS && !ADDS_OFFSETS && SUM_BYTES == 4)

_Static_assert(WEIGHT_PANEL % (ITEMS_ACROSS * RUNS * LANES) == 0, "a tile must lie in one panel");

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
        const word_cursor first = find_words(w.data, w.layout, step * STEP_WORDS, column);
        const word_cursor at = {first.low + word / rows_sharing(LOW_BITS) * ROW_BYTES,
                                first.high + word / rows_sharing(HIGH_BITS) * ROW_BYTES};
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

KERNEL multiply_weights(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const uint across = get_local_id(0) % ITEMS_ACROSS, slice = get_local_id(0) / ITEMS_ACROSS;
    const int first_row = place.row * ROWS, column = (place.column * ITEMS_ACROSS + across) * RUNS * LANES;
    const packed_weights w = WEIGHTS_OPEN();
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a[ROWS];
    UNROLLED
    for (int i = 0; i < ROWS; i++) a[i] = reader_row(&rows_of_a, first_row + i);

    sum_run sums[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint step = place.k_begin / STEP_TERMS + slice; step * STEP_TERMS < place.k_end; step += SLICES)
        add_step(sums, a, w, step, column);

    local sum_run shares[ROWS * RUNS][GROUP_SIZE];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++) shares[i][get_local_id(0)] = sums[i / RUNS][i % RUNS];
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    NOT_UNROLLED
    for (int i = slice; i < ROWS * RUNS; i += SLICES) {
        const int first_column = column + i % RUNS * LANES;
        sum_run total = 0;
#pragma unroll 8
        for (int s = 0; s < SLICES; s++) total += shares[i][s * ITEMS_ACROSS + across];
#if SCALES_SUMS
        total = mend_overflow(total, a[0], w, place, first_column);
#endif
        const epilogue_columns columns = epilogue_load_columns(&ep, first_column);
        const epilogue_row row = epilogue_load_row(&ep, first_row + i / RUNS, 0);
        sink_store(&ep, &row, &columns, total);
    }
}
