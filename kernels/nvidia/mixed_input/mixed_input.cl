/* Mixed-input GEMM on tensor cores, through wgmma or mma.sync: W4A16, W4A8 and W8A8. The activations are
 * two-byte floats or 8-bit codes.
 *
 * It computes the transposed product, since only wgmma's first operand can come from registers. A consumer
 * warp takes a panel of the weights, or half of one, decodes it into registers, and multiplies that by TILE_M
 * rows of activations in local memory. Four producer warps fill a pipeline whose stages hold TILE_K of K.
 * K_SLICES sets of consumers take the stages in turn, and add their accumulators at the end.
 *
 * Compile time: those of pipeline.cl and of the files beside this one; STAGE_BYTES, USES_SETMAXNREG,
 *               FUSES_QUANTIZER; IS_PERSISTENT, for a persistent kernel. */

#include "nvidia/mixed_input/activation_producer.cl"
#include "nvidia/mixed_input/tile_products.cl"
#include "nvidia/mixed_input/tile_store.cl"
#include "nvidia/pipeline.cl"
#if FUSES_QUANTIZER
#include "nvidia/mixed_input/fused_quantizer.cl"
#endif

/* The slices' accumulators take the pipeline's place once it is empty. */
#define TABLE_AT                                                                                             \
    (PIPELINE_STAGES * STAGE_BYTES > PARTIALS_BYTES ? PIPELINE_STAGES * STAGE_BYTES : PARTIALS_BYTES)
/* For the draft of a tensor map, or for the warpgroups of fused_quantizer.cl. */
#define NOTES_AT (TABLE_AT + TABLE_COPIES * 256 * 4)
#define BARRIERS_AT (NOTES_AT + 128)
/* The producer that starts TMA on the activations. */
#define ACTIVATION_PRODUCER (PRODUCERS - 32)

STATIC_ASSERT(PIPELINE_STAGES % K_SLICES == 0 && CONSUMERS % PRODUCERS == 0 &&
                  (!IS_PERSISTENT || (K_SLICES == 1 && !FUSES_QUANTIZER)) &&
                  (!USES_WGMMA || (SLICE_WARPS % 4 == 0 && STAGE_BYTES % SWIZZLE_ALIGNMENT == 0)),
              the_tile_suits_the_kernel);

INLINE uint stage_address(pipeline_state at) { return at.base + at.stage * STAGE_BYTES; }

/* Activations that this kernel quantizes are not ready for the pipeline's first phase. They follow its
 * weights, once this barrier opens. */
INLINE uint activations_ready(pipeline_state at) { return at.barriers + BARRIERS_BYTES; }

INLINE void produce_first_activations(pipeline_state at, const activation_producer *activations, int k_begin,
                                      int last_k)
{
    barrier_wait(activations_ready(at), 0);
    __asm__ volatile("fence.proxy.async.global;" ::: "memory");
    at.stage = 0;
    NOT_UNROLLED
    for (int k = k_begin; k <= last_k; k += TILE_K, at.stage++)
        produce_activations(stage_address(at), full_barrier(at), activations, k, 0, true);
}

INLINE void produce_stage(pipeline_state *at, const activation_producer *activations,
                          const weight_producer *weights, const matmul_params p, const tile_place place,
                          int k, bool is_inside)
{
    barrier_wait(empty_barrier(*at), at->phase ^ 1);
    if (!USES_WGMMA)
        produce_activations(stage_address(*at), full_barrier(*at), activations, k, p.k - k, is_inside);
    produce_weights(stage_address(*at), full_barrier(*at), weights, p, k, is_inside);
    if (USES_WGMMA && PRODUCER == ACTIVATION_PRODUCER) {
        if (!FUSES_QUANTIZER || k - place.k_begin >= PIPELINE_STAGES * TILE_K)
            produce_activations(stage_address(*at), full_barrier(*at), activations, k, p.k - k, is_inside);
        else if (at->stage == PIPELINE_STAGES - 1 || k + TILE_K >= place.k_end)
            produce_first_activations(*at, activations, place.k_begin, k);
    }
    advance(at);
}

INLINE void produce_tile(pipeline_state *at, const activation_producer activations, global const char *b,
                         const matmul_params p, const tile_place place)
{
    const weight_producer weights = open_weight_producer(b, p, place.column * TILE_N);
    const bool has_all_panels = place.column * TILE_N + TILE_N - WEIGHT_PANEL < p.n;
    int k = place.k_begin;
    NOT_UNROLLED
    for (; has_all_panels && k + TILE_K <= place.k_end; k += TILE_K)
        produce_stage(at, &activations, &weights, p, place, k, true);
    NOT_UNROLLED
    for (; k < place.k_end; k += TILE_K) produce_stage(at, &activations, &weights, p, place, k, false);
}

