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
#define ROWS_AT_ONCE (HAS_I8MM ? 2 : 1)
/* Where all columns share a zero code, the quantizer multiplies its sums by that. */
#define SUMS_HOLD_ZERO (FUSES_QUANTIZER && !STORES_ZEROS && !ADDS_OFFSETS && !HAS_SDOT)
/* How far ahead the weights are fetched. */
#define AHEAD_K 1024

/* Rows are quantized in local memory, and paired there for smmla. */
#define HOLDS_ROWS (FUSES_QUANTIZER || HAS_I8MM)
#if HOLDS_ROWS
#define ROWS_SPACE local
#else
#define ROWS_SPACE global
#endif
typedef ROWS_SPACE const q8_block *q8_block_pointer;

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

#if HAS_SDOT
#include "cpu/neon_dots.cl"
#else
#include "cpu/byte_dots.cl"
#endif

/* VECTORS of the panel, from `first` on. */
INLINE void add_step(acc_vec acc[MOST_ROWS][PANEL_VECTORS], const block_rows a, const weight_step at,
                     int first)
{
    held_weights weights;
    hold_weights(&weights, at, first * LANES);
    q8_block_pointer row = a.first + at.step * a.step_stride;
    int i = 0;
    NOT_UNROLLED
    for (; i + ROWS <= a.rows; i += ROWS, row += ROWS * a.row_stride)
        add_rows(acc + i, first, &weights, row, a.row_stride, ROWS);
    NOT_UNROLLED
    for (; ROWS > 1 && i < a.rows; i += ROWS_AT_ONCE, row += ROWS_AT_ONCE * a.row_stride)
        add_rows(acc + i, first, &weights, row, 0, ROWS_AT_ONCE);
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
            add_step(acc, a, (weight_step){w, words, scales, step}, first);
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
    const int row_steps = (p.k + STEP_K - 1) / STEP_K;
#if HOLDS_ROWS
    local q8_block steps[ROOM_BYTES / sizeof(q8_block)] __attribute__((aligned(16)));
    const int held = (rows + ROWS_AT_ONCE - 1) & -ROWS_AT_ONCE;
    for (int row = 0; row < held; row++) {
        global const A_T *given = a_view_row(&rows_of_a, first_row + min(row, rows - 1));
#if FUSES_QUANTIZER
        quantize_row(steps + row, held, given, p.k, IS_PER_TOKEN ? p.k : p.weights.block_k, p.largest_level,
                     SUMS_HOLD_ZERO ? p.weights.zero_code : 1);
#else
        for (int step = 0; step < row_steps; step++)
            steps[step * held + row] = ((global const q8_block *)given)[step];
#endif
    }
#if HAS_I8MM
    for (int i = 0; i < row_steps * held; i += 2) pair_blocks(steps + i);
#endif
    const block_rows a = {steps, held, 1, held};
#else
    const block_rows a = {(q8_block_pointer)a_view_row(&rows_of_a, first_row), rows, row_steps, 1};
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
                output_store(&ep, &of_row, &values, row_of_accumulators(acc, i, j));
            }
        }
    }
}
