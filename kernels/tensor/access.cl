/* How the kernels of quantized tensors share their work, and read and write arrays. The host compiles them
 * too.
 *
 * Codes are a stream of bits without gaps, lowest bit first. Eight of them fill whole bytes, so work-items
 * that write from multiples of 8 never share a byte.
 *
 * Compile time: those of codec.cl; SRC_T, the type of real numbers that are read. */
#pragma once

#include "formats/codec.cl"
#include "portable/prologue/quant_arguments.cl"
#include "tensor/params.h"

#define FIRST_UNIT (ITEM_INDEX * p.item_units)
#define END_UNIT min(FIRST_UNIT + p.item_units, p.units)
/* CODEC_LANES at a time. On a GPU that is all of them, and a loop would spend registers on its invariants. */
#define FOR_OWN_UNITS(first)                                                                                 \
    for (clg_long first = FIRST_UNIT, pass = 0; first < END_UNIT && (CODEC_LANES > 8 || !pass);              \
         first += CODEC_LANES, pass++)
#define REAL_OF(stored) WIDEN(SRC_T, float, 1, stored)

/* These move the first `count` lanes. Loads leave zeros in the others. */
#if ALIGNED_ACCESS && CODEC_LANES == 8
DEFINE_GATHER(gather_reals, SRC_T, 8)
DEFINE_SCATTER(scatter_reals, float, 8)

INLINE void load_reals(float *x, global const SRC_T *src, int count)
{
    vstore8(WIDEN(SRC_T, float, 8, gather_reals(src, 1, count)), 0, x);
}
INLINE void store_reals(global float *dst, const float *x, int count)
{
    scatter_reals(vload8(0, x), dst, count);
}
#else
INLINE void load_reals(float *x, global const SRC_T *src, int count)
{
    if (count == CODEC_LANES) {
        FOR_EACH_LANE (i) x[i] = REAL_OF(src[i]);
    } else {
        FOR_EACH_LANE (i) x[i] = i < count ? REAL_OF(src[i]) : 0;
    }
}

INLINE void store_reals(global float *dst, const float *x, int count)
{
    if (count == CODEC_LANES) {
        FOR_EACH_LANE (i) dst[i] = x[i];
    } else {
        for (int i = 0; i < count; i++) dst[i] = x[i];
    }
}
#endif

INLINE int extended(uint code, int bits, bool is_signed)
{
    const uint top = code << (32 - bits);
    return is_signed ? (int)top >> (32 - bits) : (int)(top >> (32 - bits));
}

/* Up to 8 bytes, in little-endian order. */
INLINE ulong load_bytes(global const uchar *src, int count)
{
    if (count == 8 && CAN_ACCESS(src, 8)) return UNALIGNED(ulong, src);
    if (count == 4 && CAN_ACCESS(src, 4)) return UNALIGNED(uint, src);
    ulong word = 0;
    for (int i = 0; i < count; i++) word |= (ulong)src[i] << 8 * i;
    return word;
}

INLINE void store_bytes(global uchar *dst, ulong word, int count)
{
    if (count == 8 && CAN_ACCESS(dst, 8))
        UNALIGNED(ulong, dst) = word;
    else if (count == 4 && CAN_ACCESS(dst, 4))
        UNALIGNED(uint, dst) = (uint)word;
    else
        for (int i = 0; i < count; i++) dst[i] = (uchar)(word >> 8 * i);
}

INLINE int load_code(global const uchar *codes, clg_long index, int bits, bool is_signed)
{
    const int shift = (int)(index * bits & 7);
    return extended((uint)(load_bytes(codes + (index * bits >> 3), (shift + bits + 7) >> 3) >> shift), bits,
                    is_signed);
}

/* The codes from `first` on, which starts a byte. */
INLINE void load_codes(int *codes, global const uchar *src, clg_long first, int count, int bits,
                       bool is_signed)
{
    src += first * bits >> 3;
    if (count < CODEC_LANES || bits > 8) {
        FOR_EACH_LANE (i) codes[i] = i < count ? load_code(src, i, bits, is_signed) : 0;
        return;
    }
    UNROLLED
    for (int eight = 0; eight + 8 <= CODEC_LANES; eight += 8, src += bits) {
        const ulong word = load_bytes(src, bits);
        UNROLLED
        for (int i = 0; i < 8; i++) codes[eight + i] = (int)(word >> i * bits & 0xFF);
    }
    FOR_EACH_LANE (i) codes[i] = extended((uint)codes[i], bits, is_signed);
}

/* Spare bits of the last byte are zero. */
INLINE void store_codes(global uchar *dst, clg_long first, const int *codes, int count, int bits)
{
    const uint mask = 0xFFFFFFFFu >> (32 - bits);
    dst += first * bits >> 3;
    if (count < CODEC_LANES || bits > 8) {
        ulong pending = 0;
        int held = 0;
        FOR_EACH_LANE (i) {
            if (i >= count) continue;
            pending |= (ulong)((uint)codes[i] & mask) << held;
            held += bits;
            store_bytes(dst, pending, (held + 7) >> 3);
            dst += held >> 3, pending >>= held & ~7, held &= 7;
        }
    } else if (bits == 8 && !ALIGNED_ACCESS) {
        FOR_EACH_LANE (i) dst[i] = (uchar)codes[i];
    } else {
        UNROLLED
        for (int eight = 0; eight + 8 <= CODEC_LANES; eight += 8, dst += bits) {
            ulong word = 0;
            UNROLLED
            for (int i = 0; i < 8; i++) word |= (ulong)((uint)codes[eight + i] & mask) << i * bits;
            store_bytes(dst, word, bits);
        }
    }
}

