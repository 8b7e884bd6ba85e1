/* GEMV of floats, where the time is that of reading B once. A work-group takes TILE_M rows and TILE_N
 * columns. In each step of K, a work-item multiplies one block of 4 x 4 of B, straight from global memory,
 * and at the end the work-items that share columns add their accumulators in a fixed order.
 *
 * Compile time: TILE_M, TILE_N; B_ALONG_K, where B's elements are nearer to each other along K.
 * Run time:     any strides, and B may be in panels that TILE_N divides.
 * Edges:        elements past N and K read as zero, and rows clamp to the last. */

#include "operand/a_view.cl"
#include "operand/output.cl"

#define ITEMS_N (TILE_N / 4)
#define ITEMS_K (GROUP_SIZE / ITEMS_N)
#define STEP_K (4 * ITEMS_K)
/* The steps that are loaded before any is used, to hide the latency of memory. */
#define BURST 2
/* The accumulators that one work-item adds in the first of two rounds. */
#define FAN_IN 8

DEFINE_GATHER(gather_a, A_T, 4)
DEFINE_GATHER(gather_b, B_T, 4)

/* The vectors of `b` run in the direction in which B lies. */
typedef struct {
    VECTOR(A_T, 4) a[TILE_M];
    VECTOR(B_T, 4) b[4];
} block;

/* A work-item's first row and column, at k = 0. */
typedef struct {
    global const A_T *rows[TILE_M];
    global const B_T *b;
    long along, across; /* B's strides within a vector, and from one to the next */
    int columns, k_end;
} operands;

INLINE block load_block(const operands *from, const matmul_params p, int k, bool is_regular)
{
    const int length = B_ALONG_K ? from->k_end - k : from->columns,
              vectors = B_ALONG_K ? from->columns : from->k_end - k;
    block own;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        global const B_T *b = from->b + k * p.b.block_stride + i * from->across;
        own.b[i] = is_regular ? READ_ALIGNED(B_T, 4, b) : gather_b(b, from->along, i < vectors ? length : 0);
    }
    UNROLLED
    for (int row = 0; row < TILE_M; row++)
        own.a[row] = is_regular ? READ_ALIGNED(A_T, 4, from->rows[row] + k)
                                : gather_a(from->rows[row] + k * p.a.k_stride, p.a.k_stride, from->k_end - k);
    return own;
}

INLINE void multiply_block(acc_vec acc[TILE_M], const block *own)
{
    acc_vec b[4];
    UNROLLED
    for (int i = 0; i < 4; i++) b[i] = WIDEN(B_T, ACC_T, 4, own->b[i]);
#define AT_K(i, part) (B_ALONG_K ? (acc_vec)(b[0].part, b[1].part, b[2].part, b[3].part) : b[i])
    UNROLLED
    for (int row = 0; row < TILE_M; row++) {
        const acc_vec a = WIDEN(A_T, ACC_T, 4, own->a[row]);
        acc[row] += a.x * AT_K(0, x);
        acc[row] += a.y * AT_K(1, y);
        acc[row] += a.z * AT_K(2, z);
        acc[row] += a.w * AT_K(3, w);
    }
}

INLINE void add_burst(acc_vec acc[TILE_M], const operands *from, const matmul_params p, int k,
                      int last_regular)
{
    block blocks[BURST];
    UNROLLED
    for (int i = 0; i < BURST; i++, k += STEP_K)
        blocks[i] = k <= last_regular ? load_block(from, p, k, true) : load_block(from, p, k, false);
    UNROLLED
    for (int i = 0; i < BURST; i++) multiply_block(acc, blocks + i);
}

/* Whether every block that K does not cut is whole, aligned vectors. */
INLINE bool has_regular_blocks(const operands *from, const matmul_params p)
{
    return from->columns >= 4 && from->along == 1 && p.a.k_stride == 1 &&
           IS_ALIGNED((size_t)from->b | from->across * sizeof(B_T), 4 * sizeof(B_T)) &&
           IS_ALIGNED((size_t)from->rows[0] | (size_t)from->rows[TILE_M > 1], 4 * sizeof(A_T));
}

KERNEL multiply_float_gemv(MATMUL_ARGUMENTS)
{
    local acc_vec partials[TILE_M][GROUP_SIZE];
    const uint item = get_local_id(0);
    const uint item_k = B_ALONG_K ? item % ITEMS_K : item / ITEMS_N,
               item_n = B_ALONG_K ? item / ITEMS_K : item % ITEMS_N;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const a_view a = A_VIEW_OPEN(offsets);
    const int column = place.column * TILE_N + 4 * item_n;
    operands from = {.b = OPERAND_B(offsets) + layout_offset(p.b, min(column, p.n - 1), 0),
                     .along = B_ALONG_K ? p.b.block_stride : p.b.mn_stride,
                     .across = B_ALONG_K ? p.b.mn_stride : p.b.block_stride,
                     .columns = p.n - column,
                     .k_end = column < p.n ? place.k_end : 0};
    UNROLLED
    for (int row = 0; row < TILE_M; row++) from.rows[row] = a_view_row(&a, place.row * TILE_M + row);

    acc_vec acc[TILE_M] = {0};
    int k = place.k_begin + 4 * item_k;
    const int last_regular = has_regular_blocks(&from, p) ? from.k_end - 4 : -1;
    await_previous_kernel();
    NOT_UNROLLED
    for (; k + (BURST - 1) * STEP_K <= last_regular; k += BURST * STEP_K)
        add_burst(acc, &from, p, k, INT_MAX);
    NOT_UNROLLED
    for (; k < from.k_end; k += BURST * STEP_K) add_burst(acc, &from, p, k, last_regular);

    UNROLLED
    for (int row = 0; row < TILE_M; row++) partials[row][item_k * ITEMS_N + item_n] = acc[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint kept = GROUP_SIZE / FAN_IN;
    if (item < TILE_M * kept) {
        local acc_vec *own = partials[item / kept] + item % kept;
        acc_vec total = own[0];
        UNROLLED
        for (int i = 1; i < FAN_IN; i++) total += own[i * kept];
        own[0] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= TILE_M * ITEMS_N) return;
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns columns = epilogue_load_columns(&ep, place.column * TILE_N + item % ITEMS_N * 4);
    const epilogue_row row = epilogue_load_row(&ep, place.row * TILE_M + item / ITEMS_N, 0);
    acc_vec total = 0;
    UNROLLED
    for (int i = 0; i < ITEMS_K / FAN_IN; i++)
        total += partials[item / ITEMS_N][i * ITEMS_N + item % ITEMS_N];
    output_store(&ep, &row, &columns, total);
}
