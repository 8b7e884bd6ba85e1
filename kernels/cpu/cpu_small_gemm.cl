/* Products on a CPU that would not repay cpu_gemm.cl's copies: batches of small matrices, and a few long dot
 * products. A work-item takes several matrices, or splits of them, and reads both operands where they lie.
 *
 * Compile time: A_T, B_T; DOT_LANES, where both operands are contiguous along K, and a vector of so many
 *               elements runs along it. EPILOGUE_WIDTH is then 1. Otherwise a vector holds adjacent columns.
 * Run time:     both operands' strides; block_rows, which counts a work-item's matrices. */

#include "operand/a_view.cl"
#include "operand/output.cl"

#if DOT_LANES
#define ROWS 1
/* Independent sums, to hide the latency of adding. */
#define SUMS 4

typedef VECTOR(ACC_T, DOT_LANES) dot_vec;

INLINE dot_vec add_products(dot_vec sum, global const A_T *a, global const B_T *b)
{
    return sum + WIDEN(A_T, ACC_T, DOT_LANES, READ(A_T, DOT_LANES, a)) *
                     WIDEN(B_T, ACC_T, DOT_LANES, READ(B_T, DOT_LANES, b));
}

INLINE ACC_T total_of_1(ACC_T x) { return x; }
#define DEFINE_TOTAL(n, part)                                                                                \
    INLINE ACC_T total_of_##n(VECTOR(ACC_T, n) x) { return total_of_##part(x.lo + x.hi); }
DEFINE_TOTAL(2, 1)
DEFINE_TOTAL(4, 2)
DEFINE_TOTAL(8, 4)
DEFINE_TOTAL(16, 8)

INLINE void multiply_tile(acc_vec acc[ROWS], global const A_T *rows[ROWS], global const B_T *b, int columns,
                          const tile_place place, const matmul_params p)
{
    global const A_T *a = rows[0];
    dot_vec sums[SUMS] = {0};
    long k = place.k_begin;
    NOT_UNROLLED
    for (; k + SUMS * DOT_LANES <= place.k_end; k += SUMS * DOT_LANES) {
        UNROLLED
        for (int i = 0; i < SUMS; i++)
            sums[i] = add_products(sums[i], a + k + i * DOT_LANES, b + k + i * DOT_LANES);
    }
    NOT_UNROLLED
    for (; k + DOT_LANES <= place.k_end; k += DOT_LANES) sums[0] = add_products(sums[0], a + k, b + k);
    acc[0] = JOIN(total_of_, DOT_LANES)((sums[0] + sums[1]) + (sums[2] + sums[3]));
    NOT_UNROLLED
    for (; k < place.k_end; k++) acc[0] += WIDEN(A_T, ACC_T, 1, a[k]) * WIDEN(B_T, ACC_T, 1, b[k]);
}
#else
#define ROWS 4

DEFINE_GATHER(gather_b, B_T, EPILOGUE_WIDTH)

INLINE void multiply_tile(acc_vec acc[ROWS], global const A_T *rows[ROWS], global const B_T *b, int columns,
                          const tile_place place, const matmul_params p)
{
    NOT_UNROLLED
    for (long k = place.k_begin; k < place.k_end; k++) {
        const acc_vec b_row =
            WIDEN(B_T, ACC_T, EPILOGUE_WIDTH, gather_b(b + k * p.b.k_stride, p.b.mn_stride, columns));
        UNROLLED
        for (int i = 0; i < ROWS; i++) acc[i] += WIDEN(A_T, ACC_T, 1, rows[i][k * p.a.k_stride]) * b_row;
    }
}
#endif

KERNEL multiply_small_on_cpu(MATMUL_ARGUMENTS)
{
    const uint first = GROUP_INDEX * p.block_rows,
               end = min(first + p.block_rows, (uint)p.batches * p.splits);
    NOT_UNROLLED
    for (uint matrix = first; matrix < end; matrix++) {
        const tile_place place = place_split(p, 0, 0, matrix);
        const batch_offsets offsets = BATCH_OFFSETS(place.batch);
        const a_view a = A_VIEW_OPEN(offsets);
        const epilogue ep = EPILOGUE_OPEN(place, offsets);
        NOT_UNROLLED
        for (int column = 0; column < p.n; column += EPILOGUE_WIDTH) {
            const epilogue_columns columns = epilogue_load_columns(&ep, column);
            NOT_UNROLLED
            for (int first_row = 0; first_row < p.m; first_row += ROWS) {
                global const A_T *rows[ROWS];
                acc_vec acc[ROWS] = {0};
                UNROLLED
                for (int i = 0; i < ROWS; i++) rows[i] = a_view_row(&a, first_row + i);
                multiply_tile(acc, rows, OPERAND_B(offsets) + column * p.b.mn_stride, p.n - column, place, p);
                UNROLLED
                for (int i = 0; i < ROWS; i++) {
                    const epilogue_row row = epilogue_load_row(&ep, first_row + i, 0);
                    output_store(&ep, &row, &columns, acc[i]);
                }
            }
        }
    }
}
