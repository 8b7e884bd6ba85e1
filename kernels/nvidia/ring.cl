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

/* For the first RING_DEPTH work-items, before a barrier of the whole work-group. */
INLINE void open_ring(ring at, uint fillers, uint drainers)
{
    at.buffer = get_local_id(0);
    barrier_init(filled(at), fillers);
    barrier_init(drained(at), drainers);
    publish_local_stores();
}

INLINE int steps_to(int k) { return (k + STEP_TERMS - 1) / STEP_TERMS; }

#define FOR_EACH_TILE(tile, turn)                                                                            \
    NOT_UNROLLED                                                                                             \
    for (uint tile = get_group_id(0), turn = 0; tile < p.batches * p.splits * p.tiles_m * p.tiles_n;         \
         tile += get_num_groups(0), turn ^= 1)

#define TENSOR_MAP() (scratch_buffer + p.at[MATMUL_SCRATCH] + get_group_id(0) * TENSOR_MAP_BYTES)
