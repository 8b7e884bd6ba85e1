/* The k-tiles of tiled.cl. A k-tile is TILE_K_WORDS *words* along K of each row of A or column of B in a
 * tile. A word is one element, or four bytes.
 *
 *    word 0:   mn 0   mn 1   ...   four spare
 *    word 1:   mn 0   mn 1   ...   four spare
 *
 * The other files of this folder fill and multiply k-tiles. For each operand they define a cursor that walks
 * along K, which _open() makes; _fetch() starts to load its next k-tile into registers, and _store() puts
 * that in local memory. They also define TILE_K; K_TILE_HEIGHT, its words with any that follow the elements;
 * and A_OFFSET(k), the element of a row at which a k-tile starts.
 *
 * Compile time: TILE_M, TILE_N, TILE_K_WORDS, ITEMS_M, ITEMS_N. */
#pragma once

#if READS_IM2COL
#include "operand/im2col.cl"
#endif

#define SQUARES_M (TILE_M / ITEMS_M / 4)
#define SQUARES_N (TILE_N / ITEMS_N / 4)
/* The spare vector keeps the transposing stores out of each other's banks. */
#define PITCH(size_mn) ((size_mn) / 4 + 1)
#define VECTORS(size_mn) ((size_mn)*TILE_K_WORDS / 4)
#define VECTORS_PER_ITEM(size_mn) ((VECTORS(size_mn) + GROUP_SIZE - 1) / GROUP_SIZE)

typedef VECTOR(ACC_T, 4) acc4;

/* A work-item's share of the tile, and the sums of its rows of A. */
typedef struct {
    acc4 acc[SQUARES_M * 4][SQUARES_N];
    ACC_T rows[SQUARES_M * 4];
} accumulators;

/* The mn and the word at which this work-item's i-th vector of four words starts. Where a k-tile has fewer
 * vectors than there are work-items, the spare ones repeat them. */
INLINE int2 place_vector(int i, int size_mn, bool along_k)
{
    const uint vec = ((uint)get_local_id(0) % GROUP_SIZE + i * GROUP_SIZE) % VECTORS(size_mn);
    return along_k ? (int2)(vec / (TILE_K_WORDS / 4), vec % (TILE_K_WORDS / 4) * 4)
                   : (int2)(vec % (size_mn / 4) * 4, vec / (size_mn / 4));
}

INLINE local ACC_T *word_in(local acc4 *k_tile, int size_mn, int mn, int word)
{
    return (local ACC_T *)(k_tile + word * PITCH(size_mn)) + mn;
}

INLINE void store_vector(local acc4 *k_tile, int i, int size_mn, bool along_k, acc4 vec)
{
    const int2 at = place_vector(i, size_mn, along_k);
    if (along_k) {
        local ACC_T *first = word_in(k_tile, size_mn, at.x, at.y);
        first[0] = vec.x;
        first[4 * PITCH(size_mn)] = vec.y;
        first[8 * PITCH(size_mn)] = vec.z;
        first[12 * PITCH(size_mn)] = vec.w;
    } else {
        k_tile[at.y * PITCH(size_mn) + at.x / 4] = vec;
    }
}

/* Word k of a work-item's i-th row, and of the columns of its j-th square, given where its own start. */
INLINE ACC_T row_word(local const acc4 *a, int k, int i)
{
    const acc4 vec = a[k * PITCH(TILE_M) + i / 4 * ITEMS_M];
    return i % 4 == 0 ? vec.x : i % 4 == 1 ? vec.y : i % 4 == 2 ? vec.z : vec.w;
}
INLINE acc4 column_words(local const acc4 *b, int k, int j) { return b[k * PITCH(TILE_N) + j * ITEMS_N]; }

#if READS_IM2COL
/* im2col is always fetched along K, so that a vector has one corner. */
typedef struct {
    im2col_view view;
    window_corner corners[VECTORS_PER_ITEM(TILE_M)];
    int k;
    bool is_direct;
} im2col_cursor;

INLINE im2col_cursor open_im2col_cursor(const im2col_view view, int first_row, int k)
{
    im2col_cursor cursor = {.view = view, .k = k, .is_direct = im2col_is_aligned(&view, 4)};
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(TILE_M); i++)
        cursor.corners[i] = im2col_corner(&view, first_row + place_vector(i, TILE_M, true).x);
    return cursor;
}

/* Of the i-th vector's row, from `first` of the k-tile on. */
INLINE VECTOR(A_T, 4) read_four_elements(const im2col_cursor *cursor, int i, int first, int k_left)
{
    const im2col_view *a = &cursor->view;
    const window_corner corner = cursor->corners[i];
    const int count = k_left - first;
    global const im2col_delta *deltas = a->deltas + cursor->k + first;
    if (cursor->is_direct && count >= 4) {
        return im2col_is_inside(a, corner, *deltas) ? READ_ALIGNED(A_T, 4, im2col_address(a, corner, *deltas))
                                                    : (VECTOR(A_T, 4))im2col_padding(a);
    }
    A_T items[4];
    UNROLLED
    for (int j = 0; j < 4; j++) items[j] = j < count ? im2col_element(a, corner, deltas[j]) : (A_T)0;
    return vload4(0, items);
}
#endif
