/* Broadcast batches. */

typedef struct {
    long of[BATCH_TENSORS];
} batch_offsets;

INLINE batch_offsets locate_batch(const batch_map map, global const char *constants, ulong batch)
{
    batch_offsets offsets = {{0}};
    global const long *dimension = (global const long *)(constants + map.inner_at);
    NOT_UNROLLED
    for (int d = 0; d < (int)map.inner_rank; d++, dimension += BATCH_TENSORS + 1) {
        const ulong extent = dimension[BATCH_TENSORS], outer = batch / extent;
        UNROLLED
        for (int t = 0; t < BATCH_TENSORS; t++) offsets.of[t] += (batch - outer * extent) * dimension[t];
        batch = outer;
    }
    UNROLLED
    for (int t = 0; t < BATCH_TENSORS; t++) offsets.of[t] += batch * map.outer_strides[t];
    return offsets;
}
