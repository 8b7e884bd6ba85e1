/* What the wgmma kernels share: a ring of buffers that the copy engine fills, and resident work-groups'
 * tiles.
 *
 * Compile time: RING_DEPTH. */

#define SWIZZLE_ALIGNMENT 1024
#define BARRIERS_BYTES (16 * RING_DEPTH)

/* A place in the ring. Each buffer has a barrier that tells when it is filled, and one for when it is
 * drained. */
typedef struct {
    uint base, barriers, buffer, lap;
} ring;

INLINE uint filled(ring at) { return at.barriers + 8 * at.buffer; }
INLINE uint drained(ring at) { return at.barriers + 8 * (RING_DEPTH + at.buffer); }
INLINE void advance(ring *at)
{
    if (++at->buffer == RING_DEPTH) at->buffer = 0, at->lap ^= 1;
}

INLINE void skip(ring *at, uint steps)
{
    at->lap ^= (at->buffer + steps) / RING_DEPTH % 2;
    at->buffer = (at->buffer + steps) % RING_DEPTH;
}

/* For the first RING_DEPTH work-items, before a barrier of the whole work-group. */
INLINE void open_ring(ring at, uint fillers, uint drainers)
{
    at.buffer = get_local_id(0);
    barrier_init(filled(at), fillers);
    barrier_init(drained(at), drainers);
    publish_local_stores();
}

INLINE int steps_to(int k) { return (k + STEP_TERMS - 1) / STEP_TERMS; }

INLINE uint tile_count(const matmul_params p) { return p.batches * p.splits * p.tiles_m * p.tiles_n; }

/* A resident work-group's tiles, for a whole warp, in rounds of 32. Finding a tile's place takes as long as
 * two steps do. So in a round each lane works out one tile's, and from_lane(value, turn) hands it to the
 * others. */
#define FOR_EACH_ROUND(round)                                                                                \
    NOT_UNROLLED                                                                                             \
    for (uint round = get_group_id(0); round < tile_count(p); round += 32 * get_num_groups(0))
#define FOR_EACH_TURN(turn, round)                                                                           \
    NOT_UNROLLED                                                                                             \
    for (uint turn = 0; turn < 32 && round + turn * (uint)get_num_groups(0) < tile_count(p); turn++)

/* On an H100, tiles of 128 x 128 take up to a third longer in bands of 11 or 16 than in bands of 2 to 6. */
#define BAND_ROWS 6

INLINE tile_place place_turn(const matmul_params p, uint round, uint turn)
{
    return place_in_bands(p, min(round + turn * (uint)get_num_groups(0), tile_count(p) - 1), BAND_ROWS);
}

#define TENSOR_MAP() (scratch_buffer + p.at[MATMUL_SCRATCH] + get_group_id(0) * TENSOR_MAP_BYTES)
