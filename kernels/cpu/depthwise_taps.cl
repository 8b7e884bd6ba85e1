/* depthwise.cl for the usual windows over adjacent channels. A vector of channels keeps its weights in
 * registers while a work-item's pixels pass by, and only windows that overhang the image are checked.
 *
 * Compile time: those of depthwise.cl; TAPS, which is K; MULTIPLIES_SHORTS, for bytes on x86. */
#pragma once

#include "cpu/dot_products.cl"
#include "operand/im2col.cl"
#include "operand/output.cl"

/* A byte's weight, less its zero point, is a short. */
INLINE acc_vec as_tap_weights(acc_vec weights)
{
#if MULTIPLIES_SHORTS
    weights &= 0xFFFF;
#endif
    return weights;
}

INLINE acc_vec add_tap(acc_vec acc, VECTOR(A_T, LANES) x, acc_vec weights)
{
#if MULTIPLIES_SHORTS
    return add_short_products(acc, WIDEN(A_T, ACC_T, LANES, x), weights);
#else
    return acc + WIDEN(A_T, ACC_T, LANES, x) * weights;
#endif
}

typedef struct {
    window_corner corners[TILE_M];
    uint padded_taps[TILE_M]; /* a bit for each */
    long offsets[TAPS];
    int first_row, rows;
} tile_windows;

INLINE void find_windows(tile_windows *windows, const im2col_view *a, int first_row, int rows)
{
    windows->first_row = first_row, windows->rows = rows;
    im2col_corners(a, first_row, rows, windows->corners);
    UNROLLED
    for (int t = 0; t < TAPS; t++) windows->offsets[t] = a->deltas[t].offset;
    NOT_UNROLLED
    for (int i = 0; i < rows; i++) {
        const window_corner corner = windows->corners[i];
        uint padded = 0;
        if (!im2col_is_inside(a, corner, a->deltas[0]) || !im2col_is_inside(a, corner, a->deltas[TAPS - 1]))
            for (int t = 0; t < TAPS; t++) padded |= (uint)!im2col_is_inside(a, corner, a->deltas[t]) << t;
        windows->padded_taps[i] = padded;
    }
}

INLINE acc_vec multiply_window(global const A_T *corner, const long offsets[TAPS], uint padded_taps,
                               A_T padding, const acc_vec weights[TAPS])
{
    acc_vec acc = 0;
    UNROLLED
    for (int t = 0; t < TAPS; t++)
        acc = add_tap(
            acc, padded_taps >> t & 1 ? (VECTOR(A_T, LANES))padding : READ(A_T, LANES, corner + offsets[t]),
            weights[t]);
    return acc;
}

INLINE void convolve_vector(const tile_windows *windows, const im2col_view *a, const epilogue *ep,
                            const epilogue_columns *columns, const acc_vec weights[TAPS])
{
    NOT_UNROLLED
    for (int i = 0; i < windows->rows; i++) {
        global const A_T *corner = a->first + columns->first + windows->corners[i].offset;
        const uint padded = windows->padded_taps[i];
        const acc_vec acc =
            padded ? multiply_window(corner, windows->offsets, padded, im2col_padding(a), weights)
                   : multiply_window(corner, windows->offsets, 0, 0, weights);
        const epilogue_row row = epilogue_load_row(ep, windows->first_row + i, 0);
        output_store_inside(ep, &row, columns, acc);
    }
}
