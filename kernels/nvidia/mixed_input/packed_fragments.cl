/* From the words in a slice of weight_producer.cl to fragments, for four columns as in fragment_scales.cl.
 *
 * Compile time: those of fragment_scales.cl, and against floats those of level_pairs.cl; SCALES_CODES, where
 *               a byte holds a level times its integer scale, and only a column's scale is left;
 *               CODES_ARE_SUBNORMAL, where an integer's bits are taken for a subnormal number of A_T, which
 *               spares taking the exponent's value away again. In float16 the zero point is half the range,
 * and the fragments hold 2^-13 of the weights. In bfloat16 it is 0, and they hold 2^-8. */
#pragma once

#include "nvidia/mixed_input/fragment_scales.cl"
#if !A_IS_CODES
#include "nvidia/mixed_input/level_pairs.cl"
#endif

/* A lane's first k in the half of a fragment that starts at `k`, from the last multiple of 32, in whole
 * `units`. Its two terms are divided apart. NVIDIA's compiler would not see that they share no bits, and
 * would load and join a word again for each of its pairs. */
INLINE uint own_k(int k, uint units)
{
    return LANE % 4 * (TAKES_VECTORS ? 8 : 2) / units + (TAKES_VECTORS ? k % 32 / 4 : k % 32) / units;
}

/* Every layout repeats after 32 along K, so that a few registers hold all the addresses. */
INLINE uint4 own_plane_words(local const char *plane, int plane_bits, int k)
{
    const uint byte =
        own_k(k, PACK_FACTOR * rows_sharing(plane_bits)) * ROW_BYTES + own_column() * sizeof(uint);
    local const char *words = plane +
                              (own_panel() * PLANE_BYTES(plane_bits) + place_in_plane(byte, plane_bits)) +
                              k / 32 * PLANE_BYTES(plane_bits) / (TILE_K / 32);
    return FRAGMENTS == 2 ? *(local const uint4 *)words : (*(local const uint2 *)words).xyxy;
}

/* Where CODES_ARE_SUBNORMAL, a code ends at the exponent's lowest bit, up to which the bits count evenly. */
#define SUBNORMAL_SHIFT (CODES_ARE_SUBNORMAL ? A_DIGITS - LOW_BITS - HIGH_BITS : 0)

INLINE uint join_loosely(uint low, uint high, uint row, uint shift)
{
    const uint low_shift = place_in_code(LOW_BITS, row) + shift;
    low = CODES_ARE_SUBNORMAL ? rotate_right(low, low_shift - SUBNORMAL_SHIFT) : low >> low_shift;
    high = rotate_right(high, place_in_code(HIGH_BITS, row) + shift - SUBNORMAL_SHIFT - LOW_BITS);
    return HIGH_BITS ? pick_bits(plane_mask(LOW_BITS) << SUBNORMAL_SHIFT, low, high) : low;
}

/* The words that hold own_k(), shifted right. With `is_loose`, the bits above each code's own hold anything.
 */
INLINE uint4 own_words(local const char *slice, int k, uint shift, bool is_loose)
{
    const uint row = own_k(k, PACK_FACTOR);
    const uint4 low = own_plane_words(slice + ACTIVATIONS_BYTES, LOW_BITS, k),
                high = HIGH_BITS ? own_plane_words(slice + HIGH_PLANE_AT, HIGH_BITS, k) : 0;
    if (!is_loose) return join_planes(low, high, row) >> shift;
    return (uint4)(join_loosely(low.x, high.x, row, shift), join_loosely(low.y, high.y, row, shift),
                   join_loosely(low.z, high.z, row, shift), join_loosely(low.w, high.w, row, shift));
}

#if A_IS_CODES
/* Four levels as bytes, less their zero points. activations.cl puts the activations' codes in the order that
 * this gives. */
INLINE uint4 decode_half(local const char *slice, int k, const lane_scales *group, const decoder *d)
{
    const uint4 words = own_words(slice, k, 0, false);
    const uint4 codes = CODE_BITS == 4 ? words >> k % 32 / 4 & 0x0F0F0F0Fu : words;
    const uint4 scales = SCALES_CODES ? (uint4)group->sub_scales >> (uint4)(0, 8, 16, 24) & 0xFF : 1;
    return LEVELS == LEVELS_ARE_FLOATS
               ? codes
               : (codes * scales + (0x80 - group->whole.zeros * scales) * 0x01010101u) ^ 0x80808080u;
}
#else
/* The weights, rounded to A's type much as if they had been dequantized in float32 first. */
INLINE uint scale_pair(uint levels, const lane_scales *group, int column)
{
    const uint nothing = 0x80008000u, scale = doubled_half(group->scales.leading, column),
               scale_rest = doubled_half(group->scales.rest, column),
               offset = ADDS_OFFSETS ? doubled_half(group->offsets.leading, column) : nothing,
               offset_rest = ADDS_OFFSETS ? doubled_half(group->offsets.rest, column) : nothing;
    if (CODES_ARE_SUBNORMAL && A_IS_FLOAT16)
        return fma_pairs(levels, scale, fma_pairs(scale, POWERS_OF_TWO(-14) | nothing, nothing));
    if (SCALE_PARTS == 1) return fma_pairs(levels, scale, offset);
    const uint rest = fma_pairs(levels, scale_rest, offset_rest);
    return ADDS_OFFSETS ? fma_pairs(fma_pairs(levels, scale, offset), POWERS_OF_TWO(0), rest)
                        : fma_pairs(levels, scale, rest);
}

INLINE uint4 decode_half(local const char *slice, int k, const lane_scales *group, const decoder *d)
{
    const uint pair = (TAKES_VECTORS ? k % 32 / 4 : LANE % 4 * 2) % PACK_FACTOR / 2;
#if !SCALES_ACCUMULATORS && !SCALE_PARTS
    const uint4 words = own_words(slice, k, code_shift(2 * pair), false);
    float8 weights;
    weights.even = dequantize_code(words, 0, group->whole, d->w.book);
    weights.odd = dequantize_code(words, 1, group->whole, d->w.book);
    return as_uint4(NARROW(A_T, 8, weights));
#else
    /* Only a table and whole bytes take a pair that is not known when this is compiled. */
    const bool picks_pair =
        TABLE_COPIES || (!CODES_ARE_SUBNORMAL && (TAKES_VECTORS || (MASKS_CODES && LOW_BITS == 8)));
    const uint4 words = own_words(slice, k, picks_pair ? 0 : code_shift(2 * pair), MASKS_CODES);
    const uint4 levels = CODES_ARE_SUBNORMAL ? words & ((1u << A_DIGITS) - (1 << SUBNORMAL_SHIFT)) * 0x10001u
                                             : level_pairs(words, picks_pair ? pair : 0, group->whole.zeros,
                                                           d->w.book, d->pair_table);
    return SCALES_ACCUMULATORS ? levels
                               : (uint4)(scale_pair(levels.x, group, 0), scale_pair(levels.y, group, 1),
                                         scale_pair(levels.z, group, 2), scale_pair(levels.w, group, 3));
#endif
}
#endif

/* The fragments of the 32 bytes of K from `k` on. */
INLINE void decode_fragments(uint4 fragments[2], local const char *slice, int k, const lane_scales *group,
                             const decoder *d)
{
    const uint4 first = decode_half(slice, k, group, d),
                second = decode_half(slice, k + FRAGMENT_K / 2, group, d);
    fragments[0] = (uint4)(first.lo, second.lo);
    fragments[1] = (uint4)(first.hi, second.hi);
}
