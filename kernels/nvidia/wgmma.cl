/* Tensor cores through wgmma, for compute capability 9.0. Work-groups stay resident and take tiles in
 * turn. In each, one work-item feeds a ring of RING_DEPTH buffers through the copy engine, and TILE_M / 64
 * warpgroups of 128 work-items multiply 64 rows each. The feeder runs ahead into the next tile while
 * they store this one. Where B has a zero point, a further warp for each 64 rows sums A as it passes.
 *
 * With PARTS = 2 each float32 comes as a TF32 value and a remainder, and three products stand for one.
 *
 * Compile time: TILE_M, TILE_N, RING_DEPTH, PARTS, PROMOTES_SUMS, TRADES_REGISTERS, STAGING_ROW_BYTES, and
 *               those of hopper.cl.
 * Run time:     the rows of all batches of A lie a fixed multiple of 16 bytes apart; B is in tensor-core
 *               tiles; the scratch buffer holds a tensor map for each work-group.
 * Edges:        the tensor map gives zeros past K, and strips of B clamp to the last. */

#define MULTIPLIERS (TILE_M / 64)
#define FEEDER (MULTIPLIERS * 128)
#define SUMMING_WARPS (ROW_SUMS_FUSED ? TILE_M / 64 : 0)
#define A_BYTES (TILE_M * STEP_BYTES)
#define B_BYTES (TILE_N * STEP_BYTES)
#define BUFFER_BYTES (PARTS * (A_BYTES + B_BYTES))
#define SUM_COUNT (TILE_N / 2)
#if PROMOTES_SUMS
#define MULTIPLIER_REGISTERS 232
#define FEEDER_REGISTERS 40
#else
#define MULTIPLIER_REGISTERS 224
#define FEEDER_REGISTERS 56
#endif

/* Offsets in local memory, from a base aligned as the swizzle needs. */
#define ROW_SUMS_AT (RING_DEPTH * BUFFER_BYTES)
#define STAGING_AT (ROW_SUMS_AT + 2 * TILE_M * 4)
#define WARP_STAGING_BYTES (16 * STAGING_ROW_BYTES + 96) /* with the shifts of staged_row() */
#define DRAFT_AT (STAGING_AT + TILE_M / 16 * WARP_STAGING_BYTES)
#define BARRIERS_AT (DRAFT_AT + TENSOR_MAP_BYTES)
#define LOCAL_BYTES (BARRIERS_AT + BARRIERS_BYTES)

INLINE uint buffer_address(ring at) { return at.base + at.buffer * BUFFER_BYTES; }

INLINE void feed_tile(ring *at, global const char *a_map, int a_row, global const B_T *b,
                      const matmul_params p, tile_place place)
{
    global const char *strips[TILE_N / STRIP_LINES];
    UNROLLED
    for (int i = 0; i < TILE_N / STRIP_LINES; i++) {
        const int strip = min(place.column * (TILE_N / STRIP_LINES) + i, (p.n - 1) / STRIP_LINES);
        strips[i] = (global const char *)(b + strip * p.b.strip_stride);
    }
    NOT_UNROLLED
    for (int step = steps_to(place.k_begin); step < steps_to(place.k_end); step++, advance(at)) {
        barrier_wait(drained(*at), at->lap ^ 1);
        barrier_expect(filled(*at), BUFFER_BYTES);
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            const int block = step * PARTS + part;
            const uint a_tile = buffer_address(*at) + part * (A_BYTES + B_BYTES), b_tile = a_tile + A_BYTES;
            UNROLLED
            for (int i = 0; i < TILE_N / STRIP_LINES; i++)
                copy_bulk(b_tile + i * BLOCK_BYTES, strips[i] + (long)block * BLOCK_BYTES, BLOCK_BYTES,
                          filled(*at));
            copy_box(a_tile, a_map, block * STEP_BYTES, a_row, filled(*at));
        }
    }
}

INLINE ulong a_descriptor(ring at, int part)
{
    const uint multiplier = get_local_id(0) / 128;
    return tile_descriptor(buffer_address(at) + part * (A_BYTES + B_BYTES) + multiplier * 64 * STEP_BYTES);
}
INLINE ulong b_descriptor(ring at, int part)
{
    return tile_descriptor(buffer_address(at) + part * (A_BYTES + B_BYTES) + A_BYTES);
}

INLINE void multiply_step(SUM_T sums[WGMMA_N / 2], ulong a, ulong b, bool adds)
{
    UNROLLED
    for (int quarter = 0; quarter < 4; quarter++)
        wgmma(sums, a + 2 * quarter, b + 2 * quarter, adds || quarter);
}

INLINE void release(uint drained_barrier)
{
    if (get_local_id(0) % 128 == 0) barrier_arrive(drained_barrier);
}

#if !PROMOTES_SUMS
/* One step is always in flight, so a buffer is released a step late. */
INLINE void multiply_tile(ring *at, int steps, SUM_T sums[SUM_COUNT])
{
    uint previous = 0;
    NOT_UNROLLED
    for (int step = 0; step < steps; step++, advance(at)) {
        barrier_wait(filled(*at), at->lap);
        wgmma_begin();
        multiply_step(sums, a_descriptor(*at, 0), b_descriptor(*at, 0), step > 0);
        wgmma_commit();
        WGMMA_WAIT(1);
        if (step > 0) release(previous);
        previous = drained(*at);
    }
    WGMMA_WAIT(0);
    release(previous);
    SETTLE(sums, SUM_COUNT);
}
#else
/* Tensor cores truncate as they add, an error that grows in step with K. So each step is summed on its own,
 * small products first, and joins the total by an ordinary addition, which rounds. That takes registers, so
 * it goes WGMMA_N columns at a time. */
