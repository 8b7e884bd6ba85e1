/* Tensor cores through wgmma, for compute capability 9.0: a persistent, warp-specialized kernel. In each
 * work-group, two producer warps fill a pipeline of PIPELINE_STAGES through TMA, and run ahead into the next
 * tile while this one is stored. Where B has a zero point, further warps sum A as it passes.
 *
 * CONSUMERS warpgroups multiply. Either they are cooperative, with 64 rows of each tile apiece, or in
 * ping-pong each takes every other tile whole. That leaves registers only for a narrower tile and a light
 * epilogue, but one stores while the other multiplies, which pays where K is short.
 *
 * For 3xTF32, TF32_PARTS is 2: each float32 comes as a TF32 value and a remainder.
 *
 * Compile time: PIPELINE_STAGES, CONSUMERS, IS_PINGPONG, PROMOTES_ACCUMULATORS, SUMMING_WARPS,
 *               CONSUMER_REGISTERS, PRODUCER_REGISTERS, and those of producers.cl and tma_store.cl.
 * Run time:     A, and a plain B, are contiguous one way and otherwise have strides of whole chunks.
 * Edges:        the tensor maps give zeros past K. */

#include "nvidia/producers.cl"
#include "nvidia/tensor_maps.cl"
#include "nvidia/tma_store.cl"
#if CHUNK_COLUMNS
#include "nvidia/maxima.cl"
#endif

#define COOPERATIVE_WARPGROUPS (IS_PINGPONG ? 1 : CONSUMERS) /* of a tile */
#define CONSUMER_WARPS (4 * CONSUMERS)
#define SLAB_ACCS (TILE_N / 2)
#define ACC_COUNT (SLABS * SLAB_ACCS)
/* Two for each warpgroup that has tiles of its own, so that one can be written while the other is read. */
#define ROW_SUM_BUFFERS (2 * CONSUMERS / COOPERATIVE_WARPGROUPS)

/* Offsets in local memory, from a base aligned as the swizzle needs. */
#define STAGING_AT (PIPELINE_STAGES * STAGE_BYTES)
#define STAGING(warp) (memory + (STAGING_AT + (warp)*STAGING_BYTES) / 4)
#define ROW_SUMS_AT (STAGING_AT + CONSUMER_WARPS * STAGING_BYTES)
#define BARRIERS_AT (ROW_SUMS_AT + ROW_SUMS_FUSED * ROW_SUM_BUFFERS * TILE_M * 4)
#define LOCAL_BYTES (BARRIERS_AT + BARRIERS_BYTES)

/* For sync_at(). Each warpgroup waits at barriers of its own for the tensor cores, and for the row sums. */
enum { ORDER_BARRIERS = OPENING_BARRIER + 1, ROW_SUMS_BARRIERS = ORDER_BARRIERS + CONSUMERS };

INLINE ulong a_descriptor(pipeline_state at, int part, int slab)
{
    const uint address = stage_address(at) + part * TF32_PART_BYTES +
                         ((uint)get_local_id(0) / 128 % COOPERATIVE_WARPGROUPS + slab) * BLOCK_BYTES;
    return A_IS_TRANSPOSED ? transposed_descriptor(address) : tile_descriptor(address);
}
INLINE ulong b_descriptor(pipeline_state at, int part, int column)
{
    const uint address = stage_address(at) + part * TF32_PART_BYTES + A_BYTES + column * STEP_BYTES;
    return B_IS_TRANSPOSED ? transposed_descriptor(address) : tile_descriptor(address);
}

INLINE void multiply_step(ACC_T acc[WGMMA_N / 2], ulong a, ulong b, bool adds)
{
    UNROLLED
    for (int quarter = 0; quarter < 4; quarter++)
        wgmma(acc, a + quarter * (A_IS_TRANSPOSED ? TRANSPOSED_QUARTER : 2),
              b + quarter * (B_IS_TRANSPOSED ? TRANSPOSED_QUARTER : 2), adds || quarter);
}

INLINE void release(pipeline_state at)
{
    if (get_local_id(0) % 128 == 0) barrier_arrive(empty_barrier(at));
}

