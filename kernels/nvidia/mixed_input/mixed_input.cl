/* Mixed-input GEMM on tensor cores, through wgmma or mma.sync: W4A16, W4A8 and W8A8. The activations are
 * two-byte floats or 8-bit codes.
 *
 * It computes the transposed product, since only wgmma's first operand can come from registers. A consumer
 * warp takes a panel of the weights, or half of one, decodes it into registers, and multiplies that by TILE_M
 * rows of activations in local memory. The slices' accumulators are added at the end.
 *
 * Two or four producer warps fill the pipeline. Half of them copy the weights, and so need not await the
 * previous kernel, unless that chooses their expert.
 *
 * Compile time: those of pipeline.cl and of the files beside this one; SLICE_BYTES, FUSES_QUANTIZER;
 *               IS_PERSISTENT, for a persistent kernel; CONSUMER_REGISTERS and PRODUCER_REGISTERS, for
 *               setmaxnreg, or 0. */

#include "nvidia/mixed_input/activation_producer.cl"
#include "nvidia/mixed_input/tile_store.cl"
#include "nvidia/pipeline.cl"
#include "nvidia/tensor_maps.cl"
#if FUSES_QUANTIZER
#include "nvidia/mixed_input/fused_quantizer.cl"
#endif

#define STAGE_BYTES (K_SLICES * SLICE_BYTES)
/* The slices' accumulators take the pipeline's place once it is empty. */
#define TABLE_AT                                                                                             \
    (PIPELINE_STAGES * STAGE_BYTES > SLICE_SUMS_BYTES ? PIPELINE_STAGES * STAGE_BYTES : SLICE_SUMS_BYTES)
/* For the draft of a tensor map, or for the warps of fused_quantizer.cl. */
#define NOTES_AT (TABLE_AT + TABLE_COPIES * 256 * 4)
#define BARRIERS_AT (NOTES_AT + 128)
#define SPLIT_NOTE_AT (BARRIERS_AT + BARRIERS_BYTES + 8)

STATIC_ASSERT(CONSUMERS % 128 == 0 && (!IS_PERSISTENT || (K_SLICES == 1 && !FUSES_QUANTIZER)) &&
                  (!USES_WGMMA || (SLICE_WARPS % 4 == 0 && SLICE_BYTES % SWIZZLE_ALIGNMENT == 0)),
              the_tile_suits_the_kernel);

/* Opens once this kernel has quantized the activations. */
INLINE uint activations_ready(pipeline_state at) { return at.barriers + BARRIERS_BYTES; }

/* The producers of the weights, and as many of the activations. TMA needs only one for those. */
#define OPERAND_WARPS ((GROUP_SIZE - CONSUMERS) / 64)

/* Fills stages with the weights, or else with the activations. Where two warps share that, each has its own
 * places in the pipeline, so that neither can miss a phase. */
INLINE void produce_tile(pipeline_state *at, const weight_producer *weights,
                         const activation_producer *activations, const matmul_params p,
                         const tile_place place, uint warp)
{
    const uint tma_bytes = weights ? !B_IS_QUANTIZED * TILE_N * TILE_K : USES_WGMMA * ACTIVATIONS_BYTES;
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end; k += STAGE_K, advance(at)) {
        if ((weights || !USES_WGMMA) && at->stage % OPERAND_WARPS != warp % OPERAND_WARPS) continue;
        barrier_wait(empty_barrier(*at), at->phase ^ 1);
        if (tma_bytes && !is_elected()) continue;
        const uint slices =
            K_SLICES > 1 ? min((uint)(place.k_end - k + TILE_K - 1) / TILE_K, (uint)K_SLICES) : 1;
        if (tma_bytes) barrier_expect(full_barrier(*at), slices * tma_bytes);
        slice_place to = {at->base + at->stage * STAGE_BYTES, full_barrier(*at), k};
        if (place.k_end - k >= STAGE_K) {
            UNROLLED
            for (to.is_whole = true; to.index < K_SLICES; to.index++, to.address += SLICE_BYTES)
                weights ? produce_weights(to, weights, p) : produce_activations(to, activations, p);
        } else {
            NOT_UNROLLED
            for (; to.index < slices; to.index++, to.address += SLICE_BYTES)
                weights ? produce_weights(to, weights, p) : produce_activations(to, activations, p);
        }
        if (!tma_bytes) barrier_arrive_after_copies(full_barrier(*at));
    }
}

