/* Quantizing a few tokens' activations at the start of mixed_input.cl, while the first weights are on their
 * way. A kernel of its own would leave memory idle for 5 µs.
 *
 * Each of the first work-groups takes a row, writes its part of the activation tiles, and then sets
 * the row's flag to the launch's epoch. Every work-group waits for all the flags. OpenCL does not promise
 * that work-groups run side by side, so one that waits too long quantizes every row itself, to the same
 * bytes.
 *
 * Compile time: those of activation_codes.cl and activation_producer.cl; X_T; BLOCK_PIECES, the pieces of 32
 *               elements in a scale group: a power of two up to 32, or 0 for per-token scales.
 * Run time:     A is at most FUSED_ROWS aligned rows of X_T, with its stride in bytes. K is whole pieces. In
 * the scratch buffer, a flag for each row and then a per-token scale for each come before the activation
 * tiles. */
#pragma once

#include "nvidia/mixed_input/activation_producer.cl"
#include "operand/activation_codes.cl"

STATIC_ASSERT(FUSED_ROWS <= CONSUMERS, a_consumer_awaits_each_row);

#define FLAGS(tiles) ((global ulong *)((tiles)-FUSED_HEADER_BYTES))
#define PER_TOKEN_SCALES(tiles) ((global float *)((tiles)-FUSED_HEADER_BYTES + FUSED_SCALES_AT))

/* A barrier for the consumers. */
INLINE bool consumers_all(bool is_so)
{
    uint answer = is_so;
    __asm__ volatile(
        "{.reg .pred so; setp.ne.u32 so, %0, 0; bar.red.and.pred so, 2, %1, so; selp.u32 %0, 1, 0, so;}"
        : "+r"(answer)
        : "n"(CONSUMERS)
        : "memory");
    return from_lane(answer, 0);
}

/* A consumer takes pieces of 32 elements. It keeps its first two, so that a usual row is read only once. */
#define KEPT_PIECES 2
#define LOADED_WORDS (sizeof(X_T) == 1 ? 2 : 4)
#define PIECES_K (32 * CONSUMERS)
typedef struct {
    uint words[8 * sizeof(X_T)];
} row_piece;

/* Past the row, it repeats the last. */
INLINE row_piece load_piece(global const X_T *row, uint first, uint size_k)
{
    row_piece piece;
    UNROLLED
    for (int i = 0; i < 8 * sizeof(X_T); i += LOADED_WORDS)
        load_words(piece.words + i,
                   (global const uint *)(row + min(first + 32 * (uint)get_local_id(0), size_k - 32)) + i,
                   4 * LOADED_WORDS);
    return piece;
}

INLINE float8 floats_of(const row_piece *piece, int vec)
{
    union {
        uint words[2 * sizeof(X_T)];
        X_T items[8];
    } eight;
    UNROLLED
    for (int i = 0; i < 2 * sizeof(X_T); i++) eight.words[i] = piece->words[vec * 2 * sizeof(X_T) + i];
    return convert_float8(WIDEN(X_T, float, 8, vload8(0, eight.items)));
}

INLINE uint largest_of_piece(const row_piece piece)
{
    uint largest = 0;
    UNROLLED
    for (int i = 0; i < 4; i++) largest = max(largest, largest_magnitude(floats_of(&piece, i)));
    return largest;
}

INLINE uint largest_of_lanes(uint largest, int lanes)
{
    UNROLLED
    for (int step = 1; step < lanes; step *= 2) largest = max(largest, from_lane(largest, LANE ^ step));
    return largest;
}

INLINE uint largest_of_row(const row_piece kept[KEPT_PIECES], global const X_T *row, uint size_k,
                           local uint *of_warps)
{
    uint largest = max(largest_of_piece(kept[0]), largest_of_piece(kept[1]));
    NOT_UNROLLED
    for (uint first = KEPT_PIECES * PIECES_K; first < size_k; first += PIECES_K)
        largest = max(largest, largest_of_piece(load_piece(row, first, size_k)));
    of_warps[get_local_id(0) / 32] = largest_of_lanes(largest, 32);
    consumers_all(true);
    UNROLLED
    for (int warp = 0; warp < CONSUMERS / 32; warp++) largest = max(largest, of_warps[warp]);
    return largest;
}

