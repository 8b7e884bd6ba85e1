/* Multiplying the weights' fragments in one slice of mixed_input.cl by its activations.
 *
 * Where that is the less work, the levels are multiplied, and each scale group's accumulators are scaled in
 * float32, a subtile of WGMMA_N rows at a time.
 *
 * Compile time: those of the weights' files; SCALES_ACCUMULATORS;
 *               SCALES_CODES, as in packed_fragments.cl; WGMMA_N. */
#pragma once

#if B_IS_QUANTIZED
#include "nvidia/mixed_input/packed_fragments.cl"
#else
#include "nvidia/mixed_input/w8a8_weights.cl"
#endif

#define ACC_COUNT (TILE_M / 2)
#define SUBTILE_ACCS (WGMMA_N / 2)
#define SUBTILES (TILE_M / WGMMA_N)
/* In W4A8, scaling takes as long as multiplying, so the next subtile is multiplied meanwhile. */
#define SUBTILES_AHEAD (USES_WGMMA && A_SCALE_GROUPS && SUBTILES > 1)
#define SCALE_GROUP_FRAGMENTS (SCALE_GROUP_K / FRAGMENT_K)

INLINE uint byte_of_k(int k) { return k / STEP_K * A_BYTES + k % STEP_K * sizeof(A_T); }

#if USES_WGMMA
/* The fragments whose accumulators are scaled together. */
#define TOGETHER 1

/* Starts acc[f] = the sum over i of fragments[i][f] times its activations, plus the old acc if `adds`. */
INLINE void start_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, uint4 fragments[][3], int k_fragments,
                           local const char *activations, int k, bool adds)
{
    UNROLLED
    for (int i = 0; i < k_fragments * count; i++) hold(&fragments[i / count][i % count]);
    wgmma_begin();
    UNROLLED
    for (int i = 0; i < k_fragments * count; i++)
        wgmma_fragment(acc[i % count], fragments[i / count][i % count],
                       as_ulong(as_uint2(tile_descriptor(LOCAL_ADDRESS(activations))) +
                                (uint2)(byte_of_k(k + i / count * FRAGMENT_K) / 16, 0)),
                       adds || i >= count);
    wgmma_commit();
}

/* With `goes_on`, the products that were started last are not awaited. */
INLINE void await_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, bool goes_on)
{
    if (goes_on)
        WGMMA_WAIT(1);
    else
        WGMMA_WAIT(0);
    SETTLE(acc[0], SUBTILE_ACCS);
    SETTLE(acc[count - 1], SUBTILE_ACCS);
}
#else
#define TOGETHER FRAGMENTS
#define ROW_BLOCKS_OF_16 ((WGMMA_N + 15) / 16)

/* The second operands for 16 rows, or twice for a tile's only 8. */
INLINE uint4 load_activations(local const char *activations, int k)
{
    const uint lane = get_local_id(0) % 32, chunk = byte_of_k(k) % STEP_BYTES / 16;
    activations += k / STEP_K * A_BYTES;
    if (A_IS_CODES || !TAKES_VECTORS)
        return load_matrices(LOCAL_ADDRESS(activations) +
                             place_in_step(lane % 8 + lane / 16 * 8 % TILE_M, chunk + lane / 8 % 2));
    activations += place_in_step(lane / 4, chunk / 4 * 4 + lane % 4);
    const uint4 upper = *(local const uint4 *)activations,
                lower = *(local const uint4 *)(activations + 8 % TILE_M * STEP_BYTES);
    return chunk % 4 ? (uint4)(upper.hi, lower.hi) : (uint4)(upper.lo, lower.lo);
}

