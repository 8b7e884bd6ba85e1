/* From the pipeline stages of weight_producer.cl to fragments. These functions decode four columns, which
 * start with a lane's own. The compiler drops any that go unused.
 *
 * Compile time: those of weight_producer.cl, and against floats those of level_pairs.cl; SCALES_ACCUMULATORS,
 *               where the levels are multiplied, and not the weights; otherwise SCALE_PARTS, the values of
 *               A_T that a scale takes, or 0 to dequantize in float32, and NORMALIZES, as in
 *               dequantize_weights.cl; SUPER_SCALES_ARE_HALVES, and SCALES_IN_HALVES where float16 still
 * holds them once they are normalized. */
#pragma once

#include "nvidia/mixed_input/weight_producer.cl"
#include "operand/weight_product.cl"
#if !A_IS_CODES
#include "nvidia/mixed_input/level_pairs.cl"
#endif

STATIC_ASSERT(!HAS_SUPER_SCALES || HOLDS_BYTES_AS_WORD, a_lanes_integer_scales_are_one_word);

/* From the four aligned columns among which the lane's are. */
#define OWN_COLUMNS(four) (own_column() % 4 ? (four).zwzw : (four))

INLINE uint4 own_plane_words(local const char *plane, int plane_bits, uint row)
{
    const uint byte = row / rows_sharing(plane_bits) * ROW_BYTES + own_column() * sizeof(uint);
    local const char *words =
        plane + own_panel() * PLANE_BYTES(plane_bits) + place_in_plane(byte, plane_bits);
    return FRAGMENTS == 2 ? *(local const uint4 *)words : (*(local const uint2 *)words).xyxy;
}

INLINE uint4 own_words(local const char *stage, uint row)
{
    return join_planes(own_plane_words(stage + ACTIVATIONS_BYTES, LOW_BITS, row),
                       HIGH_BITS ? own_plane_words(stage + HIGH_PLANE_AT, HIGH_BITS, row) : 0, row);
}

/* What a lane needs of the weights besides the stages. */
typedef struct {
    packed_weights w;
    float4 column_factors;
    local const uint *pair_table;
    /* Of the stage. Those of float16 take the columns' factors here, which cannot make them overflow. */
    super_scales super;
} decoder;

#define DECODER_OPEN(first_column, pair_table) open_decoder(WEIGHTS_OPEN(), p.n, first_column, pair_table)

INLINE decoder open_decoder(const packed_weights w, int n, int first_column, local const uint *pair_table)
{
    const int column = min(first_column + (int)(own_panel() * WEIGHT_PANEL + own_column()), n - 1);
    return (decoder){
        w, NORMALIZES ? OWN_COLUMNS(read_column_factors(w.data, w.layout, column / 4 * 4)) : (float4)1,
        pair_table};
}

INLINE void open_stage(decoder *d, local const char *stage)
{
    if (!HAS_SUPER_SCALES) return;
    stored_super_scales stored =
        load_staged_super_scales(staged_super_block(stage, own_panel()), own_column() / 4);
    stored.scales = OWN_COLUMNS(stored.scales), stored.offsets = OWN_COLUMNS(stored.offsets);
    d->super = decode_super_scales(stored);
    if (SUPER_SCALES_ARE_HALVES) d->super.scales *= d->column_factors, d->super.offsets *= d->column_factors;
}

typedef struct {
    group_scales whole;
    stored_scales stored;
} lane_scales;

INLINE lane_scales own_scales(local const char *stage, int scale_group, const decoder *d)
{
    stored_scales stored =
        load_staged_scales(staged_group(stage, own_panel(), scale_group), own_column() / 4);
#if HAS_SUPER_SCALES
    stored.scales >>= own_column() % 4 * 8, stored.offsets >>= own_column() % 4 * 8;
    return (lane_scales){decode_group_scales(stored, d->super, d->w.layout), stored};
#else
    const group_scales group = decode_scales(stored, d->w.layout);
    return (lane_scales){{OWN_COLUMNS(group.scales), OWN_COLUMNS(group.offsets), OWN_COLUMNS(group.zeros)}};
#endif
}

/* A lane's first k in the half of a fragment that starts at `k`. */
INLINE uint own_k(int k)
{
    const uint lane = get_local_id(0) % 4;
    return TAKES_VECTORS ? k / 32 * 32 + 8 * lane + k % 32 / 4 : k + 2 * lane;
}

#if A_IS_CODES
/* Four levels as bytes, less their zero points. activations.cl puts the activations' codes in the order that
 * this gives. */
INLINE uint4 decode_half(local const char *stage, int k, const lane_scales *group, const decoder *d)
{
    const uint4 words = own_words(stage, own_k(k) / PACK_FACTOR);
    const uint4 codes = CODE_BITS == 4 ? words >> k % 32 / 4 & 0x0F0F0F0Fu : words;
    return LEVELS == LEVELS_ARE_FLOATS ? codes
                                       : (codes + (0x80 - group->whole.zeros) * 0x01010101u) ^ 0x80808080u;
}
#else
/* Four floats, each twice in a register, as a leading part and what that leaves. */
typedef struct {
    uint4 leading, rest;
} doubled_floats;