/* Consecutive scale groups, one to a lane. Lanes past the last group repeat it. */
typedef struct {
    clg_long outer[CODEC_LANES], block[CODEC_LANES], inner[CODEC_LANES];
    clg_long first[CODEC_LANES], last[CODEC_LANES]; /* a group's first value; and its length less one */
    bool are_adjacent;
#ifdef ON_HOST
    bool are_rows; /* which follow each other, and are whole tiles long */
    float tile[CODEC_LANES][CODEC_LANES];
#endif
} group_lanes;

INLINE void find_groups(group_lanes *groups, const block_view view, clg_long first, int count)
{
    const clg_long blocks = (view.along + view.block - 1) / view.block;
    clg_long inner = first % view.inner, block = first / view.inner % blocks,
             outer = first / view.inner / blocks;
    groups->are_adjacent = CODEC_LANES == 1 || (count == CODEC_LANES && inner + CODEC_LANES <= view.inner);
#ifdef ON_HOST
    groups->are_rows = count == CODEC_LANES && view.inner == 1 && view.block % CODEC_LANES == 0 &&
                       (view.along % view.block == 0 || block + CODEC_LANES < blocks);
    if (groups->are_adjacent || (groups->are_rows && block + CODEC_LANES <= blocks)) {
        const clg_long start = (outer * view.along + block * view.block) * view.inner + inner,
                       last = min(view.block, view.along - block * view.block) - 1,
                       down = groups->are_rows ? -1 : 0, step = groups->are_rows ? view.block : 1;
        FOR_EACH_LANE (l) {
            groups->outer[l] = outer, groups->block[l] = block + (l & down);
            groups->inner[l] = inner + (l & ~down), groups->first[l] = start + l * step,
            groups->last[l] = last;
        }
        return;
    }
#endif
    FOR_EACH_LANE (l) {
        groups->outer[l] = outer, groups->block[l] = block, groups->inner[l] = inner;
        groups->first[l] = (outer * view.along + block * view.block) * view.inner + inner;
        groups->last[l] = min(view.block, view.along - block * view.block) - 1;
        if (l + 1 >= count || ++inner < view.inner) continue;
        inner = 0;
        if (++block == blocks) block = 0, outer++;
    }
}

#ifdef ON_HOST
INLINE void transpose_tile(group_lanes *groups, const float *src, clg_long stride)
{
    float rows[CODEC_LANES * CODEC_LANES];
    FOR_EACH_LANE (l) PREFETCH(src, (l + 2 * CODEC_LANES) * stride);
    FOR_EACH_LANE (l) memcpy(rows + l * CODEC_LANES, src + l * stride, sizeof(float[CODEC_LANES]));
    FOR_EACH_LANE (l) {
        UNROLLED
        for (int i = 0; i < CODEC_LANES; i++) groups->tile[i][l] = rows[l * CODEC_LANES + i];
    }
}
#endif

/* Value i of each group, for one i after another from 0. A short group repeats its last. */
INLINE void load_from_groups(float *x, global const SRC_T *src, group_lanes *groups, const block_view view,
                             clg_long i)
{
#ifdef ON_HOST
    if (groups->are_rows) {
        if (i % CODEC_LANES == 0) transpose_tile(groups, src + groups->first[0] + i, view.block);
        FOR_EACH_LANE (l) x[l] = groups->tile[i % CODEC_LANES][l];
        return;
    }
    /* For later groups, since a processor does not follow so many rows by itself. */
    if (groups->are_adjacent) PREFETCH(src, groups->first[0] + i * view.inner + 4 * CODEC_LANES);
#endif
    if (groups->are_adjacent) {
        load_reals(x, src + groups->first[0] + min(i, groups->last[0]) * view.inner, CODEC_LANES);
    } else {
        FOR_EACH_LANE (l) x[l] = REAL_OF(src[groups->first[l] + min(i, groups->last[l]) * view.inner]);
    }
}

#define FOR_EACH_LOAD(load)                                                                                  \
    UNROLLED                                                                                                 \
    for (int load = 0; load < LOADS_AT_ONCE; load++)

INLINE void load_several(float x[LOADS_AT_ONCE][CODEC_LANES], global const SRC_T *src, group_lanes *groups,
                         const block_view view, clg_long first)
{
#if CODEC_LANES == 1 && LOADS_AT_ONCE == 8
    if (view.inner == 1 && first + 7 <= groups->last[0]) {
        float row[8];
        vstore8(WIDEN(SRC_T, float, 8, READ(SRC_T, 8, src + groups->first[0] + first)), 0, row);
        FOR_EACH_LOAD (i) x[i][0] = row[i];
        return;
    }
#endif
    FOR_EACH_LOAD (i) load_from_groups(x[i], src, groups, view, first + i);
}

/* What the errors of those values weigh. `importance` has a number for each index along the view. */
INLINE void load_weights(float *weights, global const float *importance, bool has_importance,
                         const group_lanes *groups, const block_view view, clg_long i)
{
    if (groups->are_adjacent) {
        const float shared = i > groups->last[0] ? 0
                             : has_importance    ? importance[groups->block[0] * view.block + i]
                                                 : 1;
        FOR_EACH_LANE (l) weights[l] = shared;
#ifdef ON_HOST
    } else if (groups->are_rows && !has_importance) {
        FOR_EACH_LANE (l) weights[l] = 1;
#endif
    } else {
        FOR_EACH_LANE (l)
            weights[l] = i > groups->last[l] ? 0
                         : has_importance    ? importance[groups->block[l] * view.block + i]
                                             : 1;
    }
}
