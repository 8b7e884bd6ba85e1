/* Quantizing a few rows at the start of mixed_input.cl, while the first weights are on their way. A kernel of
 * its own would leave memory idle for 5 µs.
 *
 * Each *team* of four warps in the first work-groups takes a row, writes its part of the code tiles, and then
 * stamps the row with the launch's ticket. Every work-group waits for all the stamps. OpenCL does not promise
 * that work-groups run side by side, so one that waits too long quantizes every row itself, to the same
 * bytes.
 *
 * Compile time: those of activation_codes.cl and activation_producer.cl; X_T; BLOCK_PIECES, the pieces of 32
 * terms that share a scale: a power of two up to 32, or 0 for a whole row. Run time:     A is one tile of
 * aligned rows of X_T, with its stride in bytes. K is whole pieces. In the scratch buffer, a stamp for each
 * row of the tile and then a scale for each come before the code tiles. */

#define TEAM_SIZE 128
#define TEAMS (MULTIPLIERS / TEAM_SIZE)
#define TEAM ((uint)get_local_id(0) / TEAM_SIZE)
#define TEAMMATE ((uint)get_local_id(0) % TEAM_SIZE)
#define MOST_POLLS 1024

STATIC_ASSERT(TILE_M <= TEAM_SIZE, a_team_has_an_item_for_each_row);

#define STAMPS(tiles) ((global ulong *)((tiles)-FUSED_HEADER_BYTES))
#define WHOLE_ROW_SCALES(tiles) ((global float *)((tiles)-FUSED_HEADER_BYTES + FUSED_SCALES_AT))

/* A barrier for the team. */
INLINE bool team_agrees(bool is_so)
{
    uint answer = is_so;
    __asm__ volatile(
        "{.reg .pred so; setp.ne.u32 so, %0, 0; bar.red.and.pred so, %1, 128, so; selp.u32 %0, 1, 0, so;}"
        : "+r"(answer)
        : "r"(2 + TEAM)
        : "memory");
    return answer;
}

/* Reads the 32 terms from k on, or zeros past the row, and gives their largest magnitude. */
INLINE uint read_piece(float8 runs[4], global const X_T *row, uint k, uint depth)
{
    uint largest = 0;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        runs[i] =
            convert_float8(WIDEN(X_T, float, 8, READ_ALIGNED(X_T, 8, row + min(k, depth - 32) + 8 * i)));
        if (k >= depth) runs[i] = 0;
        largest = max(largest, largest_magnitude(runs[i]));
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

INLINE uint largest_of_row(global const X_T *row, uint depth, local uint4 *of_warps)
{
    float8 runs[4];
    uint largest = 0;
#pragma unroll 2
    for (uint k = 32 * TEAMMATE; k < depth; k += 32 * TEAM_SIZE)
        largest = max(largest, read_piece(runs, row, k, depth));
    ((local uint *)of_warps)[TEAMMATE / 32] = largest_of_lanes(largest, 32);
    team_agrees(true);
    const uint4 four = *of_warps;
    return max(max(four.x, four.y), max(four.z, four.w));
}

INLINE void quantize_row(global char *tiles, const reader *a, uint index, const matmul_params p,
                         local uint4 *of_warps)
{
    global const X_T *row = (global const X_T *)reader_row(a, index);
    float scale = BLOCK_PIECES ? 0 : scale_for(largest_of_row(row, p.k, of_warps), p.largest_level);
    if (!BLOCK_PIECES && TEAMMATE == 0) WHOLE_ROW_SCALES(tiles)[index] = scale;
    NOT_UNROLLED
    for (uint first = TEAMMATE / 32 * 1024; first < p.k; first += 32 * TEAM_SIZE) {
        const uint k = first + TEAMMATE % 32 * 32;
        float8 runs[4];
        const uint largest = read_piece(runs, row, k, p.k);
        if (BLOCK_PIECES) scale = scale_for(largest_of_lanes(largest, BLOCK_PIECES), p.largest_level);
        const divisor by = divisor_of(scale);
        uchar8 codes[4];
        UNROLLED
        for (int i = 0; i < 4; i++) codes[i] = row_codes(runs[i], by);
        if ((k & -CODE_TILE_TERMS) < p.k)
            write_code_piece(tiles + code_tile_offset(0, k, 0), index, k, codes, scale);
    }
    team_agrees(true);
    if (TEAMMATE == 0)
        __asm__ volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(STAMPS(tiles) + index), "l"(p.ticket)
                         : "memory");
}

INLINE bool await_stamps(global char *tiles, const matmul_params p)
{
    ulong stamp = TEAMMATE < p.m ? ~p.ticket : p.ticket;
    NOT_UNROLLED
    for (int polls = 0; polls < MOST_POLLS && stamp != p.ticket; polls++)
        __asm__ volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                         : "=l"(stamp)
                         : "l"(STAMPS(tiles) + TEAMMATE)
                         : "memory");
    return team_agrees(stamp == p.ticket);
}

/* For the multipliers. When the first team returns, every row is written. */
INLINE void quantize_rows(global char *tiles, const reader a, const matmul_params p,
                          local uint4 of_warps[TEAMS])
{
    const uint groups = p.quantizing_groups;
    uint index = get_group_id(0) < groups ? TEAM * groups + get_group_id(0) : p.m, stride = TEAMS * groups;
    NOT_UNROLLED
    for (bool is_alone = false;; is_alone = true, index = 0, stride = 1) {
        NOT_UNROLLED
        for (; index < p.m; index += stride) quantize_row(tiles, &a, index, p, of_warps + TEAM);
        if (TEAM > 0 || is_alone || await_stamps(tiles, p)) break;
    }
}
