/* float16 rows times quantized weights, on tensor cores. A work-group takes a panel and ROW_TILES * 8 rows;
 * its warps take the steps of K in turn, and their sums are added in a fixed order at the end.
 *
 * The weights are the tensor core's larger operand. A step is four rows of words, and a lane loads four
 * adjacent words of one of them. Less their zero points they are small integers, which float16 holds exactly,
 * and the scales apply to each step's float32 sums. As in few_rows.cl, the terms go in an order of their own.
 *
 * Compile time: WEIGHT_BITS (4 or 8), ROW_TILES.
 * Run time:     A has aligned, contiguous rows that are padded with zeros to whole steps. A block is a power
 *               of two steps, or all of K.
 * Edges:        rows clamp to m - 1, and the weights are padded. */

#define WARPS (GROUP_SIZE / 32)
/* For which the weights are on their way. More would take registers that other warps use better. */
#define STEPS_AHEAD 2
#if WEIGHT_BITS == 4
#define PAIRS 4
#else
#define PAIRS 2
#endif

typedef struct {
    uint4 words;
    float4 scales;
    uint zeros;
} step_weights;

/* Where a lane's share of the first step lies. Anything longer than this to find the others would set the
 * pace. */
typedef struct {
    global const char *words, *scales, *zeros;
    uint block_shift;
} lane_weights;

INLINE lane_weights find_weights(global const char *weights, const matmul_params p, uint column)
{
    const weights_layout layout = p.weights;
    return (lane_weights){weights + word_offset(layout, get_local_id(0) % 4, column) * sizeof(uint),
                          weights + scale_offset(layout, 0, column), weights + zero_offset(layout, 0, column),
                          layout.blocks_down == 1 ? 31 : 31 - clz(layout.block_k / (4 * WORD_TERMS))};
}

INLINE step_weights load_step(const lane_weights first, uint step)
{
    const ulong record = (ulong)(step >> first.block_shift) * RECORD_BYTES;
    return (step_weights){load_streaming(first.words + (ulong)step * (4 * WEIGHT_PANEL * sizeof(uint))),
                          *(global const float4 *)(first.scales + record),
                          *(global const uint *)(first.zeros + record)};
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
INLINE void multiply_step(float4 sums[ROW_TILES][2], global const A_T *const a[ROW_TILES], uint step,
                          const step_weights *weights)
{
    uint pairs[ROW_TILES][PAIRS];
    UNROLLED
    for (int i = 0; i < ROW_TILES; i++)
        VSTORE(PAIRS)(((global const VECTOR(uint, PAIRS) *)a[i])[4 * (ulong)step], 0, pairs[i]);
    const uint4 words = weights->words, zeros = (uint4)weights->zeros >> (uint4)(0, 8, 16, 24) & 0xFF;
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
            mma(left[i], left_terms, vload2(0, pairs[i] + pair));
            mma(right[i], right_terms, vload2(0, pairs[i] + pair));
        }
    }
    UNROLLED
    for (int i = 0; i < 2 * ROW_TILES; i++) {
        const float *l = left[i / 2] + i % 2, *r = right[i / 2] + i % 2;
        sums[i / 2][i % 2] += (float4)(l[0], l[2], r[0], r[2]) * weights->scales;
    }
}

KERNEL multiply_weights_mma(MATMUL_ARGUMENTS)
{
    const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const tile_place place = place_tile(p, GROUP_INDEX);
    const batch_offsets offsets = BATCH_OFFSETS(place.batch);
    const int first_row = place.row * 8 * ROW_TILES, column = place.column * WEIGHT_PANEL + lane / 4 * 4;
    const lane_weights weights = find_weights(b_buffer + p.at[MATMUL_B], p, column);
    const reader rows_of_a = READER_OPEN(offsets);
    global const A_T *a[ROW_TILES];
    UNROLLED
    for (int i = 0; i < ROW_TILES; i++)
        a[i] = reader_row(&rows_of_a, first_row + 8 * i + lane / 4) + lane % 4 * WORD_TERMS;

    float4 sums[ROW_TILES][2] = {{0}};
    const uint steps = (p.k + 4 * WORD_TERMS - 1) / (4 * WORD_TERMS);
    step_weights ring[STEPS_AHEAD];
    UNROLLED
    for (int s = 0; s < STEPS_AHEAD; s++) ring[s] = load_step(weights, min(warp + s * WARPS, steps - 1));
    NOT_UNROLLED
    for (uint first = warp; first < steps; first += STEPS_AHEAD * WARPS) {
        UNROLLED
        for (int s = 0; s < STEPS_AHEAD; s++) {
            const uint step = first + s * WARPS, next = step + STEPS_AHEAD * WARPS;
            if (step < steps) multiply_step(sums, a, step, &ring[s]);
            if (next < steps) ring[s] = load_step(weights, next);
        }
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
    sink_store(&ep, &row, &columns, total);
}