/* From two columns to a register. */
INLINE doubled_floats double_up_pairs(uint2 leading, uint2 rest)
{
    return (doubled_floats){(uint4)(doubled_halves(leading.x), doubled_halves(leading.y)),
                            (uint4)(doubled_halves(rest.x), doubled_halves(rest.y))};
}

INLINE doubled_floats double_up(float4 x)
{
#if HAS_SUPER_SCALES
    /* Half the conversions make up for multiplying the levels. */
    const VECTOR(A_T, 4) leading = NARROW(A_T, 4, x);
    return double_up_pairs(as_uint2(leading), as_uint2(NARROW(A_T, 4, x - WIDEN(A_T, float, 4, leading))));
#else
    const VECTOR(A_T, 8) leading = NARROW(A_T, 8, x.xxyyzzww);
    const float4 rest = x - WIDEN(A_T, float, 4, leading.even);
    return (doubled_floats){as_uint4(leading), as_uint4(NARROW(A_T, 8, rest.xxyyzzww))};
#endif
}

#if SCALES_IN_HALVES
/* The same bits for whole scales or offsets, from their two levels, for two columns at a time. A super scale
 * beyond float16 has only zeros to multiply. */
INLINE doubled_floats double_up_levels(uint bytes, float4 super)
{
    const uint2 supers = as_uint2(NARROW(A_T, 4, fmin(fmax(super, -65504.0f), 65504.0f)));
    const uint bias = (SUB_SCALE_T)-1 < 0 ? 0x80 : 0, base = POWERS_OF_TWO(10),
               less_base = (base + bias * 0x10001u) | 0x80008000u;
    uint leading[2], rest[2];
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const uint integers = fma_pairs(pick_bytes(bytes ^ bias * 0x01010101u, base, i ? 0x5352 : 0x5150),
                                        POWERS_OF_TWO(0), less_base);
        leading[i] = fma_pairs(integers, i ? supers.y : supers.x, 0x80008000u);
        rest[i] = fma_pairs(integers, i ? supers.y : supers.x, negated_pair(leading[i]));
    }
    return double_up_pairs(vload2(0, leading), vload2(0, rest));
}
#endif

/* The weights, rounded to A's type much as if they had been dequantized in float32 first. */
INLINE uint scale_pair(uint levels, uint scale, uint scale_rest, uint offset, uint offset_rest)
{
    const uint nothing = 0x80008000u;
    if (SCALE_PARTS == 1) return fma_pairs(levels, scale, ADDS_OFFSETS ? offset : nothing);
    if (!ADDS_OFFSETS) return fma_pairs(levels, scale, fma_pairs(levels, scale_rest, nothing));
    return fma_pairs(fma_pairs(levels, scale, offset), POWERS_OF_TWO(0),
                     fma_pairs(levels, scale_rest, offset_rest));
}
#define SCALE_PAIR(column)                                                                                   \
    scale_pair(levels.column, scales.leading.column, scales.rest.column, offsets.leading.column,             \
               offsets.rest.column)

INLINE uint4 decode_half(local const char *stage, int k, const lane_scales *group, const decoder *d)
{
    const uint first = own_k(k), pair = (TAKES_VECTORS ? k % 32 / 4 : first) % PACK_FACTOR / 2;
    const uint4 words = own_words(stage, first / PACK_FACTOR), shifted = words >> code_shift(2 * pair);
    const float4 factors = SUPER_SCALES_ARE_HALVES ? (float4)1 : d->column_factors;
    const group_scales scaled = {group->whole.scales * factors, group->whole.offsets * factors,
                                 group->whole.zeros};
#if !SCALES_ACCUMULATORS && !SCALE_PARTS
    float8 weights;
    weights.even = dequantize_code(shifted, 0, scaled, d->w.book);
    weights.odd = dequantize_code(shifted, 1, scaled, d->w.book);
    return as_uint4(NARROW(A_T, 8, weights));
#else
    /* Only a table takes a pair that is not known when this is compiled. */
    const bool picks_pair = TABLE_COPIES || TAKES_VECTORS;
    const uint4 levels = level_pairs(picks_pair ? words : shifted, picks_pair ? pair : 0, group->whole.zeros,
                                     d->w.book, d->pair_table);
    if (SCALES_ACCUMULATORS) return levels;
#if SCALES_IN_HALVES
    const doubled_floats scales = double_up_levels(sub_scale_bytes(group->stored, false), d->super.scales),
                         offsets = double_up_levels(sub_scale_bytes(group->stored, true), d->super.offsets);
#else
    const doubled_floats scales = double_up(scaled.scales), offsets = double_up(scaled.offsets);
#endif
    return (uint4)(SCALE_PAIR(x), SCALE_PAIR(y), SCALE_PAIR(z), SCALE_PAIR(w));
#endif
}
#endif

/* The fragments of the 32 bytes of K from `k` on. */
INLINE void decode_fragments(uint4 fragments[2], local const char *stage, int k, const lane_scales *group,
                             const decoder *d)
{
    const uint4 first = decode_half(stage, k, group, d),
                second = decode_half(stage, k + FRAGMENT_K / 2, group, d);
    fragments[0] = (uint4)(first.lo, second.lo);
    fragments[1] = (uint4)(first.hi, second.hi);
}
