/* How the warps of mixed_input.cl share a tile.
 *
 * A pipeline stage is K_SLICES *slices*, each of TILE_K along K, and each with its own set of consumer warps.
 *
 * A *fragment* is a tensor core's first operand: 16 columns of the weights by 32 bytes of K. Lane 4g + q of a
 * panel's warp w has two adjacent columns of each, where mma_sync.cl has rows g and g + 8:
 *
 *                         fragment 0             fragment 1
 *    FRAGMENTS = 2        4g, 4g+1               4g+2, 4g+3
 *    FRAGMENTS = 1        16w+2g, 16w+2g+1
 *    W8A8                 8(g/2) + 4w + 2(g%2), and the next
 *
 * Here a scale group is SCALE_GROUP_K along K: as much of one of the format's as is sure to lie in one slice.
 *
 * Compile time: TILE_M, TILE_N, TILE_K, SCALE_GROUP_K, K_SLICES; FRAGMENTS, of a warp: 1 or 2; USES_WGMMA;
 *               A_IS_CODES; B_IS_QUANTIZED, unless for W8A8; SLICE_BYTES. */
#pragma once

#include "nvidia/ptx.cl"

#define PANELS (TILE_N / WEIGHT_PANEL)
#define PANEL_WARPS (2 / FRAGMENTS)
#define SLICE_WARPS (PANELS * PANEL_WARPS)
#define CONSUMERS (32 * SLICE_WARPS * K_SLICES)
#define STAGE_K (K_SLICES * TILE_K)
#define STAGE_BYTES (K_SLICES * SLICE_BYTES)
#define SCALE_GROUPS (TILE_K / SCALE_GROUP_K)
#define FRAGMENT_K (STEP_K / 4)
#define LANE ((uint)get_local_id(0) % 32)

/* Whether a lane takes every fourth vector of 8 along K, which is the least work to decode, in place of the k
 * that the tensor core expects. The activations must follow suit, which wgmma's floats cannot. */
#define TAKES_VECTORS (A_IS_CODES || (!USES_WGMMA && SCALE_GROUP_K >= 32))

INLINE uint own_panel(void) { return (uint)get_local_id(0) / 32 / PANEL_WARPS % PANELS; }

/* The first of a lane's columns in its panel. */
INLINE uint own_column(void)
{
    const uint item = (uint)get_local_id(0) % (32 * PANEL_WARPS);
    return B_IS_QUANTIZED ? item / 4 * 2 * FRAGMENTS : LANE / 8 * 8 + item / 32 * 4 + LANE / 4 % 2 * 2;
}

/* From the four aligned columns among which the lane's are. */
#define OWN_COLUMNS(four) (own_column() % 4 ? (four).zwzw : (four))

/* A lane's accumulator i of a fragment is of its column i / 2 % 2, in this row. */
INLINE uint row_of_acc(int i) { return i / 4 * 8 + LANE % 4 * 2 + i % 2; }

/* A producer's lanes share out 16-byte chunks. `byte` is where each pass starts. */
#define FOR_EACH_PASS(byte, bytes)                                                                           \
    UNROLLED                                                                                                 \
    for (uint byte = 0; byte < (bytes); byte += 32 * 16)
#define HAS_CHUNK(byte, bytes) (byte + 32 * 16 <= (bytes) || byte + LANE * 16 < (bytes))

/* A slice, as a producer sees it. The instructions that it takes are the consumers' loss, so `index` and
 * `is_whole` are known when this is compiled, except in a last stage that K cuts short. */
typedef struct {
    uint address, barrier; /* in local memory */
    uint stage_k, index;
    bool is_whole;
} slice_place;

INLINE uint slice_k(const slice_place slice) { return slice.stage_k + slice.index * TILE_K; }

/* A captured launch's own memory, or 0: 128 bytes for each work-group, and then the semaphores of split_k.cl.
 * Unlike the scratch buffer, it may be written before the previous kernel has ended. */
INLINE global char *graph_memory(const matmul_params p, uint group)
{
    return (global char *)(p.graph_memory + group * (ulong)GRAPH_BYTES_PER_GROUP);
}
