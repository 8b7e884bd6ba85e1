/* The reader of a convolution's A, whose rows are the patches of x. No patch is stored anywhere.
 *
 * A row has a *corner*, the top left of its window, and a term has a place in the window, which the planner
 * lists. Their sum is a pixel and an offset. So an engine finds its rows' corners once, and any element then
 * costs two additions and two comparisons, whatever the layout, the strides and the dilation.
 *
 * Terms come in runs of `run_terms`, which are the channels of one pixel, adjacent in memory. A run lies
 * wholly in the image or wholly in the padding, so any part of one can be copied, or filled, in one piece.
 * `long_run_terms` are adjacent too, but may be several pixels.
 *
 * Compile time: READS_PATCHES, A_T. */
#if READS_PATCHES

typedef struct {
    global const A_T *first; /* of this group's channels */
    long extent;             /* from there to the end of x */
    global const patch_term *terms;
    patches_layout layout;
    int first_pixel, rows; /* of this batch */
    int depth;
} patch_reader;

typedef patch_term patch_corner;

#define PATCHES_OPEN(place, offsets)                                                                         \
    patches_open(p, READER_OPEN(offsets), constants_buffer + p.at[MATMUL_CONSTANTS], (place).batch)

/* A group's batches take its pixels in order. */
INLINE patch_reader patches_open(const matmul_params p, const reader x, global const char *constants,
                                 uint batch)
{
    const patch_reader a = {x.first,
                            p.patches.extent - x.offset,
                            (global const patch_term *)(constants + p.patches.terms_at),
                            p.patches,
                            batch % ((uint)p.patches.pixels / p.m) * p.m,
                            p.m,
                            p.k};
    return a;
}

/* Rows past the last repeat it. */
INLINE patch_corner patches_corner(const patch_reader *a, int row)
{
    const uint pixel = a->first_pixel + min(row, a->rows - 1), line = pixel / a->layout.dst_width,
               image = line / a->layout.dst_height;
    const int y = (line - image * a->layout.dst_height) * a->layout.step_y - a->layout.pad_top,
              x = (pixel - line * a->layout.dst_width) * a->layout.step_x - a->layout.pad_left;
    const patch_corner corner = {
        image * a->layout.image_stride + y * a->layout.y_stride + x * a->layout.x_stride, y, x};
    return corner;
}

/* The same for `count` rows from `first_row` on, with no division within a line of pixels. */
INLINE void patches_corners(const patch_reader *a, int first_row, int count, patch_corner *corners)
{
    const int last_x = (a->layout.dst_width - 1) * a->layout.step_x - a->layout.pad_left;
    patch_corner corner = {.x = last_x};
    NOT_UNROLLED
    for (int i = 0; i < count; i++) {
        if (corner.x == last_x || first_row + i >= a->rows)
            corner = patches_corner(a, first_row + i);
        else
            corner.offset += a->layout.step_x * a->layout.x_stride, corner.x += a->layout.step_x;
        corners[i] = corner;
    }
}

INLINE bool patches_hold(const patch_reader *a, const patch_corner corner, const patch_term term)
{
    return (uint)(corner.y + term.y) < (uint)a->layout.height &
           (uint)(corner.x + term.x) < (uint)a->layout.width;
}

/* It may be read only where patches_hold(). */
INLINE global const A_T *patches_address(const patch_reader *a, const patch_corner corner,
                                         const patch_term term)
{
    return a->first + (corner.offset + term.offset);
}

/* Whether every `terms` terms, from a multiple of that on, can be read as one aligned vector. */
INLINE bool patches_have_aligned_runs(const patch_reader *a, int terms)
{
    const long strides =
        a->layout.image_stride | a->layout.y_stride | a->layout.x_stride | a->layout.run_terms;
    return IS_ALIGNED((size_t)a->first | strides * sizeof(A_T), terms * sizeof(A_T));
}

INLINE A_T patches_padding(const patch_reader *a) { return (A_T)a->layout.pad_value; }

INLINE A_T patches_element(const patch_reader *a, const patch_corner corner, const patch_term term)
{
    return patches_hold(a, corner, term) ? *patches_address(a, corner, term) : patches_padding(a);
}

#endif
