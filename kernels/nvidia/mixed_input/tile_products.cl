/* Multiplying the fragments of one buffer of mixed_input.cl by its rows.
 *
 * On the H100, every other instruction takes its time from the tensor cores. So where that is the less work,
 * the levels are multiplied, and each span's sums are scaled in float32, a *band* of WGMMA_N rows at a time.
 *
 * Compile time: those of the weights' files; SCALES_SUMS; WGMMA_N. */

#define SUM_COUNT (TILE_M / 2)
#define BAND_SUMS (WGMMA_N / 2)
#define BANDS (TILE_M / WGMMA_N)
/* With codes in blocks, scaling takes as long as multiplying, so the next band is multiplied meanwhile. */
#define BANDS_AHEAD (USES_WGMMA && CODE_SPANS && BANDS > 1)
#define SPAN_DEPTH (SPAN_TERMS / FRAGMENT_TERMS)

INLINE uint byte_of_term(int term) { return term / STEP_TERMS * A_BYTES + term % STEP_TERMS * sizeof(A_T); }

#if USES_WGMMA
/* The fragments whose sums are scaled together. */
#define TOGETHER 1

/* Two warpgroups that wait for their sums at the same time would leave the tensor cores idle, so they take
 * turns to start them. The second begins by ending a turn. With codes that costs more than it gains. */
#define TAKES_TURNS (SCALES_SUMS && !A_IS_CODES && SLICE_WARPS == 8)
INLINE void await_turn(void) { sync_at(6 + (uint)get_local_id(0) / 128, 256); }
INLINE void end_turn(void) { arrive_at(7 - (uint)get_local_id(0) / 128, 256); }

/* Starts sums[f] = the sum over i of fragments[i][f] times its terms of the rows, plus the old sums if
 * `adds`. */
INLINE void start_products(MMA_SUM_T sums[][BAND_SUMS], int count, uint4 fragments[][2], int depth,
                           local const char *rows, int term, bool adds)
{
    UNROLLED
    for (int i = 0; i < depth * count; i++) hold(&fragments[i / count][i % count]);
    if (TAKES_TURNS) await_turn();
    wgmma_begin();
    UNROLLED
    for (int i = 0; i < depth * count; i++)
        wgmma_fragment(sums[i % count], fragments[i / count][i % count],
                       tile_descriptor(LOCAL_ADDRESS(rows)) +
                           byte_of_term(term + i / count * FRAGMENT_TERMS) / 16,
                       adds || i >= count);
    wgmma_commit();
    if (TAKES_TURNS) end_turn();
    /* Frees the registers of earlier fragments. */
    if (adds) WGMMA_WAIT(2);
}

/* With `goes_on`, the products that were started last are not awaited. */
INLINE void await_products(MMA_SUM_T sums[][BAND_SUMS], int count, bool goes_on)
{
    if (goes_on)
        WGMMA_WAIT(1);
    else
        WGMMA_WAIT(0);
    SETTLE(sums[0], BAND_SUMS);
    SETTLE(sums[count - 1], BAND_SUMS);
}
#else
#define TOGETHER FRAGMENTS

