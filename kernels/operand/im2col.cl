/* Implicit GEMM: reading a convolution's A, which is im2col of x, without storing it anywhere.
 *
 * A row has a *corner*, the top left of its window, and each k has a place in the window, which the planner
 * lists. Their sum is a pixel and an offset. So an engine finds its rows' corners once, and any element then
 * costs two additions and two comparisons, whatever the layout, the strides and the dilation.
 *
 * K comes in segments of `contiguous_k`, which are the channels of one pixel, adjacent in memory. A segment
 * lies wholly in the image or wholly in the padding, so any part of one can be copied, or filled, in one
 * piece. `long_contiguous_k` are adjacent too, but may be several pixels.
 *
 * Compile time: A_T. */
#pragma once

#include "operand/a_view.cl"

typedef struct {
    global const A_T *first; /* of this group's channels */
    long extent;             /* from there to the end of x */
    global const im2col_delta *deltas;
    im2col_layout layout;
    int first_pixel, rows; /* of this batch */
    int size_k;
} im2col_view;

typedef im2col_delta window_corner;

#define IM2COL_OPEN(place, offsets)                                                                          \
    im2col_open(p, A_VIEW_OPEN(offsets), constants_buffer + p.at[MATMUL_CONSTANTS], (place).batch)

/* A group's batches take its pixels in order. */
INLINE im2col_view im2col_open(const matmul_params p, const a_view x, global const char *constants,
                               uint batch)
{
    const im2col_view a = {x.first,
                           p.im2col.extent - x.offset,
                           (global const im2col_delta *)(constants + p.im2col.deltas_at),
                           p.im2col,
                           batch % ((uint)p.im2col.pixels / p.m) * p.m,
                           p.m,
                           p.k};
    return a;
}

/* Rows past the last repeat it. */
INLINE window_corner im2col_corner(const im2col_view *a, int row)
{
    const uint pixel = a->first_pixel + min(row, a->rows - 1), y_of_all = pixel / a->layout.dst_width,
               image = y_of_all / a->layout.dst_height;
    const int y = (y_of_all - image * a->layout.dst_height) * a->layout.step_y - a->layout.pad_top,
              x = (pixel - y_of_all * a->layout.dst_width) * a->layout.step_x - a->layout.pad_left;
    const window_corner corner = {
        image * a->layout.image_stride + y * a->layout.y_stride + x * a->layout.x_stride, y, x};
    return corner;
}

/* The same for `count` rows from `first_row` on, with no division within a row of the image. */
INLINE void im2col_corners(const im2col_view *a, int first_row, int count, window_corner *corners)
{
    const int last_x = (a->layout.dst_width - 1) * a->layout.step_x - a->layout.pad_left;
    window_corner corner = {.x = last_x};
    NOT_UNROLLED
    for (int i = 0; i < count; i++) {
        if (corner.x == last_x || first_row + i >= a->rows)
            corner = im2col_corner(a, first_row + i);
        else
            corner.offset += a->layout.step_x * a->layout.x_stride, corner.x += a->layout.step_x;
        corners[i] = corner;
    }
}

INLINE bool im2col_is_inside(const im2col_view *a, const window_corner corner, const im2col_delta delta)
{
    return (uint)(corner.y + delta.y) < (uint)a->layout.height &
           (uint)(corner.x + delta.x) < (uint)a->layout.width;
}

/* It may be read only where im2col_is_inside(). */
INLINE global const A_T *im2col_address(const im2col_view *a, const window_corner corner,
                                        const im2col_delta delta)
{
    return a->first + (corner.offset + delta.offset);
}

/* Whether every `count` elements, from a multiple of that on, can be read as one aligned vector. */
INLINE bool im2col_is_aligned(const im2col_view *a, int count)
{
    const long strides =
        a->layout.image_stride | a->layout.y_stride | a->layout.x_stride | a->layout.contiguous_k;
    return IS_ALIGNED((size_t)a->first | strides * sizeof(A_T), count * sizeof(A_T));
}

INLINE A_T im2col_padding(const im2col_view *a) { return (A_T)a->layout.pad_value; }

INLINE A_T im2col_element(const im2col_view *a, const window_corner corner, const im2col_delta delta)
{
    return im2col_is_inside(a, corner, delta) ? *im2col_address(a, corner, delta) : im2col_padding(a);
}
