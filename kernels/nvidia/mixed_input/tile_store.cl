/* From the accumulators of mixed_input.cl to the sink. */
#pragma once

#include "nvidia/mixed_input/tile_products.cl"
#include "operand/output.cl"

/* The slices' accumulators are added in local memory, whose pitch keeps rows in different banks. */
#define PARTIALS_PITCH (TILE_N + 4)
#define PARTIALS_BYTES (K_SLICES > 1 ? K_SLICES * TILE_M * PARTIALS_PITCH * 4 : 0)

/* A lane's columns in the row of accumulator i, which is one of a fragment's first column. */
INLINE acc_vec acc_across(const ACC_T acc[FRAGMENTS][ACC_COUNT], int i)
{
    return (acc_vec)(acc[0][i], acc[0][i + 2], acc[FRAGMENTS - 1][i], acc[FRAGMENTS - 1][i + 2]);
}

#if K_SLICES == 1
INLINE void store_panel(const epilogue *ep, const ACC_T acc[FRAGMENTS][ACC_COUNT], tile_place place)
{
    const epilogue_columns columns =
        epilogue_load_columns(ep, place.column * TILE_N + own_panel() * WEIGHT_PANEL + own_column() / 4 * 4);
    const uint is_right = own_column() % 4 / 2, partner = get_local_id(0) % 32 ^ 4;
    /* All are loaded before any result is stored, so that their waits overlap. */
    epilogue_row rows[ACC_COUNT / 4][FRAGMENTS];
    UNROLLED
    for (int i = 0; i < ACC_COUNT / 4 * FRAGMENTS; i++)
        rows[i / FRAGMENTS][i % FRAGMENTS] = epilogue_load_row(
            ep, place.row * TILE_M + row_of_acc(i / FRAGMENTS * 4) + is_right + i % FRAGMENTS, 0);
    UNROLLED
    for (int i = 0; i < ACC_COUNT; i += 4) {
        acc_vec upper = acc_across(acc, i), lower = acc_across(acc, i + 1);
        if (FRAGMENTS == 1) {
            /* Lanes with adjacent columns trade rows, so that each has four columns of one. */
            const uint2 given = as_uint2(is_right ? upper.lo : lower.lo);
            const VECTOR(ACC_T, 2) taken =
                AS(ACC_T, 2)((uint2)(from_lane(given.x, partner), from_lane(given.y, partner)));
            upper = is_right ? (acc_vec)(taken, lower.lo) : (acc_vec)(upper.lo, taken);
        }
        UNROLLED
        for (int r = 0; r < FRAGMENTS; r++) output_store(ep, &rows[i / 4][r], &columns, r ? lower : upper);
    }
}

/* No layer that comes here has an integer bias. */
INLINE void store_tile(const epilogue *ep, const ACC_T acc[FRAGMENTS][ACC_COUNT], local ACC_T *partials,
                       tile_place place)
{
    const epilogue unguarded = epilogue_without_guards(*ep);
    if (epilogue_is_simple(ep, place.column * TILE_N + TILE_N))
        store_panel(&unguarded, acc, place);
    else
        store_panel(ep, acc, place);
}
#else
INLINE void store_tile(const epilogue *ep, const ACC_T acc[FRAGMENTS][ACC_COUNT], local ACC_T *partials,
                       tile_place place)
{
    const uint item = get_local_id(0), column = item % (TILE_N / 4) * 4;
    const epilogue_columns columns = epilogue_load_columns(ep, place.column * TILE_N + column);
    local ACC_T *own = partials + item / (32 * SLICE_WARPS) * TILE_M * PARTIALS_PITCH +
                       own_panel() * WEIGHT_PANEL + own_column();
    SYNC_ITEMS(CONSUMERS);
    UNROLLED
    for (int i = 0; i < ACC_COUNT; i += i % 2 ? 3 : 1)
        if (FRAGMENTS == 2)
            *(local acc_vec *)(own + row_of_acc(i) * PARTIALS_PITCH) = acc_across(acc, i);
        else
            *(local VECTOR(ACC_T, 2) *)(own + row_of_acc(i) * PARTIALS_PITCH) = acc_across(acc, i).lo;
    SYNC_ITEMS(CONSUMERS);
#pragma unroll 2
    for (uint r = item / (TILE_N / 4); r < TILE_M; r += CONSUMERS / (TILE_N / 4)) {
        acc_vec total = 0;
        UNROLLED
        for (int s = 0; s < K_SLICES; s++)
            total += *(local acc_vec *)(partials + (s * TILE_M + r) * PARTIALS_PITCH + column);
        const epilogue_row row = epilogue_load_row(ep, place.row * TILE_M + r, 0);
        output_store(ep, &row, &columns, total);
    }
}
#endif