/* The second operands for 16 rows. */
INLINE uint4 load_rows(local const char *rows, int term)
{
    const uint lane = get_local_id(0) % 32, chunk = byte_of_term(term) % STEP_BYTES / 16;
    rows += term / STEP_TERMS * A_BYTES;
    if (A_IS_CODES || !TAKES_RUNS)
        return load_matrices(LOCAL_ADDRESS(rows) +
                             place_in_step(lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
    rows += place_in_step(lane / 4, chunk / 4 * 4 + lane % 4);
    const uint4 upper = *(local const uint4 *)rows, lower = *(local const uint4 *)(rows + 8 * STEP_BYTES);
    return chunk % 4 ? (uint4)(upper.hi, lower.hi) : (uint4)(upper.lo, lower.lo);
}

INLINE void start_products(MMA_SUM_T sums[][BAND_SUMS], int count, uint4 fragments[][2], int depth,
                           local const char *rows, int term, bool adds)
{
    UNROLLED
    for (int i = 0; i < count * BAND_SUMS && !adds; i++) sums[i / BAND_SUMS][i % BAND_SUMS] = 0;
    UNROLLED
    for (int i = 0; i < depth * WGMMA_N / 16; i++) {
        const int deep = i / (WGMMA_N / 16), row = i % (WGMMA_N / 16) * 16;
        const uint4 operands = load_rows(rows + row * STEP_BYTES, term + deep * FRAGMENT_TERMS);
        UNROLLED
        for (int f = 0; f < count; f++) {
            mma(sums[f] + row / 2, fragments[deep][f], operands.lo);
            mma(sums[f] + row / 2 + 4, fragments[deep][f], operands.hi);
        }
    }
}

INLINE void await_products(MMA_SUM_T sums[][BAND_SUMS], int count, bool goes_on) {}
#endif

#if SCALES_SUMS
INLINE void add_scaled(float sums[BAND_SUMS], const MMA_SUM_T span_sums[BAND_SUMS], float2 scales,
                       local const char *buffer, int span, int first_row)
{
    UNROLLED
    for (int i = 0; i < BAND_SUMS; i++) {
        const float sum = MMA_IS_FLOAT ? as_float(span_sums[i]) : (float)as_int(span_sums[i]),
                    scale = i & 2 ? scales.y : scales.x;
#if CODE_SPANS
        const float4 four = ((local const float4 *)(buffer + ROW_SCALES_AT))[(span * TILE_M + first_row) / 4 +
                                                                             i / 8 * 4 + get_local_id(0) % 4];
        const float2 two = i & 4 ? four.hi : four.lo;
        sums[i] = fma(sum * scale, i % 2 ? two.y : two.x, sums[i]);
#else
        sums[i] = fma(sum, scale, sums[i]);
#endif
    }
    /* Otherwise this would be put off, and keep the span's registers. */
    UNROLLED
    for (int i = 0; USES_WGMMA && i < BAND_SUMS; i++) __asm__ volatile("" : "+f"(sums[i]));
}

INLINE void multiply_span(float sums[FRAGMENTS][SUM_COUNT], local const char *buffer, int span,
                          const decoder *d)
{
    const weight_blocks blocks = own_blocks(buffer, span, d);
    UNROLLED
    for (int first = 0; first < FRAGMENTS; first += TOGETHER) {
        uint4 fragments[SPAN_DEPTH][2];
        UNROLLED
        for (int i = 0; i < SPAN_DEPTH; i++) {
            decode_fragments(fragments[i], buffer, span * SPAN_TERMS + i * FRAGMENT_TERMS, &blocks, d);
            fragments[i][0] = fragments[i][first];
        }
        MMA_SUM_T span_sums[1 + BANDS_AHEAD][TOGETHER][BAND_SUMS];
        UNROLLED
        for (int band = -BANDS_AHEAD; band < BANDS; band++) {
            const int next = band + BANDS_AHEAD, own = band & BANDS_AHEAD;
            if (next < BANDS)
                start_products(span_sums[next & BANDS_AHEAD], TOGETHER, fragments, SPAN_DEPTH,
                               buffer + next * WGMMA_N * STEP_BYTES, span * SPAN_TERMS, false);
            if (band < 0) continue;
            await_products(span_sums[own], TOGETHER, BANDS_AHEAD && next < BANDS);
            UNROLLED
            for (int f = first; f < first + TOGETHER; f++)
                add_scaled(sums[f] + band * BAND_SUMS, span_sums[own][f - first],
                           f ? blocks.scales.hi : blocks.scales.lo, buffer, span, band * WGMMA_N);
        }
    }
}
#else
INLINE void multiply_span(SUM_T sums[FRAGMENTS][SUM_COUNT], local const char *buffer, int span,
                          const decoder *d)
{
    const weight_blocks blocks = own_blocks(buffer, span, d);
    /* Bytes need no decoding, which could go on beside the products. */
    const int depth = A_IS_CODES ? SPAN_DEPTH : 1;
    UNROLLED
    for (int term = span * SPAN_TERMS; term < (span + 1) * SPAN_TERMS; term += depth * FRAGMENT_TERMS) {
        uint4 fragments[SPAN_DEPTH][2];
        UNROLLED
        for (int i = 0; i < depth; i++)
            decode_fragments(fragments[i], buffer, term + i * FRAGMENT_TERMS, &blocks, d);
        start_products(sums, FRAGMENTS, fragments, depth, buffer, term, true);
    }
    if (span == SPANS - 1) await_products(sums, FRAGMENTS, false);
}
#endif