INLINE void multiply_tile(ring *at, int steps, SUM_T sums[SUM_COUNT])
{
    SUM_T step_sums[WGMMA_N / 2];
    UNROLLED
    for (int i = 0; i < SUM_COUNT; i++) sums[i] = 0;
    NOT_UNROLLED
    for (int step = 0; step < steps; step++, advance(at)) {
        barrier_wait(filled(*at), at->lap);
        UNROLLED
        for (int column = 0; column < TILE_N; column += WGMMA_N) {
            const ulong b = b_descriptor(*at, 0) + column * STEP_BYTES / 16;
            wgmma_begin();
            if (PARTS == 2) {
                multiply_step(step_sums, a_descriptor(*at, 1), b, false);
                multiply_step(step_sums, a_descriptor(*at, 0), b_descriptor(*at, 1), true);
            }
            multiply_step(step_sums, a_descriptor(*at, 0), b, PARTS == 2);
            wgmma_commit();
            WGMMA_WAIT(0);
            if (column + WGMMA_N == TILE_N) release(drained(*at));
            SETTLE(step_sums, WGMMA_N / 2);
            UNROLLED
            for (int i = 0; i < WGMMA_N / 2; i++) sums[column / 2 + i] += step_sums[i];
            SETTLE((sums + column / 2), WGMMA_N / 2);
        }
    }
}
#endif

/* Adds up this work-item's two rows of A over a tile's steps. Lanes start at different chunks of their rows,
 * which keeps them in different banks, and in a sum the swizzle does not matter. */
INLINE uint2 sum_rows(ring *at, int steps, local const uint *memory, uint first_row)
{
    uint sums[2] = {0, 0};
    NOT_UNROLLED
    for (int step = 0; step < steps; step++, advance(at)) {
        local const uint4 *chunks = (local const uint4 *)(memory + at->buffer * BUFFER_BYTES / 4);
        barrier_wait(filled(*at), at->lap);
        UNROLLED
        for (uint i = 0; i < 16; i++)
            sums[i % 2] = add_bytes(
                sums[i % 2], chunks[(first_row + i % 2 * 32) * 8 + (first_row + i / 2) % 8], (A_T)-1 < 0);
        sync_warp();
        if (get_local_id(0) % 32 == 0) barrier_arrive(drained(*at));
    }
    return (uint2)(sums[0], sums[1]);
}

/* Row sums change hands at a barrier after each tile, in two buffers that take turns. */
#define ROW_SUMS(turn) (memory + ROW_SUMS_AT / 4 + (turn)*TILE_M)
#define HAND_OVER_ROW_SUMS() SYNC_ITEMS(FEEDER + 32 * SUMMING_WARPS)

KERNEL multiply_wgmma(MATMUL_ARGUMENTS)
{
    local uint memory[LOCAL_BYTES / 4] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    const uint item = get_local_id(0), warp = item / 32, lane = item % 32;
    global char *a_map = TENSOR_MAP();
    ring at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};

    if (warp == FEEDER / 32) {
        const uint row_bytes = PARTS == 1 ? p.k * sizeof(A_T) : steps_to(p.k) * PARTS * STEP_BYTES;
        const reader a = reader_open(p, a_buffer, 0);
        write_tensor_map(a_map, memory + DRAFT_AT / 4, reader_origin(&a), row_bytes, p.a_total_rows,
                         p.a.line_stride * sizeof(A_T), TILE_M);
    } else if (item < RING_DEPTH) {
        open_ring(at, 1, MULTIPLIERS + SUMMING_WARPS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (item < FEEDER) {
        if (TRADES_REGISTERS) SET_REGISTERS(inc, MULTIPLIER_REGISTERS);
        SUM_T sums[SUM_COUNT];
        FOR_EACH_TILE (tile, turn) {
            const tile_place place = place_tile(p, tile);
            const epilogue ep = EPILOGUE_OPEN(place, BATCH_OFFSETS(place.batch));
            if (warp == 0) prefetch_columns(&ep, place.column * TILE_N, TILE_N);
            multiply_tile(&at, steps_to(place.k_end - place.k_begin), sums);
            uint2 row_sums = 0;
            if (ROW_SUMS_FUSED) {
                HAND_OVER_ROW_SUMS();
                row_sums =
                    (uint2)(ROW_SUMS(turn)[16 * warp + lane / 4], ROW_SUMS(turn)[16 * warp + lane / 4 + 8]);
            }
            store_fragments(&ep, place.row * TILE_M + 16 * warp, place.column * TILE_N, 1, TILE_N / 32, sums,
                            row_sums, memory + (STAGING_AT + warp * WARP_STAGING_BYTES) / 4);
        }
        wait_for_staging();
    } else {
        if (TRADES_REGISTERS) SET_REGISTERS(dec, FEEDER_REGISTERS);
        const uint summing_warp = warp - FEEDER / 32 - 1;
        if (item == FEEDER) {
            FOR_EACH_TILE (tile, turn) {
                const tile_place place = place_tile(p, tile);
                const batch_offsets offsets = BATCH_OFFSETS(place.batch);
                const reader a = READER_OPEN(offsets);
                feed_tile(&at, a_map, reader_row_number(&a, place.row * TILE_M), OPERAND_B(offsets), p,
                          place);
            }
        } else if (summing_warp < SUMMING_WARPS) {
            const uint row = 64 * summing_warp + lane;
            FOR_EACH_TILE (tile, turn) {
                const uint2 row_sums = sum_rows(&at, steps_to(p.k), memory, row);
                ROW_SUMS(turn)[row] = row_sums.x, ROW_SUMS(turn)[row + 32] = row_sums.y;
                HAND_OVER_ROW_SUMS();
            }
        }
    }
}