INLINE void quantize_row(global char *tiles, const a_view *a, uint index, const matmul_params p, uint replay,
                         local uint *of_warps)
{
    global const X_T *row = (global const X_T *)a_view_row(a, index);
    row_piece kept[KEPT_PIECES] = {load_piece(row, 0, p.k), load_piece(row, PIECES_K, p.k)};
    float scale = BLOCK_PIECES ? 0 : scale_for(largest_of_row(kept, row, p.k, of_warps), p.largest_level);
    /* Otherwise the compiler would keep their floats. */
    UNROLLED
    for (int i = 0; i < KEPT_PIECES * 8 * sizeof(X_T); i++)
        __asm__ volatile("" : "+r"(kept[i % KEPT_PIECES].words[i / KEPT_PIECES]));
    if (!BLOCK_PIECES && get_local_id(0) == 0) PER_TOKEN_SCALES(tiles)[index] = scale;
    NOT_UNROLLED
    for (uint first = 0; first < p.k; first += PIECES_K) {
        const uint k = first + 32 * get_local_id(0);
        const row_piece piece = kept[0];
        kept[0] = kept[1];
        if (first + KEPT_PIECES * PIECES_K < p.k)
            kept[1] = load_piece(row, first + KEPT_PIECES * PIECES_K, p.k);
        if (BLOCK_PIECES)
            scale = scale_for(largest_of_lanes(k < p.k ? largest_of_piece(piece) : 0, BLOCK_PIECES),
                              p.largest_level);
        if ((k & -ACTIVATION_TILE_K) >= p.k) continue;
        const divisor by = divisor_of(scale);
        uchar8 codes[4];
        UNROLLED
        for (int i = 0; i < 4; i++)
            codes[i] = as_uchar8(k < p.k ? as_ulong(activation_codes(floats_of(&piece, i), by)) : 0);
        write_code_piece(tiles + activation_tile_offset(index / TILE_M, k, p.k), index % TILE_M, k, codes,
                         scale);
    }
    consumers_all(true);
    /* Any earlier use of the count would wait for it. */
    __asm__ volatile("" : "+r"(replay));
    if (get_local_id(0) == 0)
        __asm__ volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(FLAGS(tiles) + index),
                         "l"(p.epoch + replay)
                         : "memory");
}

INLINE bool await_flags(global char *tiles, const matmul_params p, uint replay)
{
    const ulong epoch = p.epoch + from_lane(replay, 0);
    bool is_set = get_local_id(0) >= p.m;
    NOT_UNROLLED
    for (int polls = 0; polls < MOST_POLLS; polls++) {
        if (!is_set) is_set = load_acquiring(FLAGS(tiles) + get_local_id(0)) == epoch;
        if (consumers_all(is_set)) return true;
    }
    return false;
}

/* A graph's replays all have one p.epoch. Each warp keeps its own count of them, so none waits for another.
 * Only its first lane gets the count. */
INLINE uint count_replay(const matmul_params p)
{
    global uint *address = (global uint *)graph_memory(p, get_group_id(0)) + get_local_id(0) / 32;
    uint count = 0;
    __asm__ volatile(
        "{.reg .pred counts; setp.ne.u32 counts, %2, 0; @counts atom.global.add.u32 %0, [%1], 1;}"
        : "+r"(count)
        : "l"(address), "r"((uint)(p.graph_memory && LANE == 0)));
    return count;
}

/* For the consumers, who await the previous kernel here. When they return, every row is written. */
INLINE void quantize_activations(global char *tiles, const a_view a, const matmul_params p,
                                 local uint *of_warps)
{
    const uint replay = count_replay(p);
    uint stride = p.quantizing_groups, index = get_group_id(0) < stride ? get_group_id(0) : p.m;
    await_previous_grid();
    NOT_UNROLLED
    for (bool is_alone = false;; is_alone = true, index = 0, stride = 1) {
        NOT_UNROLLED
        for (; index < p.m; index += stride) quantize_row(tiles, &a, index, p, replay, of_warps);
        if (is_alone || await_flags(tiles, p, replay)) break;
    }
}