INLINE void start_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, uint4 fragments[][3], int k_fragments,
                           local const char *activations, int k, bool adds)
{
    UNROLLED
    for (int i = 0; i < count * SUBTILE_ACCS && !adds; i++) acc[i / SUBTILE_ACCS][i % SUBTILE_ACCS] = 0;
    UNROLLED
    for (int i = 0; i < k_fragments * ROW_BLOCKS_OF_16; i++) {
        const int k_fragment = i / ROW_BLOCKS_OF_16, row = i % ROW_BLOCKS_OF_16 * 16;
        const uint4 operands = load_activations(activations + row * STEP_BYTES, k + k_fragment * FRAGMENT_K);
        UNROLLED
        for (int f = 0; f < count; f++) {
            mma(acc[f] + row / 2, fragments[k_fragment][f], operands.lo);
            if (TILE_M > 8) mma(acc[f] + row / 2 + 4, fragments[k_fragment][f], operands.hi);
        }
    }
}

INLINE void await_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, bool goes_on) {}
#endif

/* Unless `empty` is 0. A branch would keep the assembler from knowing that the warp stays together. */
INLINE void release_stage(uint empty)
{
    sync_warp();
    __asm__ volatile(
        "{.reg .pred arrives; setp.ne.u32 arrives, %1, 0; @arrives mbarrier.arrive.shared.b64 _, [%0];}" ::
            "r"(empty),
        "r"(LANE ? 0 : empty)
        : "memory");
}

#if SCALES_ACCUMULATORS
#define SUM_T float

/* `fragment` says which of the lane's columns these are. An offset is multiplied by the sum of its row. */
INLINE void add_scaled(float acc[SUBTILE_ACCS], const MMA_ACC_T group_acc[SUBTILE_ACCS],
                       const MMA_ACC_T row_sums[SUBTILE_ACCS], const lane_scales *group, int fragment,
                       local const char *slice, int scale_group, int first_row)
{
    const float2 scales = fragment ? group->whole.scales.hi : group->whole.scales.lo,
                 offsets = fragment ? group->whole.offsets.hi : group->whole.offsets.lo;
    UNROLLED
    for (int i = 0; i < SUBTILE_ACCS; i++) {
        const float sum = MMA_IS_FLOAT ? as_float(group_acc[i]) : (float)as_int(group_acc[i]),
                    scale = i & 2 ? scales.y : scales.x;
#if A_SCALE_GROUPS
        const float4 four =
            ((local const float4 *)(slice + ACTIVATION_SCALES_AT))[(scale_group * TILE_M + first_row) / 4 +
                                                                   i / 8 * 4 + LANE % 4];
        const float2 two = i & 4 ? four.hi : four.lo;
        acc[i] = fma(sum * scale, i % 2 ? two.y : two.x, acc[i]);
#else
        acc[i] = fma(sum, scale, acc[i]);
        if (ADDS_OFFSETS) acc[i] = fma(as_float(row_sums[i]), i & 2 ? offsets.y : offsets.x, acc[i]);
#endif
    }
    /* Otherwise this would be put off, and keep the scale group's registers. */
    UNROLLED
    for (int i = 0; USES_WGMMA && i < SUBTILE_ACCS; i++) __asm__ volatile("" : "+f"(acc[i]));
}

INLINE void multiply_scale_group(float acc[FRAGMENTS][ACC_COUNT], local const char *slice, int scale_group,
                                 const decoder *d)
{
    /* A fragment of ones gives the rows' sums. */
    const int count = TOGETHER + ADDS_OFFSETS;
    const lane_scales group = own_scales(slice, scale_group, d);
    UNROLLED
    for (int first = 0; first < FRAGMENTS; first += TOGETHER) {
        uint4 fragments[SCALE_GROUP_FRAGMENTS][3];
        UNROLLED
        for (int i = 0; i < SCALE_GROUP_FRAGMENTS; i++) {
            decode_fragments(fragments[i], slice, scale_group * SCALE_GROUP_K + i * FRAGMENT_K, &group, d);
            fragments[i][0] = fragments[i][first];
#if ADDS_OFFSETS
            fragments[i][TOGETHER] = POWERS_OF_TWO(0);
#endif
        }
        MMA_ACC_T group_acc[1 + SUBTILES_AHEAD][TOGETHER + ADDS_OFFSETS][SUBTILE_ACCS];
        UNROLLED
        for (int subtile = -SUBTILES_AHEAD; subtile < SUBTILES; subtile++) {
            const int next = subtile + SUBTILES_AHEAD, own = subtile & SUBTILES_AHEAD;
            if (next < SUBTILES)
                start_products(group_acc[next & SUBTILES_AHEAD], count, fragments, SCALE_GROUP_FRAGMENTS,
                               slice + next * WGMMA_N * STEP_BYTES, scale_group * SCALE_GROUP_K, false);
            if (subtile < 0) continue;
            await_products(group_acc[own], count, SUBTILES_AHEAD && next < SUBTILES);
            UNROLLED
            for (int f = first; f < first + TOGETHER; f++)
                add_scaled(acc[f] + subtile * SUBTILE_ACCS, group_acc[own][f - first],
                           group_acc[own][count - 1], &group, f, slice, scale_group, subtile * WGMMA_N);
        }
    }
}

