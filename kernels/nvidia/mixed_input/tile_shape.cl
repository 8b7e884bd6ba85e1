/* How the warps of mixed_input.cl share a tile.
 *
 * A *fragment* is a tensor core's first operand: 16 columns of the weights by 32 bytes of K. A lane has two
 * adjacent columns of it. A *span* is SPAN_TERMS terms, which lie in one block and in one buffer.
 *
 * Compile time: TILE_M, TILE_N, TILE_K, SPAN_TERMS, SLICES; FRAGMENTS, of a warp: 1 or 2; USES_WGMMA;
 *               A_IS_CODES. */

#define PANELS (TILE_N / WEIGHT_PANEL)
#define PANEL_WARPS (2 / FRAGMENTS)
#define SLICE_WARPS (PANELS * PANEL_WARPS)
#define MULTIPLIERS (32 * SLICE_WARPS * SLICES)
#define FEEDERS 128
#define FEEDER ((uint)get_local_id(0) % FEEDERS)
#define SPANS (TILE_K / SPAN_TERMS)
#define FRAGMENT_TERMS (STEP_TERMS / 4)

/* Whether a lane takes every fourth run of 8 terms, which are the least work to decode, in place of the terms
 * that the tensor core expects. A's terms must follow suit, which wgmma's floats cannot. */
#define TAKES_RUNS (A_IS_CODES || (!USES_WGMMA && SPAN_TERMS >= 32))

INLINE uint own_panel(void) { return get_local_id(0) / 32 / PANEL_WARPS % PANELS; }

/* The first of a lane's columns in its panel. */
INLINE uint own_column(void) { return get_local_id(0) % (32 * PANEL_WARPS) / 4 * 2 * FRAGMENTS; }

/* A lane's sum i of a fragment is of its column i / 2 % 2, in this row. */
INLINE uint row_of_sum(int i) { return i / 4 * 8 + get_local_id(0) % 4 * 2 + i % 2; }

/* The feeders share out 16-byte chunks. */
#define TURNS(chunks) (((chunks) + FEEDERS - 1) / FEEDERS)
#define FOR_OWN_CHUNKS(turn, chunk, chunks)                                                                  \
    UNROLLED                                                                                                 \
    for (uint turn = 0, chunk = FEEDER; turn < TURNS(chunks); turn++, chunk += FEEDERS)                      \
        if ((chunks) % FEEDERS == 0 || chunk < (chunks))

/* `is_inside` is known when this is compiled. It says that the buffer lies wholly within K and N. */
INLINE void copy_chunk(uint to, global const char *from, bool is_inside, int bytes_left)
{
    copy_async(to, from, is_inside ? 16 : clamp(bytes_left, 0, 16));
}
