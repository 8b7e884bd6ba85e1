/* Reading a store's vectors in the order of their elements, LANES vectors at a time. Each lane has a sum of
 * its own, so a sum does not depend on where its vector lies.
 *
 * Compile time: STORED_AS; REAL_T, and REAL_IS_DOUBLE; LANES; PIECE_K, which are read together; for weights,
 *               those of weights.cl and WORDS_SHARE_BLOCKS; otherwise ELEMENT_T, LAYOUT_WIDTH, LAYOUT_DEPTH
 *               and LAYOUT_FLAGS; and, with several lanes and elements, WORD_T, which holds a piece. */
#pragma once

#include "common/prefetch.cl"
#include "search/params.h"
#if STORED_AS == STORED_AS_WEIGHTS
#include "operand/weights.cl"
#else
#include "common/layout.cl"
#endif

typedef VECTOR(REAL_T, LANES) real_lanes;

/* Numbers between EXTREME and its reciprocal are far from overflow and underflow. */
#if REAL_IS_DOUBLE
#define BITS_T ulong
#define REAL_OF(bits) as_double((ulong)(bits))
#define EXTREME 0x1p1000
#define LEAST_NORMAL DBL_MIN
#else
#define BITS_T uint
#define REAL_OF(bits) as_float((uint)(bits))
#define EXTREME 0x1p100f
#define LEAST_NORMAL FLT_MIN
#endif
#define EXPONENT_BITS AS(BITS_T, 1)((REAL_T)INFINITY)
#define ONE_BITS AS(BITS_T, 1)((REAL_T)1)
#define POWER_OF_TWO_BELOW(n, x) AS(REAL_T, n)(AS(BITS_T, n)(x) & EXPONENT_BITS)
#define MANTISSA(n, x) AS(REAL_T, n)((AS(BITS_T, n)(x) & ~EXPONENT_BITS) | ONE_BITS)
/* A power of two that, as a factor, brings a magnitude so near 1 that it can be squared. */
#define LIFT_FOR(n, x)                                                                                       \
    AS(REAL_T, n)(2 * ONE_BITS - AS(BITS_T, n)(POWER_OF_TWO_BELOW(n, fmin(fmax(x, 1 / EXTREME), EXTREME))))

typedef struct {
    global const char *data;
    global const codebook *book;
    store_layout layout;
} store;

INLINE store open_store(global const char *data, global const char *constants, const store_layout layout)
{
    const store opened = {data, (global const codebook *)(constants + layout.weights.codebook_at), layout};
    return opened;
}

#define OF_VECTORS(type, from, at, first)                                                                    \
    READ_ALIGNED(type, LANES, (global const type *)((from)->data + (at)) + (first))

/* What the levels of read_piece() are multiples of. */
INLINE real_lanes units_of(const store *from, uint first)
{
#if STORED_AS == STORED_AS_BYTES
    return OF_VECTORS(float, from, from->layout.weights.column_scales_at, first);
#else
    return 1;
#endif
}

#if STORED_AS == STORED_AS_WEIGHTS
INLINE void read_piece(real_lanes levels[PIECE_K], const store *from, uint first, uint k)
{
    const weights_layout layout = from->layout.weights;
    const code_vec words = read_words(from->data, layout, k / PACK_FACTOR, first);
    group_scales group;
    UNROLLED
    for (int t = 0; t < PIECE_K; t++) {
        if (t == 0 || !WORDS_SHARE_BLOCKS)
            group = scales_at(from->data, layout, from->layout.size_k, from->layout.count, k + t, first);
        levels[t] = dequantize_code(words, t, group, from->book);
    }
}
#else
INLINE global const ELEMENT_T *find_piece(const store *from, uint first, uint k)
{
    matrix_layout layout = from->layout.elements;
    layout.width = LAYOUT_WIDTH, layout.depth = LAYOUT_DEPTH, layout.group = 1, layout.flags = LAYOUT_FLAGS;
    return (global const ELEMENT_T *)from->data + layout_offset(layout, first, k);
}

#if STORED_AS == STORED_AS_BYTES && LANES == 1 && PIECE_K == 16
/* GPUs convert integers slowly. Under the exponent of 2^23, an unsigned byte's bits count ones. */
INLINE void read_piece(float levels[PIECE_K], const store *from, uint first, uint k)
{
    const int bias = (ELEMENT_T)-1 < 0 ? 0x80 : 0;
    const float zero =
        as_float(as_int(0x1p23f) + bias + OF_VECTORS(int, from, from->layout.zero_points_at, first));
    uint words[4];
    vstore4(READ_ALIGNED(uint, 4, (global const uint *)find_piece(from, first, k)) ^ bias * 0x01010101u, 0,
            words);
    UNROLLED
    for (int t = 0; t < PIECE_K; t++)
        levels[t] = as_float((words[t / 4] >> t % 4 * 8 & 255) | as_uint(0x1p23f)) - zero;
}
#else
INLINE void read_piece(real_lanes levels[PIECE_K], const store *from, uint first, uint k)
{
    global const ELEMENT_T *piece = find_piece(from, first, k);
#if LANES == 1
    VSTORE(PIECE_K)
    (WIDEN(ELEMENT_T, REAL_T, PIECE_K, READ_ALIGNED(ELEMENT_T, PIECE_K, piece)), 0, levels);
#elif PIECE_K == 1
    levels[0] = WIDEN(ELEMENT_T, REAL_T, LANES, READ_ALIGNED(ELEMENT_T, LANES, piece));
#else
    const VECTOR(uint, LANES) words =
        CONVERT(uint, LANES)(READ_ALIGNED(WORD_T, LANES, (global const WORD_T *)piece));
    UNROLLED
    for (int t = 0; t < PIECE_K; t++)
        levels[t] = (ELEMENT_T)-1 < 0 ? CONVERT(float, LANES)(AS(int, LANES)(words << (24 - 8 * t)) >> 24)
                                      : CONVERT(float, LANES)(AS(int, LANES)(words >> 8 * t & 255));
#endif
#if STORED_AS == STORED_AS_BYTES
    const real_lanes zeros = CONVERT(float, LANES)(OF_VECTORS(int, from, from->layout.zero_points_at, first));
    UNROLLED
    for (int t = 0; t < PIECE_K; t++) levels[t] -= zeros;
#endif
}
#endif
#endif

/* For fetching ahead: about where vectors start, and the bytes of an element. Weights are left to the
 * processor. */
#if STORED_AS == STORED_AS_WEIGHTS
#define STORED_BYTES 0
#define find_vectors(from, first) ((from)->data)
#else
#define STORED_BYTES (int)sizeof(ELEMENT_T)
#define find_vectors(from, first) ((global const char *)find_piece(from, first, 0))
#endif

INLINE void prefetch_vectors(const store *from, uint first, uint count)
{
#if STORED_AS != STORED_AS_WEIGHTS
    for (uint vector = first; vector < first + count; vector += LANES)
        for (uint k = 0; k < from->layout.size_k; k += PIECE_K)
            prefetch_lines(find_piece(from, vector, k), 0, 1);
#endif
}

/* Whether an element of a piece counts. Past the last, floats are zeros, but codes need not stand for 0. */
INLINE bool is_inside(const store *from, uint k)
{
    return STORED_AS == STORED_AS_FLOATS || k < from->layout.size_k;
}
