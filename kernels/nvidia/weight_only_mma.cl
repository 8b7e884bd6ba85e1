/* float16 rows times quantized weights, on tensor cores. A work-group takes a panel and ROW_TILES * 8 rows;
 * its warps take the steps of K in turn, and their sums are added in a fixed order at the end.
 *
 * The weights are the tensor core's larger operand. A step is four rows of words, and a lane loads four
 * adjacent words of one of them. Less their zero points they are small integers, which float16 holds exactly,
 * and the scales apply to each step's float32 sums. As in few_rows.cl, the terms go in an order of their own.
 *
 * Compile time: WEIGHT_BITS (4 or 8), ROW_TILES; STEPS_AT_ONCE, whose loads are in flight together.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps. A step lies in one
 *               block.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#define WARPS (GROUP_SIZE / 32)
#if WEIGHT_BITS == 4
#define PAIRS 4
#else
#define PAIRS 2
#endif

INLINE void prefetch_to_l2(global const char *address)
{
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

typedef struct {
    uint4 words;
    float4 scales;
    uchar4 zeros;
    VECTOR(uint, PAIRS) a[ROW_TILES];
} step_operands;

INLINE step_operands load_step(global const A_T *const a[ROW_TILES], global const char *weights,
                               const weights_layout layout, uint step, uint column)
{
    const uint word = 4 * step + get_local_id(0) % 4, block = step * 4 * WORD_TERMS / layout.block_k;
    step_operands operands;
    operands.words = load_streaming(weights + word_offset(layout, word, column) * sizeof(uint));
    operands.scales = *(global const float4 *)(weights + scale_offset(layout, block, column));
    operands.zeros = *(global const uchar4 *)(weights + zero_offset(layout, block, column));
    if (AHEAD) {
        prefetch_to_l2(weights + word_offset(layout, word + 4 * WARPS * AHEAD, column) * sizeof(uint));
        prefetch_to_l2(weights +
                       scale_offset(layout, block + WARPS * AHEAD * 4 * WORD_TERMS / layout.block_k, column) +
                       get_local_id(0) % 2 * 32);
    }
    UNROLLED
    for (int i = 0; i < ROW_TILES; i++) operands.a[i] = ((global const VECTOR(uint, PAIRS) *)a[i])[word];
    return operands;
}

/* Two terms less their zero point, as halves. Under the exponent of 1024 the lowest bits count ones, and
 * under that of 64 those four places up do. */
INLINE uint centred_pair(uint word, int pair, uint zero)
{
    const int shift = pair * WEIGHT_BITS % 8;
    const uint base = shift ? 0x54005400u : 0x64006400u;
    uint halves;
    /* (x & mask) | base, which the compiler would make two instructions of. */
    __asm__("lop3.b32 %0, %1, %2, %3, 0xEA;"
            : "=r"(halves)
            : "r"(word >> (pair * WEIGHT_BITS - shift)), "r"(TERM_MASK * 0x10001u << shift), "r"(base));
    __asm__("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(zero * (0x10001u << shift) + base));
    return halves;
}

/* sums[i][r] is row 8i + 2 (lane % 4) + r. */
INLINE void multiply_step(float4 sums[ROW_TILES][2], const step_operands *operands)
{
    const uint4 words = operands->words;
    const uchar4 zeros = operands->zeros;
    float left[ROW_TILES][4] = {{0}}, right[ROW_TILES][4] = {{0}};
    UNROLLED
    for (int pair = 0; pair < PAIRS; pair += 2) {
        const uint4 left_terms =
            (uint4)(centred_pair(words.x, pair, zeros.x), centred_pair(words.y, pair, zeros.y),
                    centred_pair(words.x, pair + 1, zeros.x), centred_pair(words.y, pair + 1, zeros.y));
        const uint4 right_terms =
            (uint4)(centred_pair(words.z, pair, zeros.z), centred_pair(words.w, pair, zeros.w),
                    centred_pair(words.z, pair + 1, zeros.z), centred_pair(words.w, pair + 1, zeros.w));
        UNROLLED
        for (int i = 0; i < ROW_TILES; i++) {
            uint pairs[PAIRS];
            VSTORE(PAIRS)(operands->a[i], 0, pairs);
            mma(left[i], left_terms, vload2(0, pairs + pair));
            mma(right[i], right_terms, vload2(0, pairs + pair));
        }
    }
    UNROLLED
    for (int i = 0; i < 2 * ROW_TILES; i++) {
        const float *l = left[i / 2] + i % 2, *r = right[i / 2] + i % 2;
        sums[i / 2][i % 2] += (float4)(l[0], l[2], r[0], r[2]) * operands->scales;
    }
}

KERNEL multiply_weights_mma(MATMUL_ARGUMENTS)
{
    const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * 8 * ROW_TILES, column = place.column * WEIGHT_PANEL + lane / 4 * 4;
    global const char *weights = b_buffer + p.at[MATMUL_B];
    global const A_T *a[ROW_TILES];
    UNROLLED
    for (int i = 0; i < ROW_TILES; i++)
        a[i] = OPERAND_A(offsets) + min(first_row + 8 * i + (int)lane / 4, p.m - 1) * p.a.line_stride;

    float4 sums[ROW_TILES][2] = {{0}};
    const uint steps = (p.k + 4 * WORD_TERMS - 1) / (4 * WORD_TERMS);
    uint step = warp;
    NOT_UNROLLED
    for (; step + (STEPS_AT_ONCE - 1) * WARPS < steps; step += STEPS_AT_ONCE * WARPS) {
        step_operands operands[STEPS_AT_ONCE];
        UNROLLED
        for (int s = 0; s < STEPS_AT_ONCE; s++)
            operands[s] = load_step(a, weights, p.weights, step + s * WARPS, column);
        UNROLLED
        for (int s = 0; s < STEPS_AT_ONCE; s++) multiply_step(sums, &operands[s]);
    }
    NOT_UNROLLED
    for (; step < steps; step += WARPS) {
        const step_operands operands = load_step(a, weights, p.weights, step, column);
        multiply_step(sums, &operands);
    }

    local float4 shares[2 * ROW_TILES][WARPS][32];
    UNROLLED
    for (int i = 0; i < 2 * ROW_TILES; i++) shares[i][warp][lane] = sums[i / 2][i % 2];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= 2 * ROW_TILES) return;
    float4 total = 0;
    UNROLLED
    for (int w = 0; w < WARPS; w++) total += shares[warp][w][lane];
    const epilogue ep = EPILOGUE_OPEN(place, offsets);
    const epilogue_columns columns = epilogue_load_columns(&ep, column);
    const epilogue_row row = epilogue_load_row(&ep, first_row + warp / 2 * 8 + lane % 4 * 2 + warp % 2, 0);
    epilogue_store(&ep, &row, &columns, total);
}
