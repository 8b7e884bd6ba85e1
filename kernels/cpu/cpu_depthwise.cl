/* Depthwise layers on a CPU, for adjacent channels with one filter each.
 *
 * For each vector of channels, a work-item copies a *patch* of the image, with its padding, already widened.
 * Each tap is then one multiply-add from the first-level cache, with no checks, whatever the window. Bytes
 * are multiplied as floats, which is exact for MOST_TAPS and takes every processor one instruction.
 *
 * B's zero points come off the weights, as in portable/depthwise.cl.
 *
 * Compile time: A_T, B_T; TERM_T, in which they are multiplied, and SUM_T, which is ACC_T with its sign;
 * STEP_X; PIXELS, that are multiplied at a time; PATCH_VECTORS, MOST_TAPS. Run time:     im2col of the first
 * channel; B's strides; the block's size, whose rows are whole lines of the result, and whose block_k is the
 * width of a patch's results, a multiple of PIXELS. */

#include "cpu/dst_columns.cl"
#include "operand/im2col.cl"

#define LANES EPILOGUE_WIDTH

typedef VECTOR(TERM_T, LANES) term_vec;

DEFINE_GATHER(gather_a, A_T, LANES)
DEFINE_GATHER(gather_b, B_T, LANES)

typedef struct {
    local term_vec *vecs;
    int pitch;
    int first_row, lines, width; /* of its results */
    int2 begin, end;             /* x and y of the part that lies in the image */
    long offset;                 /* of that part in x */
} patch;

/* The padding serves all channels. */
INLINE patch open_patch(local term_vec *vecs, int pitch, const im2col_view *a, int first_row, int lines,
                        int width)
{
    const window_corner corner = im2col_corner(a, first_row), last = a->deltas[a->size_k - 1];
    const int2 first = (int2)(corner.x, corner.y),
               size = (int2)((width - 1) * STEP_X + last.x, (lines - 1) * a->layout.step_y + last.y) + 1,
               begin = max(-first, 0),
               end = min(first + size, (int2)(a->layout.width, a->layout.height)) - first;
    if (any(begin != 0 | end != size) || width % PIXELS) {
        NOT_UNROLLED
        for (int i = 0; i < size.y * pitch; i++) vecs[i] = WIDEN(A_T, TERM_T, 1, im2col_padding(a));
    }
    const patch opened = {
        vecs,  pitch, first_row, lines,
        width, begin, end,       corner.offset + begin.y * a->layout.y_stride + begin.x * a->layout.x_stride};
    return opened;
}

/* Lanes past the last channel take whatever follows it in x. */
INLINE void copy_channels(const patch to, const im2col_view *a, int channel)
{
    const int width = to.end.x - to.begin.x;
    const long stride = a->layout.x_stride;
    long offset = to.offset + channel;
    NOT_UNROLLED
    for (int y = to.begin.y; y < to.end.y; y++, offset += a->layout.y_stride) {
        local term_vec *line = to.vecs + y * to.pitch + to.begin.x;
        global const A_T *pixel = a->first + offset;
        if (offset + max((width - 1) * stride, 0L) + LANES <= a->extent) {
            _Pragma("unroll 2") for (long x = 0; x < width; x++, pixel += stride) line[x] =
                WIDEN(A_T, TERM_T, LANES, READ(A_T, LANES, pixel));
            continue;
        }
        NOT_UNROLLED
        for (long x = 0; x < width; x++, pixel += stride)
            line[x] = WIDEN(A_T, TERM_T, LANES,
                            gather_a(pixel, 1, min((long)(a->first + a->extent - pixel), (long)LANES)));
    }
}

typedef struct {
    term_vec weights[MOST_TAPS];
    uint places[MOST_TAPS]; /* in a patch, from the window's corner */
} window_taps;

INLINE void multiply_pixels(acc_vec results[PIXELS], local const term_vec *corner,
                            local const window_taps *taps, int count)
{
    term_vec acc[PIXELS] = {0};
    NOT_UNROLLED
    for (long t = 0; t < count; t++) {
        local const term_vec *x = corner + taps->places[t];
        UNROLLED
        for (int i = 0; i < PIXELS; i++) acc[i] += x[i * STEP_X] * taps->weights[t];
    }
    UNROLLED
    for (int i = 0; i < PIXELS; i++) results[i] = AS(ACC_T, LANES)(CONVERT(SUM_T, LANES)(acc[i]));
}

