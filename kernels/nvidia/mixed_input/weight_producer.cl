/* The packed weights in a pipeline stage of mixed_input.cl, and how the producers copy them.
 *
 *    | activations | low plane    | high plane   | group scales                | super scales |
 *                  | panel, ...   | panel, ...   | panel: group, ... | ...     | panel, ...   |
 *
 * Compile time: those of weights.cl and activation_producer.cl; BLOCK_SCALE_GROUPS, the stages' scale groups
 *               in one of the format's, or 0 for per-channel scales.
 * Run time:     a stage lies in one super-block.
 * Edges:        words past K or N are zero, and so are group scales past K. */
#pragma once

#include "nvidia/mixed_input/activation_producer.cl"
#include "operand/weights.cl"

#define PLANE_BYTES(bits) (TILE_K * (bits) / 8 * WEIGHT_PANEL)
#define HIGH_PLANE_AT (ACTIVATIONS_BYTES + PANELS * PLANE_BYTES(LOW_BITS))
#define GROUP_SCALES_AT (HIGH_PLANE_AT + PANELS * PLANE_BYTES(HIGH_BITS))
#define GROUP_SCALES_CHUNKS (PANELS * SCALE_GROUPS * GROUP_SCALES_BYTES / 16)
#define SUPER_SCALES_AT (GROUP_SCALES_AT + 16 * GROUP_SCALES_CHUNKS)
#define SUPER_SCALES_CHUNKS (HAS_SUPER_SCALES * PANELS * SUPER_SCALES_BYTES / 16)
#define WEIGHT_PRODUCERS PRODUCERS

STATIC_ASSERT(SUPER_SCALES_AT + 16 * SUPER_SCALES_CHUNKS <= STAGE_BYTES, a_stage_holds_its_operands);
STATIC_ASSERT(SUPER_SCALES_CHUNKS <= PRODUCERS, one_pass_copies_the_super_scales);

/* Where lanes take vectors, the four of a quad read the same columns of four rows of words. This swizzle
 * keeps them in different banks.
 *
 *    k        columns, in eights
 *     0..7    0 1 2 3
 *     8..15   1 0 3 2
 *    16..23   2 3 0 1
 *    24..31   3 2 1 0
 */
INLINE uint place_in_plane(uint byte, int plane_bits)
{
    const uint vec = byte / ROW_BYTES * rows_sharing(plane_bits) * PACK_FACTOR / 8;
    return TAKES_VECTORS ? byte ^ vec % 4 * 32 : byte;
}

INLINE local const char *staged_group(local const char *stage, uint panel, int scale_group)
{
    return stage + GROUP_SCALES_AT + (panel * SCALE_GROUPS + scale_group) * GROUP_SCALES_BYTES;
}

INLINE local const char *staged_super_block(local const char *stage, uint panel)
{
    return stage + SUPER_SCALES_AT + panel * SUPER_SCALES_BYTES;
}

/* A producer's chunks at the start of K. Its instructions take time from the tensor cores, so all that can be
 * is worked out once. */
typedef struct {
    global const char *low, *high;
    scale_cursor scales[PASSES(GROUP_SCALES_CHUNKS)], super;
    int last_panel;
} weight_producer;

/* A cursor that is moved to a producer's chunk, at `byte` of a copy in which each panel has `panel_bytes`. */
INLINE scale_cursor find_chunk(global const char *weights, const matmul_params p, int column, int last_panel,
                               uint byte, uint panel_bytes, uint group_bytes)
{
    const uint panel = min((int)(byte / panel_bytes), last_panel);
    return find_scales(weights + byte % group_bytes, p.weights, 0, column + panel * WEIGHT_PANEL);
}

INLINE weight_producer open_weight_producer(global const char *weights, const matmul_params p, int column)
{
    const word_cursor words = find_words(weights, p.weights, 0, column);
    weight_producer producer = {words.low + PRODUCER * 16, words.high + PRODUCER * 16,
                                .last_panel = (uint)(p.n - 1 - column) / WEIGHT_PANEL};
    UNROLLED
    for (uint pass = 0, byte = PRODUCER * 16; pass < PASSES(GROUP_SCALES_CHUNKS);
         pass++, byte += PRODUCERS * 16)
        producer.scales[pass] = find_chunk(weights, p, column, producer.last_panel, byte,
                                           SCALE_GROUPS * GROUP_SCALES_BYTES, GROUP_SCALES_BYTES);
    producer.super = find_chunk(weights, p, column, producer.last_panel, PRODUCER * 16, SUPER_SCALES_BYTES,
                                SUPER_SCALES_BYTES);
    return producer;
}

/* The format's scale group that holds one of the stage from `k` on. */
INLINE uint group_down(uint k, uint scale_group)
{
    return BLOCK_SCALE_GROUPS ? (k / SCALE_GROUP_K + scale_group) / max(BLOCK_SCALE_GROUPS, 1) : 0;
}

INLINE void produce_plane(uint to, global const char *words, int plane_bits, int last_panel,
                          const matmul_params p, uint k, bool is_inside)
{
    /* The words are padded to a multiple of 64 along K. */
    const int bytes = PLANE_BYTES(plane_bits), bytes_left = p.k - k > 64 ? bytes : bytes / (TILE_K / 64);
    words += (ulong)k * (plane_bits * WEIGHT_PANEL / 8);
    UNROLLED
    for (int i = 0; i < PANELS; i++, words += plane_offset(p.weights, plane_bits, 0, WEIGHT_PANEL)) {
        FOR_OWN_CHUNKS (pass, chunk, bytes / 16)
            copy_chunk(to + i * bytes + place_in_plane(16 * chunk, plane_bits), words + pass * PRODUCERS * 16,
                       is_inside, i > last_panel ? 0 : bytes_left - 16 * (int)chunk);
    }
}

/* The producers arrive at the barrier when these copies, and any of theirs before, are done. */
INLINE void produce_weights(uint to, uint barrier, const weight_producer *producer, const matmul_params p,
                            uint k, bool is_inside)
{
    produce_plane(to + ACTIVATIONS_BYTES, producer->low, LOW_BITS, producer->last_panel, p, k, is_inside);
    if (HIGH_BITS)
        produce_plane(to + HIGH_PLANE_AT, producer->high, HIGH_BITS, producer->last_panel, p, k, is_inside);
    FOR_OWN_CHUNKS (pass, chunk, GROUP_SCALES_CHUNKS) {
        const uint scale_group = chunk / (GROUP_SCALES_BYTES / 16) % SCALE_GROUPS;
        copy_chunk(to + GROUP_SCALES_AT + 16 * chunk,
                   scales_below(producer->scales[pass], group_down(k, scale_group)).scales, is_inside,
                   k + scale_group * SCALE_GROUP_K < p.k ? 16 : 0);
    }
    if (PRODUCER < SUPER_SCALES_CHUNKS)
        copy_async(to + SUPER_SCALES_AT + 16 * PRODUCER,
                   super_scales_of(scales_below(producer->super, group_down(k, 0))), 16);
    barrier_arrive_after_copies(barrier);
}
