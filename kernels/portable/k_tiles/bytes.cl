/* K-tiles of 8-bit integers, whose words are four that are consecutive along K.
 *
 * Compile time: those of dot4.cl; A_T, B_T; A_ALONG_K and B_ALONG_K, which say in which direction memory is
 *               fetched.
 * Edges:        a k-tile that is partial, strided or misaligned is fetched a byte at a time, as zeros past
 *               K. */
#pragma once

#include "portable/dot4.cl"
#include "portable/k_tiles/shape.cl"

#define TILE_K (4 * TILE_K_WORDS)
#define K_TILE_HEIGHT TILE_K_WORDS
#define A_OFFSET(k) (k)

#define A_IS_SIGNED ((A_T)-1 < 0)
#define B_IS_SIGNED ((B_T)-1 < 0)
/* Flipping their top bits gives B's elements A's signedness. It moves them by 128, which the rows' sums
 * undo. */
#define FLIPS_B (!DOT4_MIXES_SIGNS && A_IS_SIGNED != B_IS_SIGNED)

/* A vector is fetched as four *pieces* of four bytes: 16 along K, or else four along M or N by four along
 * K. */
typedef struct {
    global const uchar *next;
    uint4 pieces;
} byte_vec;

typedef struct {
    long mn_stride, k_stride;
    int mn_left;
    bool has_pieces, has_vectors; /* that are whole and aligned */
} byte_walk;

INLINE byte_walk open_vectors(byte_vec *vecs, global const uchar *corner, const matrix_layout layout,
                              int mn_left, int size_mn, bool along_k)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) {
        const int2 at = place_vector(i, size_mn, along_k);
        vecs[i].next = corner + min(at.x, mn_left - 1) * layout.mn_stride + 4 * at.y * layout.k_stride;
    }
    const size_t starts = (size_t)corner | (along_k ? layout.mn_stride : layout.k_stride);
    const bool is_dense = along_k ? layout.k_stride == 1 : layout.mn_stride == 1 && mn_left >= size_mn;
    const byte_walk walk = {layout.mn_stride, layout.k_stride, mn_left, is_dense && IS_ALIGNED(starts, 4),
                            is_dense && along_k && IS_ALIGNED(starts, 16)};
    return walk;
}

INLINE uint4 read_pieces(global const uchar *first, long stride)
{
    uint pieces[4];
    UNROLLED
    for (int j = 0; j < 4; j++) pieces[j] = READ_ALIGNED(uint, 1, (global const uint *)(first + j * stride));
    return vload4(0, pieces);
}

/* The last mn and k that exist count from the vector's first. Addresses are clamped to them, since a branch
 * for each byte takes some compilers many seconds. */
INLINE uint4 gather_pieces(global const uchar *first, const byte_walk walk, int last_mn, int last_k,
                           bool along_k)
{
    uint pieces[4] = {0};
    UNROLLED
    for (int byte = 0; byte < 16; byte++) {
        const int mn = along_k ? 0 : min(byte % 4, last_mn), k = along_k ? byte : byte / 4;
        const uint value = first[mn * walk.mn_stride + min(k, last_k) * walk.k_stride];
        pieces[byte / 4] |= (value & -(k <= last_k)) << byte % 4 * 8;
    }
    return vload4(0, pieces);
}

INLINE void fetch_vectors(byte_vec *vecs, const byte_walk walk, int k_left, int size_mn, bool along_k)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) {
        global const uchar *first = vecs[i].next;
        const int2 at = place_vector(i, size_mn, along_k);
        uint4 pieces = 0;
        if (along_k && walk.has_vectors && k_left >= TILE_K)
            pieces = READ_ALIGNED(uint, 4, (global const uint *)first);
        else if (walk.has_pieces && k_left >= TILE_K)
            pieces = read_pieces(first, along_k ? 4 : walk.k_stride);
        else if (k_left > 0)
            pieces =
                gather_pieces(first, walk, max(walk.mn_left - 1 - at.x, 0), k_left - 1 - 4 * at.y, along_k);
        vecs[i].pieces = pieces;
        vecs[i].next = first + TILE_K * walk.k_stride;
    }
}

