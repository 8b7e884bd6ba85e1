/* GEMV, W4A16 or W4A8: a few rows times quantized weights, which pass through no memory but registers. A
 * work-item takes ROWS rows and VECTORS vectors of columns. On a GPU, the work-items of a group cover a
 * panel, and take the steps of K in turn; their accumulators are added in a fixed order at the end. On a CPU
 * one work-item takes all the steps.
 *
 * Compile time: IS_W4A8; IS_SERIAL, for a CPU's one work-item; those of the file that has the step;
 *               STEP_K, which lie in one scale group; ITEMS_ACROSS, the work-items that take the same steps.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#include "operand/a_view.cl"
#include "operand/output.cl"
#if IS_W4A8
#include "portable/gemv_w4a8.cl"
#elif IS_SERIAL
#include "cpu/gemv_w4a16.cl"
#else
#include "portable/gemv_w4a16.cl"
#endif

#define K_SLICES (GROUP_SIZE / ITEMS_ACROSS)

STATIC_ASSERT(WEIGHT_PANEL % (ITEMS_ACROSS * VECTORS * LANES) == 0, a_tile_lies_in_one_panel);

KERNEL multiply_gemv(MATMUL_ARGUMENTS)
{
    const tile_place place = place_tile(p, GROUP_INDEX);
    if (!ENTER_SEGMENT(place, place.row * ROWS)) return;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const uint across = get_local_id(0) % ITEMS_ACROSS, slice = get_local_id(0) / ITEMS_ACROSS;
    const int first_row = place.row * ROWS, column = (place.column * ITEMS_ACROSS + across) * VECTORS * LANES;
    const packed_weights w = WEIGHTS_OPEN();
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    global const A_T *a[ROWS];
    UNROLLED
    for (int i = 0; i < ROWS; i++) a[i] = a_view_row(&rows_of_a, first_row + i);

    acc_vec acc[ROWS][VECTORS] = {{0}};
    NOT_UNROLLED
    for (uint step = place.k_begin / STEP_K + slice; step * STEP_K < place.k_end; step += K_SLICES)
        add_step(acc, a, w, step, column);

    local acc_vec partials[ROWS * VECTORS][GROUP_SIZE];
    UNROLLED
    for (int i = 0; i < ROWS * VECTORS; i++) partials[i][get_local_id(0)] = acc[i / VECTORS][i % VECTORS];
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    NOT_UNROLLED
    for (int i = slice; i < ROWS * VECTORS; i += K_SLICES) {
        const int first_column = column + i % VECTORS * LANES;
        acc_vec total = 0;
#pragma unroll 8
        for (int s = 0; s < K_SLICES; s++) total += partials[i][s * ITEMS_ACROSS + across];
#if SCALES_ACCUMULATORS
        total = mend_overflow(total, a[ROWS == 1 ? 0 : i / VECTORS], w, place, first_column);
#endif
        const epilogue_columns columns = epilogue_load_columns(&ep, first_column);
        const epilogue_row row = epilogue_load_row(&ep, first_row + i / VECTORS, 0);
        output_store(&ep, &row, &columns, total);
    }
}