INLINE void multiply_slice(float sums[FRAGMENTS][ACC_COUNT], local const char *slice, const decoder *d,
                           uint empty, uint *in_use)
{
    UNROLLED
    for (int scale_group = 0; scale_group < SCALE_GROUPS; scale_group++)
        multiply_scale_group(sums, slice, scale_group, d);
    /* The products that were just awaited needed all else that was loaded. */
    if (USES_WGMMA && A_SCALE_GROUPS) finish_local_loads();
    release_stage(empty);
}
#else
#define SUM_T MMA_ACC_T

/* One batch of wgmma runs while the next is decoded. Smaller ones leave the tensor cores idle between them.
 */
#define SLICE_FRAGMENTS (TILE_K / FRAGMENT_K)
#define BATCH_FRAGMENTS                                                                                      \
    (!USES_WGMMA ? 1 : SLICE_FRAGMENTS >= 8 / FRAGMENTS ? 4 / FRAGMENTS : SLICE_FRAGMENTS / 2)

/* wgmma reads the slice after this returns. `in_use` then keeps the barrier that says when it is `empty`. */
INLINE void multiply_slice(SUM_T sums[FRAGMENTS][ACC_COUNT], local const char *slice, const decoder *d,
                           uint empty, uint *in_use)
{
    lane_scales group;
    UNROLLED
    for (int first = 0; first < TILE_K; first += BATCH_FRAGMENTS * FRAGMENT_K) {
        uint4 fragments[BATCH_FRAGMENTS][3];
        UNROLLED
        for (int i = 0, k = first; i < BATCH_FRAGMENTS; i++, k += FRAGMENT_K) {
            if (k % SCALE_GROUP_K == 0) group = own_scales(slice, k / SCALE_GROUP_K, d);
            decode_fragments(fragments[i], slice, k, &group, d);
        }
        start_products(sums, FRAGMENTS, fragments, BATCH_FRAGMENTS, slice, first, true);
        if (USES_WGMMA) WGMMA_WAIT(1);
        if (USES_WGMMA && first == 0) release_stage(*in_use);
    }
    if (USES_WGMMA)
        *in_use = empty;
    else
        release_stage(empty);
}
#endif

INLINE void finish_sums(ACC_T acc[FRAGMENTS][ACC_COUNT], SUM_T sums[FRAGMENTS][ACC_COUNT], const decoder *d)
{
    UNROLLED
    for (int i = 0; i < FRAGMENTS * ACC_COUNT; i++) {
        const int f = i / ACC_COUNT, at = i % ACC_COUNT;
#if SCALES_CODES
        const float2 scales = f ? d->super.scales.hi : d->super.scales.lo;
        acc[f][at] = as_int(sums[f][at]) * (at & 2 ? scales.y : scales.x);
#elif B_IS_QUANTIZED
        acc[f][at] = sums[f][at];
#else
        /* A compiler would turn a choice of two into an index, which takes the sums out of registers. */
        acc[f][at] =
            JOIN(as_, ACC_T)(pick_bits(-SWAPS_COLUMNS, as_uint(sums[f][at ^ 2]), as_uint(sums[f][at])));
#endif
    }
}
