/* From a tensor core's sums to the epilogue.
 *
 * A warp holds 16 rows. A lane has, for rows lane / 4 and lane / 4 + 8, two sums of every 8 columns: 16 sums
 * for each *group* of 32 columns. */

/* The run of a group that starts at column lane % 4 * 8, in the upper or the lower row; see layout.cl. */
INLINE sum_run fragment_run(const SUM_T *sums, int lower)
{
    const SUM_T *s = sums + 2 * lower;
    return (sum_run)(s[0], s[1], s[4], s[5], s[8], s[9], s[12], s[13]);
}

INLINE void prefetch_line(global const void *address)
{
    __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* Starts to fetch what the epilogue will load for these columns, so that it need not wait for it. */
INLINE void prefetch_columns(const epilogue *ep, int first, int count)
{
    const int column = first + get_local_id(0) % 32 * 8;
    if (column >= min(first + count, ep->n)) return;
    if (C_TERM == TERM_PER_COLUMN) prefetch_line(ep->c + column * ep->e.c_column_stride);
    if (A_ZERO_TERM) prefetch_line(ep->column_sums + column);
    if (B_ZERO_TERM >= TERM_PER_COLUMN) prefetch_line(column_ints(ep, ep->e.b_zero_points_at) + column);
    UNROLLED
    for (int v = 0; STAGE_TERM >= TERM_PER_COLUMN && v < STAGE_VALUES; v++)
        prefetch_line(column_ints(ep, ep->e.stage_values_at[v]) + column);
}

/* Whether the warp may store up to 256 columns without guards. */
INLINE bool needs_no_guards(const epilogue *ep, int first, int count)
{
    const bool rows_are_aligned = IS_ALIGNED((size_t)ep->dst | ep->e.dst_row_stride * sizeof(DST_T), 16);
    if (!epilogue_is_simple(ep, first + count) || !rows_are_aligned) return false;
#if C_TERM && !C_IS_REAL
    const uint8 magnitudes = abs(READ_ALIGNED(int, 8, ep->c + first + get_local_id(0) % 32 * 8 % count));
    const uint4 four = max(magnitudes.lo, magnitudes.hi);
    uint largest = max(max(four.x, four.y), max(four.z, four.w));
    __asm__ volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(largest));
    return largest <= ep->e.max_safe_bias;
#else
    return true;
#endif
}

/* Stores one group. `place` counts the groups that are staged already, and `is_last` sends them on. */
INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column,
                        const SUM_T sums[16], local uint *staging, int place, bool is_last);

#if STAGING_ROW_BYTES
/* staging.cl has that function. */
#define STAGED_GROUPS (STAGING_ROW_BYTES / 32 / (int)sizeof(DST_T))
#else
#define STAGED_GROUPS 1

INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column,
                        const SUM_T sums[16], local uint *staging, int place, bool is_last)
{
    const epilogue_columns columns = epilogue_load_columns(ep, first_column + get_local_id(0) % 4 * 8);
    sink_store(ep, &rows[0], &columns, fragment_run(sums, 0));
    sink_store(ep, &rows[1], &columns, fragment_run(sums, 1));
}
#endif

INLINE void load_fragment_rows(const epilogue *ep, int first_row, uint2 row_sums, epilogue_row rows[2])
{
    const int row = first_row + get_local_id(0) % 32 / 4;
    rows[0] = epilogue_load_row(ep, row, row_sums.x);
    rows[1] = epilogue_load_row(ep, row + 8, row_sums.y);
}

/* Stores `bands` times 16 rows by `groups` groups. row_sums is read only under ROW_SUMS_FUSED, with one band.
 *
 * The usual tile takes straight-line code without guards. Any other takes a loop, because that code with
 * its guards, once for each group, would outgrow the instruction cache. */
INLINE void store_fragments(const epilogue *ep, int first_row, int first_column, int bands, int groups,
                            const SUM_T *sums, uint2 row_sums, local uint *staging)
{
    epilogue_row rows[2];
    if (needs_no_guards(ep, first_column, 32 * groups)) {
        const epilogue unguarded = epilogue_without_guards(*ep);
        UNROLLED
        for (int band = 0; band < bands; band++) {
            load_fragment_rows(ep, first_row + 16 * band, row_sums, rows);
            UNROLLED
            for (int group = 0; group < groups; group++)
                store_group(&unguarded, rows, first_column + 32 * group, sums + 16 * (band * groups + group),
                            staging, group % STAGED_GROUPS,
                            (group + 1) % STAGED_GROUPS == 0 || group + 1 == groups);
        }
        return;
    }
    NOT_UNROLLED
    for (int turn = 0; turn < bands * groups; turn++) {
        /* Registers cannot be indexed at run time. */
        SUM_T chosen[16];
        UNROLLED
        for (int i = 0; i < 16 * bands * groups; i++)
            if (i < 16 || i / 16 == turn) chosen[i % 16] = sums[i];
        if (turn % groups == 0) load_fragment_rows(ep, first_row + turn / groups * 16, row_sums, rows);
        store_group(ep, rows, first_column + turn % groups * 32, chosen, staging, 0, true);
    }
}
