/* Quantizing a few tokens' activations at the start of mixed_input.cl, while the first weights are on their
 * way. A kernel of its own would leave memory idle for 5 µs.
 *
 * Each warpgroup in the first work-groups takes a row, writes its part of the activation tiles, and then sets
 * the row's flag to the launch's epoch. Every work-group waits for all the flags. OpenCL does not promise
 * that work-groups run side by side, so one that waits too long quantizes every row itself, to the same
 * bytes.
 *
 * Compile time: those of activation_codes.cl and activation_producer.cl; X_T; BLOCK_PIECES, the pieces of 32
 *               elements in a scale group: a power of two up to 32, or 0 for per-token scales.
 * Run time:     A is one tile of aligned rows of X_T, with its stride in bytes. K is whole pieces. In the
 *               scratch buffer, a flag for each row of the tile and then a per-token scale for each come
 *               before the activation tiles. */
#pragma once

#include "nvidia/mixed_input/activation_producer.cl"
#include "operand/activation_codes.cl"

#define WARPGROUP_SIZE 128
#define WARPGROUPS (CONSUMERS / WARPGROUP_SIZE)
#define WARPGROUP ((uint)get_local_id(0) / WARPGROUP_SIZE)
#define WARPGROUP_ITEM ((uint)get_local_id(0) % WARPGROUP_SIZE)
#define MOST_POLLS 1024

STATIC_ASSERT(TILE_M <= WARPGROUP_SIZE, a_warpgroup_has_an_item_for_each_row);

#define FLAGS(tiles) ((global ulong *)((tiles)-FUSED_HEADER_BYTES))
#define PER_TOKEN_SCALES(tiles) ((global float *)((tiles)-FUSED_HEADER_BYTES + FUSED_SCALES_AT))

/* A barrier for the warpgroup. */
INLINE bool warpgroup_all(bool is_so)
{
    uint answer = is_so;
    __asm__ volatile(
        "{.reg .pred so; setp.ne.u32 so, %0, 0; bar.red.and.pred so, %1, 128, so; selp.u32 %0, 1, 0, so;}"
        : "+r"(answer)
        : "r"(2 + WARPGROUP)
        : "memory");
    return answer;
}

/* Reads the 32 elements from k on, or zeros past the row, and gives their largest magnitude. */
INLINE uint read_piece(float8 vecs[4], global const X_T *row, uint k, uint size_k)
{
    uint largest = 0;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        vecs[i] =
            convert_float8(WIDEN(X_T, float, 8, READ_ALIGNED(X_T, 8, row + min(k, size_k - 32) + 8 * i)));
        if (k >= size_k) vecs[i] = 0;
        largest = max(largest, largest_magnitude(vecs[i]));
    }
    return largest;
}

INLINE uint largest_of_lanes(uint largest, int lanes)
{
    UNROLLED
    for (int step = 1; step < lanes; step *= 2)
        largest = max(largest, from_lane(largest, get_local_id(0) % 32 ^ step));
    return largest;
}

INLINE uint largest_of_row(global const X_T *row, uint size_k, local uint4 *of_warps)
{
    float8 vecs[4];
    uint largest = 0;
#pragma unroll 2
    for (uint k = 32 * WARPGROUP_ITEM; k < size_k; k += 32 * WARPGROUP_SIZE)
        largest = max(largest, read_piece(vecs, row, k, size_k));
    ((local uint *)of_warps)[WARPGROUP_ITEM / 32] = largest_of_lanes(largest, 32);
    warpgroup_all(true);
    const uint4 four = *of_warps;
    return max(max(four.x, four.y), max(four.z, four.w));
}

INLINE void quantize_row(global char *tiles, const a_view *a, uint index, const matmul_params p, ulong epoch,
                         local uint4 *of_warps)
{
    global const X_T *row = (global const X_T *)a_view_row(a, index);
    float scale = BLOCK_PIECES ? 0 : scale_for(largest_of_row(row, p.k, of_warps), p.largest_level);
    if (!BLOCK_PIECES && WARPGROUP_ITEM == 0) PER_TOKEN_SCALES(tiles)[index] = scale;
    NOT_UNROLLED
    for (uint first = WARPGROUP_ITEM / 32 * 1024; first < p.k; first += 32 * WARPGROUP_SIZE) {
        const uint k = first + WARPGROUP_ITEM % 32 * 32;
        float8 vecs[4];
        const uint largest = read_piece(vecs, row, k, p.k);
        if (BLOCK_PIECES) scale = scale_for(largest_of_lanes(largest, BLOCK_PIECES), p.largest_level);
        const divisor by = divisor_of(scale);
        uchar8 codes[4];
        UNROLLED
        for (int i = 0; i < 4; i++) codes[i] = activation_codes(vecs[i], by);
        if ((k & -ACTIVATION_TILE_K) < p.k)
            write_code_piece(tiles + activation_tile_offset(0, k, 0), index, k, codes, scale);
    }
    warpgroup_all(true);
    if (WARPGROUP_ITEM == 0)
        __asm__ volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(FLAGS(tiles) + index), "l"(epoch)
                         : "memory");
}

INLINE bool await_flags(global char *tiles, const matmul_params p, ulong epoch)
{
    ulong flag = WARPGROUP_ITEM < p.m ? ~epoch : epoch;
    NOT_UNROLLED
    for (int polls = 0; polls < MOST_POLLS && flag != epoch; polls++)
        __asm__ volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                         : "=l"(flag)
                         : "l"(FLAGS(tiles) + WARPGROUP_ITEM)
                         : "memory");
    return warpgroup_all(flag == epoch);
}

/* A graph's replays all have one p.epoch. Each warp keeps its own count of them, so none waits for another.
 */
INLINE uint count_replay(const matmul_params p)
{
    if (!p.replay_counters) return 0;
    const ulong address =
        p.replay_counters + (get_group_id(0) * GROUP_SIZE + get_local_id(0)) / 32 * sizeof(uint);
    uint count = 0;
    if (get_local_id(0) % 32 == 0)
        __asm__ volatile("atom.global.add.u32 %0, [%1], 1;" : "=r"(count) : "l"(address));
    return from_lane(count, 0);
}

/* For the consumers. When the first warpgroup returns, every row is written. */
INLINE void quantize_activations(global char *tiles, const a_view a, const matmul_params p,
                                 local uint4 of_warps[WARPGROUPS])
{
    const ulong epoch = p.epoch + count_replay(p);
    const uint groups = p.quantizing_groups;
    uint index = get_group_id(0) < groups ? WARPGROUP * groups + get_group_id(0) : p.m,
         stride = WARPGROUPS * groups;
    NOT_UNROLLED
    for (bool is_alone = false;; is_alone = true, index = 0, stride = 1) {
        NOT_UNROLLED
        for (; index < p.m; index += stride) quantize_row(tiles, &a, index, p, epoch, of_warps + WARPGROUP);
        if (WARPGROUP > 0 || is_alone || await_flags(tiles, p, epoch)) break;
    }
}
