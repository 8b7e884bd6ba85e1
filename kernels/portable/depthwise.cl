/* Filters of one channel. Each column reads a channel of its own, so a row has no one sum for B's zero points
 * to multiply: they come off the weights instead, and the epilogue is given a sum of 0.
 *
 * A work-item computes TILE_M x TILE_N results, ROWS rows by a vector of columns at a time. As it multiplies,
 * a vector holds adjacent channels or, with READS_ACROSS, adjacent pixels.
 *
 * Compile time: A_T, B_T, ROWS, TILE_M, TILE_N; READS_ACROSS and STORES_TRANSPOSED, which only a CPU sets.
 * Run time:     im2col of the first channel; B's strides. */

#include "operand/im2col.cl"
#include "operand/output.cl"
#if READS_ACROSS
#include "common/transpose.cl"
#include "cpu/im2col_lanes.cl"
#endif
#if STORES_TRANSPOSED
#include "cpu/store_transposed.cl"
#endif

#define LANES EPILOGUE_WIDTH

DEFINE_GATHER(gather_b, B_T, LANES)

typedef struct {
    global const B_T *first;
    long across, down;
    int first_column, columns, size_k;
    acc_vec zero_points;
} filter_vec;

INLINE filter_vec open_filters(global const B_T *b, const matmul_params p, const epilogue_columns *columns)
{
    const filter_vec filters = {b + columns->first * p.b.mn_stride,
                                p.b.mn_stride,
                                p.b.k_stride,
                                columns->first,
                                p.n - columns->first,
                                p.k,
                                B_ZERO_TERM ? CONVERT(ACC_T, LANES)(columns->b_zero_points) : (acc_vec)0};
    return filters;
}

/* `is_dense` is a constant. It promises whole vectors of adjacent weights and channels. */
INLINE acc_vec read_weights(const filter_vec b, int k, bool is_dense)
{
    const VECTOR(B_T, LANES) weights =
        gather_b(b.first + k * b.down, is_dense ? 1 : b.across, is_dense ? LANES : b.columns);
    return WIDEN(B_T, ACC_T, LANES, weights) - b.zero_points;
}

/* That column j of the vector reads. Columns past the last repeat it. */
INLINE uint channel_of(const im2col_view *a, const filter_vec b, int j, bool is_dense)
{
    const uint column = b.first_column + min(j, b.columns - 1), filters = a->layout.filters_per_group;
    return is_dense ? b.first_column + j : filters == 1 ? column : column / filters;
}

#if READS_ACROSS
typedef im2col_lanes row_corners;

INLINE void find_corners(row_corners *rows, const im2col_view *a, int first_row)
{
    im2col_lanes_open(rows, a, first_row);
}

INLINE void multiply_columns(acc_vec acc[ROWS], const im2col_view *a, const row_corners *rows,
                             const filter_vec b, bool is_dense)
{
    NOT_UNROLLED
    for (int k = 0; k < b.size_k; k++) {
        ACC_T weights[LANES];
        VSTORE(LANES)(read_weights(b, k, is_dense), 0, weights);
        const long stride = a->layout.channel_stride;
        const im2col_delta delta = a->deltas[k];
        const long first = delta.offset + b.first_column * stride;
        const int_vec holds = lanes_hold(rows, a, delta);
        const bool is_vectors =
            is_dense && reads_vectors(rows, first) && reads_vectors(rows, first + (LANES - 1) * stride);
        if (is_vectors && is_one_vector(rows)) {
            UNROLLED
            for (int j = 0; j < LANES; j++)
                acc[j] +=
                    with_padding(a, read_vectors(rows, a, first + j * stride, true), holds) * weights[j];
            continue;
        }
        acc_vec x[LANES];
        NOT_UNROLLED
        for (int j = 0; j < LANES; j++) {
            const im2col_delta own = {delta.offset + channel_of(a, b, j, is_dense) * stride, delta.y,
                                      delta.x};
            x[j] = is_vectors ? with_padding(a, read_vectors(rows, a, own.offset, false), holds)
                              : im2col_lanes_read(rows, a, own);
        }
        UNROLLED
        for (int j = 0; j < LANES; j++) acc[j] += x[j] * weights[j];
    }
    transpose(acc);
}
#else
typedef struct {
    window_corner of[ROWS];
} row_corners;

