/* Where a product finds A. No kernel works that out itself. */
#pragma once

#include "common/layout.cl"
#include "operand/experts.cl"

typedef struct {
    global const A_T *first; /* of this batch's matrix */
    long offset;             /* of that matrix, from the first batch's */
    matrix_layout layout;
    int rows;
} a_view;

#define A_VIEW_OPEN(offsets) a_view_open(p, a_buffer, (offsets).of[MATMUL_A])

INLINE a_view a_view_open(const matmul_params p, global const char *buffer, long offset)
{
    offset += own_first_row(p) * p.a.mn_stride;
    const a_view a = {(global const A_T *)(buffer + p.at[MATMUL_A]) + offset, offset, p.a, p.m};
    return a;
}

/* The start of a row of a plain A. Rows past the last repeat it. */
INLINE global const A_T *a_view_row(const a_view *a, int row)
{
    return a->first + min(row, a->rows - 1) * a->layout.mn_stride;
}

/* An element that exists, in any layout. */
INLINE global const A_T *a_view_element(const a_view *a, int row, int k)
{
    return a->first + layout_offset(a->layout, row, k);
}

/* For TMA, which sees the batches of a plain A as one tall matrix. */
INLINE int a_view_row_number(const a_view *a, int row)
{
    return a->offset ? a->offset / a->layout.mn_stride + row : row;
}
