/* The scales of a lane's columns, from a slice of weight_producer.cl, in the form in which they multiply.
 * These functions take four columns, which start with a lane's own. The compiler drops any that go unused.
 *
 * Compile time: those of weight_producer.cl; SCALES_ACCUMULATORS, where the levels are multiplied, and not
 * the weights; otherwise SCALE_PARTS, the values of A_T that a scale takes, or 0 to dequantize in float32,
 * and NORMALIZES, as in dequantize_weights.cl; SUPER_SCALES_ARE_HALVES; SCALES_ARE_MINIFLOATS;
 * CODES_ARE_SUBNORMAL, as in packed_fragments.cl; SHRINKS_LEVELS, as in level_pairs.cl. */
#pragma once

#include "nvidia/mixed_input/weight_producer.cl"
#include "operand/weight_product.cl"

STATIC_ASSERT(!HAS_SUPER_SCALES || HOLDS_BYTES_AS_WORD, a_lanes_integer_scales_are_one_word);

/* The four lanes of a quad have the same columns. Where a scale takes longer to decode than to pass on, each
 * decodes every fourth group's. */
#define QUAD_SHARES_SCALES                                                                                   \
    (SCALE_GROUPS > 1 && (SCALES_ACCUMULATORS ? HAS_SUPER_SCALES || sizeof(SCALE_T) == 1 : SCALE_PARTS > 0))
#define QUAD_ROUNDS ((SCALE_GROUPS + 3) / 4)

/* Four floats in A's type, two to a register: a leading part, and what that leaves. */
typedef struct {
    uint2 leading, rest;
} split_floats;

typedef struct {
    group_scales whole;
    split_floats scales, offsets;
    uint sub_scales; /* a byte for each column */
} lane_scales;

/* What a lane needs of the weights besides their words. */
typedef struct {
    packed_weights w;
    float4 column_factors;
    local const uint *pair_table;
    /* Of the slice. Those of float16 take the columns' factors here, which cannot make them overflow. */
    super_scales super;
    lane_scales for_quad[QUAD_ROUNDS];
} decoder;

#define DECODER_OPEN(first_column, pair_table) open_decoder(WEIGHTS_OPEN(), p.n, first_column, pair_table)

INLINE decoder open_decoder(const packed_weights w, int n, int first_column, local const uint *pair_table)
{
    const int column = min(first_column + (int)(own_panel() * WEIGHT_PANEL + own_column()), n - 1);
    return (decoder){
        w, NORMALIZES ? OWN_COLUMNS(read_column_factors(w.data, w.layout, column / 4 * 4)) : (float4)1,
        pair_table};
}

#if SCALE_PARTS
INLINE split_floats split_floats_of(float4 x)
{
    const VECTOR(A_T, 4) leading = NARROW(A_T, 4, x);
    return (split_floats){as_uint2(leading), as_uint2(NARROW(A_T, 4, x - WIDEN(A_T, float, 4, leading)))};
}
#endif

INLINE lane_scales decode_lane_scales(local const char *slice, uint scale_group, const decoder *d)
{
    stored_scales stored =
        load_staged_scales(staged_group(slice, own_panel(), scale_group), own_column() / 4);
    lane_scales own;
#if HAS_SUPER_SCALES
    stored.scales >>= own_column() % 4 * 8, stored.offsets >>= own_column() % 4 * 8;
    own.whole = decode_group_scales(stored, d->super, d->w.layout);
    own.sub_scales = sub_scale_bytes(stored, false);
#else
    stored.scales = OWN_COLUMNS(stored.scales), stored.offsets = OWN_COLUMNS(stored.offsets);
    stored.zeros = OWN_COLUMNS(stored.zeros);
    own.whole = decode_scales(stored, d->w.layout);
#if SCALES_ARE_MINIFLOATS
    const uint codes = as_uint(stored.scales);
    const ushort4 halves = as_ushort4((uint2)(HALVES(SCALE_T, pick_bytes(codes, 0, 0x0100)),
                                              HALVES(SCALE_T, pick_bytes(codes, 0, 0x0302))));
    own.whole.scales = (float4)(ptx_from_half(halves.x), ptx_from_half(halves.y), ptx_from_half(halves.z),
                                ptx_from_half(halves.w)) *
                       d->w.layout.tensor_scale;
#endif
#endif
    if (!SUPER_SCALES_ARE_HALVES)
        own.whole.scales *= d->column_factors, own.whole.offsets *= d->column_factors;
    if (SHRINKS_LEVELS) own.whole.scales *= 0x1p6f;
    if (CODES_ARE_SUBNORMAL) {
        own.whole.scales *= (A_DIGITS == 11 ? 1 : 0x1p117f) * (1 << (LOW_BITS + HIGH_BITS));
        own.whole.offsets *= 0x1p-8f;
    }
#if SCALE_PARTS
    own.scales = split_floats_of(own.whole.scales), own.offsets = split_floats_of(own.whole.offsets);
#endif
    return own;
}

INLINE void open_slice(decoder *d, local const char *slice)
{
    if (HAS_SUPER_SCALES) {
        stored_super_scales stored =
            load_staged_super_scales(staged_super_block(slice, own_panel()), own_column() / 4);
        stored.scales = OWN_COLUMNS(stored.scales), stored.offsets = OWN_COLUMNS(stored.offsets);
        d->super = decode_super_scales(stored);
    }
    if (SUPER_SCALES_ARE_HALVES) d->super.scales *= d->column_factors, d->super.offsets *= d->column_factors;
    UNROLLED
    for (int round = 0; QUAD_SHARES_SCALES && round < QUAD_ROUNDS; round++)
        d->for_quad[round] = decode_lane_scales(slice, (4 * round + LANE % 4) % SCALE_GROUPS, d);
}

/* A register for each fragment. */
INLINE uint2 pairs_from_quad(uint2 pairs, int lane)
{
    return (uint2)(from_quad(pairs.x, lane), FRAGMENTS > 1 ? from_quad(pairs.y, lane) : 0);
}

INLINE float4 floats_from_quad(float4 x, int lane)
{
    return as_float4(
        (uint4)(pairs_from_quad(as_uint2(x.even), lane), pairs_from_quad(as_uint2(x.odd), lane)).xzyw);
}

INLINE split_floats split_from_quad(const split_floats x, int lane)
{
    return (split_floats){pairs_from_quad(x.leading, lane),
                          SCALE_PARTS > 1 ? pairs_from_quad(x.rest, lane) : 0};
}

INLINE lane_scales own_scales(local const char *slice, int scale_group, const decoder *d)
{
    lane_scales own = decode_lane_scales(slice, scale_group, d);
    if (!QUAD_SHARES_SCALES) return own;
    const lane_scales decoded = d->for_quad[scale_group / 4];
    const int lane = scale_group % 4;
    if (SCALES_ACCUMULATORS) {
        own.whole.scales = floats_from_quad(decoded.whole.scales, lane);
        if (STORES_OFFSETS) own.whole.offsets = floats_from_quad(decoded.whole.offsets, lane);
    } else {
        own.scales = split_from_quad(decoded.scales, lane);
        own.offsets = STORES_OFFSETS ? split_from_quad(decoded.offsets, lane) : decoded.offsets;
    }
    return own;
}
