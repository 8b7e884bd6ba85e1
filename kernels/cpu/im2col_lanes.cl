/* On a CPU: one term of a vector's worth of rows, for an x whose pixels are nearer together than its
 * channels.
 *
 * The lanes fall into *stretches*, in each of which the corners are evenly spaced. Where that spacing is 1 or
 * 2, a stretch is read as a whole vector, whatever that holds, and the padding is put in afterwards.
 *
 * Compile time: those of im2col.cl; EPILOGUE_WIDTH (a vector's lanes), SUM_T, SUM_BYTES; READS_ACROSS. */
#if READS_ACROSS

#if SUM_BYTES == 8
#define LANE_MASK CONVERT(long, EPILOGUE_WIDTH)
#else
#define LANE_MASK
#endif

typedef struct {
    int_run y, x;
    patch_corner corners[EPILOGUE_WIDTH];
    struct {
        long offset; /* that lane 0 would have */
        int first_lane;
    } stretches[EPILOGUE_WIDTH];
    int stretch_count;
    long spacing;
    long low, room; /* see reads_vectors() */
} patch_lanes;

INLINE void patch_lanes_open(patch_lanes *lanes, const patch_reader *a, int first_row)
{
    int y[EPILOGUE_WIDTH], x[EPILOGUE_WIDTH], count = 0;
    long low = LONG_MAX, high = LONG_MIN;
    lanes->spacing = a->layout.step_x * a->layout.x_stride;
    patches_corners(a, first_row, EPILOGUE_WIDTH, lanes->corners);
    NOT_UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) {
        const patch_corner corner = lanes->corners[i];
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

INLINE sum_run read_stretch(global const A_T *x, long spacing)
{
    const VECTOR(A_T, EPILOGUE_WIDTH) first = READ(A_T, EPILOGUE_WIDTH, x);
    if (spacing == 1) return WIDEN(A_T, SUM_T, EPILOGUE_WIDTH, first);
    return WIDEN(
        A_T, SUM_T, EPILOGUE_WIDTH,
        (VECTOR(A_T, EPILOGUE_WIDTH))(first.even, READ(A_T, EPILOGUE_WIDTH, x + EPILOGUE_WIDTH).even));
}

/* Replaces the lanes from the first of stretch s on. */
INLINE sum_run with_stretch(sum_run values, const patch_lanes *lanes, int s, sum_run of_stretch)
{
    const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return LANE_MASK(VLOAD(EPILOGUE_WIDTH)(0, numbers) >= lanes->stretches[s].first_lane) ? of_stretch
                                                                                          : values;
}

/* Whether every stretch's vector lies within x, for a term at this offset. */
INLINE bool reads_vectors(const patch_lanes *lanes, long offset)
{
    return (ulong)(offset + lanes->low) < (ulong)lanes->room;
}

INLINE bool is_one_vector(const patch_lanes *lanes)
{
    return lanes->stretch_count == 1 && lanes->spacing == 1;
}

/* All ones in the lanes whose term is no padding. */
INLINE int_run lanes_hold(const patch_lanes *lanes, const patch_reader *a, const patch_term term)
{
    return (as_uints(lanes->y + term.y) < (uint)a->layout.height) &
           (as_uints(lanes->x + term.x) < (uint)a->layout.width);
}

INLINE sum_run with_padding(const patch_reader *a, sum_run values, int_run holds)
{
    return LANE_MASK(holds) ? values : (sum_run)WIDEN(A_T, SUM_T, 1, patches_padding(a));
}

/* For the rows that follow. Each channel is a stream of its own, and there are more than a processor follows.
 */
INLINE void prefetch_vectors(const patch_lanes *lanes, const patch_reader *a, long offset)
{
    prefetch_lines((global const char *)(a->first + (offset + lanes->low)) + 3 * CACHE_LINE_BYTES, 0, 1);
}

/* Padding has any value. `is_plain` is a constant, and promises is_one_vector(). */
INLINE sum_run read_vectors(const patch_lanes *lanes, const patch_reader *a, long offset, bool is_plain)
{
    const long spacing = is_plain ? 1 : lanes->spacing;
    sum_run values = read_stretch(a->first + (offset + lanes->stretches[0].offset), spacing);
    NOT_UNROLLED
    for (int s = 1; !is_plain && s < lanes->stretch_count; s++)
        values = with_stretch(values, lanes, s,
                              read_stretch(a->first + (offset + lanes->stretches[s].offset), spacing));
    return values;
}

/* Rows past the last have any value. */
INLINE sum_run patch_lanes_read(const patch_lanes *lanes, const patch_reader *a, const patch_term term)
{
    if (reads_vectors(lanes, term.offset))
        return with_padding(a, read_vectors(lanes, a, term.offset, false), lanes_hold(lanes, a, term));
    A_T items[EPILOGUE_WIDTH];
    NOT_UNROLLED
    for (int i = 0; i < EPILOGUE_WIDTH; i++) items[i] = patches_element(a, lanes->corners[i], term);
    return WIDEN(A_T, SUM_T, EPILOGUE_WIDTH, VLOAD(EPILOGUE_WIDTH)(0, items));
}

#endif
