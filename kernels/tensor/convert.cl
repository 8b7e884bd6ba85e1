/* Encodes real numbers, or decodes to float32. The host has a kernel of its own, in host_streams.c.
 *
 * Compile time: those of access.cl; SCALE_T, which offsets have too; ZERO_T. */

#include "tensor/access.cl"

/* Where a value's qparams are, and for how many more values they serve. */
typedef struct {
    clg_long outer, inner_row, block; /* of its row */
    clg_long group, left_in_row, left_in_block;
} qparams_cursor;

/* Most of these divisions are trivial, and a GPU takes as long over one as over encoding a value. */
INLINE clg_long divided(clg_long x, clg_long by) { return by == 1 ? x : x < by ? 0 : x / by; }

INLINE void enter_row(qparams_cursor *at, const convert_params p)
{
    at->group = at->outer * p.outer_stride + at->block * p.inner_stride;
    at->left_in_row = p.length, at->left_in_block = p.block_length;
}

INLINE void next_row(qparams_cursor *at, const convert_params p)
{
    at->block += ++at->inner_row == (at->block + 1) * p.block_rows;
    if (at->inner_row == p.inner_rows) at->outer++, at->inner_row = at->block = 0;
    enter_row(at, p);
}

INLINE qparams_cursor qparams_at(const convert_params p, clg_long index)
{
    const clg_long row = index / p.length, column = index % p.length,
                   blocks = divided(column, p.block_length);
    qparams_cursor at = {divided(row, p.inner_rows)};
    at.inner_row = row - at.outer * p.inner_rows, at.block = divided(at.inner_row, p.block_rows);
    enter_row(&at, p);
    at.group += blocks, at.left_in_row -= column, at.left_in_block -= column - blocks * p.block_length;
    return at;
}

#ifndef ON_HOST
#if ALIGNED_ACCESS && CODEC_LANES == 8
#define LOAD_LANES(type, lanes, array) vstore8(WIDEN(type, float, 8, READ(type, 8, array)), 0, lanes)
#else
#define LOAD_LANES(type, lanes, array)                                                                       \
    FOR_EACH_LANE (i) lanes[i] = WIDEN(type, float, 1, (array)[i])
#endif
#define LOAD_FIELD(type, lanes, is_array, array, otherwise, step)                                            \
    if (is_array && step) {                                                                                  \
        LOAD_LANES(type, lanes, array);                                                                      \
    } else {                                                                                                 \
        const float shared = is_array ? WIDEN(type, float, 1, *(array)) : otherwise;                         \
        FOR_EACH_LANE (i) lanes[i] = shared;                                                                 \
    }

/* Those of the next `count` values. */
INLINE void next_qparams(lane_qparams *with, qparams_cursor *at, int count, global const SCALE_T *scales,
                         global const ZERO_T *zero_points, global const SCALE_T *offsets,
                         const convert_params p)
{
    const codec_params codec = p.codec;
    const int step = p.block_length == 1;
    if (at->left_in_row == 0) next_row(at, p);
    if (at->left_in_row >= CODEC_LANES && (step || at->left_in_block >= CODEC_LANES)) {
        LOAD_FIELD(SCALE_T, with->scales, codec.has_scales, scales + at->group, 1, step);
        LOAD_FIELD(ZERO_T, with->zero_points, codec.has_zeros, zero_points + at->group, codec.zero_point,
                   step);
        LOAD_FIELD(SCALE_T, with->offsets, codec.has_offsets, offsets + at->group, codec.offset, step);
        at->left_in_row -= CODEC_LANES;
        if (step)
            at->group += CODEC_LANES;
        else if ((at->left_in_block -= CODEC_LANES) == 0)
            at->group++, at->left_in_block = p.block_length;
    } else {
        FOR_EACH_LANE (i) {
            if (i < count && at->left_in_row == 0) next_row(at, p);
            with->scales[i] = i < count && codec.has_scales ? WIDEN(SCALE_T, float, 1, scales[at->group]) : 1;
            with->zero_points[i] =
                i < count && codec.has_zeros ? (float)zero_points[at->group] : codec.zero_point;
            with->offsets[i] =
                i < count && codec.has_offsets ? WIDEN(SCALE_T, float, 1, offsets[at->group]) : codec.offset;
            at->left_in_row--;
            if (--at->left_in_block == 0) at->group++, at->left_in_block = p.block_length;
        }
    }
    FOR_EACH_LANE (i) with->scales[i] *= codec.scale;
}

ITEM_KERNEL(convert, convert_params)
{
    global const codebook *book = CONSTANTS(codebook, p.codec.codebook_at);
    const number_type type = p.codec.type;
    qparams_cursor at = {0};
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        lane_qparams with;
        float x[CODEC_LANES];
        int codes[CODEC_LANES];
        if (p.encodes) load_reals(x, SRC(SRC_T) + first, count);
        /* A GPU divides while it waits for the values. */
        if (first == FIRST_UNIT) at = qparams_at(p, first);
        next_qparams(&with, &at, count, SCALES(SCALE_T), ZEROS(ZERO_T), OFFSETS(SCALE_T), p);
        if (p.encodes) {
            encode(codes, x, &with, p.codec.multiplies, type, book);
            store_codes(DST(uchar), first, codes, count, type.bits);
        } else {
            load_codes(codes, SRC(uchar), first, count, type.bits, type.min < 0);
            decode(x, codes, &with, type, book);
            store_reals(DST(float) + first, x, count);
        }
    }
}
#endif
