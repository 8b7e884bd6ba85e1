/* What cpu_w4a8.cl multiplies with on Arm: signed bytes, by sdot or, for pairs of rows, by smmla. Every other
 * vector instruction takes the place of one of those, while loads have pipes of their own. So sums start from
 * a load, as the bits of a float that needs no conversion.
 *
 * Compile time: those of byte_weights.cl and q8_block.cl; ROWS, VECTORS; HAS_SHORT_SCALES, whose products
 * with DOTS_ORIGIN are exact. */
#pragma once

#include "cpu/byte_weights.cl"

/* In this float, the lowest bit counts ones. */
#define DOTS_ORIGIN 0x1.8p23f
constant float4 dots_origin = DOTS_ORIGIN;
/* The instruction that scales a sum can then take the origin away too. */
#define FUSES_ORIGIN (HAS_SHORT_SCALES && !HAS_ZEROS && ROWS > 1)

/* Keeps what makes a vector in the order of the source. The compiler's own order spills registers. */
#define PIN(vector) __asm__ volatile("" : "+w"(vector))

/* One row decodes its weights as it goes. For smmla, vectors 2i and 2i + 1 of a tile each hold two columns of
 * rows 2i and 2i + 1. */
typedef struct {
    weight_step at;
    int lane;
    step_digits digits[VECTORS];
    byte_scales groups[ROWS_AT_ONCE][VECTORS];
    volatile level_vec scaled_origins[ROWS_AT_ONCE][VECTORS];
} held_weights;

/* PoCL's fma() is a call here. */
INLINE float4 fmla(float4 a, float4 b, float4 c)
{
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

INLINE level_vec spread_columns(level_vec of_columns, int i)
{
    return !HAS_I8MM ? of_columns : i ? of_columns.zzww : of_columns.xxyy;
}

INLINE void hold_weights(held_weights *w, const weight_step at, int lane)
{
    w->at = at, w->lane = lane;
    UNROLLED
    for (int j = 0; ROWS > 1 && j < VECTORS; j++) {
        word_vec *bytes = w->digits[j][0];
        decode_step(w->digits[j], at, lane + j * LANES);
        UNROLLED
        for (int i = 0; HAS_I8MM && i < STEP_DOT4S; i += 2) {
            const word_vec first = bytes[i], second = bytes[i + 1];
            bytes[i] = (word_vec)(first.x, second.x, first.y, second.y);
            bytes[i + 1] = (word_vec)(first.z, second.z, first.w, second.w);
        }
        const byte_scales group = decode_byte_scales(at, lane + j * LANES);
        UNROLLED
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            w->groups[i][j] = (byte_scales){spread_columns(group.scales, i), spread_columns(group.offsets, i),
                                            spread_columns(group.zeros, i)};
            if (FUSES_ORIGIN) w->scaled_origins[i][j] = w->groups[i][j].scales * -DOTS_ORIGIN;
        }
    }
}

/* Of the row or the pair of rows at `row`. */
INLINE word_vec read_vector(q8_block_pointer row, int index)
{
    return ((ROWS_SPACE const struct __attribute__((packed)) { word_vec vec; } *)row)[index].vec;
}

INLINE void add_dots(word_vec dots[ROWS][VECTORS], held_weights *w, q8_block_pointer a, long stride, int rows)
{
    word_vec x[ROWS];
    UNROLLED
    for (int term = 0; term < STEP_DOT4S / ROWS_AT_ONCE; term++) {
        UNROLLED
        for (int i = 0; (HAS_I8MM || term % 4 == 0) && i < ROWS; i += ROWS_AT_ONCE)
            if (i < rows) x[i] = HAS_I8MM ? read_vector(a + i, term) : read_vector(a + i * stride, term / 4);
        UNROLLED
        for (int j = 0; ROWS == 1 && term % WORD_DOT4S == 0 && j < VECTORS; j++)
            decode_word(w->digits[j], w->at, term / WORD_DOT4S, w->lane + j * LANES);
        FOR_EACH_VECTOR (i, j, rows) {
#if HAS_I8MM
            dots[i][j] =
                add_matrix_products(dots[i][j], w->digits[j][0][2 * term + i % 2], true, x[i & -2], true);
#else
            dots[i][j] = add_lane_products(dots[i][j], w->digits[j][0][term], x[i], term % 4, true);
#endif
            PIN(dots[i][j]);
        }
    }
}

INLINE void add_rows(acc_vec acc[][PANEL_VECTORS], int first_vector, held_weights *w, q8_block_pointer a,
                     long stride, int rows)
{
    word_vec dots[ROWS][VECTORS];
    FOR_EACH_VECTOR (i, j, rows) dots[i][j] = as_uint4(*(volatile constant float4 *)&dots_origin);
    add_dots(dots, w, a, stride, rows);
    FOR_EACH_VECTOR (i, j, rows) {
#if HAS_I8MM
        const float4 of_pair = as_float4(read_vector(a + (i & -2), STEP_DOT4S / 2)), scale = of_pair.xyxy,
                     sum = of_pair.zwzw;
#else
        const float scale = a[i * stride].scale, sum = a[i * stride].sum;
#endif
        const byte_scales group =
            ROWS > 1 ? w->groups[i % ROWS_AT_ONCE][j] : decode_byte_scales(w->at, w->lane + j * LANES);
        /* These integers are below 2^24, so the differences are exact. */
        const level_vec origin = HAS_ZEROS ? group.zeros * sum + DOTS_ORIGIN : DOTS_ORIGIN;
        level_vec scaled =
            FUSES_ORIGIN ? fmla(as_float4(dots[i][j]), group.scales, w->scaled_origins[i % ROWS_AT_ONCE][j])
                         : (as_float4(dots[i][j]) - origin) * group.scales;
        if (ADDS_OFFSETS) scaled += group.offsets * sum;
        acc[i][first_vector + j] += scaled * scale;
    }
}

#if HAS_I8MM
/* Interleaves two rows' adjacent q8_blocks where they lie: eight bytes of each in turn, then both scales and
 * both sums. */
INLINE void pair_blocks(local q8_block *pair)
{
    const q8_block was[2] = {pair[0], pair[1]};
    local uint4 *vectors = (local uint4 *)pair;
    UNROLLED
    for (int i = 0; i < STEP_DOT4S / 2; i++)
        vectors[i] = (uint4)(vload2(i, was[0].bytes4), vload2(i, was[1].bytes4));
    vectors[STEP_DOT4S / 2] = as_uint4((float4)(was[0].scale, was[1].scale, was[0].sum, was[1].sum));
}
#endif

INLINE acc_vec row_of_accumulators(acc_vec acc[][PANEL_VECTORS], int i, int j)
{
    if (!HAS_I8MM) return acc[i][j];
    const acc_vec left = acc[i & -2][j], right = acc[i | 1][j];
    return i % 2 ? (acc_vec)(left.odd, right.odd) : (acc_vec)(left.even, right.even);
}
