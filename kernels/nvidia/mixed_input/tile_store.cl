/* From the sums of mixed_input.cl to the sink. */

/* The slices' sums are added in local memory, whose pitch keeps rows in different banks. */
#define SHARE_PITCH (TILE_N + 4)
#define SHARES_BYTES (SLICES > 1 ? SLICES * TILE_M * SHARE_PITCH * 4 : 0)

/* A lane's columns in the row of sum i, which is one of a fragment's first column. */
INLINE sum_run sums_across(const SUM_T sums[FRAGMENTS][SUM_COUNT], int i)
{
    return (sum_run)(sums[0][i], sums[0][i + 2], sums[FRAGMENTS - 1][i], sums[FRAGMENTS - 1][i + 2]);
}

#if SLICES == 1
INLINE void store_panel(const epilogue *ep, const SUM_T sums[FRAGMENTS][SUM_COUNT], tile_place place)
{
    const epilogue_columns columns =
        epilogue_load_columns(ep, place.column * TILE_N + own_panel() * WEIGHT_PANEL + own_column() / 4 * 4);
    const uint is_right = own_column() % 4 / 2, partner = get_local_id(0) % 32 ^ 4;
    /* All are loaded before any result is stored, so that their waits overlap. */
    epilogue_row rows[SUM_COUNT / 4][FRAGMENTS];
    UNROLLED
    for (int i = 0; i < SUM_COUNT / 4 * FRAGMENTS; i++)
        rows[i / FRAGMENTS][i % FRAGMENTS] = epilogue_load_row(
            ep, place.row * TILE_M + row_of_sum(i / FRAGMENTS * 4) + is_right + i % FRAGMENTS, 0);
    UNROLLED
    for (int i = 0; i < SUM_COUNT; i += 4) {
        sum_run upper = sums_across(sums, i), lower = sums_across(sums, i + 1);
        if (FRAGMENTS == 1) {
            /* Lanes with adjacent columns trade rows, so that each has four columns of one. */
            const uint2 given = as_uint2(is_right ? upper.lo : lower.lo);
            const VECTOR(SUM_T, 2) taken =
                AS(SUM_T, 2)((uint2)(from_lane(given.x, partner), from_lane(given.y, partner)));
            upper = is_right ? (sum_run)(taken, lower.lo) : (sum_run)(upper.lo, taken);
        }
        UNROLLED
        for (int r = 0; r < FRAGMENTS; r++) sink_store(ep, &rows[i / 4][r], &columns, r ? lower : upper);
    }
}

/* No layer that comes here has an integer bias. */
INLINE void store_tile(const epilogue *ep, const SUM_T sums[FRAGMENTS][SUM_COUNT], local SUM_T *shares,
                       tile_place place)
{
    const epilogue unguarded = epilogue_without_guards(*ep);
    if (epilogue_is_simple(ep, place.column * TILE_N + TILE_N))
        store_panel(&unguarded, sums, place);
    else
        store_panel(ep, sums, place);
}
#else
INLINE void store_tile(const epilogue *ep, const SUM_T sums[FRAGMENTS][SUM_COUNT], local SUM_T *shares,
                       tile_place place)
{
    const uint item = get_local_id(0), column = item % (TILE_N / 4) * 4;
    const epilogue_columns columns = epilogue_load_columns(ep, place.column * TILE_N + column);
    local SUM_T *own =
        shares + item / (32 * SLICE_WARPS) * TILE_M * SHARE_PITCH + own_panel() * WEIGHT_PANEL + own_column();
    SYNC_ITEMS(MULTIPLIERS);
    UNROLLED
    for (int i = 0; i < SUM_COUNT; i += i % 2 ? 3 : 1)
        if (FRAGMENTS == 2)
            *(local sum_run *)(own + row_of_sum(i) * SHARE_PITCH) = sums_across(sums, i);
        else
            *(local VECTOR(SUM_T, 2) *)(own + row_of_sum(i) * SHARE_PITCH) = sums_across(sums, i).lo;
    SYNC_ITEMS(MULTIPLIERS);
#pragma unroll 2
    for (uint r = item / (TILE_N / 4); r < TILE_M; r += MULTIPLIERS / (TILE_N / 4)) {
        sum_run total = 0;
        UNROLLED
        for (int s = 0; s < SLICES; s++)
            total += *(local sum_run *)(shares + (s * TILE_M + r) * SHARE_PITCH + column);
        const epilogue_row row = epilogue_load_row(ep, place.row * TILE_M + r, 0);
        sink_store(ep, &row, &columns, total);
    }
}
#endif
