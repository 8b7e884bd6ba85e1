/* W4A8 on a CPU: int8 activations times weights whose levels are bytes. Each step of K is an exact dot
 * product of bytes, which both sides' group scales then turn into floats. A work-item takes a block of
 * results, a panel at a time. A step's weights are decoded into registers once, and all the block's rows pass
 * by them, so a format costs little more than its size. The accumulators stay in the first-level cache.
 *
 * Compile time: those of byte_weights.cl and q8_block.cl; MOST_ROWS, of a block; ROWS and VECTORS, of a
 *               tile; FUSES_QUANTIZER, where each work-item quantizes its own rows, into ROOM_BYTES of local
 *               memory, with a scale for each of the weights' blocks unless IS_PER_TOKEN.
 * Run time:     a row of A is `q8_block`s, or contiguous floats. A step lies in one scale group of either
 *               side.
 * Edges:        both sides are padded. */

#include "cpu/byte_weights.cl"
#include "operand/a_view.cl"
#include "operand/output.cl"
#include "operand/q8_block.cl"
#if FUSES_QUANTIZER
#include "cpu/quantize_q8_blocks.cl"
#endif

#define PANEL_VECTORS (WEIGHT_PANEL / LANES)
#define PARTIAL_LENGTH (PARTIAL_DOT4S < STEP_DOT4S ? PARTIAL_DOT4S : STEP_DOT4S)
/* Where all columns share a zero code, the quantizer multiplies its sums by that. */
#define SUMS_HOLD_ZERO (FUSES_QUANTIZER && !STORES_ZEROS && !ADDS_OFFSETS)
/* How far ahead the weights are fetched. */
#define AHEAD_K 1024

#if FUSES_QUANTIZER
typedef local const q8_block *q8_block_pointer;
#else
typedef global const q8_block *q8_block_pointer;
#endif

/* The strides count q8_blocks. */
typedef struct {
    q8_block_pointer first;
    int rows;
    long row_stride, step_stride;
} block_rows;

/* Each accumulator of a tile's first `rows`, which is a constant. */
#define FOR_EACH_VECTOR(i, j, rows)                                                                          \
    UNROLLED                                                                                                 \
    for (int each = 0, i = 0, j = 0; each < ROWS * VECTORS; each++, i = each / VECTORS, j = each % VECTORS)  \
        if (i < (rows))

INLINE void add_partial_dots(dot_vec dots[ROWS][VECTORS], const step_digits weights[VECTORS],
                             q8_block_pointer a, long stride, int rows, int first_dot4)
{
    partial_vec partials[DIGITS][ROWS][VECTORS];
    UNROLLED
    for (int term = 0; term < PARTIAL_LENGTH * DIGITS; term++) {
        const int dot4 = first_dot4 + term / DIGITS, digit = term % DIGITS;
        FOR_EACH_VECTOR (i, j, rows) {
            partial_vec *partial = &partials[digit][i][j];
            if (dot4 == first_dot4) *partial = __builtin_astype((word_vec)0, partial_vec);
            *partial = add_partial_dot4(*partial, weights[j][digit][dot4], a[i * stride].bytes4[dot4]);
            if (dot4 == first_dot4 + PARTIAL_LENGTH - 1)
                dots[i][j] += widen_partial(*partial, 1 << DIGIT_BITS * digit);
        }
    }
}

INLINE void add_rows(acc_vec acc[][PANEL_VECTORS], int first_vector, const step_digits weights[VECTORS],
                     const byte_scales groups[VECTORS], q8_block_pointer a, long stride, int rows)
{
    dot_vec dots[ROWS][VECTORS] = {{0}};
    UNROLLED
    for (int dot4 = 0; dot4 < STEP_DOT4S; dot4 += PARTIAL_LENGTH)
        add_partial_dots(dots, weights, a, stride, rows, dot4);
    FOR_EACH_VECTOR (i, j, rows) {
        acc_vec scaled = CONVERT(float, LANES)(dots[i][j]);
        /* These integers are below 2^24, so the difference is exact. */
        if (HAS_ZEROS) scaled -= SUMS_HOLD_ZERO ? a[i * stride].sum : groups[j].zeros * a[i * stride].sum;
        scaled *= groups[j].scales;
        if (ADDS_OFFSETS) scaled += groups[j].offsets * a[i * stride].sum;
        acc[i][first_vector + j] += scaled * a[i * stride].scale;
    }
}

