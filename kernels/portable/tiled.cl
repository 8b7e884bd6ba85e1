/* The portable GPU kernel. A work-group computes TILE_M x TILE_N results from k-tiles of TILE_K, which pass
 * through two local buffers: while one is multiplied, the next is on its way in registers.
 *
 * A work-item owns 4 x 4 squares spread evenly over the tile, so that neighbours read adjacent vectors of
 * local memory. Every 32 work-items form a 4 x 8 block, which needs the fewest distinct reads.
 *
 * Compile time: those of k_tiles/shape.cl, and of the file beside it that IS_W4A8 and USES_DOT4 choose.
 * Run time:     A's strides, or im2col; B's strides, panels at least TILE_N wide, or quantized weights. */

#include "operand/a_view.cl"
#include "operand/output.cl"
#if IS_W4A8
#include "portable/k_tiles/w4a8.cl"
#elif USES_DOT4
#include "portable/k_tiles/bytes.cl"
#else
#include "portable/k_tiles/values.cl"
#endif

#if B_IS_QUANTIZED
INLINE void b_fetch(column_cursor *b, int k_left) { fetch_column(b, TILE_K, k_left); }
#endif

KERNEL multiply_tiles(MATMUL_ARGUMENTS)
{
    local acc4 a_k_tiles[2][K_TILE_HEIGHT * PITCH(TILE_M)], b_k_tiles[2][K_TILE_HEIGHT * PITCH(TILE_N)];
    const tile_place place = place_tile(p, GROUP_INDEX);
    if (!ENTER_SEGMENT(place, place.row * TILE_M)) return;
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * TILE_M, first_column = place.column * TILE_N;
    const uint item = get_local_id(0), warp = item / 32;
    const int x = warp % (ITEMS_N / 8) * 8 + item % 8, y = warp / (ITEMS_N / 8) * 4 + item / 8 % 4;

#if READS_IM2COL
    a_cursor a = {open_im2col_cursor(IM2COL_OPEN(place, offsets), first_row, place.k_begin)};
#else
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    a_cursor a = a_open(a_view_element(&rows_of_a, first_row, A_OFFSET(place.k_begin)), p.a, p.m - first_row);
#endif
#if B_IS_QUANTIZED
    /* The groups of a convolution are ranges of the columns, which their offsets count. */
    const uint column = offsets.of[MATMUL_B] + min(first_column + (int)OWN_COLUMN, p.n - 1);
    column_cursor b = open_column(WEIGHTS_OPEN(), column, place.k_begin, p.k);
#else
    const bool b_is_padded = p.b.width > 1;
    b_cursor b = b_open(OPERAND_B(offsets) + layout_offset(p.b, first_column, place.k_begin), p.b,
                        b_is_padded ? TILE_N : p.n - first_column);
#endif
    accumulators own = {0};

    int k_left = place.k_end - place.k_begin;
    a_fetch(&a, k_left);
    b_fetch(&b, k_left);
    NOT_UNROLLED
    for (int side = 0; k_left > 0; side ^= 1) {
        a_store(&a, a_k_tiles[side]);
        b_store(&b, b_k_tiles[side]);
        barrier(CLK_LOCAL_MEM_FENCE);
        k_left -= TILE_K;
        a_fetch(&a, k_left);
        b_fetch(&b, k_left);
        multiply_k_tiles(&own, a_k_tiles[side] + y, b_k_tiles[side] + x);
    }

    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    UNROLLED
    for (int j = 0; j < SQUARES_N; j++) {
        const epilogue_columns columns = epilogue_load_columns(&ep, first_column + (j * ITEMS_N + x) * 4);
        UNROLLED
        for (int i = 0; i < SQUARES_M * 4; i++) {
            const epilogue_row row =
                epilogue_load_row(&ep, first_row + (i / 4 * ITEMS_M + y) * 4 + i % 4, own.rows[i]);
            output_store(&ep, &row, &columns, finished_acc(&own, i, j));
        }
    }
}
