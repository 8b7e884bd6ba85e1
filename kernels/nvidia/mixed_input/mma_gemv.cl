/* W4A16 GEMV: a few rows of two-byte floats times quantized weights, through mma.sync, straight from global
 * memory. A work-group takes a panel and 8 rows; its warps take the steps of K in turn, and add their
 * accumulators in a fixed order at the end.
 *
 * The weights are the tensor core's larger operand. A step is four rows of words, and a lane loads four
 * adjacent words of one of them. Their levels are multiplied in A's type, and the group scales apply to each
 * step's float32 accumulators. As in mma_skinny.cl, K goes in an order of its own.
 *
 * Compile time: those of level_pairs.cl.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps. A scale group is a
 *               power of two steps, or all of K.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#include "nvidia/mixed_input/level_pairs.cl"
#include "nvidia/mma_sync.cl"
#include "operand/a_view.cl"
#include "operand/output.cl"
#include "operand/weight_product.cl"

#define WARPS (GROUP_SIZE / 32)
#define STEP_WEIGHTS (4 * PACK_FACTOR)
/* For which the weights are on their way. More would take registers that other warps use better. */
#define STEPS_AHEAD 2
#if CODE_BITS == 4
#define PAIRS 4
#else
#define PAIRS 2
#endif

STATIC_ASSERT(sizeof(A_T) == 2 && CODE_BITS <= 8 && WARPS >= 2, the_tile_suits_the_kernel);

/* As they were loaded, so that nothing waits for them before their step. */
typedef struct {
    uint4 low, high;
    stored_scales scales;
    uint zeros;
} step_weights;

/* Where a lane's share of the first step lies. Anything longer than this to find the others would set the
 * pace. */
typedef struct {
    word_cursor words;
    scale_cursor scales;
    uint group_shift;
} lane_weights;

INLINE lane_weights find_weights(const packed_weights w, uint column)
{
    return (lane_weights){find_words(w.data, w.layout, get_local_id(0) % 4, column),
                          find_scales(w.data, w.layout, 0, column),
                          w.layout.blocks_down == 1 ? 31 : 31 - clz(w.layout.block_k / STEP_WEIGHTS)};
}

INLINE step_weights load_step(const lane_weights first, uint step)
{
    const scale_cursor scales = scales_below(first.scales, step >> first.group_shift);
    const ulong row = 4 * (ulong)step;
    step_weights loaded = {load_streaming(first.words.low + row / rows_sharing(LOW_BITS) * ROW_BYTES)};
    if (HIGH_BITS) loaded.high = load_streaming(first.words.high + row / rows_sharing(HIGH_BITS) * ROW_BYTES);
    loaded.scales = load_scales(scales, 0);
    /* As one word, since taking four bytes apart would wait for them. */
    if (STORES_ZEROS) loaded.zeros = WHOLE(uint, 1, scales.zeros);
    return loaded;
}

/* acc[r] is row 2 (lane % 4) + r. An offset is multiplied by the sum of its step of the row. */
INLINE void multiply_step(float4 acc[2], global const A_T *a, uint step, const step_weights *loaded,
                          const packed_weights w, local const uint *table)
{
    uint pairs[PAIRS];
    VSTORE(PAIRS)(((global const VECTOR(uint, PAIRS) *)a)[4 * (ulong)step], 0, pairs);
    const uint4 words = join_planes(loaded->low, loaded->high, 4 * step + get_local_id(0) % 4);
    group_scales group = decode_scales(loaded->scales, w.layout);
    if (STORES_ZEROS) group.zeros = (uint4)loaded->zeros >> (uint4)(0, 8, 16, 24) & 0xFF;
    float left[4] = {0}, right[4] = {0}, row_sums[4] = {0};
    UNROLLED
    for (int pair = 0; pair < PAIRS; pair += 2) {
        const uint4 first = level_pairs(words, pair, group.zeros, w.book, table),
                    second = level_pairs(words, pair + 1, group.zeros, w.book, table);
        const uint2 elements = vload2(0, pairs + pair);
        mma(left, (uint4)(first.lo, second.lo), elements);
        mma(right, (uint4)(first.hi, second.hi), elements);
        if (ADDS_OFFSETS) mma(row_sums, (uint4)POWERS_OF_TWO(0), elements);
    }
    UNROLLED
    for (int r = 0; r < 2; r++) {
        acc[r] += (float4)(left[r], left[r + 2], right[r], right[r + 2]) * group.scales;
        if (ADDS_OFFSETS) acc[r] += row_sums[r] * group.offsets;
    }
}

KERNEL multiply_mma_gemv(MATMUL_ARGUMENTS)
{
    const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * 8, column = place.column * WEIGHT_PANEL + lane / 4 * 4;
    const packed_weights w = WEIGHTS_OPEN();
    const lane_weights weights = find_weights(w, column);
    const a_view rows_of_a = A_VIEW_OPEN(offsets);
    global const A_T *a = a_view_row(&rows_of_a, first_row + lane / 4) + lane % 4 * PACK_FACTOR;

    float4 acc[2] = {0};
    const uint start = (uint)place.k_begin / STEP_WEIGHTS + warp,
               end = ((uint)place.k_end + STEP_WEIGHTS - 1) / STEP_WEIGHTS;
    step_weights in_flight[STEPS_AHEAD];
    UNROLLED
    for (int s = 0; s < STEPS_AHEAD; s++) in_flight[s] = load_step(weights, min(start + s * WARPS, end - 1));
    local uint table[256 * TABLE_COPIES + 1] __attribute__((aligned(16)));
    if (TABLE_COPIES) {
        write_pair_table(table, w.book, WARPS);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    await_previous_kernel();
    NOT_UNROLLED
    for (uint first = start; first < end; first += STEPS_AHEAD * WARPS) {
        UNROLLED
        for (int s = 0; s < STEPS_AHEAD; s++) {
            const uint step = first + s * WARPS, next = step + STEPS_AHEAD * WARPS;
            if (step < end) multiply_step(acc, a, step, &in_flight[s], w, table);
            if (next < end) in_flight[s] = load_step(weights, next);
        }
    }

    local float4 partials[2][WARPS][32];
    partials[0][warp][lane] = acc[0], partials[1][warp][lane] = acc[1];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= 2) return;
    const int row_index = first_row + lane % 4 * 2 + warp;
    float4 total = 0;
    UNROLLED
    for (int i = 0; i < WARPS; i++) total += partials[warp][i][lane];
    if (!A_IS_FLOAT16) total = mend_overflow(total, a_view_row(&rows_of_a, row_index), w, place, column);
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns columns = epilogue_load_columns(&ep, column);
    const epilogue_row row = epilogue_load_row(&ep, row_index, 0);
    output_store(&ep, &row, &columns, total);
}
