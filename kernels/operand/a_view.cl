/* Where a product finds A. No kernel works that out itself. */

typedef struct {
    global const A_T *first; /* of this batch's matrix */
    long offset;             /* of that matrix, from the first batch's */
    matrix_layout layout;
    int rows;
} reader;

#define READER_OPEN(offsets) reader_open(p, a_buffer, (offsets).of[MATMUL_A])

INLINE reader reader_open(const matmul_params p, global const char *buffer, long offset)
{
    const reader a = {(global const A_T *)(buffer + p.at[MATMUL_A]) + offset, offset, p.a, p.m};
    return a;
}

/* The start of a row of a plain A. Rows past the last repeat it. */
INLINE global const A_T *reader_row(const reader *a, int row)
{
    return a->first + min(row, a->rows - 1) * a->layout.line_stride;
}

/* An element that exists, in any layout. */
INLINE global const A_T *reader_element(const reader *a, int row, int k)
{
    return a->first + layout_offset(a->layout, row, k);
}

/* For a copy engine, which sees the batches of a plain A as one tall matrix: its start, and a row's number.
 */
INLINE global const char *reader_origin(const reader *a)
{
    return (global const char *)(a->first - a->offset);
}
INLINE int reader_row_number(const reader *a, int row) { return a->offset / a->layout.line_stride + row; }