/* By this step of a tile, the epilogue subtiles that the last one sent have left. */
#define SENDING_STEP 3

#if !PROMOTES_ACCUMULATORS
INLINE void start_step(pipeline_state at, ACC_T acc[ACC_COUNT], bool adds)
{
    await_stage(at);
    wgmma_begin();
    UNROLLED
    for (int slab = 0; slab < SLABS; slab++)
        multiply_step(acc + slab * SLAB_ACCS, a_descriptor(at, 0, slab), b_descriptor(at, 0, 0), adds);
    wgmma_commit();
}

/* The tensor cores get their first step before anything else is worked out about a tile. */
INLINE void start_tile(pipeline_state at, ACC_T acc[ACC_COUNT]) { start_step(at, acc, false); }

/* One step is always in flight, so a stage is released a step late. */
INLINE void add_steps(pipeline_state *at, int first, int end, int yielding_step, ACC_T acc[ACC_COUNT])
{
    NOT_UNROLLED
    for (int step = first; step < end; step++) {
        const pipeline_state previous = *at;
        advance(at);
        if (step == yielding_step) {
            WGMMA_WAIT(0);
            release(previous);
            sync_at(ORDER_BARRIERS + 1, 256);
        }
        start_step(*at, acc, true);
        WGMMA_WAIT(1);
        if (step != yielding_step) release(previous);
    }
}

/* Of two cooperative warpgroups, the second leaves its last steps until the first has started all of its own.
 * So it multiplies while the first stores. With fewer steps than the pipeline has stages, the first could
 * arrive for two tiles before the second came for one. */
#define YIELDED_STEPS 2

INLINE void multiply_tile(pipeline_state *at, int steps, uint warpgroup, ACC_T acc[ACC_COUNT],
                          tma_store_state *out)
{
    const bool is_staggered = COOPERATIVE_WARPGROUPS == 2 && steps >= PIPELINE_STAGES;
    const int yielding_step = is_staggered && warpgroup == 1 ? steps - YIELDED_STEPS : 0;
    const int early_steps = HOLDS_SUBTILE ? min(steps, SENDING_STEP + 1) : 1;
    add_steps(at, 1, early_steps, yielding_step, acc);
    tma_store_held_subtile(out);
    add_steps(at, early_steps, steps, yielding_step, acc);
    if (IS_PINGPONG || (is_staggered && warpgroup == 0)) arrive_at(ORDER_BARRIERS + 1 - warpgroup, 256);
    WGMMA_WAIT(0);
    release(*at);
    advance(at);
    SETTLE(acc, ACC_COUNT);
}
#else
INLINE void start_tile(pipeline_state at, ACC_T acc[ACC_COUNT])
{
    UNROLLED
    for (int i = 0; i < ACC_COUNT; i++) acc[i] = 0;
}

/* Tensor cores truncate as they add, an error that grows in step with K. So each step is accumulated on its
 * own, small products first, and joins the total by an ordinary addition, which rounds. That takes registers,
 * so it goes WGMMA_N columns at a time. */
INLINE void multiply_tile(pipeline_state *at, int steps, uint warpgroup, ACC_T acc[ACC_COUNT],
                          tma_store_state *out)
{
    ACC_T step_acc[WGMMA_N / 2];
    NOT_UNROLLED
    for (int step = 0; step < steps; step++, advance(at)) {
        await_stage(*at);
        UNROLLED
        for (int column = 0; column < TILE_N; column += WGMMA_N) {
            const ulong a = a_descriptor(*at, 0, 0), b = b_descriptor(*at, 0, column);
            wgmma_begin();
            if (TF32_PARTS == 2) {
                multiply_step(step_acc, a_descriptor(*at, 1, 0), b, false);
                multiply_step(step_acc, a, b_descriptor(*at, 1, column), true);
            }
            multiply_step(step_acc, a, b, TF32_PARTS == 2);
            wgmma_commit();
            WGMMA_WAIT(0);
            if (column + WGMMA_N == TILE_N) release(*at);
            SETTLE(step_acc, WGMMA_N / 2);
            UNROLLED
            for (int i = 0; i < WGMMA_N / 2; i++) acc[column / 2 + i] += step_acc[i];
            SETTLE((acc + column / 2), WGMMA_N / 2);
        }
    }
}
#endif

