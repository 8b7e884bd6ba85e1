/* W4A8 on a CPU: int8 activations times integer weights of up to 8 bits. Each step of K is an exact dot
 * product of bytes, which both sides' group scales then turn into floats. A work-item takes a block of
 * results, in tiles of ROWS rows and VECTORS vectors of columns.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, of byte_dots.cl and of q8_block.cl; ROWS,
 *               VECTORS; FUSES_QUANTIZER, where each work-item quantizes its own rows, into ROOM_BYTES of
 *               local memory, with a scale for each of the weights' blocks unless IS_PER_TOKEN.
 * Run time:     a row of A is `q8_block`s, or contiguous floats. A step lies in one scale group of either
 *               side.
 * Edges:        rows clamp to the block's last, and both sides are padded. */

#include "common/prefetch.cl"
#include "cpu/byte_dots.cl"
#include "operand/a_view.cl"
#include "operand/output.cl"
#include "operand/q8_block.cl"
#include "operand/weight_product.cl"
#if FUSES_QUANTIZER
#include "cpu/quantize_q8_blocks.cl"
#endif

#define STEP_WORDS (STEP_K / PACK_FACTOR)
#define WORD_DOT4S (PACK_FACTOR / 4)
#define PARTIAL_WORDS ((4 * PARTIAL_DOT4S < STEP_K ? 4 * PARTIAL_DOT4S : STEP_K) / PACK_FACTOR)
/* How far ahead the weights are fetched. */
#define AHEAD_BYTES 8192

#if FUSES_QUANTIZER
typedef local const q8_block *q8_block_pointer;
#else
typedef global const q8_block *q8_block_pointer;
#endif

STATIC_ASSERT(PARTIAL_WORDS > 0 && WEIGHT_PANEL % (VECTORS * LANES) == 0, the_tile_suits_the_kernel);

/* The first `rows` of a tile, which is a constant, at one step. */
typedef struct {
    q8_block_pointer of[ROWS];
    int rows;
} tile_rows;

#define FOR_EACH_ROW(i, a)                                                                                   \
    UNROLLED                                                                                                 \
    for (int i = 0; i < ROWS; i++)                                                                           \
        if (i < (a).rows)

