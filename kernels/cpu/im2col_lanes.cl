/* On a CPU: im2col for one k of a vector's worth of rows, for an x whose pixels are nearer together than its
 * channels.
 *
 * The lanes fall into *stretches*, in each of which the corners are evenly spaced. Where that spacing is 1 or
 * 2, a stretch is read as a whole vector, whatever that holds, and the padding is put in afterwards.
 *
 * Compile time: those of im2col.cl; EPILOGUE_WIDTH (a vector's lanes), ACC_T, ACC_BYTES. */
#pragma once

#include "common/prefetch.cl"
#include "operand/epilogue.cl"
#include "operand/im2col.cl"

typedef struct {
    int_vec y, x;
    window_corner corners[EPILOGUE_WIDTH];
    struct {
        long offset; /* that lane 0 would have */
        int first_lane;
    } stretches[EPILOGUE_WIDTH];
    int stretch_count;
    long spacing;
    long low, room; /* see reads_vectors() */
} im2col_lanes;

INLINE void im2col_lanes_open(im2col_lanes *lanes, const im2col_view *a, int first_row)
{
    int y[EPILOGUE_WIDTH], x[EPILOGUE_WIDTH], count = 0;
    long low = LONG_MAX, high = LONG_MIN;
    lanes->spacing = a->layout.step_x * a->layout.x_stride;
    im2col_corners(a, first_row, EPILOGUE_WIDTH, lanes->corners);
    NOT_UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) {
        const window_corner corner = lanes->corners[i];
        const long offset = corner.offset - i * lanes->spacing;
        y[i] = corner.y, x[i] = corner.x;
        if (i > 0 && (offset == lanes->stretches[count - 1].offset || first_row + i >= a->rows)) continue;
        lanes->stretches[count].offset = offset, lanes->stretches[count++].first_lane = i;
        low = min(low, offset), high = max(high, offset);
    }
    lanes->y = VLOAD(EPILOGUE_WIDTH)(0, y), lanes->x = VLOAD(EPILOGUE_WIDTH)(0, x);
    lanes->stretch_count = count;
    lanes->low = low;
    const bool is_near = lanes->spacing == 1 || lanes->spacing == 2;
    lanes->room = is_near ? max(a->extent - (high - low) - EPILOGUE_WIDTH * lanes->spacing + 1, 0L) : 0;
}

INLINE acc_vec read_stretch(global const A_T *x, long spacing)
{
    const VECTOR(A_T, EPILOGUE_WIDTH) first = READ(A_T, EPILOGUE_WIDTH, x);
    if (spacing == 1) return WIDEN(A_T, ACC_T, EPILOGUE_WIDTH, first);
    return WIDEN(
        A_T, ACC_T, EPILOGUE_WIDTH,
        (VECTOR(A_T, EPILOGUE_WIDTH))(first.even, READ(A_T, EPILOGUE_WIDTH, x + EPILOGUE_WIDTH).even));
}

/* Replaces the lanes from the first of stretch s on. */
INLINE acc_vec with_stretch(acc_vec values, const im2col_lanes *lanes, int s, acc_vec of_stretch)
{
    const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return LANE_MASK(VLOAD(EPILOGUE_WIDTH)(0, numbers) >= lanes->stretches[s].first_lane) ? of_stretch
                                                                                          : values;
}

/* Whether every stretch's vector lies within x, for an element at this offset. */
INLINE bool reads_vectors(const im2col_lanes *lanes, long offset)
{
    return (ulong)(offset + lanes->low) < (ulong)lanes->room;
}

INLINE bool is_one_vector(const im2col_lanes *lanes)
{
    return lanes->stretch_count == 1 && lanes->spacing == 1;
}

/* All ones in the lanes whose element is no padding. */
INLINE int_vec lanes_hold(const im2col_lanes *lanes, const im2col_view *a, const im2col_delta delta)
{
    return (as_uints(lanes->y + delta.y) < (uint)a->layout.height) &
           (as_uints(lanes->x + delta.x) < (uint)a->layout.width);
}

INLINE acc_vec with_padding(const im2col_view *a, acc_vec values, int_vec holds)
{
    return LANE_MASK(holds) ? values : (acc_vec)WIDEN(A_T, ACC_T, 1, im2col_padding(a));
}

/* For the rows that follow. Each channel is a stream of its own, and there are more than a processor
 * follows. */
INLINE void prefetch_vectors(const im2col_lanes *lanes, const im2col_view *a, long offset)
{
    prefetch_lines((global const char *)(a->first + (offset + lanes->low)) + 3 * CACHE_LINE_BYTES, 0, 1);
}

/* Padding has any value. `is_plain` is a constant, and promises is_one_vector(). */
INLINE acc_vec read_vectors(const im2col_lanes *lanes, const im2col_view *a, long offset, bool is_plain)
{
    const long spacing = is_plain ? 1 : lanes->spacing;
    acc_vec values = read_stretch(a->first + (offset + lanes->stretches[0].offset), spacing);
    NOT_UNROLLED
    for (int s = 1; !is_plain && s < lanes->stretch_count; s++)
        values = with_stretch(values, lanes, s,
                              read_stretch(a->first + (offset + lanes->stretches[s].offset), spacing));
    return values;
}

/* Rows past the last have any value. */
INLINE acc_vec im2col_lanes_read(const im2col_lanes *lanes, const im2col_view *a, const im2col_delta delta)
{
    if (reads_vectors(lanes, delta.offset))
        return with_padding(a, read_vectors(lanes, a, delta.offset, false), lanes_hold(lanes, a, delta));
    A_T items[EPILOGUE_WIDTH];
    NOT_UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) items[i] = im2col_element(a, lanes->corners[i], delta);
    return WIDEN(A_T, ACC_T, EPILOGUE_WIDTH, VLOAD(EPILOGUE_WIDTH)(0, items));
}
