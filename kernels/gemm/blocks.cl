/* The portable block kernel, which needs no local memory or extension: native, reshaped-only-RHS and
 * reshaped, with the caller's block sizes. A work-item computes M0 x N0 results, K0 terms at a step.
 * The three families differ only in the strides that lead from one block to the next.
 *
 * Compile time: A_T, B_T, M0, EPILOGUE_WIDTH (N0), K0.
 * Run time:     both layouts, whose blocks are M0 x K0 and N0 x K0 even where the operand is plain.
 * Edges:        rows clamp to m - 1, columns past n read as zero, and a tail loop finishes K. */

#define N0 EPILOGUE_WIDTH

DEFINE_GATHER(gather_b, B_T, N0)

INLINE void add_term(sum_run sums[M0], global const A_T *a, const long a_rows[M0], global const B_T *b,
                     long b_line_stride, int columns)
{
    const sum_run b_row = WIDEN(B_T, SUM_T, N0, gather_b(b, b_line_stride, columns));
    UNROLLED
    for (int i = 0; i < M0; i++) sums[i] += WIDEN(A_T, SUM_T, 1, a[a_rows[i]]) * b_row;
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
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a = reader_element(&rows_of_a, first_row, place.k_begin);
    global const B_T *b = OPERAND_B(offsets) + layout_offset(p.b, first_column, place.k_begin);

    long a_rows[M0];
    sum_run sums[M0];
    UNROLLED
    for (int i = 0; i < M0; i++) {
        a_rows[i] = min(i, p.m - 1 - first_row) * p.a.line_stride;
        sums[i] = 0;
    }
    const int columns = p.n - first_column;
    for (int block = 0; block < terms / K0; block++, a += p.a.block_stride, b += p.b.block_stride)
        for (int j = 0; j < K0; j++)
            add_term(sums, a + j * p.a.depth_stride, a_rows, b + j * p.b.depth_stride, p.b.line_stride,
                     columns);
    for (int j = 0; j < terms % K0; j++)
        add_term(sums, a + j * p.a.depth_stride, a_rows, b + j * p.b.depth_stride, p.b.line_stride, columns);

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns run = epilogue_load_columns(&ep, first_column);
    for (int i = 0; i < M0; i++) {
        const epilogue_row row = epilogue_load_row(&ep, first_row + i, 0);
        sink_store(&ep, &row, &run, sums[i]);
    }
}
