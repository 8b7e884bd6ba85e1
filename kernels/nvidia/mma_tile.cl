/* The tile of mma.cl and turing.cl: how warps share it, and how they store their accumulators.
 *
 * Compile time: TILE_M, TILE_N; WARP_ROWS and WARP_COLUMNS, a warp's part of them. */
#pragma once

#include "nvidia/fragments.cl"
#include "nvidia/ptx.cl"
#include "operand/output.cl"

#define WARPS_N (TILE_N / WARP_COLUMNS)
#define ACC_COUNT (WARP_ROWS * WARP_COLUMNS / 32)
#define A_BYTES (TILE_M * STEP_BYTES)
#define STAGE_BYTES ((TILE_M + TILE_N) * STEP_BYTES)

INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column, const ACC_T acc[16])
{
    UNROLLED
    for (int vec = 0; vec < GROUP_VECTORS; vec++) {
        const epilogue_columns columns = epilogue_load_columns(ep, first_column + vector_column(vec));
        output_store(ep, &rows[0], &columns, fragment_vector(acc + 4 * vec, 0));
        output_store(ep, &rows[1], &columns, fragment_vector(acc + 4 * vec, 1));
    }
}

INLINE void store_accumulators(const epilogue *ep, int first_row, int first_column,
                               const ACC_T acc[ACC_COUNT])
{
    const int groups = WARP_COLUMNS / 32;
    epilogue_row rows[2];
    if (is_regular(ep, first_column + WARP_COLUMNS) && bias_is_safe(ep, first_column, WARP_COLUMNS)) {
        const epilogue unguarded = epilogue_without_guards(*ep);
        UNROLLED
        for (int group = 0; group < ACC_COUNT / 16; group++) {
            if (group % groups == 0) load_fragment_rows(ep, first_row + group / groups * 16, 0, rows);
            store_group(&unguarded, rows, first_column + group % groups * 32, acc + 16 * group);
        }
        return;
    }
    NOT_UNROLLED
    for (int group = 0; group < ACC_COUNT / 16; group++) {
        ACC_T chosen[16];
        choose_group(chosen, acc, ACC_COUNT / 16, group);
        if (group % groups == 0) load_fragment_rows(ep, first_row + group / groups * 16, 0, rows);
        store_group(ep, rows, first_column + group % groups * 32, chosen);
    }
}