/* VECTORS of the panel, from `first` on. */
INLINE void add_step(acc_vec acc[MOST_ROWS][PANEL_VECTORS], const block_rows a, const byte_weights *w,
                     const word_cursor words, const scale_cursor scales, ulong step, int first)
{
    step_digits weights[VECTORS];
    byte_scales groups[VECTORS];
    UNROLLED
    for (int j = 0; j < VECTORS; j++) {
        decode_step(weights[j], w, words, step, (first + j) * LANES);
        groups[j] = decode_byte_scales(w, scales, (first + j) * LANES);
    }
    q8_block_pointer row = a.first + step * a.step_stride;
    int i = 0;
    NOT_UNROLLED
    for (; i + ROWS <= a.rows; i += ROWS, row += ROWS * a.row_stride)
        add_rows(acc + i, first, weights, groups, row, a.row_stride, ROWS);
    NOT_UNROLLED
    for (; ROWS > 1 && i < a.rows; i++, row += a.row_stride)
        add_rows(acc + i, first, weights, groups, row, 0, 1);
}

INLINE void multiply_panel(acc_vec acc[MOST_ROWS][PANEL_VECTORS], const block_rows a, const byte_weights *w,
                           const tile_place place, uint column)
{
    const weights_layout layout = w->packed.layout;
    const uint group_steps = layout.block_k / STEP_K, first_step = place.k_begin / STEP_K;
    scale_cursor scales = find_scales(w->packed.data, layout, first_step / group_steps, column);
    uint steps_left = group_steps - first_step % group_steps;
    for (int i = 0; i < a.rows; i++) {
        UNROLLED
        for (int j = 0; j < PANEL_VECTORS; j++) acc[i][j] = 0;
    }
    NOT_UNROLLED
    for (ulong step = first_step; step * STEP_K < place.k_end; step++) {
        const word_cursor words = find_words(w->packed.data, layout, step * STEP_WORDS, column);
        prefetch_words(words, STEP_K, AHEAD_K);
        prefetch_scales(scales, 16, 1);
#if MOST_ROWS == 1
        UNROLLED
#else
        NOT_UNROLLED
#endif
        for (int first = 0; first < PANEL_VECTORS; first += VECTORS)
            add_step(acc, a, w, words, scales, step, first);
        if (--steps_left == 0) scales = scales_below(scales, 1), steps_left = group_steps;
    }
}

KERNEL multiply_w4a8_on_cpu(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    if (!ENTER_SEGMENT(place, place.row * p.block_rows)) return;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows,
              rows = MOST_ROWS == 1 ? 1 : min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const byte_weights w = open_byte_weights(WEIGHTS_OPEN());
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
#if FUSES_QUANTIZER
    local q8_block steps[ROOM_BYTES / sizeof(q8_block)];
    for (int row = 0; row < rows; row++)
        quantize_row(steps + row, rows, a_view_row(&rows_of_a, first_row + row), p.k,
                     IS_PER_TOKEN ? p.k : p.weights.block_k, p.largest_level,
                     SUMS_HOLD_ZERO ? p.weights.zero_code - CODE_SHIFT : 1);
    const block_rows a = {steps, rows, 1, rows};
#else
    const block_rows a = {(q8_block_pointer)a_view_row(&rows_of_a, first_row), rows,
                          (p.k + STEP_K - 1) / STEP_K, 1};
#endif

    for (int column = first_column; column < first_column + columns; column += WEIGHT_PANEL) {
        acc_vec acc[MOST_ROWS][PANEL_VECTORS];
        multiply_panel(acc, a, &w, place, column);
        NOT_UNROLLED
        for (int j = 0; j < PANEL_VECTORS; j++) {
            const epilogue_columns values = epilogue_load_columns(&ep, column + j * LANES);
            NOT_UNROLLED
            for (int i = 0; i < rows; i++) {
                const epilogue_row of_row = epilogue_load_row(&ep, first_row + i, 0);
                output_store(&ep, &of_row, &values, acc[i][j]);
            }
        }
    }
}
