/* The portable block kernel, which needs no local memory or extension: native, reshaped-only-RHS and
 * reshaped, with the caller's block sizes. A work-item computes M0 x N0 results, K0 terms at a step.
 * The three families differ only in the strides that lead from one block to the next.
 *
 * Compile time: A_T, B_T, M0, EPILOGUE_WIDTH (N0), K0.
 * Run time:     both layouts, whose blocks are M0 x K0 and N0 x K0 even where the operand is plain.
 *               A may be a convolution's patches, whose depth stride is 1.
 * Edges:        rows clamp to m - 1, columns past n read as zero, and a tail loop finishes K. */

#define N0 EPILOGUE_WIDTH

DEFINE_GATHER(gather_b, B_T, N0)

#if READS_PATCHES
typedef struct {
    patch_reader reader;
    patch_corner corners[M0];
} a_rows;

/* `at` is a term's offset, which for patches is its number. */
INLINE A_T a_element(const a_rows *a, int i, long at)
{
    return patches_element(&a->reader, a->corners[i], a->reader.terms[at]);
}
#else
typedef struct {
    global const A_T *first;
    long offsets[M0];
} a_rows;

INLINE A_T a_element(const a_rows *a, int i, long at) { return a->first[at + a->offsets[i]]; }
#endif

INLINE void add_term(sum_run sums[M0], SUM_T row_sums[M0], const a_rows *a, long at, global const B_T *b,
                     long b_line_stride, int columns)
{
    const sum_run b_row = WIDEN(B_T, SUM_T, N0, gather_b(b, b_line_stride, columns));
    UNROLLED
    for (int i = 0; i < M0; i++) {
        const SUM_T term = WIDEN(A_T, SUM_T, 1, a_element(a, i, at));
        sums[i] += term * b_row;
        if (ROW_SUMS_FUSED) row_sums[i] += term;
    }
}

KERNEL multiply_blocks(MATMUL_ARGUMENTS)
{
    const ulong item = (ulong)GROUP_INDEX * GROUP_SIZE + get_local_id(0), strip = item / p.tiles_n;
    const ulong matrix = strip / p.tiles_m;
    if (matrix >= (ulong)p.batches * p.splits) return;
    const tile_place place = place_split(p, strip % p.tiles_m, item % p.tiles_n, matrix);
    const int first_row = place.row * M0, first_column = place.column * N0,
              terms = place.k_end - place.k_begin;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    global const B_T *b = OPERAND_B(offsets) + layout_offset(p.b, first_column, place.k_begin);
#if READS_PATCHES
    a_rows a = {PATCHES_OPEN(place, offsets)};
    a.reader.terms += place.k_begin;
    UNROLLED
    for (int i = 0; i < M0; i++) a.corners[i] = patches_corner(&a.reader, first_row + i);
#else
    const reader rows_of_a = READER_OPEN(offsets);
    a_rows a = {reader_element(&rows_of_a, first_row, place.k_begin)};
    UNROLLED
    for (int i = 0; i < M0; i++) a.offsets[i] = min(i, p.m - 1 - first_row) * p.a.line_stride;
#endif

    sum_run sums[M0] = {0};
    SUM_T row_sums[M0] = {0};
    const int columns = p.n - first_column;
    long at = 0;
    for (int block = 0; block < terms / K0; block++, at += p.a.block_stride, b += p.b.block_stride)
        for (int j = 0; j < K0; j++)
            add_term(sums, row_sums, &a, at + j * p.a.depth_stride, b + j * p.b.depth_stride, p.b.line_stride,
                     columns);
    for (int j = 0; j < terms % K0; j++)
        add_term(sums, row_sums, &a, at + j * p.a.depth_stride, b + j * p.b.depth_stride, p.b.line_stride,
                 columns);

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns run = epilogue_load_columns(&ep, first_column);
    for (int i = 0; i < M0; i++) {
        const epilogue_row row = epilogue_load_row(&ep, first_row + i, row_sums[i]);
        sink_store(&ep, &row, &run, sums[i]);
    }
}
