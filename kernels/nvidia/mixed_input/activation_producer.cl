/* The activations in a slice of mixed_input.cl, and how a producer warp copies them: steps of floats, or one
 * of activation_tiles.cl's tiles. With wgmma TMA does that, since cp.async would take time from the tensor
 * cores.
 *
 * Compile time: those of tile_shape.cl, and for codes those of activation_tiles.cl.
 * Run time:     float activations are as wgmma.cl needs them. The scratch buffer starts with any activation
 *               tiles.
 * Edges:        elements past K are zero. Rows past M hold anything. */
#pragma once

#include "operand/a_view.cl"
#include "nvidia/mixed_input/tile_shape.cl"
#include "nvidia/tensor_maps.cl"
#if A_IS_CODES
#include "operand/activation_tiles.cl"
#endif

#define MAPS_ACTIVATIONS (USES_WGMMA && !A_IS_CODES)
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
    uint slice_bytes; /* that TMA delivers */
} activation_producer;

/* `source` is the activation tiles, or the tensor maps. */
INLINE activation_producer open_activation_producer(const a_view a, global const char *source,
                                                    const matmul_params p, const tile_place place)
{
    const int first_row = place.row * TILE_M;
#if A_IS_CODES
    return (activation_producer){
        source + activation_tile_offset((ulong)place.batch * p.tiles_m + place.row, 0, p.k),
        .slice_bytes = ACTIVATIONS_BYTES};
#elif USES_WGMMA
    const bool is_ragged = !ROUTING && p.m - first_row < TILE_M;
    return (activation_producer){
        TENSOR_MAP(source, is_ragged ? RAGGED_A_MAP : A_MAP), .row = a_view_row_number(&a, first_row),
        .slice_bytes = (is_ragged ? p.m - first_row : TILE_M) * TILE_K * sizeof(A_T)};
#else
    return (activation_producer){(global const char *)a_view_row(&a, first_row + LANE / 8) + LANE % 8 * 16,
                                 p.a.mn_stride * sizeof(A_T), .rows_left = p.m - first_row - LANE / 8};
#endif
}

/* With TMA this is for one lane, which has told the barrier what to expect. */
INLINE void produce_activations(const slice_place to, const activation_producer *producer,
                                const matmul_params p)
{
#if A_IS_CODES
    global const char *tile =
        producer->from + activation_tile_offset(0, to.stage_k, 0) + to.index * ACTIVATIONS_BYTES;
    if (USES_WGMMA) {
        tma_load_bulk(to.address, tile, ACTIVATIONS_BYTES, to.barrier);
        return;
    }
    FOR_EACH_PASS(byte, ACTIVATIONS_BYTES)
    copy_async_if(HAS_CHUNK(byte, ACTIVATIONS_BYTES), to.address + LANE * 16 + byte, tile + LANE * 16 + byte,
                  false);
#elif USES_WGMMA
    UNROLLED
    for (int step = 0; step < TILE_K / STEP_K; step++)
        tma_load_2d(to.address + step * A_BYTES, producer->from,
                    slice_k(to) * sizeof(A_T) + step * STEP_BYTES, producer->row, to.barrier);
#else
    global const char *from =
        producer->from + to.stage_k * (uint)sizeof(A_T) + to.index * TILE_K * sizeof(A_T);
    const int bytes_left = min(p.k - (int)slice_k(to), TILE_K) * (int)sizeof(A_T) - LANE % 8 * 16;
    UNROLLED
    for (int row = 0; row < TILE_M; row += 4, from += 4 * producer->row_bytes) {
        UNROLLED
        for (int step = 0; step < TILE_K / STEP_K; step++) {
            const uint chunk = to.address + place_in_step(row % 8 + LANE / 8, LANE % 8) + step * A_BYTES +
                               row / 8 * 8 * STEP_BYTES;
            if (to.is_whole)
                copy_async_if(row < producer->rows_left, chunk, from + step * STEP_BYTES, false);
            else if (row < producer->rows_left)
                copy_async(chunk, from + step * STEP_BYTES, clamp(bytes_left - step * STEP_BYTES, 0, 16));
        }
    }
#endif
}
