/* mma.cl's operands, for types of up to four bytes, which move in chunks of 16.
 *
 * Run time:     A comes through im2col, or has contiguous rows that start on 16 bytes; B is in tensor-core
 *               tiles.
 * Edges:        rows and strips clamp to the last, and A reads as zero past K. */
#pragma once

#include "nvidia/mma_sync.cl"
#include "operand/a_view.cl"
#if READS_IM2COL
#include "nvidia/im2col_chunks.cl"
#endif

/* Eight work-items copy a row of a tile, so this many rows are copied at once. */
#define COPY_ROWS (GROUP_SIZE / 8)

#if READS_IM2COL
typedef struct {
    im2col_copier im2col;
    int first_step;
} row_copier;

#define ROW_COPIER_OPEN(place, offsets)                                                                      \
    (row_copier)                                                                                             \
    {                                                                                                        \
        open_im2col_copier(IM2COL_OPEN(place, offsets), (place).row *TILE_M), (place).k_begin / STEP_K       \
    }

INLINE void copy_rows(const row_copier *from, const matmul_params p, int step, uint a)
{
    copy_im2col(a, &from->im2col, p, from->first_step + step);
}
#else
typedef struct {
    global const char *chunks[TILE_M / COPY_ROWS];
    int bytes_left; /* from this work-item's chunk to the end of the row */
} row_copier;

#define ROW_COPIER_OPEN(place, offsets) open_row_copier(A_VIEW_OPEN(offsets), p, place)

INLINE row_copier open_row_copier(const a_view a, const matmul_params p, tile_place place)
{
    const int tile_row = get_local_id(0) / 8, chunk = get_local_id(0) % 8;
    row_copier from;
    UNROLLED
    for (int i = 0; i < TILE_M / COPY_ROWS; i++) {
        const int row = place.row * TILE_M + tile_row + i * COPY_ROWS;
        from.chunks[i] = (global const char *)(a_view_row(&a, row) + place.k_begin) + chunk * 16;
    }
    from.bytes_left = (p.k - place.k_begin) * (int)sizeof(A_T) - chunk * 16;
    return from;
}

INLINE void copy_rows(const row_copier *from, const matmul_params p, int step, uint a)
{
    const uint item = get_local_id(0), bytes = clamp(from->bytes_left - step * STEP_BYTES, 0, 16);
    UNROLLED
    for (int i = 0; i < TILE_M / COPY_ROWS; i++)
        copy_async(a + swizzled(item / 8, item % 8) + i * COPY_ROWS * STEP_BYTES,
                   from->chunks[i] + step * STEP_BYTES, bytes);
}
#endif

typedef struct {
    row_copier a;
    global const char *b[TILE_N / STRIP_COLUMNS];
} copier;

#define COPIER_OPEN(place, offsets) open_copier(ROW_COPIER_OPEN(place, offsets), OPERAND_B(offsets), p, place)

INLINE copier open_copier(const row_copier a, global const B_T *b, const matmul_params p, tile_place place)
{
    copier from = {a};
    UNROLLED
    for (int i = 0; i < TILE_N / STRIP_COLUMNS; i++) {
        const int strip = min(place.column * (TILE_N / STRIP_COLUMNS) + i, (p.n - 1) / STRIP_COLUMNS);
        from.b[i] = (global const char *)(b + strip * p.b.strip_stride +
                                          (long)place.k_begin * STRIP_COLUMNS * (1 + B_HAS_TF32_PAIRS)) +
                    get_local_id(0) * 16;
    }
    return from;
}

INLINE void copy_step(const copier *from, const matmul_params p, int step, uint a, uint b)
{
    const uint item = get_local_id(0);
    copy_rows(&from->a, p, step, a);
    UNROLLED
    for (int byte = 0; byte < TILE_N * STEP_BYTES; byte += GROUP_SIZE * 16)
        copy_async(b + byte + item * 16,
                   from->b[byte / BLOCK_BYTES] + step * STRIP_STEP_BYTES + byte % BLOCK_BYTES, 16);
}

/* Multiplies the `quarter`-th 32 bytes of a step. a and b are this warp's parts of the tiles in local
 * memory. */
INLINE void multiply_quarter(ACC_T *acc, uint a, uint b, int quarter)
{
    const uint lane = get_local_id(0) % 32;
    a += swizzled(lane % 16, 2 * quarter + lane / 16);
    b += swizzled(lane % 8 + lane / 16 * 8, 2 * quarter + lane / 8 % 2);
    uint4 b_fragments[WARP_COLUMNS / 16];
    UNROLLED
    for (int j = 0; j < WARP_COLUMNS / 16; j++) b_fragments[j] = load_matrices(b + j * 16 * STEP_BYTES);
    UNROLLED
    for (int i = 0; i < WARP_ROWS / 16; i++) {
        const uint4 a_fragment = load_matrices(a + i * 16 * STEP_BYTES);
        UNROLLED
        for (int j = 0; j < WARP_COLUMNS / 16; j++) {
            mma(acc + i * WARP_COLUMNS / 2 + 8 * j, a_fragment, b_fragments[j].lo);
            mma(acc + i * WARP_COLUMNS / 2 + 8 * j + 4, a_fragment, b_fragments[j].hi);
        }
    }
}
