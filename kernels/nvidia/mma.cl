/* Tensor cores through mma.sync, for compute capability 8.0 and later. A work-group computes
 * TILE_M x TILE_N results with WARPS_M x WARPS_N warps, while cp.async keeps RING_DEPTH - 1 steps of both
 * operands on their way into local memory.
 *
 * Compile time: TILE_M, TILE_N, WARPS_M, WARPS_N, RING_DEPTH, and those of ptx.cl.
 * Run time:     A has contiguous rows that start on 16 bytes; B is in tensor-core tiles.
 * Edges:        rows and strips clamp to the last, and A reads as zero past K. */

#define WARP_ROWS (TILE_M / WARPS_M)
#define WARP_COLUMNS (TILE_N / WARPS_N)
#define SUM_COUNT (WARP_ROWS * WARP_COLUMNS / 32)
#define A_BYTES (TILE_M * STEP_BYTES)
#define BUFFER_BYTES ((TILE_M + TILE_N) * STEP_BYTES)
/* Eight work-items copy a line, so this many lines are copied at once. */
#define COPY_LINES (GROUP_SIZE / 8)

typedef struct {
    global const char *a[TILE_M / COPY_LINES], *b[TILE_N / STRIP_LINES];
    int a_bytes_left; /* from this work-item's chunk to the end of the row */
} copier;

INLINE copier open_copier(const reader a, global const B_T *b, const matmul_params p, tile_place place)
{
    const int line = get_local_id(0) / 8, chunk = get_local_id(0) % 8;
    copier from;
    UNROLLED
    for (int i = 0; i < TILE_M / COPY_LINES; i++) {
        const int row = place.row * TILE_M + line + i * COPY_LINES;
        from.a[i] = (global const char *)(reader_row(&a, row) + place.k_begin) + chunk * 16;
    }
    UNROLLED
    for (int i = 0; i < TILE_N / STRIP_LINES; i++) {
        const int strip = min(place.column * (TILE_N / STRIP_LINES) + i, (p.n - 1) / STRIP_LINES);
        from.b[i] = (global const char *)(b + strip * p.b.strip_stride + (long)place.k_begin * STRIP_LINES) +
                    get_local_id(0) * 16;
    }
    from.a_bytes_left = (p.k - place.k_begin) * (int)sizeof(A_T) - chunk * 16;
    return from;
}

INLINE void copy_step(const copier *from, int step, uint buffer)
{
    const uint item = get_local_id(0), a_bytes = clamp(from->a_bytes_left - step * STEP_BYTES, 0, 16);
    UNROLLED
    for (int i = 0; i < TILE_M / COPY_LINES; i++)
        copy_async(buffer + swizzled(item / 8, item % 8) + i * COPY_LINES * STEP_BYTES,
                   from->a[i] + step * STEP_BYTES, a_bytes);
    UNROLLED
    for (int byte = 0; byte < TILE_N * STEP_BYTES; byte += GROUP_SIZE * 16)
        copy_async(buffer + A_BYTES + byte + item * 16,
                   from->b[byte / BLOCK_BYTES] + (long)step * BLOCK_BYTES + byte % BLOCK_BYTES, 16);
}

/* Multiplies the `quarter`-th 32 bytes of a step. a and b are this warp's lines in local memory. */
INLINE void multiply_quarter(SUM_T sums[SUM_COUNT], uint a, uint b, int quarter)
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
            mma(sums + i * WARP_COLUMNS / 2 + 8 * j, a_fragment, b_fragments[j].lo);
            mma(sums + i * WARP_COLUMNS / 2 + 8 * j + 4, a_fragment, b_fragments[j].hi);
        }
    }
}

KERNEL multiply_mma(MATMUL_ARGUMENTS)
{
    local uint4 memory[RING_DEPTH * BUFFER_BYTES / 16] __attribute__((aligned(128)));
    const uint ring = LOCAL_ADDRESS(memory), warp = get_local_id(0) / 32;
    const int warp_row = warp / WARPS_N * WARP_ROWS, warp_column = warp % WARPS_N * WARP_COLUMNS;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const copier from = open_copier(READER_OPEN(offsets), OPERAND_B(offsets), p, place);
    const int steps = (place.k_end - place.k_begin + STEP_TERMS - 1) / STEP_TERMS;

    UNROLLED
    for (int step = 0; step < RING_DEPTH - 1; step++) {
        if (step < steps) copy_step(&from, step, ring + step * BUFFER_BYTES);
        commit_copies();
    }
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const int first_column = place.column * TILE_N + warp_column;
    prefetch_columns(&ep, first_column, WARP_COLUMNS);

    SUM_T sums[SUM_COUNT] = {0};
    uint current = 0, vacant = RING_DEPTH - 1;
    NOT_UNROLLED
    for (int step = 0; step < steps; step++) {
        WAIT_FOR_COPIES(RING_DEPTH - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint a = ring + current * BUFFER_BYTES + warp_row * STEP_BYTES;
        const uint b = ring + current * BUFFER_BYTES + A_BYTES + warp_column * STEP_BYTES;
        /* The tensor cores get work before the copies are issued. */
        multiply_quarter(sums, a, b, 0);
        if (step + RING_DEPTH - 1 < steps)
            copy_step(&from, step + RING_DEPTH - 1, ring + vacant * BUFFER_BYTES);
        commit_copies();
        UNROLLED
        for (int quarter = 1; quarter < 4; quarter++) multiply_quarter(sums, a, b, quarter);
        vacant = current;
        current = current == RING_DEPTH - 1 ? 0 : current + 1;
    }

    store_fragments(&ep, place.row * TILE_M + warp_row, first_column, WARP_ROWS / 16, WARP_COLUMNS / 32, sums,
                    0, 0);
}