INLINE void store_pixels(const epilogue *ep, const dst_columns *columns, int first_row, int rows,
                         const acc_vec acc[PIXELS])
{
    if (columns->needs_guards) {
        /* An array that a loop indexes leaves the registers. */
        acc_vec copy[PIXELS];
        UNROLLED
        for (int i = 0; i < PIXELS; i++) copy[i] = acc[i];
        NOT_UNROLLED
        for (int i = 0; i < rows; i++) {
            const epilogue_row row = epilogue_load_row(ep, first_row + i, 0);
            output_store(ep, &row, &columns->values, copy[i]);
        }
        return;
    }
    epilogue unguarded = epilogue_without_guards(*ep);
    unguarded.dst = output_address(ep, first_row, 0);
    const epilogue_row row = epilogue_load_row(&unguarded, 0, 0);
    UNROLLED
    for (int i = 0; i < PIXELS; i++, unguarded.dst += ep->e.dst_row_stride)
        if (i < rows) output_store_inside(&unguarded, &row, &columns->values, acc[i]);
}

INLINE void convolve_patch(const patch of, const im2col_view *a, local const window_taps *taps,
                           const epilogue *ep, const dst_columns *columns)
{
    NOT_UNROLLED
    for (int y = 0; y < of.lines; y++) {
        NOT_UNROLLED
        for (int x = 0; x < of.width; x += PIXELS) {
            const int first_row = of.first_row + y * a->layout.dst_width + x,
                      rows = min(PIXELS, of.width - x);
            acc_vec acc[PIXELS];
            multiply_pixels(acc, of.vecs + y * a->layout.step_y * of.pitch + x * STEP_X, taps, a->size_k);
            store_pixels(ep, columns, first_row, rows, acc);
        }
    }
}

KERNEL convolve_depthwise_on_cpu(MATMUL_ARGUMENTS)
{
    const tile_place place = rasterize(p, GROUP_INDEX, 1);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const im2col_view a = IM2COL_OPEN(place, offsets);
    epilogue ep = EPILOGUE_OPEN(place, offsets);
    ep.e.has_row_zeros = false;
    const int first_row = place.row * p.block_rows, end_row = first_row + min(p.block_rows, p.m - first_row);
    const int first_column = place.column * p.block_columns,
              end_column = first_column + min(p.block_columns, p.n - first_column);
    const int width = a.layout.dst_width, height = a.layout.dst_height;
    const int pitch = (p.block_k - 1) * STEP_X + a.deltas[p.k - 1].x + 1;

    local term_vec vecs[PATCH_VECTORS];
    local window_taps taps;
    NOT_UNROLLED
    for (int t = 0; t < p.k; t++) taps.places[t] = a.deltas[t].y * pitch + a.deltas[t].x;
    NOT_UNROLLED
    for (int row = first_row, lines; row < end_row; row += lines * width) {
        /* A patch keeps to one image. */
        lines = min((end_row - row) / width, height - (a.first_pixel + row) / width % height);
        NOT_UNROLLED
        for (int x = 0; x < width; x += p.block_k) {
            const patch own = open_patch(vecs, pitch, &a, row + x, lines, min(p.block_k, width - x));
            NOT_UNROLLED
            for (int column = first_column; column < end_column; column += LANES) {
                dst_columns columns;
                open_columns(&columns, &ep, column);
                global const B_T *b = OPERAND_B(offsets) + column * p.b.mn_stride;
                const term_vec zero_points =
                    CONVERT(TERM_T, LANES)(B_ZERO_TERM ? as_ints(columns.values.b_zero_points) : (int_vec)0);
                NOT_UNROLLED
                for (int t = 0; t < p.k; t++)
                    taps.weights[t] = WIDEN(B_T, TERM_T, LANES,
                                            gather_b(b + t * p.b.k_stride, p.b.mn_stride, p.n - column)) -
                                      zero_points;
                copy_channels(own, &a, column);
                convolve_patch(own, &a, &taps, &ep, &columns);
            }
        }
    }
}
