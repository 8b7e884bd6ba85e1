/* A few float rows times quantized weights, which are dequantized in registers. A work-item takes ROWS rows
 * and RUNS vectors of columns. On a GPU, the work-items of a group cover a panel, and take the steps of K in
 * turn; their sums are added in a fixed order at the end. On a CPU one work-item takes all the steps.
 *
 * Compile time: A_T, WEIGHT_BITS, EPILOGUE_WIDTH, ROWS, RUNS; STEP_WORDS, which lie in one block;
 *               ITEMS_ACROSS, the work-items that take the same steps.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#define LANES EPILOGUE_WIDTH
#define STEP_TERMS (STEP_WORDS * WORD_TERMS)
#define SLICES (GROUP_SIZE / ITEMS_ACROSS)

typedef VECTOR(uint, LANES) word_run;

/* centred_term() is a term less its zero point, exactly, times TERM_FACTOR. */
#if WEIGHT_BITS == 4 && GROUP_SIZE == 1
#define TERM_FACTOR 0x1p24f

/* Four terms are centred at once, as signed bytes, and each then moves to the top of its lane. That takes the
 * fewest of a CPU's registers. */
INLINE sum_run centred_term(word_run words, int term, word_run zeros)
{
    const int shift = term_shift(term);
    const word_run bytes = ((words >> shift % 8 & 0x0F0F0F0Fu) + (0x80 - zeros) * 0x01010101u) ^ 0x80808080u;
    return CONVERT(float, LANES)(AS(int, LANES)(bytes << (24 - shift / 8 * 8) & 0xFF000000u));
}
#else
#define TERM_FACTOR 1.0f

/* GPUs convert integers slowly. Under the exponent of `base`, a term's bits stand where they count ones. */
INLINE sum_run centred_term(word_run words, int term, word_run zeros)
{
    const int shift = term_shift(term) % 16;
    const float base = 1 << (23 - shift);
    const word_run bits = ((term % 2 ? words >> 16 : words) & TERM_MASK << shift) | as_uint(base);
    return AS(float, LANES)(bits) - AS(float, LANES)(zeros << shift | as_uint(base));
}
#endif

INLINE void add_step(sum_run sums[ROWS][RUNS], global const A_T *const a[ROWS], global const char *weights,
                     const weights_layout layout, uint step, uint column)
{
    const uint block = step * STEP_TERMS / layout.block_k;
    global const uint *first_word =
        (global const uint *)weights + word_offset(layout, step * STEP_WORDS, column);
    global const float *first_scale = (global const float *)(weights + scale_offset(layout, block, column));
    global const ZERO_T *first_zero = (global const ZERO_T *)(weights + zero_offset(layout, block, column));
    sum_run scales[RUNS], unscaled[RUNS];
    word_run zeros[RUNS];
    UNROLLED
    for (int j = 0; j < RUNS; j++) {
        scales[j] = READ_ALIGNED(float, LANES, first_scale + j * LANES) * (1 / TERM_FACTOR);
        zeros[j] = CONVERT(uint, LANES)(READ_ALIGNED(ZERO_T, LANES, first_zero + j * LANES));
        unscaled[j] = 0;
    }
    prefetch_lines(first_scale + 10 * WEIGHT_PANEL, CACHE_LINE_BYTES, RUNS * LANES / 8);
#if GROUP_SIZE > 1
    UNROLLED
#else
    NOT_UNROLLED
#endif
    for (int w = 0; w < STEP_WORDS; w++) {
        float x[ROWS][WORD_TERMS];
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            global const A_T *terms = a[i] + step * STEP_TERMS + w * WORD_TERMS;
            VSTORE(WORD_TERMS)(WIDEN(A_T, float, WORD_TERMS, READ_ALIGNED(A_T, WORD_TERMS, terms)), 0, x[i]);
        }
        prefetch_lines(first_word + (w + 16) * WEIGHT_PANEL, CACHE_LINE_BYTES, RUNS * LANES / 16);
        UNROLLED
        for (int j = 0; j < RUNS; j++) {
            UNROLLED
            for (int t = 0; t < WORD_TERMS; t++) {
                const sum_run term = centred_term(
                    READ_ALIGNED(uint, LANES, first_word + w * WEIGHT_PANEL + j * LANES), t, zeros[j]);
                /* One row saves a multiplication for each weight by scaling the step's sum instead. */
                if (ROWS == 1) unscaled[j] += x[0][t] * term;
                UNROLLED
                for (int i = 0; ROWS > 1 && i < ROWS; i++) sums[i][j] += x[i][t] * (term * scales[j]);
            }
        }
    }
    UNROLLED
    for (int j = 0; ROWS == 1 && j < RUNS; j++) sums[0][j] += unscaled[j] * scales[j];
}

KERNEL multiply_weights(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const uint across = get_local_id(0) % ITEMS_ACROSS, slice = get_local_id(0) / ITEMS_ACROSS;
    const int first_row = place.row * ROWS, column = (place.column * ITEMS_ACROSS + across) * RUNS * LANES;
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a[ROWS];
    UNROLLED
    for (int i = 0; i < ROWS; i++) a[i] = reader_row(&rows_of_a, first_row + i);

    sum_run sums[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint step = slice; step * STEP_TERMS < p.k; step += SLICES)
        add_step(sums, a, b_buffer + p.at[MATMUL_B], p.weights, step, column);

    local sum_run shares[ROWS * RUNS][GROUP_SIZE];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++) shares[i][get_local_id(0)] = sums[i / RUNS][i % RUNS];
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    NOT_UNROLLED
    for (int i = slice; i < ROWS * RUNS; i += SLICES) {
        sum_run total = 0;
#pragma unroll 8
        for (int s = 0; s < SLICES; s++) total += shares[i][s * ITEMS_ACROSS + across];
        const epilogue_columns columns = epilogue_load_columns(&ep, column + i % RUNS * LANES);
        const epilogue_row row = epilogue_load_row(&ep, first_row + i / RUNS, 0);
        sink_store(&ep, &row, &columns, total);
    }
}