/* PARTIAL_WORDS words of the step, from `first_word` on. */
INLINE void add_words(dot_vec dots[ROWS][VECTORS], const tile_rows a, const word_cursor first, ulong step,
                      uint first_word)
{
    partial_vec partials[ROWS][VECTORS];
    UNROLLED
    for (int i = 0; i < ROWS * VECTORS; i++)
        partials[i / VECTORS][i % VECTORS] = __builtin_astype((word_vec)0, partial_vec);
#pragma unroll 4
    for (uint word = first_word; word < first_word + PARTIAL_WORDS; word++) {
        const word_cursor at = words_below(first, word);
        UNROLLED
        for (int cache_line = 0; cache_line < VECTORS * LANES / 16; cache_line++)
            prefetch_lines(at.low + AHEAD_BYTES + cache_line * CACHE_LINE_BYTES, 0, 1);
        UNROLLED
        for (int nibble = 0; nibble < WORD_DOT4S; nibble++) {
            code_vec weights[VECTORS];
            UNROLLED
            for (int j = 0; j < VECTORS; j++)
                weights[j] = load_words_at(at, step * STEP_WORDS + word, j * LANES) >> 4 * nibble &
                             CODE_MASK * 0x01010101u;
            FOR_EACH_ROW (i, a) {
                const uint elements = a.of[i][step].bytes4[word * WORD_DOT4S + nibble];
                UNROLLED
                for (int j = 0; j < VECTORS; j++)
                    partials[i][j] = add_partial_dot4(partials[i][j], weights[j], elements);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < ROWS * VECTORS; i++)
        dots[i / VECTORS][i % VECTORS] += widen_partial(partials[i / VECTORS][i % VECTORS]);
}

INLINE void add_step(acc_vec acc[ROWS][VECTORS], const tile_rows a, const packed_weights w,
                     const scale_cursor scales, ulong step, uint column)
{
    const word_cursor first = find_words(w.data, w.layout, step * STEP_WORDS, column);
    prefetch_scales(scales, 16, 1);
    dot_vec dots[ROWS][VECTORS] = {{0}};
    NOT_UNROLLED
    for (uint word = 0; word < STEP_WORDS; word += PARTIAL_WORDS) add_words(dots, a, first, step, word);
    UNROLLED
    for (int j = 0; j < VECTORS; j++) {
        const group_scales group = decode_scales(load_scales(scales, j * LANES), w.layout);
        const acc_vec zeros = CONVERT(float, LANES)(AS(int, LANES)(group.zeros));
        FOR_EACH_ROW (i, a) {
            /* These integers are below 2^24, so the difference is exact. */
            const float row_sum = a.of[i][step].sum;
            acc_vec scaled = (CONVERT(float, LANES)(dots[i][j]) - zeros * row_sum) * group.scales;
            if (ADDS_OFFSETS) scaled += group.offsets * row_sum;
            acc[i][j] += scaled * a.of[i][step].scale;
        }
    }
}

INLINE void multiply_tile(acc_vec results[ROWS][VECTORS], const tile_rows a, const packed_weights w,
                          const tile_place place, uint column)
{
    const uint group_steps = w.layout.block_k / STEP_K, first_step = place.k_begin / STEP_K;
    scale_cursor scales = find_scales(w.data, w.layout, first_step / group_steps, column);
    uint steps_left = group_steps - first_step % group_steps;
    acc_vec acc[ROWS][VECTORS] = {{0}};
    NOT_UNROLLED
    for (ulong step = first_step; step * STEP_K < place.k_end; step++) {
        add_step(acc, a, w, scales, step, column);
        if (--steps_left == 0) scales = scales_below(scales, 1), steps_left = group_steps;
    }
    FOR_EACH_ROW (i, a) {
        UNROLLED
        for (int j = 0; j < VECTORS; j++) results[i][j] = acc[i][j];
    }
}

KERNEL multiply_w4a8_on_cpu(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * p.block_rows, rows = min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              columns = min(p.block_columns, p.n - first_column);
    const packed_weights w = WEIGHTS_OPEN();
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const long row_steps = (p.k + STEP_K - 1) / STEP_K;
#if FUSES_QUANTIZER
    local q8_block steps[ROOM_BYTES / sizeof(q8_block)];
    for (int row = 0; row < rows; row++)
        quantize_row(steps + row * row_steps, a_view_row(&rows_of_a, first_row + row), p.k,
                     IS_PER_TOKEN ? p.k : w.layout.block_k, p.largest_level);
#else
    const q8_block_pointer steps = (q8_block_pointer)a_view_row(&rows_of_a, first_row);
#endif

    for (int column = first_column; column < first_column + columns; column += VECTORS * LANES) {
        for (int row = 0, taken; row < rows; row += taken) {
            tile_rows a;
            UNROLLED
            for (int i = 0; i < ROWS; i++) a.of[i] = steps + min(row + i, rows - 1) * row_steps;
            acc_vec results[ROWS][VECTORS];
            if (ROWS > 1 && rows - row > 1) {
                a.rows = ROWS, taken = min(ROWS, rows - row);
                multiply_tile(results, a, w, place, column);
            } else {
                a.rows = taken = 1;
                multiply_tile(results, a, w, place, column);
            }
            NOT_UNROLLED
            for (int j = 0; j < VECTORS; j++) {
                const epilogue_columns values = epilogue_load_columns(&ep, column + j * LANES);
                NOT_UNROLLED
                for (int i = 0; i < taken; i++) {
                    const epilogue_row of_row = epilogue_load_row(&ep, first_row + row + i, 0);
                    output_store(&ep, &of_row, &values, results[i][j]);
                }
            }
        }
    }
}
