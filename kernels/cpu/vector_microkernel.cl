/* Multiplying a tile of cpu_gemm.cl in vector registers.
 *
 * Compile time: those of cache_blocks.cl; PAIRS_ROWS, for row_pairs.cl. */
#pragma once

#include "cpu/cache_blocks.cl"
#include "cpu/lookahead.cl"
#if PAIRS_BF16
#include "cpu/bf16_pairs.cl"
#endif

/* For the last rows of a block. */
#define SHORT_TILE_ROWS 4

INLINE void open_tiles(void) {}
INLINE void close_tiles(void) {}

#if PAIRS_ROWS
#include "cpu/row_pairs.cl"
#else
#define WORDS_AT_ONCE 1
#define ROWS_AT_ONCE 1

INLINE void arrange_a(const a_copy copy, int rows, int words) {}
INLINE void arrange_accumulators(acc_vec acc[TILE_VECTORS]) {}

INLINE void multiply_words(acc_vec acc[TILE_VECTORS], int rows, int sides, local const ACC_T *a,
                           const b_panel panel)
{
    const acc_vec b[2] = {panel_words(panel, 0, 0), panel_words(panel, 0, sides - 1)};
#if PAIRS_BF16
    if (panel.has_tiny) {
        UNROLLED
        for (int i = 0; i < TILE_VECTORS; i++)
            if (i / 2 < rows && i % 2 < sides)
                acc[i] = multiply_add_tiny(acc[i], a[i / 2 * STEP_WORDS], b[i % 2]);
        return;
    }
#endif
    UNROLLED
    for (int i = 0; i < TILE_VECTORS; i++)
        if (i / 2 < rows && i % 2 < sides)
            acc[i] = multiply_add_word(acc[i], a[i / 2 * STEP_WORDS], b[i % 2]);
}
#endif

/* Takes `rows` rows, from `first_row` on, and `sides` vectors of columns. Both numbers are constants. */
INLINE void multiply_tile(local acc_vec *tile, int first_row, int rows, int sides, bool is_first,
                          local const acc_vec *a_tile, b_panel panel, lookahead ahead[LOOKAHEADS])
{
    local const ACC_T *a = (local const ACC_T *)a_tile + first_row * STEP_WORDS;
    acc_vec acc[TILE_VECTORS] = {0};
    NOT_UNROLLED
    for (int left = (panel.words + WORDS_AT_ONCE - 1) & -WORDS_AT_ONCE; left > 0;
         left -= STEP_WORDS, a += (TILE_ROWS - ROWS_AT_ONCE) * STEP_WORDS) {
        UNROLLED
        for (int i = 0; i < LOOKAHEADS; i++) take_turn(ahead + i);
        local const ACC_T *const end = a + min(left, STEP_WORDS) * ROWS_AT_ONCE;
        /* Unrolling would let the compiler regroup integer additions, which takes more registers than there
         * are. */
        NOT_UNROLLED
        for (; a != end; a += ROWS_AT_ONCE * WORDS_AT_ONCE, panel = panel_after(panel, WORDS_AT_ONCE))
            multiply_words(acc, rows, sides, a, panel);
    }
    arrange_accumulators(acc);
    local acc_vec *kept = tile + 2 * first_row;
    if (!is_first) {
        UNROLLED
        for (int i = 0; i < TILE_VECTORS; i++)
            if (i / 2 < rows && i % 2 < sides) acc[i] += kept[i];
    }
    UNROLLED
    for (int i = 0; i < TILE_VECTORS; i++)
        if (i / 2 < rows && i % 2 < sides) kept[i] = acc[i];
}

/* The short tiles that `rows` last rows take, or 0 where a whole one is as quick. */
INLINE int short_tiles_for(int rows)
{
    return TILE_ROWS > SHORT_TILE_ROWS && rows <= (TILE_ROWS - 1) / SHORT_TILE_ROWS * SHORT_TILE_ROWS
               ? (rows + SHORT_TILE_ROWS - 1) / SHORT_TILE_ROWS
               : 0;
}

/* Of adjacent tiles. It leaves out much of what lies past the last row or column. */
INLINE void multiply_rows(local acc_vec *tile, int rows, bool is_first, a_copy a, const b_panel panel,
                          lookahead ahead[LOOKAHEADS])
{
    if (panel.in_place.size_mn <= LANES) {
        NOT_UNROLLED
        for (; rows > 0; rows -= TILE_ROWS, tile += TILE_VECTORS, a = rows_from(a, TILE_ROWS))
            multiply_tile(tile, 0, TILE_ROWS, 1, is_first, a.vecs, panel, ahead);
        return;
    }
    NOT_UNROLLED
    for (; rows > 0 && !short_tiles_for(rows);
         rows -= TILE_ROWS, tile += TILE_VECTORS, a = rows_from(a, TILE_ROWS))
        multiply_tile(tile, 0, TILE_ROWS, 2, is_first, a.vecs, panel, ahead);
    NOT_UNROLLED
    for (int row = 0; TILE_ROWS > SHORT_TILE_ROWS && row < rows; row += SHORT_TILE_ROWS)
        multiply_tile(tile, row, SHORT_TILE_ROWS, 2, is_first, a.vecs, panel, ahead);
}
