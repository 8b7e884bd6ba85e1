/* Tensor cores for few rows, where the time is that of reading B once. A work-group takes 16 rows and 32
 * columns; its warps take the steps of K in turn, straight from global memory into registers, and their
 * accumulators are added in a fixed order at the end.
 *
 * A lane loads whole 16-byte chunks. That gives the tensor core K in another order than its own, but in the
 * same order for A and B, which is all that a sum needs.
 *
 * Compile time: those of mma_sync.cl.
 * Run time:     A has contiguous rows of whole 16-byte chunks; B is in tensor-core tiles.
 * Edges:        A reads as zero past M and K. */

#include "nvidia/fragments.cl"
#include "nvidia/mma_sync.cl"
#include "operand/a_view.cl"
#include "operand/output.cl"

#define WARPS (GROUP_SIZE / 32)
#define ONES 0x01010101u

typedef struct {
    uint4 a[2][2], b[4][2]; /* [8 rows or columns][half of the step] */
} step_operands;

INLINE step_operands load_step(const a_view a, global const char *b, const matmul_params p, int first_row,
                               int step)
{
    const uint lane = get_local_id(0) % 32;
    step_operands operands;
    UNROLLED
    for (int h = 0; h < 2; h++) {
        const uint chunk = lane % 4 + 4 * h;
        const int k = step * STEP_K + chunk * (STEP_K / 8);
        UNROLLED
        for (int j = 0; j < 4; j++)
            operands.b[j][h] =
                load_streaming(b + step * STRIP_STEP_BYTES + swizzled(8 * j + lane / 4, chunk));
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const int row = first_row + 8 * i + lane / 4;
            operands.a[i][h] = row < p.m && k < p.k ? *(global const uint4 *)(a_view_row(&a, row) + k) : 0;
        }
    }
    return operands;
}

/* The last four accumulators are against a column of ones. */
INLINE void multiply_step(ACC_T acc[20], const step_operands *operands)
{
    UNROLLED
    for (int h = 0; h < 2; h++) {
        const uint4 upper = operands->a[0][h], lower = operands->a[1][h];
        const uint4 first = (uint4)(upper.x, lower.x, upper.y, lower.y);
        const uint4 second = (uint4)(upper.z, lower.z, upper.w, lower.w);
        UNROLLED
        for (int j = 0; j < (ROW_SUMS_FUSED ? 5 : 4); j++) {
            const uint4 b = j < 4 ? operands->b[j % 4][h] : ONES;
            mma(acc + 4 * j, first, b.lo);
            mma(acc + 4 * j, second, b.hi);
        }
    }
}

KERNEL multiply_skinny(MATMUL_ARGUMENTS)
{
    const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * 16, first_column = place.column * 32;
    const a_view a = A_VIEW_OPEN(offsets);
    global const char *b =
        (global const char *)(OPERAND_B(offsets) + first_column / STRIP_COLUMNS * p.b.strip_stride) +
        first_column % STRIP_COLUMNS * STEP_BYTES;
    const int end = (place.k_end + STEP_K - 1) / STEP_K;

    ACC_T acc[20] = {0};
    int step = place.k_begin / STEP_K + warp;
    NOT_UNROLLED
    for (; step + WARPS < end; step += 2 * WARPS) {
        const step_operands first = load_step(a, b, p, first_row, step);
        const step_operands second = load_step(a, b, p, first_row, step + WARPS);
        multiply_step(acc, &first);
        multiply_step(acc, &second);
    }
    if (step < end) {
        const step_operands last = load_step(a, b, p, first_row, step);
        multiply_step(acc, &last);
    }

    local acc_vec partials[WARPS][2][32];
    local ACC_T row_partials[WARPS][16];
    UNROLLED
    for (int lower = 0; lower < 2; lower++) {
        partials[warp][lower][lane] = fragment_vector(acc, lower);
        if (ROW_SUMS_FUSED && lane % 4 == 0) row_partials[warp][8 * lower + lane / 4] = acc[16 + 2 * lower];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= 2) return;
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns columns = epilogue_load_columns(&ep, first_column + lane % 4 * 8);
    acc_vec total = 0;
    ACC_T row_total = 0;
    UNROLLED
    for (int w = 0; w < WARPS; w++) {
        total += partials[w][warp][lane];
        if (ROW_SUMS_FUSED) row_total += row_partials[w][8 * warp + lane / 4];
    }
    const epilogue_row row = epilogue_load_row(&ep, first_row + 8 * warp + lane / 4, row_total);
    output_store(&ep, &row, &columns, total);
}
