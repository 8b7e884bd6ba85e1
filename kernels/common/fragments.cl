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
    if (B_ZERO_TERM == TERM_PER_COLUMN) prefetch_line(constant_ints(ep, ep->e.b_zero_points_at) + column);
    UNROLLED
    for (int v = 0; STAGE_TERM == TERM_PER_COLUMN && v < STAGE_VALUES; v++)
        prefetch_line(constant_ints(ep, ep->e.stage_values_at[v]) + column);
}

/* Whether the warp may store up to 256 columns without guards. */
INLINE bool needs_no_guards(const epilogue *ep, int first, int count)
{
    const bool rows_are_aligned = IS_ALIGNED((size_t)ep->dst | ep->e.dst_row_stride * sizeof(DST_T), 16);
    if (!epilogue_is_simple(ep, first + count) || !rows_are_aligned) return false;
#if STAGE >= STAGE_RAW && C_TERM
    const uint8 magnitudes = abs(READ_ALIGNED(int, 8, ep->c + first + get_local_id(0) % 32 * 8 % count));
    const uint4 four = max(magnitudes.lo, magnitudes.hi);
    uint largest = max(max(four.x, four.y), max(four.z, four.w));
    __asm__ volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(largest));
    return largest <= ep->e.harmless_bias;
#else
    return true;
#endif
}

#if STAGING_ROW_BYTES
/* Results pass through local memory, STAGING_ROW_BYTES of each of the warp's rows at a time. Whole rows of a
 * usual tile then leave by the copy engine, while the warp goes on; any others leave in coalesced stores. */
#define STAGED_GROUPS (STAGING_ROW_BYTES / 32 / (int)sizeof(DST_T))

/* Rows whose runs are stored together are shifted into different banks. */
INLINE local DST_T *staged_row(local uint *staging, uint row)
{
    const uint classes = sizeof(DST_T) == 1 ? 4 : 2, shift = sizeof(DST_T) == 4 ? 16 : 128 / classes;
    const uint byte =
        row % classes * (16 / classes * STAGING_ROW_BYTES + shift) + row / classes * STAGING_ROW_BYTES;
    return (local DST_T *)(staging + byte / 4);
}

/* The bytes of (low, high) that the four digits of `selector` name. */
INLINE uint pick_bytes(uint low, uint high, uint selector)
{
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

/* The low `bytes` of each even value, and after them those of the odd value that follows it. */
INLINE uint4 join_pairs(uint8 x, int bytes)
{
    const uint selector = bytes == 1 ? 0x40 : 0x5410;
    return (uint4)(pick_bytes(x.s0, x.s1, selector), pick_bytes(x.s2, x.s3, selector),
                   pick_bytes(x.s4, x.s5, selector), pick_bytes(x.s6, x.s7, selector));
}

/* In one instruction, whatever the words were made from. */
INLINE void store_local(local void *place, uint4 words)
{
    __asm__ volatile("st.shared.v4.u32 [%0], {%1,%2,%3,%4};" ::"r"(LOCAL_ADDRESS(place)), "r"(words.x),
                     "r"(words.y), "r"(words.z), "r"(words.w));
}

INLINE void stage_run(local DST_T *place, result_run run)
{
#if DST_IS_HALF
    store_local(place, as_uint4(run));
#else
    const uint8 words = as_uint8(run);
    const uint4 pairs = join_pairs(words, sizeof(DST_T));
    if (sizeof(DST_T) == 1)
        *(local uint2 *)place =
            (uint2)(pick_bytes(pairs.x, pairs.y, 0x5410), pick_bytes(pairs.z, pairs.w, 0x5410));
    else if (sizeof(DST_T) == 2)
        store_local(place, pairs);
    else
        store_local(place, words.lo), store_local(place + 4, words.hi);
#endif
}

INLINE void wait_for_staging(void)
{
    __asm__ volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    sync_warp();
}

/* `place` counts the groups that are staged already, and `is_last` sends them on. */
INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column,
                        const SUM_T sums[16], local uint *staging, int place, bool is_last)
{
    const uint lane = get_local_id(0) % 32;
    const int first_row = rows[0].index - lane / 4;
    const epilogue_columns columns = epilogue_load_columns(ep, first_column + lane % 4 * 8);
    result_run results[2] = {0};
    UNROLLED
    for (int lower = 0; lower < 2; lower++)
        if (C_TERM != TERM_PER_ELEMENT || (rows[lower].index < ep->m && columns.first < ep->n))
            results[lower] = epilogue_apply(ep, &rows[lower], &columns, fragment_run(sums, lower));
    if (place == 0) wait_for_staging();
    UNROLLED
    for (int lower = 0; lower < 2; lower++)
        stage_run(staged_row(staging, lane / 4 + 8 * lower) + 32 * place + lane % 4 * 8, results[lower]);
    if (!is_last) return;

    if (ep->is_unguarded) {
        publish_local_stores();
        sync_warp();
        if (lane < 16 && first_row + lane < ep->m)
            store_bulk(epilogue_address(ep, first_row + lane, first_column - 32 * place),
                       LOCAL_ADDRESS(staged_row(staging, lane)), (place + 1) * 32 * sizeof(DST_T));
        return;
    }
    sync_warp();
    global DST_T *dst = epilogue_address(ep, first_row, first_column + lane);
    UNROLLED
    for (int row = 0; row < 16; row++, dst += ep->e.dst_row_stride)
        if (first_row + row < ep->m && first_column + lane < ep->n) *dst = staged_row(staging, row)[lane];
}
#else
#define STAGED_GROUPS 1

INLINE void store_group(const epilogue *ep, const epilogue_row rows[2], int first_column,
                        const SUM_T sums[16], local uint *staging, int place, bool is_last)
{
    const epilogue_columns columns = epilogue_load_columns(ep, first_column + get_local_id(0) % 4 * 8);
    epilogue_store(ep, &rows[0], &columns, fragment_run(sums, 0));
    epilogue_store(ep, &rows[1], &columns, fragment_run(sums, 1));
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
