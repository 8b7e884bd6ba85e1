/* W4A8's k-tiles: one q8_block of each row, and the codes of integer weights. After its codes, a k-tile has a
 * word for each number that add_q8_block_product() needs of a row or a column.
 *
 * Compile time: those of q8_block_products.cl and column_cursor.cl.
 * Edges:        rows clamp to m - 1, and their steps are padded with zeros. */
#pragma once

#include "operand/column_cursor.cl"
#include "portable/k_tiles/shape.cl"
#include "portable/q8_block_products.cl"

#define TILE_K STEP_K
#define K_TILE_HEIGHT (STEP_DOT4S + 2 + ADDS_OFFSETS)
#define A_OFFSET(k) ((k) / STEP_K * 2 * STEP_PAIRS)
#define PAIRS_PER_ITEM ((TILE_M * STEP_PAIRS + GROUP_SIZE - 1) / GROUP_SIZE)

enum { SCALE_WORD = STEP_DOT4S, SUM_WORD, ZERO_WORD = SUM_WORD, OFFSET_WORD };

typedef struct {
    global const float *next[PAIRS_PER_ITEM];
    float2 pairs[PAIRS_PER_ITEM];
} a_cursor;

/* The row and the word of this work-item's i-th pair. Spare work-items repeat others. */
INLINE int2 place_pair(int i)
{
    const uint pair = ((uint)get_local_id(0) % GROUP_SIZE + i * GROUP_SIZE) % (TILE_M * STEP_PAIRS);
    return (int2)(pair / STEP_PAIRS, pair % STEP_PAIRS * 2);
}

INLINE a_cursor a_open(global const float *corner, const matrix_layout layout, int rows_left)
{
    a_cursor a;
    UNROLLED
    for (int i = 0; i < PAIRS_PER_ITEM; i++)
        a.next[i] = corner + min(place_pair(i).x, rows_left - 1) * layout.mn_stride + place_pair(i).y;
    return a;
}

INLINE void a_fetch(a_cursor *a, int k_left)
{
    if (k_left <= 0) return;
    UNROLLED
    for (int i = 0; i < PAIRS_PER_ITEM; i++) {
        a->pairs[i] = READ_ALIGNED(float, 2, a->next[i]);
        a->next[i] += 2 * STEP_PAIRS;
    }
}

INLINE void a_store(const a_cursor *a, local acc4 *k_tile)
{
    UNROLLED
    for (int i = 0; i < PAIRS_PER_ITEM; i++) {
        local float *first = word_in(k_tile, TILE_M, place_pair(i).x, place_pair(i).y);
        first[0] = a->pairs[i].x;
        first[4 * PITCH(TILE_M)] = a->pairs[i].y;
    }
}

INLINE void b_store(const column_cursor *b, local acc4 *k_tile)
{
    UNROLLED
    for (int i = 0; i < COLUMN_K / 4; i++)
        *word_in(k_tile, TILE_N, OWN_COLUMN, OWN_FIRST_K / 4 + i) =
            as_float(signed_bytes4(fetched_word(b, i / WORD_DOT4S), i % WORD_DOT4S));
    if (OWN_FIRST_K > 0) return;
    const group_scales group = fetched_scales(b, 0);
    *word_in(k_tile, TILE_N, OWN_COLUMN, SCALE_WORD) = group.scales;
    *word_in(k_tile, TILE_N, OWN_COLUMN, ZERO_WORD) = signed_zeros(group);
    if (ADDS_OFFSETS) *word_in(k_tile, TILE_N, OWN_COLUMN, OFFSET_WORD) = group.offsets;
}

INLINE void multiply_k_tiles(accumulators *own, local const acc4 *a, local const acc4 *b)
{
    uint4 dots[SQUARES_M * 4][SQUARES_N];
    UNROLLED
    for (int i = 0; i < SQUARES_M * 4 * SQUARES_N; i++)
        dots[i / SQUARES_N][i % SQUARES_N] = as_uint(DOTS_ORIGIN);
    UNROLLED_DOTS
    for (int k = 0; k < STEP_DOT4S; k++) {
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++) {
            UNROLLED
            for (int j = 0; j < SQUARES_N; j++)
                dots[i][j] = add_dots4(dots[i][j], as_uint(row_word(a, k, i)), true,
                                       as_uint4(column_words(b, k, j)), true);
        }
    }
    UNROLLED
    for (int j = 0; j < SQUARES_N; j++) {
        const float4 offsets = ADDS_OFFSETS ? column_words(b, OFFSET_WORD, j) : (float4)0;
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++)
            own->acc[i][j] = add_q8_block_product(own->acc[i][j], dots[i][j], row_word(a, SCALE_WORD, i),
                                                  row_word(a, SUM_WORD, i), column_words(b, ZERO_WORD, j),
                                                  column_words(b, SCALE_WORD, j), offsets);
    }
}

INLINE acc4 finished_acc(const accumulators *own, int i, int j) { return own->acc[i][j]; }