/* Byte j of word i becomes byte i of word j. */
INLINE uint4 transpose_bytes(uint4 words)
{
    const uint4 pairs =
        (uint4)((words.xy & 0xFFFF) | words.zw << 16, words.xy >> 16 | (words.zw & 0xFFFF0000));
    const uint2 even = (pairs.xz & 0x00FF00FF) | (pairs.yw << 8 & 0xFF00FF00);
    const uint2 odd = (pairs.xz >> 8 & 0x00FF00FF) | (pairs.yw & 0xFF00FF00);
    return (uint4)(even.x, odd.x, even.y, odd.y);
}

INLINE void store_vectors(local acc4 *k_tile, const byte_vec *vecs, uint flipped_bits, int size_mn,
                          bool along_k)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) {
        const uint4 bytes4 = along_k ? vecs[i].pieces : transpose_bytes(vecs[i].pieces);
        store_vector(k_tile, i, size_mn, along_k, bytes4 ^ flipped_bits);
    }
}

#define DEFINE_CURSOR(name, type, size_mn, along_k)                                                          \
    typedef struct {                                                                                         \
        byte_vec vecs[VECTORS_PER_ITEM(size_mn)];                                                            \
        byte_walk walk;                                                                                      \
    } name##_cursor;                                                                                         \
    INLINE name##_cursor name##_open(global const type *corner, const matrix_layout layout, int mn_left)     \
    {                                                                                                        \
        name##_cursor cursor;                                                                                \
        cursor.walk =                                                                                        \
            open_vectors(cursor.vecs, (global const uchar *)corner, layout, mn_left, size_mn, along_k);      \
        return cursor;                                                                                       \
    }                                                                                                        \
    INLINE void name##_fetch(name##_cursor *cursor, int k_left)                                              \
    {                                                                                                        \
        fetch_vectors(cursor->vecs, cursor->walk, k_left, size_mn, along_k);                                 \
    }
DEFINE_CURSOR(b, B_T, TILE_N, B_ALONG_K)

#if READS_IM2COL
typedef struct {
    im2col_cursor im2col;
    byte_vec vecs[VECTORS_PER_ITEM(TILE_M)];
} a_cursor;

INLINE void a_fetch(a_cursor *a, int k_left)
{
    const im2col_view *x = &a->im2col.view;
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(TILE_M); i++) {
        const int first = 4 * place_vector(i, TILE_M, true).y;
        if (im2col_is_aligned(x, 16) && k_left - first >= 16) {
            const window_corner corner = a->im2col.corners[i];
            const im2col_delta delta = x->deltas[a->im2col.k + first];
            a->vecs[i].pieces =
                im2col_is_inside(x, corner, delta)
                    ? READ_ALIGNED(uint, 4, (global const uint *)im2col_address(x, corner, delta))
                    : (uint4)((uchar)im2col_padding(x) * EACH_BYTE);
            continue;
        }
        uint pieces[4];
        UNROLLED
        for (int j = 0; j < 4; j++)
            pieces[j] = as_uint(read_four_elements(&a->im2col, i, first + 4 * j, k_left));
        a->vecs[i].pieces = vload4(0, pieces);
    }
    a->im2col.k += TILE_K;
}
#else
DEFINE_CURSOR(a, A_T, TILE_M, A_ALONG_K)
#endif

INLINE void a_store(const a_cursor *a, local acc4 *k_tile)
{
    store_vectors(k_tile, a->vecs, 0, TILE_M, A_ALONG_K);
}

INLINE void b_store(const b_cursor *b, local acc4 *k_tile)
{
    store_vectors(k_tile, b->vecs, FLIPS_B ? 0x80 * EACH_BYTE : 0, TILE_N, B_ALONG_K);
}

INLINE void multiply_k_tiles(accumulators *own, local const acc4 *a, local const acc4 *b)
{
    UNROLLED_DOTS
    for (int k = 0; k < TILE_K_WORDS; k++) {
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++) {
            const uint bytes4 = row_word(a, k, i);
            if (ROW_SUMS_FUSED || FLIPS_B)
                own->rows[i] = add_dot4(own->rows[i], bytes4, A_IS_SIGNED, EACH_BYTE, A_IS_SIGNED);
            UNROLLED
            for (int j = 0; j < SQUARES_N; j++)
                own->acc[i][j] = add_dots4(own->acc[i][j], bytes4, A_IS_SIGNED, column_words(b, k, j),
                                           B_IS_SIGNED != FLIPS_B);
        }
    }
}

INLINE acc4 finished_acc(const accumulators *own, int i, int j)
{
    return own->acc[i][j] + (!FLIPS_B ? 0 : B_IS_SIGNED ? -128 : 128) * own->rows[i];
}
