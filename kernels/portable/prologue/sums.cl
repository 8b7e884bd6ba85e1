/* The sum over K of each row of an 8-bit A or column of B, modulo 2^32, for the zero-point terms. TEAM
 * work-items share K for the same SUMS_PER_TEAM of them.
 *
 * Compile time: SRC_T, TEAM, SUMS_PER_TEAM, and the direction in which src is contiguous: ALONG_K, ALONG_MN
 *               (then SUMS_PER_TEAM is a multiple of 16), or neither. */

#include "common/layout.cl"

#define TEAMS (GROUP_SIZE / TEAM)

DEFINE_GATHER(gather_src, SRC_T, 16)

/* sum_partially() gives one member's share of the sums that start at `mn`. */
#if ALONG_K
INLINE void sum_partially(uint sums[SUMS_PER_TEAM], global const SRC_T *src, const pack_params p, int mn,
                          int member)
{
    src += mn * p.src.mn_stride;
    uint16 lanes = 0;
    int k = member * 16;
#if PTX
    if (IS_ALIGNED(src, 16)) {
#pragma unroll 8
        for (; k + 16 <= p.size_k; k += TEAM * 16)
            lanes.s0 = add_bytes(lanes.s0, *(global const uint4 *)(src + k), (SRC_T)-1 < 0);
    }
#endif
    for (; k < p.size_k; k += TEAM * 16) lanes += convert_uint16(gather_src(src + k, 1, p.size_k - k));
    const uint8 eight = lanes.lo + lanes.hi;
    const uint4 four = eight.lo + eight.hi;
    sums[0] = four.x + four.y + four.z + four.w;
}
#elif ALONG_MN
INLINE void sum_partially(uint sums[SUMS_PER_TEAM], global const SRC_T *src, const pack_params p, int mn,
                          int member)
{
    uint16 vecs[SUMS_PER_TEAM / 16] = {0};
    for (int k = member; k < p.size_k; k += TEAM)
        for (int r = 0; r < SUMS_PER_TEAM / 16; r++) {
            const int first = mn + 16 * r;
            vecs[r] += convert_uint16(gather_src(src + k * p.src.k_stride + first, 1, p.size_mn - first));
        }
    for (int r = 0; r < SUMS_PER_TEAM / 16; r++) vstore16(vecs[r], r, sums);
}
#else
INLINE void sum_partially(uint sums[SUMS_PER_TEAM], global const SRC_T *src, const pack_params p, int mn,
                          int member)
{
    for (int k = member; k < p.size_k; k += TEAM) sums[0] += src[layout_offset(p.src, mn, k)];
}
#endif

KERNEL sum_along_k(global const char *restrict src_buffer, global char *restrict dst_buffer,
                   global const char *constants_buffer, const pack_params p)
{
    const uint group = GROUP_INDEX, item = get_local_id(0);
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / p.tiles_mn);
    global const SRC_T *src = (global const SRC_T *)(src_buffer + p.at[PACK_SRC]) + offsets.of[PACK_SRC];
    global uint *dst = (global uint *)(dst_buffer + p.at[PACK_DST]) + offsets.of[PACK_DST];
    /* Neighbouring work-items read neighbouring memory. */
    const int team = ALONG_K ? item / TEAM : item % TEAMS, member = ALONG_K ? item % TEAM : item / TEAMS;
    const int first_mn = group % p.tiles_mn * TEAMS * SUMS_PER_TEAM;

    uint sums[SUMS_PER_TEAM] = {0};
    if (first_mn + team * SUMS_PER_TEAM < p.size_mn)
        sum_partially(sums, src, p, first_mn + team * SUMS_PER_TEAM, member);

    local uint partials[TEAM][TEAMS * SUMS_PER_TEAM + 1];
    for (int i = 0; i < SUMS_PER_TEAM; i++) partials[member][team * SUMS_PER_TEAM + i] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = item; i < TEAMS * SUMS_PER_TEAM && first_mn + i < p.size_mn; i += GROUP_SIZE) {
        uint total = 0;
        for (int m = 0; m < TEAM; m++) total += partials[m][i];
        dst[first_mn + i] = total;
    }
}
