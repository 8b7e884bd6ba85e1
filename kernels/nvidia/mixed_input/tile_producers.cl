/* The two or four producer warps that fill the pipeline of mixed_input.cl. Half of them copy the weights, and
 * so need not await the previous kernel, unless that chooses their expert.
 *
 * Compile time: those of pipeline.cl, split_k.cl and tile_products.cl; FUSES_QUANTIZER. */
#pragma once

#include "nvidia/mixed_input/split_k.cl"
#include "nvidia/mixed_input/tile_products.cl"
#include "nvidia/pipeline.cl"

/* Every warp comes here once: the consumers when they have opened the barriers, and the producers when they
 * have found their first tile. */
INLINE void await_opening(void) { sync_at(0, GROUP_SIZE); }

/* A barrier that opens once the activations may be read. */
INLINE uint activations_ready(pipeline_state at) { return at.barriers + BARRIERS_BYTES; }

/* The producers of the weights, and as many of the activations. TMA needs only one for those. */
#define OPERAND_WARPS ((GROUP_SIZE - CONSUMERS) / 64)

/* Whether this warp fills the stage. Where two share an operand, each has its own places in the pipeline, so
 * that neither can miss a phase. */
INLINE bool is_own_stage(pipeline_state at, uint warp)
{
    return at.stage % OPERAND_WARPS == warp % OPERAND_WARPS;
}

/* Fills the stage from `k` on with the weights, or else with the activations. */
INLINE void produce_stage(pipeline_state at, const weight_producer *weights,
                          const activation_producer *activations, const matmul_params p, int k, int k_end)
{
    const bool uses_tma = weights ? !B_IS_QUANTIZED : USES_WGMMA;
    barrier_wait(empty_barrier(at), at.phase ^ 1);
    if (uses_tma && !is_elected()) return;
    const uint slices = K_SLICES > 1 ? min((uint)(k_end - k + TILE_K - 1) / TILE_K, (uint)K_SLICES) : 1;
    if (uses_tma)
        barrier_expect(full_barrier(at), slices * (weights ? TILE_N * TILE_K : activations->slice_bytes));
    slice_place to = {at.base + at.stage * STAGE_BYTES, full_barrier(at), k};
    if (k_end - k >= STAGE_K) {
        UNROLLED
        for (to.is_whole = true; to.index < K_SLICES; to.index++, to.address += SLICE_BYTES)
            weights ? produce_weights(to, weights, p) : produce_activations(to, activations, p);
    } else {
        NOT_UNROLLED
        for (; to.index < slices; to.index++, to.address += SLICE_BYTES)
            weights ? produce_weights(to, weights, p) : produce_activations(to, activations, p);
    }
    if (!uses_tma) barrier_arrive_after_copies(full_barrier(at));
}

/* While the pipeline first fills, a warp has one stage on its way at a time. A burst from every work-group
 * would queue up for microseconds, ahead of the activations and of all that the previous kernel still needs.
 * With mma.sync's few rows the weights set the pace, so they are held back only until that kernel has ended.
 */
INLINE void produce_weight_tile(pipeline_state *at, const weight_producer *weights, const matmul_params p,
                                const tile_place place, uint warp, bool is_first)
{
    const int last_paced = is_first ? place.k_begin + (PIPELINE_STAGES - 1 - OPERAND_WARPS) * STAGE_K : -1;
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end; k += STAGE_K, advance(at)) {
        if (!is_own_stage(*at, warp)) continue;
        produce_stage(*at, weights, 0, p, k, place.k_end);
        if (k <= last_paced && (USES_WGMMA || !barrier_is_open(activations_ready(*at))))
            await_weights(weights, k);
    }
}

/* The next kernel may start once no more than `admitting_k` is left, and then keeps the memory busy while
 * this one ends. */
INLINE void produce_activation_tile(pipeline_state *at, const activation_producer *activations,
                                    const matmul_params p, const tile_place place, uint warp, int admitting_k)
{
    NOT_UNROLLED
    for (int k = place.k_begin; k < place.k_end; k += STAGE_K, advance(at)) {
        if (!USES_WGMMA && !is_own_stage(*at, warp)) continue;
        produce_stage(*at, 0, activations, p, k, place.k_end);
        if (place.k_end - k <= admitting_k) admit_next_kernel();
    }
}

/* Any later, and work-groups would have ended, whose units would then get two of the next kernel's. Splits
 * wait longer, since they must still meet, through a memory that the next kernel keeps busy. */
INLINE int admitting_k(const matmul_params p, uint index)
{
    return !is_last_work(p, index) ? 0 : index < p.whole_tiles ? (PIPELINE_STAGES + 2) * STAGE_K : STAGE_K;
}

/* What the producer has worked out is an operand here, so that none of it waits too. */
INLINE void await_activations(pipeline_state at, activation_producer *producer, uint warp)
{
    __asm__ volatile("" : "+l"(producer->from), "+r"(producer->row));
    await_previous_grid();
    if (!USES_WGMMA) release_stage(warp == OPERAND_WARPS ? activations_ready(at) : 0);
    if (!FUSES_QUANTIZER) return;
    barrier_wait(activations_ready(at), 0);
    __asm__ volatile("fence.proxy.async.global;" ::: "memory");
}

/* `source` is as open_activation_producer() takes it. */
INLINE void produce(pipeline_state at, uint warp, global const char *source, MATMUL_ARGUMENTS)
{
    tile_place place = place_work(p, GROUP_INDEX);
    /* Otherwise the compiler would put that off. */
    __asm__ volatile("" : "+r"(place.row), "+r"(place.column), "+r"(place.k_begin), "+r"(place.k_end));
    await_opening();
    if (warp < OPERAND_WARPS) {
        FOR_OWN_WORK(index)
        {
            if (index != GROUP_INDEX) place = place_work(p, index);
            if (!ENTER_SEGMENT(place, 0)) break;
            const weight_producer weights = open_weight_producer(OWN_WEIGHTS, p, place.column * TILE_N);
            produce_weight_tile(&at, &weights, p, place, warp, index == GROUP_INDEX);
        }
    } else if (warp == OPERAND_WARPS || !USES_WGMMA) {
        FOR_OWN_WORK(index)
        {
            if (index != GROUP_INDEX) place = place_work(p, index);
            if (!ENTER_SEGMENT(place, 0)) break;
            activation_producer activations =
                open_activation_producer(A_VIEW_OPEN(BATCH_OFFSETS(place.batch)), source, p, place);
            if (index == GROUP_INDEX) await_activations(at, &activations, warp);
            produce_activation_tile(&at, &activations, p, place, warp, admitting_k(p, index));
        }
        /* Its last work may have been an empty segment. */
        if (ROUTING) admit_next_kernel();
    }
    wait_for_all_copies();
}
