/* A quantized layer on tensor cores, through wgmma or mma.sync. Its rows are two-byte floats or 8-bit codes.
 *
 * It computes the transposed product, since only wgmma's first operand can come from registers. A warp takes
 * a panel of the weights, or half of one, decodes it into registers, and multiplies that by TILE_M rows in
 * local memory. Four more warps feed a ring of buffers, each of TILE_K terms. SLICES sets of warps take the
 * buffers in turn, and add their sums at the end.
 *
 * Compile time: those of pipeline.cl and of the files beside this one; BUFFER_BYTES, TRADES_REGISTERS,
 * FUSES_ROWS; IS_RESIDENT, where work-groups take tiles in turn. */

/* The slices' sums take the ring's place once it is drained. */
#define TABLE_AT (RING_DEPTH * BUFFER_BYTES > SHARES_BYTES ? RING_DEPTH * BUFFER_BYTES : SHARES_BYTES)
/* For the draft of a tensor map, or for the teams of fused_quantizer.cl. */
#define NOTES_AT (TABLE_AT + TABLE_COPIES * 256 * 4)
#define BARRIERS_AT (NOTES_AT + 128)
/* That starts the copy engine on the rows. */
#define ROW_FEEDER (FEEDERS - 32)

STATIC_ASSERT(RING_DEPTH % SLICES == 0 && MULTIPLIERS % FEEDERS == 0 &&
                  (!IS_RESIDENT || (SLICES == 1 && !FUSES_ROWS)) &&
                  (!USES_WGMMA || (SLICE_WARPS % 4 == 0 && BUFFER_BYTES % SWIZZLE_ALIGNMENT == 0)),
              the_tile_suits_the_kernel);

INLINE uint buffer_address(ring at) { return at.base + at.buffer * BUFFER_BYTES; }

/* Fused rows are not ready for the first lap of the ring. They follow its weights, once this barrier opens.
 */
INLINE uint rows_ready(ring at) { return at.barriers + BARRIERS_BYTES; }

INLINE void feed_first_rows(ring at, const row_feed *rows, int k_begin, int last_k)
{
    barrier_wait(rows_ready(at), 0);
    __asm__ volatile("fence.proxy.async.global;" ::: "memory");
    at.buffer = 0;
    NOT_UNROLLED
    for (int k = k_begin; k <= last_k; k += TILE_K, at.buffer++)
        feed_rows(buffer_address(at), filled(at), rows, k, 0, true);
}

INLINE void feed_buffer(ring *at, const row_feed *rows, const weight_feed *weights, const matmul_params p,
                        const tile_place place, int k, bool is_inside)
{
    barrier_wait(drained(*at), at->lap ^ 1);
    if (!USES_WGMMA) feed_rows(buffer_address(*at), filled(*at), rows, k, p.k - k, is_inside);
    feed_weights(buffer_address(*at), filled(*at), weights, p, k, is_inside);
    if (USES_WGMMA && FEEDER == ROW_FEEDER) {
        if (!FUSES_ROWS || k - place.k_begin >= RING_DEPTH * TILE_K)
            feed_rows(buffer_address(*at), filled(*at), rows, k, p.k - k, is_inside);
        else if (at->buffer == RING_DEPTH - 1 || k + TILE_K >= place.k_end)
            feed_first_rows(*at, rows, place.k_begin, k);
    }
    advance(at);
}

INLINE void feed_tile(ring *at, const row_feed rows, global const char *b, const matmul_params p,
                      const tile_place place)
{
    const weight_feed weights = open_weight_feed(b, p, place.column * TILE_N);
    const bool has_all_panels = place.column * TILE_N + TILE_N - WEIGHT_PANEL < p.n;
    int k = place.k_begin;
    NOT_UNROLLED
    for (; has_all_panels && k + TILE_K <= place.k_end; k += TILE_K)
        feed_buffer(at, &rows, &weights, p, place, k, true);
    NOT_UNROLLED
    for (; k < place.k_end; k += TILE_K) feed_buffer(at, &rows, &weights, p, place, k, false);
}

