/* K-tiles whose words are single elements, widened to the accumulators' type.
 *
 * Compile time: A_T, B_T; A_ALONG_K and B_ALONG_K, which say in which direction memory is fetched;
 *               B_IS_QUANTIZED, and then those of column_cursor.cl.
 * Edges:        a k-tile that is partial, strided or misaligned is fetched under guards, as zeros outside. */
#pragma once

#include "portable/k_tiles/shape.cl"
#if B_IS_QUANTIZED
#include "operand/column_cursor.cl"
#endif

#define TILE_K TILE_K_WORDS
#define K_TILE_HEIGHT TILE_K_WORDS
#define A_OFFSET(k) (k)

/* Defines `name`_cursor, for `size_mn` rows or columns of a matrix, and its functions. */
#define DEFINE_CURSOR(name, type, size_mn, along_k)                                                          \
    typedef struct {                                                                                         \
        global const type *next[VECTORS_PER_ITEM(size_mn)];                                                  \
        VECTOR(type, 4) vecs[VECTORS_PER_ITEM(size_mn)];                                                     \
        long vector_stride, k_tile_stride;                                                                   \
        int mn_left;                                                                                         \
        bool is_direct;                                                                                      \
    } name##_cursor;                                                                                         \
    INLINE name##_cursor name##_open(global const type *corner, const matrix_layout layout, int mn_left)     \
    {                                                                                                        \
        name##_cursor cursor;                                                                                \
        const long other_stride = along_k ? layout.mn_stride : layout.k_stride;                              \
        cursor.vector_stride = along_k ? layout.k_stride : layout.mn_stride;                                 \
        cursor.k_tile_stride = TILE_K * layout.k_stride;                                                     \
        cursor.mn_left = mn_left;                                                                            \
        cursor.is_direct = cursor.vector_stride == 1 && (along_k || mn_left >= size_mn) &&                   \
                           IS_ALIGNED((size_t)corner | other_stride * sizeof(type), 4 * sizeof(type));       \
        UNROLLED                                                                                             \
        for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) {                                                \
            const int2 at = place_vector(i, size_mn, along_k);                                               \
            cursor.next[i] = corner + min(at.x, mn_left - 1) * layout.mn_stride + at.y * layout.k_stride;    \
        }                                                                                                    \
        return cursor;                                                                                       \
    }                                                                                                        \
    INLINE void name##_fetch(name##_cursor *cursor, int k_left)                                              \
    {                                                                                                        \
        if (cursor->is_direct && k_left >= TILE_K) {                                                         \
            UNROLLED                                                                                         \
            for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++)                                              \
                cursor->vecs[i] = READ_ALIGNED(type, 4, cursor->next[i]);                                    \
        } else {                                                                                             \
            UNROLLED                                                                                         \
            for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) {                                            \
                const int2 at = place_vector(i, size_mn, along_k);                                           \
                const int count = along_k ? k_left - at.y : at.y < k_left ? cursor->mn_left - at.x : 0;      \
                type items[4];                                                                               \
                UNROLLED                                                                                     \
                for (int j = 0; j < 4; j++)                                                                  \
                    items[j] = j < count ? cursor->next[i][j * cursor->vector_stride] : (type)0;             \
                cursor->vecs[i] = vload4(0, items);                                                          \
            }                                                                                                \
        }                                                                                                    \
        UNROLLED                                                                                             \
        for (int i = 0; i < VECTORS_PER_ITEM(size_mn); i++) cursor->next[i] += cursor->k_tile_stride;        \
    }

#if READS_IM2COL
typedef struct {
    im2col_cursor im2col;
    VECTOR(A_T, 4) vecs[VECTORS_PER_ITEM(TILE_M)];
} a_cursor;

INLINE void a_fetch(a_cursor *a, int k_left)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(TILE_M); i++)
        a->vecs[i] = read_four_elements(&a->im2col, i, place_vector(i, TILE_M, true).y, k_left);
    a->im2col.k += TILE_K;
}
#else
DEFINE_CURSOR(a, A_T, TILE_M, A_ALONG_K)
#endif

INLINE void a_store(const a_cursor *a, local acc4 *k_tile)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(TILE_M); i++)
        store_vector(k_tile, i, TILE_M, A_ALONG_K, WIDEN(A_T, ACC_T, 4, a->vecs[i]));
}

#if B_IS_QUANTIZED
INLINE void b_store(const column_cursor *b, local acc4 *k_tile)
{
    local ACC_T *first = word_in(k_tile, TILE_N, OWN_COLUMN, OWN_FIRST_K);
    UNROLLED
    for (int t = 0; t < COLUMN_K; t++) first[4 * PITCH(TILE_N) * t] = fetched_weight(b, t);
    NOT_UNROLLED
    for (int t = max(b->k_left, 0); t < COLUMN_K; t++) first[4 * PITCH(TILE_N) * t] = 0;
}
#else
DEFINE_CURSOR(b, B_T, TILE_N, B_ALONG_K)

INLINE void b_store(const b_cursor *b, local acc4 *k_tile)
{
    UNROLLED
    for (int i = 0; i < VECTORS_PER_ITEM(TILE_N); i++)
        store_vector(k_tile, i, TILE_N, B_ALONG_K, WIDEN(B_T, ACC_T, 4, b->vecs[i]));
}
#endif

INLINE void multiply_k_tiles(accumulators *own, local const acc4 *a, local const acc4 *b)
{
    UNROLLED
    for (int k = 0; k < TILE_K_WORDS; k++) {
        acc4 b_vectors[SQUARES_N];
        UNROLLED
        for (int j = 0; j < SQUARES_N; j++) b_vectors[j] = column_words(b, k, j);
        UNROLLED
        for (int i = 0; i < SQUARES_M; i++) {
            const acc4 a_vector = a[k * PITCH(TILE_M) + i * ITEMS_M];
            const ACC_T a_values[4] = {a_vector.x, a_vector.y, a_vector.z, a_vector.w};
            UNROLLED
            for (int r = 0; r < 4; r++) {
                UNROLLED
                for (int j = 0; j < SQUARES_N; j++) own->acc[4 * i + r][j] += a_values[r] * b_vectors[j];
            }
        }
    }
}

INLINE acc4 finished_acc(const accumulators *own, int i, int j) { return own->acc[i][j]; }
