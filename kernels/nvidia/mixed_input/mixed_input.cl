/* Mixed-input GEMM on tensor cores, through wgmma or mma.sync: W4A16, W4A8 and W8A8. The activations are
 * two-byte floats or 8-bit codes.
 *
 * It computes the transposed product, since only wgmma's first operand can come from registers. A consumer
 * warp takes a panel of the weights, or half of one, decodes it into registers, and multiplies that by TILE_M
 * rows of activations in local memory. The slices' accumulators are added at the end.
 *
 * Compile time: those of the files beside this one; CONSUMER_REGISTERS and PRODUCER_REGISTERS, for
 * setmaxnreg, or 0. */

#include "nvidia/mixed_input/tile_producers.cl"
#include "nvidia/mixed_input/tile_store.cl"
#if FUSES_QUANTIZER
#include "nvidia/mixed_input/fused_quantizer.cl"
#endif

/* The slices' accumulators take the pipeline's place once it is empty. */
#define TABLE_AT                                                                                             \
    (PIPELINE_STAGES * STAGE_BYTES > SLICE_SUMS_BYTES ? PIPELINE_STAGES * STAGE_BYTES : SLICE_SUMS_BYTES)
/* For the drafts of the tensor maps, or for the warps of fused_quantizer.cl. */
#define NOTES_AT (TABLE_AT + TABLE_COPIES * 256 * 4)
#define BARRIERS_AT (NOTES_AT + 2 * TENSOR_MAP_BYTES)
#define SPLIT_NOTE_AT (BARRIERS_AT + BARRIERS_BYTES + 8)

STATIC_ASSERT(CONSUMERS % 128 == 0 && (!IS_PERSISTENT || (K_SLICES == 1 && !FUSES_QUANTIZER)) &&
                  (!USES_WGMMA || (SLICE_WARPS % 4 == 0 && SLICE_BYTES % SWIZZLE_ALIGNMENT == 0)),
              the_tile_suits_the_kernel);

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

/* A warp takes its barriers one after another, so all the consumers share the work. */
INLINE void open_barriers(pipeline_state at, uint warp)
{
    NOT_UNROLLED
    for (at.stage = warp; at.stage < PIPELINE_STAGES && LANE == 0; at.stage += CONSUMERS / 32) {
        barrier_init(full_barrier(at), (B_IS_QUANTIZED ? 32 : 1) + (USES_WGMMA ? 1 : 32));
        barrier_init(empty_barrier(at), CONSUMERS / 32);
        if ((FUSES_QUANTIZER || !USES_WGMMA) && at.stage == 0) barrier_init(activations_ready(at), 1);
    }
    if (USES_WGMMA) publish_local_stores();
    sync_warp();
    await_opening();
}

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
                       is_last_work(p, index), memory + SPLIT_NOTE_AT / 4);
    }
}

#if MAPS_ACTIVATIONS
KERNEL multiply_mixed_input(TMA_ARGUMENTS)
{
    matmul_params p = tma.matmul;
    global char *source;
    FIND_TENSOR_MAPS(source, multiply_mixed_input, RAGGED_A_MAP + 1);
#else
KERNEL multiply_mixed_input(MATMUL_ARGUMENTS)
{
    global char *source = scratch_buffer + p.at[MATMUL_SCRATCH];
#endif
    local uint words[SPLIT_NOTE_AT / 4 + 1] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    /* The assembler would work the address out again for each stage, from a register that is slow to read. */
    local uint *memory = (local uint *)(size_t)from_lane(LOCAL_ADDRESS(words), 0);
    /* The shuffle tells the compiler that a warp agrees on it. */
    const uint warp = from_lane(get_local_id(0) / 32, 0);
    const pipeline_state at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    if (warp < CONSUMERS / 32) {
        open_barriers(at, warp);
#if CONSUMER_REGISTERS
        SETMAXNREG(inc, CONSUMER_REGISTERS);
#endif
        consume(at, memory, K_SLICES > 1 ? warp / SLICE_WARPS : 0, PASSED_ARGUMENTS);
    } else {
#if CONSUMER_REGISTERS
        SETMAXNREG(dec, PRODUCER_REGISTERS);
#endif
#if MAPS_ACTIVATIONS
        UNROLLED
        for (int map = A_MAP; map <= RAGGED_A_MAP; map++)
            if (warp == CONSUMERS / 32 + OPERAND_WARPS + map)
                OPEN_TENSOR_MAP(source, map, a_buffer + p.at[MATMUL_A],
                                memory + (NOTES_AT + map * TENSOR_MAP_BYTES) / 4);
#endif
        produce(at, warp - CONSUMERS / 32, source, PASSED_ARGUMENTS);
    }
}
