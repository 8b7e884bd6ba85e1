/* Where a product's results go. This is the only code that addresses or writes dst. Rows and columns past the
 * edge may be passed to output_store() and output_item(), which drop them.
 *
 * Compile time: CHUNK_COLUMNS, which is 0 but in a search. Then dst gets only the best score of each *chunk*
 *               of so many adjacent columns. That is one vector or, under PTX, the vectors of four adjacent
 *               lanes, which then reach the sink together. A score is the scaled accumulator plus c or, with
 *               C_IS_FACTOR, times c. What is stored for a chunk that the edge cuts has no meaning.
 *               HAS_RUNNERS_UP, where a second matrix follows dst, with each chunk's second best score. Its
 * bits under PLACE_MASK give way to the place of the best. */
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
#define SCALE_WAITS (!C_TERM || C_IS_FACTOR)

INLINE REAL_T waiting_scale(const epilogue_row *row) { return SCALES_ROWS && SCALE_WAITS ? row->scale : 1; }

INLINE real_vec scores_so_far(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                              acc_vec acc)
{
#if STAGE == STAGE_DEQUANTIZE
    const real_vec x = to_floats(epilogue_total(ep, row, columns, acc));
#else
    const real_vec x = acc;
#endif
    real_vec factors =
        STAGE_TERM ? CONVERT(REAL_T, EPILOGUE_WIDTH)(as_floats(columns->stage_values[VALUE_MULTIPLIER]))
                   : (real_vec)1;
#if !SCALE_WAITS
    return x * (factors * (SCALES_ROWS ? row->scale : 1)) + columns->c;
#else
#if C_TERM
    factors *= columns->c;
#endif
    return x * factors;
#endif
}

/* What is kept of a chunk, or of a part of one. */
typedef struct {
    REAL_T best;
    uint runner_up;
} summary;

INLINE summary join_summaries(summary a, summary b)
{
    const uint winner = a.best < b.best ? b.runner_up : a.runner_up;
    const float second = fmax(as_float(winner), (float)fmin(a.best, b.best));
    const summary both = {LARGER(a.best, b.best), bitselect(as_uint(second), winner, PLACE_MASK)};
    return both;
}

INLINE summary summarize(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                         acc_vec acc)
{
    const real_vec scores = scores_so_far(ep, row, columns, acc);
#if HAS_RUNNERS_UP
    float each[EPILOGUE_WIDTH];
    summary parts[EPILOGUE_WIDTH];
    VSTORE(EPILOGUE_WIDTH)(scores * waiting_scale(row), 0, each);
    UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++)
        parts[i].best = each[i], parts[i].runner_up = (as_uint(-FLT_MAX) & ~PLACE_MASK) | i;
    UNROLLED
    for (int i = 1; i < EPILOGUE_WIDTH; i++) parts[0] = join_summaries(parts[0], parts[i]);
    parts[0].runner_up |= (uint)columns->first % CHUNK_COLUMNS;
    return parts[0];
#else
    const summary only_best = {JOIN(largest_of_, EPILOGUE_WIDTH)(scores) * waiting_scale(row)};
    return only_best;
#endif
}

#if CHUNK_COLUMNS > EPILOGUE_WIDTH
INLINE summary join_with_partner(summary own, summary passed, int bit)
{
    const summary theirs = {from_partner(passed.best, bit),
                            HAS_RUNNERS_UP ? as_uint(from_partner(as_float(passed.runner_up), bit)) : 0};
    return join_summaries(own, theirs);
}
#endif

INLINE void store_summary(const epilogue *ep, int row, uint chunk, summary kept)
{
    global DST_T *dst = ep->dst + row * ep->e.dst_row_stride + chunk;
    *dst = kept.best;
    if (HAS_RUNNERS_UP) dst[ep->m * ep->e.dst_row_stride] = as_float(kept.runner_up);
}

INLINE void output_store_inside(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                acc_vec acc)
{
    store_summary(ep, row->index, (uint)columns->first / CHUNK_COLUMNS, summarize(ep, row, columns, acc));
}

INLINE void output_store(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                         acc_vec acc)
{
    summary kept = summarize(ep, row, columns, acc);
#if CHUNK_COLUMNS > EPILOGUE_WIDTH
    kept = join_with_partner(kept, kept, 1);
    kept = join_with_partner(kept, kept, 2);
    if (columns->first % CHUNK_COLUMNS) return;
#endif
    if (row->index < ep->m && columns->first < ep->n)
        store_summary(ep, row->index, (uint)columns->first / CHUNK_COLUMNS, kept);
}
#else
INLINE void output_store_inside(const epilogue *ep, const epilogue_row *row, const epilogue_columns *columns,
                                acc_vec acc)
{
    WRITE_ALIGNED(DST_T, EPILOGUE_WIDTH, TO_DST(epilogue_apply(ep, row, columns, acc)),
                  ep->dst + row->in_dst * ep->e.dst_row_stride + columns->first);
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
    global DST_T *dst = output_address(ep, row->in_dst, columns->first);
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
