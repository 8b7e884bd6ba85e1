/* Multiplying the weights' fragments in one pipeline stage of mixed_input.cl by its activations.
 *
 * On the H100, every other instruction takes its time from the tensor cores. So where that is the less work,
 * the levels are multiplied, and each scale group's accumulators are scaled in float32, a subtile of WGMMA_N
 * rows at a time.
 *
 * Compile time: those of the weights' files; B_IS_QUANTIZED, unless for W8A8; SCALES_ACCUMULATORS;
 *               WGMMA_N. */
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

/* Ping-pong: two warpgroups that wait for their accumulators at the same time would leave the tensor cores
 * idle, so they take turns to start them. The second begins by ending a turn. With codes that costs more than
 * it gains. */
#define IS_PINGPONG (SCALES_ACCUMULATORS && !A_IS_CODES && SLICE_WARPS == 8)
INLINE void await_turn(void) { sync_at(6 + (uint)get_local_id(0) / 128, 256); }
INLINE void end_turn(void) { arrive_at(7 - (uint)get_local_id(0) / 128, 256); }

/* Starts acc[f] = the sum over i of fragments[i][f] times its activations, plus the old acc if `adds`. */
INLINE void start_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, uint4 fragments[][2], int k_fragments,
                           local const char *activations, int k, bool adds)
{
    UNROLLED
    for (int i = 0; i < k_fragments * count; i++) hold(&fragments[i / count][i % count]);
    if (IS_PINGPONG) await_turn();
    wgmma_begin();
    UNROLLED
    for (int i = 0; i < k_fragments * count; i++)
        wgmma_fragment(acc[i % count], fragments[i / count][i % count],
                       tile_descriptor(LOCAL_ADDRESS(activations)) +
                           byte_of_k(k + i / count * FRAGMENT_K) / 16,
                       adds || i >= count);
    wgmma_commit();
    if (IS_PINGPONG) end_turn();
    /* Frees the registers of earlier fragments. */
    if (adds) WGMMA_WAIT(2);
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
#define IS_PINGPONG 0

/* The second operands for 16 rows. */
INLINE uint4 load_activations(local const char *activations, int k)
{
    const uint lane = get_local_id(0) % 32, chunk = byte_of_k(k) % STEP_BYTES / 16;
    activations += k / STEP_K * A_BYTES;
    if (A_IS_CODES || !TAKES_VECTORS)
        return load_matrices(LOCAL_ADDRESS(activations) +
                             place_in_step(lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
    activations += place_in_step(lane / 4, chunk / 4 * 4 + lane % 4);
    const uint4 upper = *(local const uint4 *)activations,
                lower = *(local const uint4 *)(activations + 8 * STEP_BYTES);
    return chunk % 4 ? (uint4)(upper.hi, lower.hi) : (uint4)(upper.lo, lower.lo);
}

INLINE void start_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, uint4 fragments[][2], int k_fragments,
                           local const char *activations, int k, bool adds)
{
    UNROLLED
    for (int i = 0; i < count * SUBTILE_ACCS && !adds; i++) acc[i / SUBTILE_ACCS][i % SUBTILE_ACCS] = 0;
    UNROLLED
    for (int i = 0; i < k_fragments * WGMMA_N / 16; i++) {
        const int k_fragment = i / (WGMMA_N / 16), row = i % (WGMMA_N / 16) * 16;
        const uint4 operands = load_activations(activations + row * STEP_BYTES, k + k_fragment * FRAGMENT_K);
        UNROLLED
        for (int f = 0; f < count; f++) {
            mma(acc[f] + row / 2, fragments[k_fragment][f], operands.lo);
            mma(acc[f] + row / 2 + 4, fragments[k_fragment][f], operands.hi);
        }
    }
}

INLINE void await_products(MMA_ACC_T acc[][SUBTILE_ACCS], int count, bool goes_on) {}
#endif

#if SCALES_ACCUMULATORS
INLINE void add_scaled(float acc[SUBTILE_ACCS], const MMA_ACC_T group_acc[SUBTILE_ACCS], float2 scales,
                       local const char *stage, int scale_group, int first_row)
{
    UNROLLED
    for (int i = 0; i < SUBTILE_ACCS; i++) {
        const float sum = MMA_IS_FLOAT ? as_float(group_acc[i]) : (float)as_int(group_acc[i]),
                    scale = i & 2 ? scales.y : scales.x;
#if A_SCALE_GROUPS
        const float4 four =
            ((local const float4 *)(stage + ACTIVATION_SCALES_AT))[(scale_group * TILE_M + first_row) / 4 +
                                                                   i / 8 * 4 + get_local_id(0) % 4];
        const float2 two = i & 4 ? four.hi : four.lo;
        acc[i] = fma(sum * scale, i % 2 ? two.y : two.x, acc[i]);
#else
        acc[i] = fma(sum, scale, acc[i]);
#endif
    }
    /* Otherwise this would be put off, and keep the scale group's registers. */
    UNROLLED
    for (int i = 0; USES_WGMMA && i < SUBTILE_ACCS; i++) __asm__ volatile("" : "+f"(acc[i]));
}

INLINE void multiply_scale_group(float acc[FRAGMENTS][ACC_COUNT], local const char *stage, int scale_group,
                                 const decoder *d)
{
    const lane_scales group = own_scales(stage, scale_group, d);
    UNROLLED
    for (int first = 0; first < FRAGMENTS; first += TOGETHER) {
        uint4 fragments[SCALE_GROUP_FRAGMENTS][2];
        UNROLLED
        for (int i = 0; i < SCALE_GROUP_FRAGMENTS; i++) {
            decode_fragments(fragments[i], stage, scale_group * SCALE_GROUP_K + i * FRAGMENT_K, &group, d);
            fragments[i][0] = fragments[i][first];
        }
        MMA_ACC_T group_acc[1 + SUBTILES_AHEAD][TOGETHER][SUBTILE_ACCS];
        UNROLLED
        for (int subtile = -SUBTILES_AHEAD; subtile < SUBTILES; subtile++) {
            const int next = subtile + SUBTILES_AHEAD, own = subtile & SUBTILES_AHEAD;
            if (next < SUBTILES)
                start_products(group_acc[next & SUBTILES_AHEAD], TOGETHER, fragments, SCALE_GROUP_FRAGMENTS,
                               stage + next * WGMMA_N * STEP_BYTES, scale_group * SCALE_GROUP_K, false);
            if (subtile < 0) continue;
            await_products(group_acc[own], TOGETHER, SUBTILES_AHEAD && next < SUBTILES);
            UNROLLED
            for (int f = first; f < first + TOGETHER; f++)
                add_scaled(acc[f] + subtile * SUBTILE_ACCS, group_acc[own][f - first],
                           f ? group.whole.scales.hi : group.whole.scales.lo, stage, scale_group,
                           subtile * WGMMA_N);
        }
    }
}
#else
INLINE void multiply_scale_group(ACC_T acc[FRAGMENTS][ACC_COUNT], local const char *stage, int scale_group,
                                 const decoder *d)
{
    const lane_scales group = own_scales(stage, scale_group, d);
    /* Bytes need no decoding, which could go on beside the products. */
    const int k_fragments = A_IS_CODES ? SCALE_GROUP_FRAGMENTS : 1;
    UNROLLED
    for (int k = scale_group * SCALE_GROUP_K; k < (scale_group + 1) * SCALE_GROUP_K;
         k += k_fragments * FRAGMENT_K) {
        uint4 fragments[SCALE_GROUP_FRAGMENTS][2];
        UNROLLED
        for (int i = 0; i < k_fragments; i++)
            decode_fragments(fragments[i], stage, k + i * FRAGMENT_K, &group, d);
        start_products(acc, FRAGMENTS, fragments, k_fragments, stage, k, true);
    }
    if (scale_group == SCALE_GROUPS - 1) await_products(acc, FRAGMENTS, false);
}
#endif
