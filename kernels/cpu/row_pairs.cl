/* vector_microkernel.cl's arithmetic for bytes on Arm, where a vector of A holds two words of each of two
 * rows. The matrix instructions want that, and for sdot it spares the loads that a core in order would wait
 * for.
 *
 * Edges: pairs of words are multiplied, so B must be readable after a last, odd one. */
#pragma once

#include "cpu/cache_blocks.cl"

#define WORDS_AT_ONCE 2
#define ROWS_AT_ONCE 2
/* As usmmla wants, which transposes each accumulator. */
#define B_GOES_FIRST ((A_T)-1 < 0 && (B_T)-1 > 0)

/* Interleaves each pair of rows in each step, where they lie. */
INLINE void arrange_a(const a_copy copy, int rows, int words)
{
    NOT_UNROLLED
    for (int row = 0; row < rows; row += 2) {
        /* Whatever B holds after a last, odd word must not count. */
        for (int i = 0; A_SHIFT && words % 2 && i < 2; i++)
            ((local uint *)vector_of(row_of(copy, row + i), words))[words % LANES] = 0;
        NOT_UNROLLED
        for (int w = 0; w < words; w += STEP_WORDS) {
            local acc_vec *pair = vector_of(row_of(copy, row), w);
            acc_vec was[2][STEP_VECTORS];
            UNROLLED
            for (int v = 0; v < STEP_VECTORS; v++) was[0][v] = pair[v], was[1][v] = pair[STEP_VECTORS + v];
            UNROLLED
            for (int v = 0; v < STEP_VECTORS; v++) {
                pair[2 * v] = (acc_vec)(was[0][v].lo, was[1][v].lo);
                pair[2 * v + 1] = (acc_vec)(was[0][v].hi, was[1][v].hi);
            }
        }
    }
}

/* Under I8MM, the two accumulators of a side and a pair of rows each hold two columns of both rows. */
INLINE void multiply_words(acc_vec acc[TILE_VECTORS], int rows, int sides, local const ACC_T *a,
                           const b_panel panel)
{
    acc_vec b[4];
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const acc_vec first = panel_words(panel, 0, side % sides),
                      second = panel_words(panel, 1, side % sides);
        b[side] = HAS_I8MM ? (acc_vec)(first.x, second.x, first.y, second.y) : first;
        b[2 + side] = HAS_I8MM ? (acc_vec)(first.z, second.z, first.w, second.w) : second;
    }
    UNROLLED
    for (int pair = 0; pair < TILE_ROWS / 2; pair++, acc += 4, a += 2 * STEP_WORDS) {
        const acc_vec words = *(local const acc_vec *)a;
        UNROLLED
        for (int i = 0; i < (HAS_I8MM ? 4 : 8); i++) {
            if (2 * pair >= rows || i % 2 >= sides) continue;
#if HAS_I8MM
            acc[i] = B_GOES_FIRST ? add_matrix_products(acc[i], b[i], false, words, true)
                                  : add_matrix_products(acc[i], words, (A_T)-1 < 0, b[i], (B_T)-1 < 0);
#else
            const int word = i / 4, row = i / 2 % 2;
            acc[i % 4] =
                add_lane_products(acc[i % 4], b[2 * word + i % 2], words, 2 * row + word, !USES_UDOT);
#endif
        }
    }
}

/* Gives each row its own again. */
INLINE void arrange_accumulators(acc_vec acc[TILE_VECTORS])
{
    UNROLLED
    for (int i = 0; HAS_I8MM && i < TILE_VECTORS; i++) {
        if (i % 4 >= 2) continue;
        const acc_vec left = B_GOES_FIRST ? acc[i].xzyw : acc[i],
                      right = B_GOES_FIRST ? acc[i + 2].xzyw : acc[i + 2];
        acc[i] = (acc_vec)(left.lo, right.lo), acc[i + 2] = (acc_vec)(left.hi, right.hi);
    }
}
