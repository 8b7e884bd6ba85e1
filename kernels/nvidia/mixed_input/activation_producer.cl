/* The activations in a pipeline stage of mixed_input.cl, and how the producers copy them: steps of floats, or
 * one of activation_tiles.cl's tiles. With wgmma TMA does that, since cp.async would take time from the
 * tensor cores.
 *
 * Compile time: those of tile_shape.cl, and for codes those of activation_tiles.cl.
 * Run time:     float activations are as wgmma.cl needs them, and the scratch buffer holds a tensor map for
 *               each work-group. Otherwise it holds the activation tiles.
 * Edges:        elements past K are zero. Rows past M hold anything. */
#pragma once

#include "nvidia/mixed_input/tile_shape.cl"
#include "nvidia/hopper.cl"
#include "operand/a_view.cl"
#if A_IS_CODES
#include "operand/activation_tiles.cl"
#endif

#define A_BYTES (TILE_M * STEP_BYTES)
#if A_IS_CODES
#define ACTIVATIONS_BYTES ACTIVATION_TILE_BYTES
#else
#define ACTIVATIONS_BYTES (TILE_K / STEP_K * A_BYTES)
#endif

/* Floats for mma.sync have a swizzle that also suits lanes that load whole chunks.
 *
 *    row % 8                  0 1 2 3 4 5 6 7
 *    chunks are XORed with    0 4 1 5 2 6 3 7
 */
INLINE uint place_in_step(uint tile_row, uint chunk)
{
    return USES_WGMMA || A_IS_CODES
               ? swizzled(tile_row, chunk)
               : tile_row * STEP_BYTES + (chunk ^ (tile_row % 2 * 4 + tile_row / 2 % 4)) * 16;
}

typedef struct {
    global const char *from; /* at the start of K */
    long row_bytes;
    int row, rows_left;
} activation_producer;

INLINE activation_producer open_activation_producer(const a_view a, global const char *scratch,
                                                    const matmul_params p, const tile_place place)
{
    const int first_row = place.row * TILE_M;
#if A_IS_CODES
    return (activation_producer){scratch +
                                 activation_tile_offset((ulong)place.batch * p.tiles_m + place.row, 0, p.k)};
#elif USES_WGMMA
    return (activation_producer){scratch + get_group_id(0) * TENSOR_MAP_BYTES,
                                 .row = a_view_row_number(&a, first_row)};
#else
    return (activation_producer){(global const char *)a_view_row(&a, first_row + PRODUCER / 8) +
                                     PRODUCER % 8 * 16,
                                 p.a.mn_stride * sizeof(A_T), .rows_left = p.m - first_row - PRODUCER / 8};
#endif
}

/* With wgmma this is for one work-item, which also arrives at the barrier. */
INLINE void produce_activations(uint to, uint barrier, const activation_producer *producer, uint k,
                                int k_left, bool is_inside)
{
#if USES_WGMMA
    barrier_expect(barrier, ACTIVATIONS_BYTES);
#endif
#if A_IS_CODES
    global const char *tile = producer->from + activation_tile_offset(0, k, 0);
    if (USES_WGMMA) {
        tma_load_bulk(to, tile, ACTIVATIONS_BYTES, barrier);
        return;
    }
    FOR_OWN_CHUNKS (pass, chunk, ACTIVATIONS_BYTES / 16) copy_async(to + 16 * chunk, tile + 16 * chunk, 16);
#elif USES_WGMMA
    UNROLLED
    for (int step = 0; step < TILE_K / STEP_K; step++)
        tma_load_2d(to + step * A_BYTES, producer->from, k * sizeof(A_T) + step * STEP_BYTES, producer->row,
                    barrier);
#else
    global const char *first = producer->from + k * (uint)sizeof(A_T);
    const int bytes_left = min(k_left, TILE_K) * (int)sizeof(A_T) - PRODUCER % 8 * 16;
    UNROLLED
    for (int row = 0; row < TILE_M; row += PRODUCERS / 8, first += PRODUCERS / 8 * producer->row_bytes) {
        UNROLLED
        for (int step = 0; step < TILE_K / STEP_K && row < producer->rows_left; step++)
            copy_chunk(to + step * A_BYTES + row * STEP_BYTES + place_in_step(PRODUCER / 8, PRODUCER % 8),
                       first + step * STEP_BYTES, is_inside, bytes_left - step * STEP_BYTES);
    }
#endif
}
