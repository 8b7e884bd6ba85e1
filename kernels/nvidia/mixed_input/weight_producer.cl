/* The packed weights in a slice of mixed_input.cl, and how a producer warp copies them.
 *
 *    | activations | low plane    | high plane   | group scales                | super scales |
 *                  | panel, ...   | panel, ...   | panel: group, ... | ...     | panel, ...   |
 *
 * Compile time: those of weights.cl and activation_producer.cl; BLOCK_SCALE_GROUPS, the slices' scale groups
 *               in one of the format's, or 0 for per-channel scales.
 * Run time:     a slice lies in one super-block.
 * Edges:        words and group scales past K are zero. Panels past N repeat the last. */
#pragma once

#include "nvidia/mixed_input/activation_producer.cl"
#include "operand/weights.cl"

#define PLANE_BYTES(bits) (TILE_K * (bits) / 8 * WEIGHT_PANEL)
#define HIGH_PLANE_AT (ACTIVATIONS_BYTES + PANELS * PLANE_BYTES(LOW_BITS))
#define GROUP_SCALES_AT (HIGH_PLANE_AT + PANELS * PLANE_BYTES(HIGH_BITS))
#define PANEL_SCALES_BYTES (SCALE_GROUPS * GROUP_SCALES_BYTES)
#define SUPER_SCALES_AT (GROUP_SCALES_AT + PANELS * PANEL_SCALES_BYTES)

STATIC_ASSERT(SUPER_SCALES_AT + HAS_SUPER_SCALES * PANELS * SUPER_SCALES_BYTES <= SLICE_BYTES,
              a_slice_holds_its_operands);
STATIC_ASSERT(SUPER_SCALES_BYTES <= 32 * 16, one_pass_copies_the_super_scales);

/* Where lanes take vectors, the four of a quad read the same columns of four rows of words. This swizzle
 * keeps them in different banks.
 *
 *    k        columns, in eights
 *     0..7    0 1 2 3
 *     8..15   1 0 3 2
 *    16..23   2 3 0 1
 *    24..31   3 2 1 0
 *
 * Otherwise a quad reads two rows of 8-bit codes, of which the second has its halves swapped.
 */
INLINE uint place_in_plane(uint byte, int plane_bits)
{
    const uint row = byte / ROW_BYTES, row_k = rows_sharing(plane_bits) * PACK_FACTOR;
    return byte ^ (TAKES_VECTORS ? row * row_k / 8 % 4 * 32 : row_k == 4 ? row % 2 * 64 : 0);
}

INLINE local const char *staged_group(local const char *slice, uint panel, uint scale_group)
{
    return slice + GROUP_SCALES_AT + panel * PANEL_SCALES_BYTES + scale_group * GROUP_SCALES_BYTES;
}

INLINE local const char *staged_super_block(local const char *slice, uint panel)
{
    return slice + SUPER_SCALES_AT + panel * SUPER_SCALES_BYTES;
}

/* The tile's first panel, at the start of K. */
typedef struct {
    word_cursor words;
    scale_cursor scales;
    int last_panel;
} weight_producer;

INLINE weight_producer open_weight_producer(global const char *weights, const matmul_params p, int column)
{
    return (weight_producer){find_words(weights + LANE * 16, p.weights, 0, column),
                             find_scales(weights, p.weights, 0, column),
                             (uint)(p.n - 1 - column) / WEIGHT_PANEL};
}

/* The scales of the format's group that holds one of the slice's. */
INLINE scale_cursor scales_of_slice(const scale_cursor top, const slice_place slice, uint scale_group)
{
    const uint first = slice.stage_k / SCALE_GROUP_K + scale_group, further = slice.index * SCALE_GROUPS;
    if (BLOCK_SCALE_GROUPS == 1) return scales_below(scales_below(top, first), further);
    return scales_below(top, BLOCK_SCALE_GROUPS ? (first + further) / max(BLOCK_SCALE_GROUPS, 1) : 0);
}

#define FOR_EACH_PANEL(from, panel_bytes)                                                                    \
    UNROLLED                                                                                                 \
    for (int panel = 0; panel < PANELS; from += panel++ < producer->last_panel ? (panel_bytes) : 0)

INLINE void produce_plane(const slice_place to, uint plane_at, global const char *words, int plane_bits,
                          const weight_producer *producer, const matmul_params p)
{
    /* The words are padded to a multiple of 64 along K. */
    const uint bytes = PLANE_BYTES(plane_bits),
               sure_bytes = to.is_whole || p.k - slice_k(to) > 64 ? bytes : bytes / (TILE_K / 64);
    words += (ulong)to.stage_k * (plane_bits * WEIGHT_PANEL / 8);
    /* Otherwise the compiler would keep a register for every copy's address. */
    __asm__("" : "+l"(words));
    FOR_EACH_PANEL(words, plane_offset(p.weights, plane_bits, 0, WEIGHT_PANEL))
    {
        FOR_EACH_PASS(byte, bytes)
        copy_async_if(HAS_CHUNK(byte, bytes),
                      to.address +
                          (place_in_plane(LANE * 16, plane_bits) ^ place_in_plane(byte, plane_bits) % 512) +
                          plane_at + panel * bytes + byte,
                      words + to.index * bytes + byte, !to.is_whole && byte + LANE * 16 >= sure_bytes);
    }
}

INLINE void produce_weights(const slice_place to, const weight_producer *producer, const matmul_params p)
{
    produce_plane(to, ACTIVATIONS_BYTES, producer->words.low, LOW_BITS, producer, p);
    if (HIGH_BITS) produce_plane(to, HIGH_PLANE_AT, producer->words.high, HIGH_BITS, producer, p);
    FOR_EACH_PASS(byte, PANEL_SCALES_BYTES)
    {
        const uint own = byte + LANE * 16, scale_group = own / (uint)GROUP_SCALES_BYTES;
        global const char *scales =
            scales_of_slice(producer->scales, to, scale_group).scales + own % (uint)GROUP_SCALES_BYTES;
        FOR_EACH_PANEL(scales, panel_scales_bytes(p.weights))
        copy_async_if(HAS_CHUNK(byte, PANEL_SCALES_BYTES),
                      to.address + own + GROUP_SCALES_AT + panel * PANEL_SCALES_BYTES, scales,
                      !to.is_whole && slice_k(to) + scale_group * SCALE_GROUP_K >= p.k);
    }
    global const char *super = super_scales_of(scales_of_slice(producer->scales, to, 0)) + LANE * 16;
    FOR_EACH_PANEL(super, panel_super_scales_bytes(p.weights))
    if (HAS_SUPER_SCALES)
        copy_async_if(HAS_CHUNK(0, SUPER_SCALES_BYTES),
                      to.address + LANE * 16 + SUPER_SCALES_AT + panel * SUPER_SCALES_BYTES, super, false);
}

/* Until the stage from `k` on, which this warp copied last, has come. */
INLINE void await_weights(const weight_producer *producer, int k) { wait_for_all_copies(); }
