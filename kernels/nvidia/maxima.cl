/* From a warp's accumulators to the sink of a search, which keeps one score in CHUNK_COLUMNS. So little is
 * written that it needs no staging.
 *
 * Compile time: those of tma_store.cl and output.cl.
 * Run time:     the rows of dst are aligned, and padded to whole tiles of 256 columns. */
#pragma once

#include "nvidia/tma_store.cl"

/* Columns past the edge repeat the last vector, in chunks that mean nothing. So the loads need no
 * branches. */
INLINE epilogue_columns load_group_columns(const epilogue *ep, int column)
{
    const epilogue unguarded = epilogue_without_guards(*ep);
    return epilogue_load_columns(&unguarded, min(column, (ep->n - 1) & -EPILOGUE_WIDTH));
}

#if CHUNK_COLUMNS > EPILOGUE_WIDTH
#define HALF_GROUPS ((ROW_GROUPS + 1) / 2)

/* Two lanes that both have `a` and `b` end up with the best `a` in the one, and the best `b` in the other. */
INLINE summary trade(summary a, summary b, int bit)
{
    const bool keeps_b = get_local_id(0) & bit;
    return join_with_partner(keeps_b ? b : a, keeps_b ? a : b, bit);
}

/* Each of the four lanes that share two rows is left with half the chunks of one row. */
INLINE void store_slab(const epilogue *ep, const epilogue_row rows[2], int first_column, const ACC_T *acc)
{
    summary best[2 * HALF_GROUPS] = {0};
    UNROLLED
    for (int group = 0; group < ROW_GROUPS; group++) {
        epilogue_columns columns = load_group_columns(ep, first_column + 32 * group + vector_column(0));
        columns.first = vector_column(0);
        best[group] = trade(summarize(ep, &rows[0], &columns, fragment_vector(acc + 16 * group, 0)),
                            summarize(ep, &rows[1], &columns, fragment_vector(acc + 16 * group, 1)), 1);
    }
    UNROLLED
    for (int i = 0; i < HALF_GROUPS; i++) best[i] = trade(best[i], best[HALF_GROUPS + i], 2);

    const int row = rows[0].index + get_local_id(0) % 2 * 8;
    const int first = get_local_id(0) / 2 % 2 * HALF_GROUPS;
    const uint chunk = (uint)first_column / CHUNK_COLUMNS + first;
    if (row >= ep->m) return;
#if ROW_GROUPS == 8 || ROW_GROUPS == 4
    UNROLLED
    for (int matrix = 0; matrix <= HAS_RUNNERS_UP; matrix++) {
        float words[4];
        UNROLLED
        for (int i = 0; i < HALF_GROUPS; i++) words[i] = matrix ? as_float(best[i].runner_up) : best[i].best;
        global float *dst = ep->dst + (matrix * ep->m + row) * ep->e.dst_row_stride + chunk;
        if (ROW_GROUPS == 8) WRITE_ALIGNED(float, 4, vload4(0, words), dst);
        if (ROW_GROUPS == 4) WRITE_ALIGNED(float, 2, vload2(0, words), dst);
    }
#else
    UNROLLED
    for (int i = 0; i < HALF_GROUPS; i++)
        if (first + i < ROW_GROUPS && first_column + 32 * (first + i) < ep->n)
            store_summary(ep, row, chunk + i, best[i]);
#endif
}
#else
INLINE void store_slab(const epilogue *ep, const epilogue_row rows[2], int first_column, const ACC_T *acc)
{
    UNROLLED
    for (int vec = 0; vec < ROW_GROUPS * GROUP_VECTORS; vec++) {
        const int column = first_column + vec / GROUP_VECTORS * 32 + vector_column(vec % GROUP_VECTORS);
        epilogue_columns columns = load_group_columns(ep, column);
        columns.first = column;
        UNROLLED
        for (int lower = 0; lower < 2; lower++)
            output_store(ep, &rows[lower], &columns, fragment_vector(acc + 2 * EPILOGUE_WIDTH * vec, lower));
    }
}
#endif

INLINE void store_maxima(const epilogue *ep, int first_row, int first_column, const ACC_T *acc,
                         local const uint *row_sums)
{
    UNROLLED
    for (int slab = 0; slab < SLABS; slab++) {
        epilogue_row rows[2];
        load_fragment_rows(ep, first_row + 64 * slab, row_sums + 64 * slab, rows);
        store_slab(ep, rows, first_column, acc + slab * 16 * ROW_GROUPS);
    }
}
