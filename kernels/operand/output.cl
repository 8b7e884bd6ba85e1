/* Where a product's results go. This is the only code that addresses or writes dst. Rows and columns past the
 * edge may be passed to output_store() and output_item(), which drop them.
 *
 * Compile time: CHUNK_COLUMNS, which is 0 but in a search. Then dst gets only the best score of each *chunk*
 *               of so many adjacent columns. That is one vector or, under PTX, the vectors of four adjacent
 *               lanes, which then reach the sink together. A score is the scaled accumulator plus c or, with
 *               C_IS_FACTOR, times c. What is stored for a chunk that the edge cuts has no meaning. */
#pragma once

#include "operand/epilogue.cl"

#if STAGE >= STAGE_EVEN
#define TO_DST CONVERT(DST_T, EPILOGUE_WIDTH)
#else
#define TO_DST
#endif

INLINE global DST_T *output_address(const epilogue *ep, int row, int column)
{
    return ep->dst + row * ep->e.dst_row_stride + column * ep->e.dst_column_stride;
}

/* Whether the results above `end_row` and left of `end_column` exist, in vectors that can be stored whole. */
INLINE bool output_is_inside(const epilogue *ep, int end_row, int end_column)
{
    return end_row <= ep->m && end_column <= ep->n && ep->e.dst_column_stride == 1 &&
           (ep->dst_is_aligned || !ALIGNED_ACCESS);
}

#if CHUNK_COLUMNS
/* Each is one instruction on its kind of device. A search does not rely on scores that can be NaN. */
#if ALIGNED_ACCESS
#define LARGER fmax
#else
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#endif

INLINE REAL_T largest_of_1(REAL_T x) { return x; }
#define DEFINE_LARGEST(n, part)                                                                              \
    INLINE REAL_T largest_of_##n(VECTOR(REAL_T, n) x) { return largest_of_##part(LARGER(x.lo, x.hi)); }
DEFINE_LARGEST(2, 1)
DEFINE_LARGEST(4, 2)
DEFINE_LARGEST(8, 4)
DEFINE_LARGEST(16, 8)

/* A row's scale is positive, so unless something is added it can wait until the best is known. */
INLINE REAL_T best_score(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                         acc_vec acc)
{
#if STAGE == STAGE_DEQUANTIZE
    const real_vec x = to_floats(epilogue_total(ep, row, columns, acc));
#else
    const real_vec x = acc;
#endif
    const REAL_T row_scale = SCALES_ROWS ? row->scale : 1;
    real_vec factors =
        STAGE_TERM ? CONVERT(REAL_T, EPILOGUE_WIDTH)(as_floats(columns->stage_values[VALUE_MULTIPLIER]))
                   : (real_vec)1;
#if C_TERM && !C_IS_FACTOR
    return JOIN(largest_of_, EPILOGUE_WIDTH)(x * (factors * row_scale) + columns->c);
#else
#if C_TERM
    factors *= columns->c;
#endif
    return JOIN(largest_of_, EPILOGUE_WIDTH)(x * factors) * row_scale;
#endif
}

INLINE void output_store_inside(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                acc_vec acc)
{
    ep->dst[row->index * ep->e.dst_row_stride + (uint)columns->first / CHUNK_COLUMNS] =
        best_score(ep, row, columns, acc);
}

INLINE void output_store(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                         acc_vec acc)
{
    REAL_T best = best_score(ep, row, columns, acc);
#if CHUNK_COLUMNS > EPILOGUE_WIDTH
    best = fmax(best, from_partner(best, 1));
    best = fmax(best, from_partner(best, 2));
    if (columns->first % CHUNK_COLUMNS) return;
#endif
    if (row->index < ep->m && columns->first < ep->n)
        ep->dst[row->index * ep->e.dst_row_stride + (uint)columns->first / CHUNK_COLUMNS] = best;
}
#else
INLINE void output_store_inside(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                acc_vec acc)
{
    WRITE_ALIGNED(DST_T, EPILOGUE_WIDTH, TO_DST(epilogue_apply(ep, row, columns, acc)),
                  ep->dst + row->index * ep->e.dst_row_stride + columns->first);
}

#if !ALIGNED_ACCESS
#define WRITE_PIECE(n)                                                                                       \
    if (n < EPILOGUE_WIDTH && count & n)                                                                     \
    WRITE_VECTOR(DST_T, n, pieces.of_##n[count / n - 1], dst + count / n * n - n)

/* Writes the first `count` results in as few pieces as its bits allow. */
INLINE void write_first(dst_vec results, global DST_T *dst, uint count)
{
    const union {
        dst_vec whole;
        VECTOR(DST_T, 8) of_8[2];
        VECTOR(DST_T, 4) of_4[4];
        VECTOR(DST_T, 2) of_2[8];
        DST_T of_1[16];
    } pieces = {results};
    if (count == EPILOGUE_WIDTH) WRITE_VECTOR(DST_T, EPILOGUE_WIDTH, results, dst);
    WRITE_PIECE(8);
    WRITE_PIECE(4);
    WRITE_PIECE(2);
    WRITE_PIECE(1);
}
#endif

INLINE void output_store(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                         acc_vec acc)
{
    const int count = ep->is_unguarded ? EPILOGUE_WIDTH : ep->n - columns->first;
    if (row->index >= ep->m || count <= 0) return;
    const dst_vec result = TO_DST(epilogue_apply(ep, row, columns, acc));
    const long stride = ep->e.dst_column_stride;
    global DST_T *dst = output_address(ep, row->index, columns->first);
    if (stride == 1 && count >= EPILOGUE_WIDTH && (ep->dst_is_aligned || !ALIGNED_ACCESS)) {
        WRITE_ALIGNED(DST_T, EPILOGUE_WIDTH, result, dst);
        return;
    }
#if !ALIGNED_ACCESS
    if (stride == 1) {
        write_first(result, dst, count);
        return;
    }
#endif
    DST_T items[EPILOGUE_WIDTH];
    VSTORE(EPILOGUE_WIDTH)(result, 0, items);
    UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++)
        if (i < count) dst[i * stride] = items[i];
}
#endif

/* A place in dst that moves down its column, which saves working out each address. */
typedef struct {
    global DST_T *address;
    int row, column;
} output_cursor;

INLINE output_cursor output_cursor_at(const epilogue *ep, int row, int column)
{
    const output_cursor at = {output_address(ep, row, column), row, column};
    return at;
}

/* Stores one finished result, and moves to the next row. */
INLINE void output_item(const epilogue *ep, output_cursor *at, DST_T result)
{
    if (at->row < ep->m && at->column < ep->n) *at->address = result;
    at->address += ep->e.dst_row_stride;
    at->row++;
}