INLINE void find_corners(row_corners *rows, const im2col_view *a, int first_row)
{
    UNROLLED
    for (int i = 0; i < ROWS; i++) rows->of[i] = im2col_corner(a, first_row + i);
}

INLINE VECTOR(A_T, LANES)
    read_channels(const im2col_view *a, global const A_T *pixel, const filter_vec b, bool is_dense)
{
    if (is_dense) return READ(A_T, LANES, pixel + b.first_column);
    A_T items[LANES];
    for (int j = 0; j < LANES; j++) items[j] = pixel[channel_of(a, b, j, false) * a->layout.channel_stride];
    return VLOAD(LANES)(0, items);
}

INLINE void multiply_columns(acc_vec acc[ROWS], const im2col_view *a, const row_corners *rows,
                             const filter_vec b, bool is_dense)
{
    NOT_UNROLLED
    for (int k = 0; k < b.size_k; k++) {
        const im2col_delta delta = a->deltas[k];
        const acc_vec weights = read_weights(b, k, is_dense);
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            const VECTOR(A_T, LANES) x =
                im2col_is_inside(a, rows->of[i], delta)
                    ? read_channels(a, im2col_address(a, rows->of[i], delta), b, is_dense)
                    : (VECTOR(A_T, LANES))im2col_padding(a);
            acc[i] += WIDEN(A_T, ACC_T, LANES, x) * weights;
        }
    }
}
#endif

INLINE void store_rows(const epilogue *ep, const epilogue_columns *columns, int first_row,
                       const acc_vec acc[ROWS])
{
#if STORES_TRANSPOSED
    const uint no_sums[ROWS] = {0};
    store_transposed(ep, columns, first_row, ROWS, acc, no_sums);
#else
    for (int i = 0; i < ROWS; i++) {
        const epilogue_row row = epilogue_load_row(ep, first_row + i, 0);
        output_store(ep, &row, columns, acc[i]);
    }
#endif
}

KERNEL convolve_depthwise(MATMUL_ARGUMENTS)
{
    /* The remainder shows Intel's compiler that a lone work-item has no others to be vectorized with. */
    const ulong item = (ulong)GROUP_INDEX * GROUP_SIZE + get_local_id(0) % GROUP_SIZE,
                strip = item / p.tiles_n;
    if (strip / p.tiles_m >= p.batches) return;
    const tile_place place = place_split(p, strip % p.tiles_m, item % p.tiles_n, strip / p.tiles_m);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const im2col_view a = IM2COL_OPEN(place, offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const int end_row = min((place.row + 1) * TILE_M, p.m),
              end_column = min((place.column + 1) * TILE_N, p.n);
    const bool has_dense_vectors = p.b.mn_stride == 1 && a.layout.filters_per_group == 1 &&
                                   (READS_ACROSS || a.layout.channel_stride == 1);

    for (int first_row = place.row * TILE_M; first_row < end_row; first_row += ROWS) {
        row_corners rows;
        find_corners(&rows, &a, first_row);
        for (int column = place.column * TILE_N; column < end_column; column += LANES) {
            const epilogue_columns columns = epilogue_load_columns(&ep, column);
            const filter_vec b = open_filters(OPERAND_B(offsets), p, &columns);
            acc_vec acc[ROWS] = {0};
            if (has_dense_vectors && b.columns >= LANES)
                multiply_columns(acc, &a, &rows, b, true);
            else
                multiply_columns(acc, &a, &rows, b, false);
            store_rows(&ep, &columns, first_row, acc);
        }
    }
}
