/* How a work-group loads a tile of packed weights that it will decode into local memory. Neighbouring
 * work-items take neighbouring columns, and each takes COLUMN_K consecutive elements of a step. Nothing is
 * decoded as it is fetched, so that the loads can be in flight while the step before is multiplied.
 *
 * Compile time: those of weights.cl, with one lane; TILE_N; COLUMN_K, from 4 to 64; BLOCK_K, as many of those
 *               as are sure to share a scale group.
 * Edges:        elements past K repeat others. */
#pragma once

#include "operand/weight_product.cl"

#define COLUMN_WORDS ((COLUMN_K + PACK_FACTOR - 1) / PACK_FACTOR)
#define OWN_COLUMN ((uint)get_local_id(0) % TILE_N)
#define OWN_FIRST_K ((uint)get_local_id(0) / TILE_N * COLUMN_K)

typedef struct {
    packed_weights w;
    word_cursor top;
    scale_cursor top_scales;
    uint next_k, last_k;

    uint k;     /* the first that was fetched */
    int k_left; /* from there on; any further ones must be taken as zeros */
    uint low[COLUMN_WORDS], high[COLUMN_WORDS];
    stored_scales groups[COLUMN_K / BLOCK_K];
} column_cursor;

/* For a column that exists. */
INLINE column_cursor open_column(const packed_weights w, uint column, int first_k, int size_k)
{
    const column_cursor cursor = {w, find_words(w.data, w.layout, 0, column),
                                  find_scales(w.data, w.layout, 0, column / w.layout.block_n),
                                  first_k + OWN_FIRST_K, size_k - 1};
    return cursor;
}

/* `k_left` counts from the start of the step. */
INLINE void fetch_column(column_cursor *at, int step_k, int k_left)
{
    at->k = min(at->next_k, at->last_k & -COLUMN_K);
    at->next_k += step_k;
    at->k_left = k_left - (int)OWN_FIRST_K;
    UNROLLED
    for (int i = 0; i < COLUMN_WORDS; i++) {
        const word_cursor words = words_below(words_below(at->top, at->k / PACK_FACTOR), i);
        at->low[i] = *(global const uint *)words.low;
        at->high[i] = HIGH_BITS ? *(global const uint *)words.high : 0;
    }
    UNROLLED
    for (int t = 0; t < COLUMN_K; t += BLOCK_K) {
        const uint down = (t ? min(at->k + t, at->last_k) : at->k) / at->w.layout.block_k;
        at->groups[t / BLOCK_K] = load_scales(scales_below(at->top_scales, down), 0);
    }
}

/* Half a word is moved to where the first half lies. */
INLINE uint fetched_word(const column_cursor *at, int i)
{
    const uint word = join_planes(at->low[i], at->high[i], at->k / PACK_FACTOR + i);
    return COLUMN_K < PACK_FACTOR ? word >> at->k % PACK_FACTOR / COLUMN_K * code_shift(COLUMN_K) : word;
}

INLINE group_scales fetched_scales(const column_cursor *at, int k)
{
    return decode_scales(at->groups[k / BLOCK_K], at->w.layout);
}

INLINE float fetched_weight(const column_cursor *at, int k)
{
    return dequantize_code(fetched_word(at, k / PACK_FACTOR), k % PACK_FACTOR, fetched_scales(at, k),
                           at->w.book);
}
