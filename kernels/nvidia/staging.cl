/* Results pass through local memory, STAGING_ROW_BYTES of each of the warp's rows at a time. Whole rows of a
 * usual tile then leave by the copy engine, while the warp goes on; any others go to the sink in coalesced
 * stores. */

/* Rows whose runs are stored together are shifted into different banks. */
INLINE local DST_T *staged_row(local uint *staging, uint row)
{
    const uint classes = sizeof(DST_T) == 1 ? 4 : 2, shift = sizeof(DST_T) == 4 ? 16 : 128 / classes;
    const uint byte =
        row % classes * (16 / classes * STAGING_ROW_BYTES + shift) + row / classes * STAGING_ROW_BYTES;
    return (local DST_T *)(staging + byte / 4);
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
#if STAGE < STAGE_EVEN && DST_BYTES == 2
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
            store_bulk(sink_address(ep, first_row + lane, first_column - 32 * place),
                       LOCAL_ADDRESS(staged_row(staging, lane)), (place + 1) * 32 * sizeof(DST_T));
        return;
    }
    sync_warp();
    sink_cursor at = sink_cursor_at(ep, first_row, first_column + lane);
    UNROLLED
    for (int row = 0; row < 16; row++) sink_item(ep, &at, staged_row(staging, row)[lane]);
}
