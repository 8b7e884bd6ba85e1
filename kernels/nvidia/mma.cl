/* Tensor cores through mma.sync, for compute capability 8.0 and later. A work-group computes
 * TILE_M x TILE_N results, while cp.async keeps RING_DEPTH - 1 steps of both
 * operands on their way into local memory. mma_chunks.cl or mma_fp64.cl copies and multiplies them.
 *
 * Compile time: TILE_M, TILE_N; WARP_ROWS and WARP_COLUMNS, a warp's part of them; RING_DEPTH; and those of
 *               ptx.cl. */

#define WARPS_N (TILE_N / WARP_COLUMNS)
#define SUM_COUNT (WARP_ROWS * WARP_COLUMNS / 32)
#define A_BYTES (TILE_M * STEP_BYTES)
#define BUFFER_BYTES ((TILE_M + TILE_N) * STEP_BYTES)

INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column,
                        const SUM_T sums[16])
{
    UNROLLED
    for (int run = 0; run < GROUP_RUNS; run++) {
        const epilogue_columns columns = epilogue_load_columns(ep, first_column + run_column(run));
        sink_store(ep, &rows[0], &columns, fragment_run(sums + 4 * run, 0));
        sink_store(ep, &rows[1], &columns, fragment_run(sums + 4 * run, 1));
    }
}

INLINE void store_sums(const epilogue *ep, int first_row, int first_column, const SUM_T sums[SUM_COUNT])
{
    const int groups = WARP_COLUMNS / 32;
    epilogue_row rows[2];
    if (is_regular(ep, first_column + WARP_COLUMNS) && bias_is_safe(ep, first_column, WARP_COLUMNS)) {
        const epilogue unguarded = epilogue_without_guards(*ep);
        UNROLLED
        for (int turn = 0; turn < SUM_COUNT / 16; turn++) {
            if (turn % groups == 0) load_fragment_rows(ep, first_row + turn / groups * 16, 0, rows);
            store_group(&unguarded, rows, first_column + turn % groups * 32, sums + 16 * turn);
        }
        return;
    }
    NOT_UNROLLED
    for (int turn = 0; turn < SUM_COUNT / 16; turn++) {
        SUM_T chosen[16];
        choose_group(chosen, sums, SUM_COUNT / 16, turn);
        if (turn % groups == 0) load_fragment_rows(ep, first_row + turn / groups * 16, 0, rows);
        store_group(ep, rows, first_column + turn % groups * 32, chosen);
    }
}

#ifdef RING_DEPTH /* which turing.cl lacks */
KERNEL multiply_mma(MATMUL_ARGUMENTS)
{
    local uint4 memory[RING_DEPTH * BUFFER_BYTES / 16] __attribute__((aligned(128)));
    require_ptx_7_5();
    const uint ring = LOCAL_ADDRESS(memory), warp = get_local_id(0) / 32;
    const int warp_row = warp / WARPS_N * WARP_ROWS, warp_column = warp % WARPS_N * WARP_COLUMNS;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const copier from = COPIER_OPEN(place, offsets);
    const int steps = (place.k_end - place.k_begin + STEP_TERMS - 1) / STEP_TERMS;

    UNROLLED
    for (int step = 0; step < RING_DEPTH - 1; step++) {
        if (step < steps)
            copy_step(&from, p, step, ring + step * BUFFER_BYTES, ring + step * BUFFER_BYTES + A_BYTES);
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
            copy_step(&from, p, step + RING_DEPTH - 1, ring + vacant * BUFFER_BYTES,
                      ring + vacant * BUFFER_BYTES + A_BYTES);
        commit_copies();
        UNROLLED
        for (int quarter = 1; quarter < 4; quarter++) multiply_quarter(sums, a, b, quarter);
        vacant = current;
        current = current == RING_DEPTH - 1 ? 0 : current + 1;
    }

    store_sums(&ep, place.row * TILE_M + warp_row, first_column, sums);
}
#endif
