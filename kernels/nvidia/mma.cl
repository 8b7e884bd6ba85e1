/* Tensor cores through mma.sync, for compute capability 8.0 and later. A work-group computes TILE_M x TILE_N
 * results, while cp.async keeps all but one of the pipeline's stages on their way into local memory.
 * mma_chunks.cl or mma_fp64.cl copies and multiplies them.
 *
 * Compile time: PIPELINE_STAGES, IS_FP64, and those of the files that it includes. */

#include "nvidia/mma_tile.cl"
#if IS_FP64
#include "nvidia/mma_fp64.cl"
#else
#include "nvidia/mma_chunks.cl"
#endif

KERNEL multiply_mma(MATMUL_ARGUMENTS)
{
    local uint4 memory[PIPELINE_STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
    require_ptx_7_5();
    const uint stages = LOCAL_ADDRESS(memory), warp = get_local_id(0) / 32;
    const int warp_row = warp / WARPS_N * WARP_ROWS, warp_column = warp % WARPS_N * WARP_COLUMNS;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const copier from = COPIER_OPEN(place, offsets);
    const int steps = (place.k_end - place.k_begin + STEP_K - 1) / STEP_K;

    UNROLLED
    for (int step = 0; step < PIPELINE_STAGES - 1; step++) {
        if (step < steps)
            copy_step(&from, p, step, stages + step * STAGE_BYTES, stages + step * STAGE_BYTES + A_BYTES);
        commit_copies();
    }
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const int first_column = place.column * TILE_N + warp_column;
    prefetch_columns(&ep, first_column, WARP_COLUMNS);

    ACC_T acc[ACC_COUNT] = {0};
    uint current = 0, vacant = PIPELINE_STAGES - 1;
    NOT_UNROLLED
    for (int step = 0; step < steps; step++) {
        WAIT_FOR_COPIES(PIPELINE_STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint a = stages + current * STAGE_BYTES + warp_row * STEP_BYTES;
        const uint b = stages + current * STAGE_BYTES + A_BYTES + warp_column * STEP_BYTES;
        /* The tensor cores get work before the copies are issued. */
        multiply_quarter(acc, a, b, 0);
        if (step + PIPELINE_STAGES - 1 < steps)
            copy_step(&from, p, step + PIPELINE_STAGES - 1, stages + vacant * STAGE_BYTES,
                      stages + vacant * STAGE_BYTES + A_BYTES);
        commit_copies();
        UNROLLED
        for (int quarter = 1; quarter < 4; quarter++) multiply_quarter(acc, a, b, quarter);
        vacant = current;
        current = current == PIPELINE_STAGES - 1 ? 0 : current + 1;
    }

    store_accumulators(&ep, place.row * TILE_M + warp_row, first_column, acc);
}