/* Row sums change hands at a barrier after each tile. */
#define ROW_SUMS(wave) (memory + ROW_SUMS_AT / 4 + (wave) % ROW_SUM_BUFFERS * TILE_M)
#define HAND_OVER_ROW_SUMS(warpgroup) sync_at(ROW_SUMS_BARRIERS + (warpgroup), 128 + 32 * SUMMING_WARPS)

#if ROW_SUMS_FUSED
#define SUMMED_ROWS (TILE_M / 32 / SUMMING_WARPS)

/* Adds up this work-item's rows of A, which lie 32 apart. Lanes start at different chunks of their rows,
 * which keeps them in different banks, and in a sum the swizzle does not matter. */
INLINE void sum_rows(pipeline_state at, local uint *memory, uint warp, const matmul_params p)
{
    const uint lane = get_local_id(0) % 32, first_row = warp * 32 * SUMMED_ROWS + lane;
    NOT_UNROLLED
    for (uint wave = 0; get_group_id(0) + wave * get_num_groups(0) < tile_count(p); wave++) {
        uint acc[SUMMED_ROWS] = {0};
        NOT_UNROLLED
        for (int step = 0; step < steps_to(p.k); step++, advance(&at)) {
            local const uint4 *chunks = (local const uint4 *)(memory + at.stage * STAGE_BYTES / 4);
            barrier_wait(full_barrier(at), at.phase);
            UNROLLED
            for (uint i = 0; i < 8 * SUMMED_ROWS; i++) {
                const uint row = i % SUMMED_ROWS, chunk = (lane + i / SUMMED_ROWS) % 8;
                acc[row] = add_bytes(acc[row], chunks[(first_row + 32 * row) * 8 + chunk], (A_T)-1 < 0);
            }
            finish_local_loads();
            sync_warp();
            if (lane == 0) barrier_arrive(empty_barrier(at));
        }
        UNROLLED
        for (int row = 0; row < SUMMED_ROWS; row++) ROW_SUMS(wave)[first_row + 32 * row] = acc[row];
        UNROLLED
        for (int warpgroup = 0; warpgroup < COOPERATIVE_WARPGROUPS; warpgroup++)
            HAND_OVER_ROW_SUMS(IS_PINGPONG ? wave % 2 : warpgroup);
    }
}
#endif

/* The life of a consumer warp. `first` is the epilogue of the first matrix. */
INLINE void consume_tiles(pipeline_state at, local uint *memory, uint warp, const epilogue first,
                          global char *maps, MATMUL_ARGUMENTS)
{
    const uint warpgroup = warp / 4, warp_row = warp % (4 * COOPERATIVE_WARPGROUPS) * 16;
    tma_store_state out = {TENSOR_MAP(maps, DST_MAP), STAGING(warp)};
    ACC_T acc[ACC_COUNT];
    if (IS_PINGPONG && warpgroup == 1) arrive_at(ORDER_BARRIERS, 256);
    FOR_EACH_32_WAVES (first_tile) {
        const tile_place own = place_in_wave(p, first_tile, get_local_id(0) % 32);
        const epilogue own_ep = EPILOGUE_OPEN(own, BATCH_OFFSETS(own.batch));
        const int own_matrix =
            suits_tma_store(&own_ep, &first, own.column * TILE_N) ? matrix_of(&own_ep, &first) : -1;
        const int own_steps = steps_to(own.k_end - own.k_begin);
        FOR_EACH_WAVE (wave, first_tile) {
            if (IS_PINGPONG && wave % 2 != warpgroup) {
                skip(&at, from_lane(own_steps, wave));
                continue;
            }
            if (IS_PINGPONG) sync_at(ORDER_BARRIERS + warpgroup, 256);
            start_tile(at, acc);
            const tile_place place = {from_lane(own.row, wave), from_lane(own.column, wave),
                                      from_lane(own.batch, wave)};
            const epilogue ep = EPILOGUE_OPEN(place, BATCH_OFFSETS(place.batch));
            const int row = place.row * TILE_M + warp_row, column = place.column * TILE_N;
            const box_corner corner = {column * DST_BYTES, row, from_lane(own_matrix, wave)};
            if (warp_row == 0) prefetch_columns(&ep, column, TILE_N);
            UNROLLED
            for (int slab = 0; slab < SLABS; slab++) prefetch_rows(&ep, row + 64 * slab);
            multiply_tile(&at, from_lane(own_steps, wave), warpgroup, acc, &out);

            /* Any sooner, and its work-groups would crowd onto the units that are idle. */
            admit_next_kernel();
            local const uint *row_sums = ROW_SUMS(wave) + warp_row;
            if (ROW_SUMS_FUSED) HAND_OVER_ROW_SUMS(warpgroup);
#if CHUNK_COLUMNS
            store_maxima(&ep, row, column, acc, row_sums);
#else
            if (corner.matrix >= 0 && bias_is_safe(&ep, column, min(TILE_N, p.n - column))) {
                tma_store_tile(&out, &ep, corner, acc, row_sums);
                continue;
            }
            /* Opened again, so that usual tiles need not work out or keep what only this takes. */
            const tile_place again = place_in_wave(p, first_tile, wave);
            const epilogue whole = EPILOGUE_OPEN(again, BATCH_OFFSETS(again.batch));
            store_with_guards(&out, &whole, row, column, acc, row_sums);
#endif
        }
    }
    tma_store_held_subtile(&out);
    tma_store_wait();
}

