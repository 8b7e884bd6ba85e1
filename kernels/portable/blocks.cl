/* The portable block kernel, which needs no local memory or extension: native, reshaped-only-RHS and
 * reshaped, with the caller's block sizes. A work-item computes M0 x N0 results, K0 of K at a step. The three
 * families differ only in the strides that lead from one block to the next.
 *
 * Compile time: A_T, B_T, M0, EPILOGUE_WIDTH (N0), K0.
 * Run time:     both layouts, whose blocks are M0 x K0 and N0 x K0 even where the operand is plain. A may
 *               come through im2col, with a stride of 1 along K.
 * Edges:        rows clamp to m - 1, columns past n read as zero, and a tail loop finishes K. */

#include "operand/a_view.cl"
#include "operand/output.cl"
#if READS_IM2COL
#include "operand/im2col.cl"
#endif

#define N0 EPILOGUE_WIDTH

DEFINE_GATHER(gather_b, B_T, N0)

#if READS_IM2COL
typedef struct {
    im2col_view view;
    window_corner corners[M0];
} a_rows;

/* `at` is an element's offset, which for im2col is its k. */
INLINE A_T a_element(const a_rows *a, int i, long at)
{
    return im2col_element(&a->view, a->corners[i], a->view.deltas[at]);
}
#else
typedef struct {
    global const A_T *first;
    long offsets[M0];
} a_rows;

INLINE A_T a_element(const a_rows *a, int i, long at) { return a->first[at + a->offsets[i]]; }
#endif

INLINE void add_outer_product(acc_vec acc[M0], ACC_T row_sums[M0], const a_rows *a, long at,
                              global const B_T *b, long b_mn_stride, int columns)
{
    const acc_vec b_row = WIDEN(B_T, ACC_T, N0, gather_b(b, b_mn_stride, columns));
    UNROLLED
    for (int i = 0; i < M0; i++) {
        const ACC_T element = WIDEN(A_T, ACC_T, 1, a_element(a, i, at));
        acc[i] += element * b_row;
        if (ROW_SUMS_FUSED) row_sums[i] += element;
    }
}

KERNEL multiply_blocks(MATMUL_ARGUMENTS)
{
    const ulong item = (ulong)GROUP_INDEX * GROUP_SIZE + get_local_id(0), strip = item / p.tiles_n;
    const ulong matrix = strip / p.tiles_m;
    if (matrix >= (ulong)p.batches * p.splits) return;
    const tile_place place = place_split(p, strip % p.tiles_m, item % p.tiles_n, matrix);
    const int first_row = place.row * M0, first_column = place.column * N0,
              size_k = place.k_end - place.k_begin;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    global const B_T *b = OPERAND_B(offsets) + layout_offset(p.b, first_column, place.k_begin);
#if READS_IM2COL
    a_rows a = {IM2COL_OPEN(place, offsets)};
    a.view.deltas += place.k_begin;
    UNROLLED
    for (int i = 0; i < M0; i++) a.corners[i] = im2col_corner(&a.view, first_row + i);
#else
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    a_rows a = {a_view_element(&rows_of_a, first_row, place.k_begin)};
    UNROLLED
    for (int i = 0; i < M0; i++) a.offsets[i] = min(i, p.m - 1 - first_row) * p.a.mn_stride;
#endif

    acc_vec acc[M0] = {0};
    ACC_T row_sums[M0] = {0};
    const int columns = p.n - first_column;
    long at = 0;
    for (int block = 0; block < size_k / K0; block++, at += p.a.block_stride, b += p.b.block_stride)
        for (int j = 0; j < K0; j++)
            add_outer_product(acc, row_sums, &a, at + j * p.a.k_stride, b + j * p.b.k_stride, p.b.mn_stride,
                              columns);
    for (int j = 0; j < size_k % K0; j++)
        add_outer_product(acc, row_sums, &a, at + j * p.a.k_stride, b + j * p.b.k_stride, p.b.mn_stride,
                          columns);

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns of_columns = epilogue_load_columns(&ep, first_column);
    for (int i = 0; i < M0; i++) {
        const epilogue_row row = epilogue_load_row(&ep, first_row + i, row_sums[i]);
        output_store(&ep, &row, &of_columns, acc[i]);
    }
}
