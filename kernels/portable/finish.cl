/* The epilogue on its own: for requantize(), and for the partial accumulators of split K, which are added in
 * a fixed order. A work-item takes VECTORS_PER_ITEM vectors of columns in one row.
 *
 * Compile time: A_T (the accumulators' type), VECTORS_PER_ITEM.
 * Run time:     `a` holds them: mn_stride between rows, k_stride between columns, and block_stride between
 *               splits. */

#include "operand/a_view.cl"
#include "operand/output.cl"

DEFINE_GATHER(gather_acc, A_T, EPILOGUE_WIDTH)

KERNEL finish_accumulators(MATMUL_ARGUMENTS)
{
    const ulong item = (ulong)GROUP_INDEX * GROUP_SIZE + get_local_id(0), row_of_all = item / p.tiles_n;
    await_previous_kernel();
    if (row_of_all >= (ulong)p.batches * p.m) return;
    const tile_place place = {row_of_all % p.m, item % p.tiles_n, row_of_all / p.m, 0, 0, 0};
    ENTER_SEGMENT(place, 0);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const a_view parts = A_VIEW_OPEN(offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_row row = epilogue_load_row(&ep, place.row, 0);
    const int first = place.column * VECTORS_PER_ITEM * EPILOGUE_WIDTH;
    const int end = min(first + VECTORS_PER_ITEM * EPILOGUE_WIDTH, p.n);

    for (int column = first; column < end; column += EPILOGUE_WIDTH) {
        global const A_T *part = a_view_row(&parts, place.row) + column * p.a.k_stride;
        const epilogue_columns columns = epilogue_load_columns(&ep, column);
        acc_vec acc = 0;
#pragma unroll 4
        for (int s = 0; s < p.splits; s++)
            acc += gather_acc(part + s * p.a.block_stride, p.a.k_stride, p.n - column);
        output_store(&ep, &row, &columns, acc);
    }
}
