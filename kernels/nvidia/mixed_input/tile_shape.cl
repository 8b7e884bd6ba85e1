/* How the warps of mixed_input.cl share a tile.
 *
 * A *fragment* is a tensor core's first operand: 16 columns of the weights by 32 bytes of K. Lane 4g + q of a
 * panel's warp w has two adjacent columns of each, where mma_sync.cl has rows g and g + 8:
 *
 *                         fragment 0             fragment 1
 *    FRAGMENTS = 2        4g, 4g+1               4g+2, 4g+3
 *    FRAGMENTS = 1        16w+2g, 16w+2g+1
 *
 * Here a scale group is SCALE_GROUP_K along K: as much of one of the format's as is sure to lie in one stage.
 *
 * Compile time: TILE_M, TILE_N, TILE_K, SCALE_GROUP_K, K_SLICES; FRAGMENTS, of a warp: 1 or 2; USES_WGMMA;
 *               A_IS_CODES. */
#pragma once

#include "nvidia/ptx.cl"

#define PANELS (TILE_N / WEIGHT_PANEL)
#define PANEL_WARPS (2 / FRAGMENTS)
#define SLICE_WARPS (PANELS * PANEL_WARPS)
#define CONSUMERS (32 * SLICE_WARPS * K_SLICES)
#define PRODUCERS 128
#define PRODUCER ((uint)get_local_id(0) % PRODUCERS)
#define SCALE_GROUPS (TILE_K / SCALE_GROUP_K)
#define FRAGMENT_K (STEP_K / 4)

/* Whether a lane takes every fourth vector of 8 along K, which is the least work to decode, in place of the k
 * that the tensor core expects. The activations must follow suit, which wgmma's floats cannot. */
#define TAKES_VECTORS (A_IS_CODES || (!USES_WGMMA && SCALE_GROUP_K >= 32))

INLINE uint own_panel(void) { return get_local_id(0) / 32 / PANEL_WARPS % PANELS; }

/* The first of a lane's columns in its panel. */
INLINE uint own_column(void) { return get_local_id(0) % (32 * PANEL_WARPS) / 4 * 2 * FRAGMENTS; }

/* A lane's accumulator i of a fragment is of its column i / 2 % 2, in this row. */
INLINE uint row_of_acc(int i) { return i / 4 * 8 + get_local_id(0) % 4 * 2 + i % 2; }

/* The producers share out 16-byte chunks. */
#define PASSES(chunks) (((chunks) + PRODUCERS - 1) / PRODUCERS)
#define FOR_OWN_CHUNKS(pass, chunk, chunks)                                                                  \
    UNROLLED                                                                                                 \
    for (uint pass = 0, chunk = PRODUCER; pass < PASSES(chunks); pass++, chunk += PRODUCERS)                 \
        if ((chunks) % PRODUCERS == 0 || chunk < (chunks))

/* `is_inside` is known when this is compiled. It says that the stage lies wholly within K and N. */
INLINE void copy_chunk(uint to, global const char *from, bool is_inside, int bytes_left)
{
    copy_async(to, from, is_inside ? 16 : clamp(bytes_left, 0, 16));
}