INLINE void multiply_tile(SUM_T sums[FRAGMENTS][SUM_COUNT], ring *at, local const char *memory, int buffers,
                          const decoder d)
{
    UNROLLED
    for (int i = 0; i < FRAGMENTS * SUM_COUNT; i++) sums[i % FRAGMENTS][i / FRAGMENTS] = 0;
    NOT_UNROLLED
    for (; buffers > 0; buffers -= SLICES) {
        barrier_wait(filled(*at), at->lap);
        UNROLLED
        for (int span = 0; span < SPANS; span++)
            multiply_span(sums, memory + at->buffer * BUFFER_BYTES, span, &d);
        /* The products that were just awaited needed all else that was loaded. */
        if (USES_WGMMA && CODE_SPANS) finish_local_loads();
        sync_warp();
        if (get_local_id(0) % 32 == 0) barrier_arrive(drained(*at));
        at->buffer += SLICES;
        if (at->buffer >= RING_DEPTH) at->buffer -= RING_DEPTH, at->lap ^= 1;
    }
}

/* A warp takes its barriers one after another, so all share the work. */
INLINE void open_barriers(ring at)
{
    NOT_UNROLLED
    for (at.buffer = get_local_id(0) / 32; at.buffer < RING_DEPTH && get_local_id(0) % 32 == 0;
         at.buffer += GROUP_SIZE / 32) {
        barrier_init(filled(at), WEIGHT_FEEDERS + USES_WGMMA);
        barrier_init(drained(at), SLICE_WARPS);
        if (FUSES_ROWS && at.buffer == 0) barrier_init(rows_ready(at), 1);
    }
    if (USES_WGMMA) publish_local_stores();
    barrier(CLK_LOCAL_MEM_FENCE);
}

#define FOR_OWN_TILES(tile)                                                                                  \
    NOT_UNROLLED                                                                                             \
    for (uint tile = GROUP_INDEX; IS_RESIDENT ? tile < tile_count(p) : tile == GROUP_INDEX;                  \
         tile += IS_RESIDENT ? get_num_groups(0) : 1)

KERNEL multiply_layer_tiles(MATMUL_ARGUMENTS)
{
    local uint memory[(BARRIERS_AT + BARRIERS_BYTES + 8) / 4] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    global char *scratch = scratch_buffer + p.at[MATMUL_SCRATCH];
    /* The shuffle tells the compiler that a warp agrees on it. */
    const uint slice = from_lane(get_local_id(0) / (32 * SLICE_WARPS), 0);
    ring at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    open_barriers(at);

    if (slice < SLICES) {
        if (TRADES_REGISTERS) SET_REGISTERS(inc, 232);
#if FUSES_ROWS
        quantize_rows(scratch, reader_open(p, a_buffer, 0), p, (local uint4 *)(memory + NOTES_AT / 4));
        if (get_local_id(0) == 0) barrier_arrive(rows_ready(at));
        sync_warp();
#endif
#if TAKES_TURNS
        if (get_local_id(0) >= 128) end_turn();
#endif
#if TABLE_COPIES
        write_pair_table(memory + TABLE_AT / 4, WEIGHTS_OPEN().book, MULTIPLIERS / 32);
        SYNC_ITEMS(MULTIPLIERS);
#endif
        FOR_OWN_TILES (tile) {
            const tile_place place = place_tile(p, tile);
            const batch_offsets offsets = BATCH_OFFSETS(place.batch);
            if (SLICES > 1) at.buffer = slice;
            SUM_T sums[FRAGMENTS][SUM_COUNT];
            const int buffers =
                (place.k_end - place.k_begin + TILE_K - 1) / TILE_K - (SLICES > 1 ? slice : 0);
            multiply_tile(sums, &at, (local const char *)memory, buffers,
                          DECODER_OPEN(place.column * TILE_N, memory + TABLE_AT / 4));
            epilogue ep = EPILOGUE_OPEN(place, offsets);
            /* The compiler takes the rows' scales for constants, and must not load them any earlier. */
            if (FUSES_ROWS) __asm__ volatile("" : "+l"(ep.row_scales)::"memory");
            store_tile(&ep, sums, (local SUM_T *)memory, place);
        }
    } else {
        if (TRADES_REGISTERS) SET_REGISTERS(dec, 40);
#if USES_WGMMA && !A_IS_CODES
        const reader all = reader_open(p, a_buffer, 0);
        if (FEEDER >= ROW_FEEDER)
            write_tensor_map(scratch + get_group_id(0) * TENSOR_MAP_BYTES, memory + NOTES_AT / 4,
                             reader_origin(&all), p.k * sizeof(A_T), p.a_total_rows,
                             p.a.line_stride * sizeof(A_T), TILE_M);
#endif
        FOR_OWN_TILES (tile) {
            const tile_place place = place_tile(p, tile);
            const reader a = READER_OPEN(BATCH_OFFSETS(place.batch));
            feed_tile(&at, open_row_feed(a, scratch, p, place), b_buffer + p.at[MATMUL_B], p, place);
        }
        wait_for_all_copies();
    }
}