KERNEL multiply_wgmma(TMA_ARGUMENTS)
{
    local uint memory[LOCAL_BYTES / 4] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    const matmul_params p = tma.matmul;
    global char *maps;
    FIND_TENSOR_MAPS(maps, multiply_wgmma, TENSOR_MAPS);
    /* By way of a lane, so that the assembler knows it to be the same throughout the warp. */
    const uint warp = from_lane(get_local_id(0) / 32, 0);
    const pipeline_state at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    /* Each of the first warps sees to the map of its number. */
    if (warp == A_MAP) OPEN_TENSOR_MAP(maps, A_MAP, a_buffer + p.at[MATMUL_A], STAGING(warp));
    if (warp == B_MAP) OPEN_TENSOR_MAP(maps, B_MAP, b_buffer + p.at[MATMUL_B], STAGING(warp));
    if (warp == DST_MAP) OPEN_TENSOR_MAP(maps, DST_MAP, dst_buffer + p.at[MATMUL_DST], STAGING(warp));
    if (warp >= TENSOR_MAPS)
        open_pipeline(at, warp - TENSOR_MAPS, GROUP_SIZE / 32 - TENSOR_MAPS, FULL_ARRIVALS,
                      COOPERATIVE_WARPGROUPS + SUMMING_WARPS);

    if (warp < CONSUMER_WARPS) {
        const tile_place origin = {0};
        const batch_offsets no_offsets = {{0}};
        const epilogue first = EPILOGUE_OPEN(origin, no_offsets);
        await_opening();
        SETMAXNREG(inc, CONSUMER_REGISTERS);
        await_previous_grid();
        consume_tiles(at, memory, warp, first, maps, PASSED_ARGUMENTS);
    } else {
        SETMAXNREG(dec, PRODUCER_REGISTERS);
        const uint role = warp - CONSUMER_WARPS;
#if READS_IM2COL
        produce_im2col(at, TENSOR_MAP(maps, B_MAP), role, PASSED_ARGUMENTS);
#else
        if (role >= 2) await_opening();
        if (role == 0) produce_boxes(at, TENSOR_MAP(maps, A_MAP), true, p, constants_buffer);
        if (role == 1 && B_IS_PLAIN) produce_boxes(at, TENSOR_MAP(maps, B_MAP), false, p, constants_buffer);
        if (role == 1 && !B_IS_PLAIN) produce_strips(at, b_buffer, p, constants_buffer);
#endif
#if ROW_SUMS_FUSED
        if (role - 2 < SUMMING_WARPS) sum_rows(at, memory, role - 2, p);
#endif
    }
}