/* `k_left` counts from the start of the warp's first slice, which lies at `first_slice`. The last stage stays
 * in use, and `at` stays there. */
INLINE void multiply_tile(ACC_T acc[FRAGMENTS][ACC_COUNT], pipeline_state *at, local const char *first_slice,
                          int k_left, decoder *d)
{
    SUM_T sums[FRAGMENTS][ACC_COUNT] = {0};
    uint in_use = 0;
    if (K_SLICES == 1 || k_left > 0) {
        NOT_UNROLLED
        for (;; advance(at)) {
            barrier_wait(full_barrier(*at), at->phase);
            local const char *slice = first_slice + at->stage * STAGE_BYTES;
            open_slice(d, slice);
            k_left -= STAGE_K;
            multiply_slice(sums, slice, d, k_left > 0 ? empty_barrier(*at) : 0, &in_use);
            if (k_left <= 0) break;
        }
#if !SCALES_ACCUMULATORS
        await_products(sums, FRAGMENTS, false);
#endif
    }
    finish_sums(acc, sums, d);
}

/* A warp takes its barriers one after another, so all share the work. */
INLINE void open_barriers(pipeline_state at)
{
    NOT_UNROLLED
    for (at.stage = get_local_id(0) / 32; at.stage < PIPELINE_STAGES && LANE == 0;
         at.stage += GROUP_SIZE / 32) {
        barrier_init(full_barrier(at), (B_IS_QUANTIZED ? 32 : 1) + (USES_WGMMA ? 1 : 32));
        barrier_init(empty_barrier(at), CONSUMERS / 32);
        if (FUSES_QUANTIZER && at.stage == 0) barrier_init(activations_ready(at), 1);
    }
    if (USES_WGMMA) publish_local_stores();
    barrier(CLK_LOCAL_MEM_FENCE);
}

#define FOR_OWN_WORK(index)                                                                                  \
    NOT_UNROLLED                                                                                             \
    for (uint index = GROUP_INDEX; IS_PERSISTENT ? index < work_count(p) : index == GROUP_INDEX;             \
         index += IS_PERSISTENT ? get_num_groups(0) : 1)

INLINE void consume(pipeline_state at, local uint *memory, uint slice, MATMUL_ARGUMENTS)
{
    global char *scratch = scratch_buffer + p.at[MATMUL_SCRATCH];
#if TABLE_COPIES
    write_pair_table(memory + TABLE_AT / 4, WEIGHTS_OPEN().book, CONSUMERS / 32);
    SYNC_ITEMS(CONSUMERS);
#endif
    FOR_OWN_WORK(index)
    {
        const tile_place place = place_work(p, index);
        if (!ENTER_SEGMENT(place, 0)) break;
        const batch_offsets offsets = BATCH_OFFSETS(place.batch);
        decoder d = DECODER_OPEN(place.column * TILE_N, memory + TABLE_AT / 4);
#if FUSES_QUANTIZER
        quantize_activations(scratch, a_view_open(p, a_buffer, 0), p, memory + NOTES_AT / 4);
        release_stage(get_local_id(0) < 32 ? activations_ready(at) : 0);
#else
        await_previous_grid();
#endif
        epilogue ep = EPILOGUE_OPEN(place, offsets);
        epilogue_columns columns = epilogue_load_columns(&ep, place.column * TILE_N + STORED_COLUMN);
        ACC_T acc[FRAGMENTS][ACC_COUNT];
        multiply_tile(acc, &at, (local const char *)memory + slice * SLICE_BYTES,
                      place.k_end - place.k_begin - slice * TILE_K, &d);
        /* The compiler takes the per-token scales for constants, and must not load them any earlier. */
        if (FUSES_QUANTIZER) __asm__ volatile("" : "+l"(ep.row_scales)::"memory");
        const bool is_split = index >= p.whole_tiles;
        global ACC_T *partials = is_split ? partial_sums(scratch, p, index) : 0;
#if K_SLICES == 1
        store_tile(&ep, &columns, acc, place, partials, (local char *)memory + at.stage * STAGE_BYTES);
        release_stage(empty_barrier(at));
        advance(&at);
        if (is_split) columns = epilogue_load_columns(&ep, place.column * TILE_N + PASS_COLUMN);
#else
        store_slices(&ep, &columns, acc, place, partials, (local ACC_T *)memory, A_VIEW_OPEN(offsets), &d);
#endif
        if (is_split)
            add_splits(&ep, &columns, partial_sums(scratch, p, index - place.split),
                       semaphore_of(constants_buffer + p.at[MATMUL_CONSTANTS], p, index), p, place,
                       index + get_num_groups(0) >= work_count(p) || !IS_PERSISTENT,
                       memory + SPLIT_NOTE_AT / 4);
    }
}

