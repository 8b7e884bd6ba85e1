/* A few rows times quantized weights, which pass through no memory but registers. A work-item takes ROWS rows
 * and RUNS vectors of columns. On a GPU, the work-items of a group cover a panel, and take the steps of K in
 * turn; their sums are added in a fixed order at the end. On a CPU one work-item takes all the steps.
 *
 * Compile time: those of gemv_w4a16.cl or gemv_w4a8.cl; STEP_TERMS, which lie in one block; ITEMS_ACROSS,
 *               the work-items that take the same steps.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#define SLICES (GROUP_SIZE / ITEMS_ACROSS)

STATIC_ASSERT(WEIGHT_PANEL % (ITEMS_ACROSS * RUNS * LANES) == 0, a_tile_lies_in_one_panel);

KERNEL multiply_weights(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const uint across = get_local_id(0) % ITEMS_ACROSS, slice = get_local_id(0) / ITEMS_ACROSS;
    const int first_row = place.row * ROWS, column = (place.column * ITEMS_ACROSS + across) * RUNS * LANES;
    const packed_weights w = WEIGHTS_OPEN();
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a[ROWS];
    UNROLLED
    for (int i = 0; i < ROWS; i++) a[i] = reader_row(&rows_of_a, first_row + i);

    sum_run sums[ROWS][RUNS] = {{0}};
    NOT_UNROLLED
    for (uint step = place.k_begin / STEP_TERMS + slice; step * STEP_TERMS < place.k_end; step += SLICES)
        add_step(sums, a, w, step, column);

    local sum_run shares[ROWS * RUNS][GROUP_SIZE];
    UNROLLED
    for (int i = 0; i < ROWS * RUNS; i++) shares[i][get_local_id(0)] = sums[i / RUNS][i % RUNS];
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    NOT_UNROLLED
    for (int i = slice; i < ROWS * RUNS; i += SLICES) {
        const int first_column = column + i % RUNS * LANES;
        sum_run total = 0;
#pragma unroll 8
        for (int s = 0; s < SLICES; s++) total += shares[i][s * ITEMS_ACROSS + across];
#if SCALES_SUMS
        total = mend_overflow(total, a[0], w, place, first_column);
#endif
        const epilogue_columns columns = epilogue_load_columns(&ep, first_column);
        const epilogue_row row = epilogue_load_row(&ep, first_row + i / RUNS, 0);
        sink_store(&ep, &row, &columns, total);
    }
}
