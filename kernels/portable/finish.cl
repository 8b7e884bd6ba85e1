/* The epilogue on its own: for requantize(), and for the partial sums of a product whose K was split,
 * which are added in a fixed order. A work-item takes RUNS_PER_ITEM runs of columns in one row.
 *
 * Compile time: A_T (the sums' type), RUNS_PER_ITEM.
 * Run time:     `a` holds the sums: line_stride between rows, depth_stride between columns, and
 *               block_stride between splits. */

DEFINE_GATHER(gather_sums, A_T, EPILOGUE_WIDTH)

KERNEL finish_sums(MATMUL_ARGUMENTS)
{
    const ulong item = (ulong)GROUP_INDEX * GROUP_SIZE + get_local_id(0), line = item / p.tiles_n;
    if (line >= (ulong)p.batches * p.m) return;
    const tile_place place = {line % p.m, item % p.tiles_n, line / p.m, 0, 0, 0};
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const reader parts = READER_OPEN(offsets);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_row row = epilogue_load_row(&ep, place.row, 0);
    const int first = place.column * RUNS_PER_ITEM * EPILOGUE_WIDTH;
    const int end = min(first + RUNS_PER_ITEM * EPILOGUE_WIDTH, p.n);

    for (int column = first; column < end; column += EPILOGUE_WIDTH) {
        global const A_T *part = reader_row(&parts, place.row) + column * p.a.depth_stride;
        const epilogue_columns columns = epilogue_load_columns(&ep, column);
        sum_run sums = 0;
#pragma unroll 4
        for (int s = 0; s < p.splits; s++)
            sums += gather_sums(part + s * p.a.block_stride, p.a.depth_stride, p.n - column);
        sink_store(&ep, &row, &columns, sums);
    }
}