INLINE void produce(pipeline_state at, uint warp, global const char *source, MATMUL_ARGUMENTS)
{
    if (warp < OPERAND_WARPS) {
        FOR_OWN_WORK(index)
        {
            const tile_place place = place_work(p, index);
            if (!ENTER_SEGMENT(place, 0)) break;
            const weight_producer weights = open_weight_producer(OWN_WEIGHTS, p, place.column * TILE_N);
            produce_tile(&at, &weights, 0, p, place, warp);
        }
        /* The next kernel's first weights then follow these, and keep the memory busy while this one ends. */
        await_previous_kernel();
    } else if (warp == OPERAND_WARPS || !USES_WGMMA) {
        tile_place place = place_work(p, GROUP_INDEX);
        a_view a = A_VIEW_OPEN(BATCH_OFFSETS(place.batch));
        await_previous_grid();
        if (FUSES_QUANTIZER) {
            barrier_wait(activations_ready(at), 0);
            __asm__ volatile("fence.proxy.async.global;" ::: "memory");
        }
        FOR_OWN_WORK(index)
        {
            if (index != GROUP_INDEX) place = place_work(p, index);
            if (!ENTER_SEGMENT(place, 0)) break;
            if (index != GROUP_INDEX || ROUTING) a = A_VIEW_OPEN(BATCH_OFFSETS(place.batch));
            const activation_producer activations = open_activation_producer(a, source, p, place);
            produce_tile(&at, 0, &activations, p, place, warp);
        }
    }
    wait_for_all_copies();
}

#if MAPS_ACTIVATIONS
KERNEL multiply_mixed_input(TMA_ARGUMENTS)
{
    matmul_params p = tma.matmul;
    global char *source;
    FIND_TENSOR_MAPS(source, multiply_mixed_input, 1);
#else
KERNEL multiply_mixed_input(MATMUL_ARGUMENTS)
{
    global char *source = scratch_buffer + p.at[MATMUL_SCRATCH];
#endif
    local uint memory[SPLIT_NOTE_AT / 4 + 1] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    /* The shuffle tells the compiler that a warp agrees on it. */
    const uint warp = from_lane(get_local_id(0) / 32, 0);
    const pipeline_state at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    open_barriers(at);
    if (warp < CONSUMERS / 32) {
#if CONSUMER_REGISTERS
        SETMAXNREG(inc, CONSUMER_REGISTERS);
#endif
        consume(at, memory, K_SLICES > 1 ? warp / SLICE_WARPS : 0, PASSED_ARGUMENTS);
    } else {
#if CONSUMER_REGISTERS
        SETMAXNREG(dec, PRODUCER_REGISTERS);
#endif
#if MAPS_ACTIVATIONS
        if (warp == CONSUMERS / 32 + OPERAND_WARPS)
            OPEN_TENSOR_MAP(source, A_MAP, a_buffer + p.at[MATMUL_A], memory + NOTES_AT / 4);
#endif
        produce(at, warp - CONSUMERS / 32, source, PASSED_ARGUMENTS);
    }
}