INLINE void multiply_tile(ACC_T acc[FRAGMENTS][ACC_COUNT], pipeline_state *at, local const char *memory,
                          int stages, decoder d)
{
    UNROLLED
    for (int i = 0; i < FRAGMENTS * ACC_COUNT; i++) acc[i % FRAGMENTS][i / FRAGMENTS] = 0;
    NOT_UNROLLED
    for (; stages > 0; stages -= K_SLICES) {
        barrier_wait(full_barrier(*at), at->phase);
        open_stage(&d, memory + at->stage * STAGE_BYTES);
        UNROLLED
        for (int scale_group = 0; scale_group < SCALE_GROUPS; scale_group++)
            multiply_scale_group(acc, memory + at->stage * STAGE_BYTES, scale_group, &d);
        /* The products that were just awaited needed all else that was loaded. */
        if (USES_WGMMA && A_SCALE_GROUPS) finish_local_loads();
        sync_warp();
        if (get_local_id(0) % 32 == 0) barrier_arrive(empty_barrier(*at));
        at->stage += K_SLICES;
        if (at->stage >= PIPELINE_STAGES) at->stage -= PIPELINE_STAGES, at->phase ^= 1;
    }
}

/* A warp takes its barriers one after another, so all share the work. */
INLINE void open_barriers(pipeline_state at)
{
    NOT_UNROLLED
    for (at.stage = get_local_id(0) / 32; at.stage < PIPELINE_STAGES && get_local_id(0) % 32 == 0;
         at.stage += GROUP_SIZE / 32) {
        barrier_init(full_barrier(at), WEIGHT_PRODUCERS + USES_WGMMA);
        barrier_init(empty_barrier(at), SLICE_WARPS);
        if (FUSES_QUANTIZER && at.stage == 0) barrier_init(activations_ready(at), 1);
    }
    if (USES_WGMMA) publish_local_stores();
    barrier(CLK_LOCAL_MEM_FENCE);
}

#define FOR_OWN_TILES(tile)                                                                                  \
    NOT_UNROLLED                                                                                             \
    for (uint tile = GROUP_INDEX; IS_PERSISTENT ? tile < tile_count(p) : tile == GROUP_INDEX;                \
         tile += IS_PERSISTENT ? get_num_groups(0) : 1)

KERNEL multiply_mixed_input(MATMUL_ARGUMENTS)
{
    local uint memory[(BARRIERS_AT + BARRIERS_BYTES + 8) / 4] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    global char *scratch = scratch_buffer + p.at[MATMUL_SCRATCH];
    /* The shuffle tells the compiler that a warp agrees on it. */
    const uint slice = from_lane(get_local_id(0) / (32 * SLICE_WARPS), 0);
    pipeline_state at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    open_barriers(at);

    if (slice < K_SLICES) {
        if (USES_SETMAXNREG) SETMAXNREG(inc, 232);
#if FUSES_QUANTIZER
        quantize_activations(scratch, a_view_open(p, a_buffer, 0), p, (local uint4 *)(memory + NOTES_AT / 4));
        if (get_local_id(0) == 0) barrier_arrive(activations_ready(at));
        sync_warp();
#endif
#if IS_PINGPONG
        if (get_local_id(0) >= 128) end_turn();
#endif
#if TABLE_COPIES
        write_pair_table(memory + TABLE_AT / 4, WEIGHTS_OPEN().book, CONSUMERS / 32);
        SYNC_ITEMS(CONSUMERS);
#endif
        FOR_OWN_TILES (tile) {
            const tile_place place = place_tile(p, tile);
            const batch_offsets offsets = BATCH_OFFSETS(place.batch);
            if (K_SLICES > 1) at.stage = slice;
            ACC_T acc[FRAGMENTS][ACC_COUNT];
            const int stages =
                (place.k_end - place.k_begin + TILE_K - 1) / TILE_K - (K_SLICES > 1 ? slice : 0);
            multiply_tile(acc, &at, (local const char *)memory, stages,
                          DECODER_OPEN(place.column * TILE_N, memory + TABLE_AT / 4));
            epilogue ep = EPILOGUE_OPEN(place, offsets);
            /* The compiler takes the per-token scales for constants, and must not load them any earlier. */
            if (FUSES_QUANTIZER) __asm__ volatile("" : "+l"(ep.row_scales)::"memory");
            store_tile(&ep, acc, (local ACC_T *)memory, place);
        }
    } else {
        if (USES_SETMAXNREG) SETMAXNREG(dec, 40);
#if USES_WGMMA && !A_IS_CODES
        const a_view all = a_view_open(p, a_buffer, 0);
        if (PRODUCER >= ACTIVATION_PRODUCER)
            write_tensor_map(scratch + get_group_id(0) * TENSOR_MAP_BYTES, memory + NOTES_AT / 4,
                             a_view_origin(&all), p.k * sizeof(A_T), p.a_total_rows,
                             p.a.mn_stride * sizeof(A_T), TILE_M);
#endif
        FOR_OWN_TILES (tile) {
            const tile_place place = place_tile(p, tile);
            const a_view a = A_VIEW_OPEN(BATCH_OFFSETS(place.batch));
            produce_tile(&at, open_activation_producer(a, scratch, p, place), b_buffer + p.at[MATMUL_B], p,
                         place);
        }
        wait_for_all_copies();
    }
}
