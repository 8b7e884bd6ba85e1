/* Rows of two-byte floats times quantized weights, through wgmma, for compute capability 9.0.
 *
 * It computes the transposed product, since only wgmma's first operand can come from registers. A warp takes
 * a panel of weights, or half of one, dequantizes a step of it into registers, and multiplies that by TILE_M
 * rows of A in local memory. Three more warps feed the ring: with weights, with their records, and with A. A
 * buffer holds STEPS steps. SLICES sets of warps take them in turn and add their sums at the end; with one
 * slice, work-groups stay resident.
 *
 * Compile time: those of level_pairs.cl, hopper.cl and ring.cl; TILE_M, TILE_N, STEPS, SLICES, BUFFER_BYTES,
 *               TRADES_REGISTERS; BLOCK_TERMS, the terms of a step that share a record; NORMALIZES, as in
 *               expand_weights.cl; SCALE_PARTS, 2 where a scale has more digits than A_T; LOOKS_UP_PAIRS.
 * Run time:     A is as wgmma.cl needs it. A block is a power of two, or all of K.
 * Edges:        the tensor map gives zeros past K, panels and records clamp, and words are padded. */

#define PANELS (TILE_N / WEIGHT_PANEL)
/* A wgmma takes two columns from each lane. A tall tile leaves registers for the sums of only one. */
#define PANEL_WARPS (TILE_M > 128 ? 2 : 1)
#define FRAGMENTS (2 / PANEL_WARPS)
#define MULTIPLYING_WARPS (PANELS * PANEL_WARPS * SLICES)
#define STEP_ROWS (STEP_TERMS / WORD_TERMS)
#define STEP_BLOCKS (STEP_TERMS / BLOCK_TERMS)
#define PLANE_BYTES(bits) (STEP_TERMS * (bits) / 8 * WEIGHT_PANEL)

/* A buffer is its steps of A and then, for each panel, its steps of each plane and its records. */
#define A_BYTES (TILE_M * STEP_BYTES)
#define PANELS_AT (STEPS * A_BYTES)
#define HIGH_PLANE_AT (STEPS * PLANE_BYTES(LOW_BITS))
#define RECORDS_AT (HIGH_PLANE_AT + STEPS * PLANE_BYTES(HIGH_BITS))
#define PANEL_BYTES (RECORDS_AT + STEPS * STEP_BLOCKS * RECORD_BYTES)

/* The slices' sums take the ring's place once it is drained. */
#define SHARES_BYTES (SLICES > 1 ? SLICES * TILE_M * TILE_N * 4 : 0)
#define TABLE_AT (RING_DEPTH * BUFFER_BYTES > SHARES_BYTES ? RING_DEPTH * BUFFER_BYTES : SHARES_BYTES)
#define DRAFT_AT (TABLE_AT + LOOKS_UP_PAIRS * 256 * 32 * 4)
#define BARRIERS_AT (DRAFT_AT + TENSOR_MAP_BYTES)

_Static_assert(PANELS_AT + PANELS * PANEL_BYTES <= BUFFER_BYTES && BUFFER_BYTES % SWIZZLE_ALIGNMENT == 0,
               "a buffer must hold its steps");
_Static_assert(STEPS % SLICES == 0 && PANELS % 4 == 0 && (PANEL_WARPS == 1 || SLICES == 1),
               "this is no tile for the kernel");

INLINE uint block_shift(const weights_layout layout)
{
    return layout.blocks_down == 1 ? 31 : 31 - clz(layout.block_k);
}
INLINE uint block_of(const weights_layout layout, uint k)
{
    return min(k >> block_shift(layout), (uint)layout.blocks_down - 1);
}

INLINE uint own_panel(void) { return get_local_id(0) / 32 / PANEL_WARPS % PANELS; }

/* The first of a lane's columns in its panel. They are the first components of its vectors. */
INLINE uint own_column(void) { return get_local_id(0) % (32 * PANEL_WARPS) / 4 * 2 * FRAGMENTS; }

/* From the four aligned columns among which the lane's are. */
#define OWN_COLUMNS(four) (own_column() % 4 ? (four).zwzw : (four))

INLINE uint4 own_words(local const char *row)
{
    local const uint *words = (local const uint *)row + own_column();
    return FRAGMENTS == 2 ? *(local const uint4 *)words : (*(local const uint2 *)words).xyxy;
}

INLINE uint panel_column(const matmul_params p, tile_place place, uint panel)
{
    return min(place.column * PANELS + panel, (uint)(p.n - 1) / WEIGHT_PANEL) * WEIGHT_PANEL;
}

/* Planes and records have a work-item each, since a copy takes a while to issue. */
INLINE void feed_weights(ring *at, const packed_weights w, const matmul_params p, tile_place place,
                         bool feeds_records)
{
    const uint column = panel_column(p, place, 0),
               last_panel = (panel_column(p, place, PANELS - 1) - column) / WEIGHT_PANEL;
    const word_cursor words = find_words(w.data, w.layout, 0, column);
    NOT_UNROLLED
    for (uint step = steps_to(place.k_begin), end = steps_to(place.k_end); step < end;
         step += STEPS, advance(at)) {
        const uint steps = min(end - step, (uint)STEPS), block = block_of(w.layout, step * STEP_TERMS);
        const uint blocks = block_of(w.layout, (step + steps) * STEP_TERMS - 1) + 1 - block;
        barrier_wait(drained(*at), at->lap ^ 1);
        barrier_expect(filled(*at), PANELS * (feeds_records ? blocks * RECORD_BYTES
                                                            : steps * PLANE_BYTES(LOW_BITS + HIGH_BITS)));
        UNROLLED
        for (uint i = 0; i < PANELS; i++) {
            const uint to = at->base + at->buffer * BUFFER_BYTES + PANELS_AT + i * PANEL_BYTES;
            const uint across = min(i, last_panel) * WEIGHT_PANEL, row = step * STEP_ROWS;
            if (feeds_records) {
                copy_bulk(to + RECORDS_AT, w.data + record_offset(w.layout, block, column + across),
                          blocks * RECORD_BYTES, filled(*at));
                continue;
            }
            copy_bulk(to, words.low + plane_offset(w.layout, LOW_BITS, row, across),
                      steps * PLANE_BYTES(LOW_BITS), filled(*at));
            if (HIGH_BITS)
                copy_bulk(to + HIGH_PLANE_AT, words.high + plane_offset(w.layout, HIGH_BITS, row, across),
                          steps * PLANE_BYTES(HIGH_BITS), filled(*at));
        }
    }
}

INLINE void feed_rows(ring *at, global const char *a_map, int a_row, tile_place place)
{
    NOT_UNROLLED
    for (int step = steps_to(place.k_begin), end = steps_to(place.k_end); step < end;
         step += STEPS, advance(at)) {
        const int steps = min(end - step, STEPS);
        barrier_wait(drained(*at), at->lap ^ 1);
        barrier_expect(filled(*at), steps * A_BYTES);
        NOT_UNROLLED
        for (int s = 0; s < steps; s++)
            copy_box(at->base + at->buffer * BUFFER_BYTES + s * A_BYTES, a_map, (step + s) * STEP_BYTES,
                     a_row, filled(*at));
    }
}

/* The levels of every two 4-bit codes, once for each lane, so that lanes never meet in a bank. */
INLINE void write_pair_table(local uint *table, global const codebook *book)
{
    const uint lane = get_local_id(0) % 32;
    const uint level = as_uint(NARROW(A_T, 2, levels_of((uint4)(lane % 16), book).xx));
    NOT_UNROLLED
    for (uint codes = get_local_id(0) / 32; codes < 256; codes += MULTIPLYING_WARPS)
        table[32 * codes + lane] =
            pick_bytes(from_lane(level, codes % 16), from_lane(level, codes / 16), 0x5410);
    SYNC_ITEMS(32 * MULTIPLYING_WARPS);
}

/* Pair lane % 4 of a word of 4-bit codes. */
INLINE uint look_up_pair(uint word, local const uint *table)
{
    const uint lane = get_local_id(0) % 32, is_high = lane % 2;
    const uint codes = pick_bytes(word, 0, lane & 2 ? 0x31 : 0x20) & (is_high ? 0xF0F0 : 0x0F0F);
    uint byte;
    __asm__("dp2a.lo.u32.u32 %0, %1, %2, %3;"
            : "=r"(byte)
            : "r"(is_high ? 0x00800008u : 0x08000080u), "r"(codes), "r"(4 * lane));
    return *(local const uint *)((local const char *)table + byte);
}

/* Four floats, each twice in a register, as a leading part and what that leaves. */
typedef struct {
    uint4 leading, rest;
} doubled_floats;

INLINE doubled_floats double_up(float4 x)
{
    const VECTOR(A_T, 8) leading = NARROW(A_T, 8, x.xxyyzzww);
    const float4 rest = x - WIDEN(A_T, float, 4, leading.even);
    return (doubled_floats){as_uint4(leading), as_uint4(NARROW(A_T, 8, rest.xxyyzzww))};
}

typedef struct {
    doubled_floats scales, offsets;
    uint4 zeros;
} lane_blocks;

INLINE lane_blocks read_record(local const char *record, const weights_layout layout, float4 factors)
{
    const uint four = own_column() / 4;
    stored_blocks stored = {((local const VECTOR(SCALE_T, 4) *)record)[four]};
    if (STORES_OFFSETS) stored.offsets = ((local const VECTOR(SCALE_T, 4) *)(record + OFFSETS_AT))[four];
    if (STORES_ZEROS) stored.zeros = ((local const uchar4 *)(record + ZEROS_AT))[four];
    const weight_blocks blocks = decode_blocks(stored, layout);
    return (lane_blocks){double_up(OWN_COLUMNS(blocks.scales * factors)),
                         double_up(OWN_COLUMNS(blocks.offsets * factors)), OWN_COLUMNS(blocks.zeros)};
}

/* The weights, rounded to A's type much as if they had been dequantized in float32 first. */
INLINE uint scale_pair(uint levels, uint scale, uint scale_rest, uint offset, uint offset_rest)
{
    const uint nothing = 0x80008000u;
    if (SCALE_PARTS == 1) return fma_pairs(levels, scale, ADDS_OFFSETS ? offset : nothing);
    if (!ADDS_OFFSETS) return fma_pairs(levels, scale, fma_pairs(levels, scale_rest, nothing));
    return fma_pairs(fma_pairs(levels, scale, offset), POWERS_OF_TWO(0),
                     fma_pairs(levels, scale_rest, offset_rest));
}
#define SCALE_PAIR(column)                                                                                   \
    scale_pair(levels.column, b->scales.leading.column, b->scales.rest.column, b->offsets.leading.column,    \
               b->offsets.rest.column)

/* A lane's columns of the weights that a fragment wants of eight terms: pair lane % 4. */
INLINE uint4 weight_pairs(local const char *panel, uint step, int eighth, const lane_blocks *b,
                          const packed_weights w, local const uint *table)
{
    const uint lane = get_local_id(0) % 32, term = 8 * eighth + 2 * (lane % 4), row = term / WORD_TERMS;
    local const char *low = panel + step * PLANE_BYTES(LOW_BITS) + row / rows_sharing(LOW_BITS) * ROW_BYTES;
    local const char *high =
        panel + HIGH_PLANE_AT + step * PLANE_BYTES(HIGH_BITS) + row / rows_sharing(HIGH_BITS) * ROW_BYTES;
    const uint4 words = join_planes(own_words(low), HIGH_BITS ? own_words(high) : 0, row);
    const uint4 levels = LOOKS_UP_PAIRS
                             ? (uint4)(look_up_pair(words.x, table), look_up_pair(words.y, table),
                                       look_up_pair(words.z, table), look_up_pair(words.w, table))
                             : level_pairs(words >> term_shift(term % WORD_TERMS), 0, b->zeros, w.book);
    return (uint4)(SCALE_PAIR(x), SCALE_PAIR(y), SCALE_PAIR(z), SCALE_PAIR(w));
}

/* sums[0] has a lane's first two columns, and sums[1] any others. `step` counts within the buffer. */
INLINE void multiply_step(float sums[FRAGMENTS][TILE_M / 2], const ring at, local const char *memory,
                          uint first_step, uint step, const packed_weights w, float4 factors)
{
    local const char *panel = memory + at.buffer * BUFFER_BYTES + PANELS_AT + own_panel() * PANEL_BYTES;
    const ulong a = tile_descriptor(at.base + at.buffer * BUFFER_BYTES + step * A_BYTES);
    const uint first_block = block_of(w.layout, first_step * STEP_TERMS);
    lane_blocks blocks;
    uint4 pairs[8];
    UNROLLED
    for (int eighth = 0; eighth < 8; eighth++) {
        if (8 * eighth % BLOCK_TERMS == 0) {
            const uint block =
                block_of(w.layout, (first_step + step) * STEP_TERMS + 8 * eighth) - first_block;
            blocks = read_record(panel + RECORDS_AT + block * RECORD_BYTES, w.layout, factors);
        }
        pairs[eighth] =
            weight_pairs(panel, step, eighth, &blocks, w, (local const uint *)(memory + TABLE_AT));
        if (eighth % 2 == 0) continue;
        uint4 fragments[2] = {(uint4)(pairs[eighth - 1].lo, pairs[eighth].lo),
                              (uint4)(pairs[eighth - 1].hi, pairs[eighth].hi)};
        UNROLLED
        for (int f = 0; f < FRAGMENTS; f++) hold(&fragments[f]);
        wgmma_begin();
        UNROLLED
        for (int f = 0; f < FRAGMENTS; f++) wgmma_fragment(sums[f], fragments[f], a + eighth - 1);
        wgmma_commit();
    }
    WGMMA_WAIT(0);
}

INLINE void multiply_tile(float sums[FRAGMENTS][TILE_M / 2], ring *at, local const char *memory,
                          const packed_weights w, const matmul_params p, tile_place place)
{
    const uint warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    global const uint4 *column_scales = (global const uint4 *)(w.data + w.layout.column_scales_at);
    const float4 factors =
        NORMALIZES ? as_float4(RECIPROCAL_BITS -
                               column_scales[(panel_column(p, place, own_panel()) + own_column()) / 4])
                   : (float4)1;
    UNROLLED
    for (int i = 0; i < FRAGMENTS * TILE_M / 2; i++) sums[i % FRAGMENTS][i / FRAGMENTS] = 0;
    NOT_UNROLLED
    for (uint first = steps_to(place.k_begin), end = steps_to(place.k_end); first < end;
         first += STEPS, advance(at)) {
        barrier_wait(filled(*at), at->lap);
        NOT_UNROLLED
        for (uint step = warp / (PANELS * PANEL_WARPS); step < min(end - first, (uint)STEPS); step += SLICES)
            multiply_step(sums, *at, memory, first, step, w, factors);
        if (lane == 0) barrier_arrive(drained(*at));
    }
    SETTLE(sums[0], TILE_M / 2);
    SETTLE(sums[FRAGMENTS - 1], TILE_M / 2);
}

/* A lane's i-th row is 8 (i / 2) + 2 (lane % 4) + i % 2. */
INLINE float4 row_of_sums(const float sums[FRAGMENTS][TILE_M / 2], int i)
{
    const int at = i / 2 * 4 + i % 2;
    return (float4)(sums[0][at], sums[0][at + 2], sums[FRAGMENTS - 1][at], sums[FRAGMENTS - 1][at + 2]);
}

INLINE void store_tile(const epilogue *ep, const float sums[FRAGMENTS][TILE_M / 2], local float4 *shares,
                       tile_place place)
{
    const uint item = get_local_id(0) % TILE_N, slice = get_local_id(0) / TILE_N;
    const int first_row = place.row * TILE_M + item % 4 * 2;
    const epilogue_columns columns =
        epilogue_load_columns(ep, place.column * TILE_N + own_panel() * WEIGHT_PANEL + own_column() / 4 * 4);
#if FRAGMENTS == 1
    /* Lanes with adjacent columns trade rows, so that each has four columns of one. */
    const uint is_right = own_column() % 4 / 2, partner = get_local_id(0) % 32 ^ 4;
    UNROLLED
    for (int i = 0; i < TILE_M / 4; i += 2) {
        const uint2 upper = as_uint2(row_of_sums(sums, i).lo), lower = as_uint2(row_of_sums(sums, i + 1).lo);
        const uint2 given = is_right ? upper : lower,
                    taken = (uint2)(from_lane(given.x, partner), from_lane(given.y, partner));
        const epilogue_row row = epilogue_load_row(ep, first_row + i / 2 * 8 + is_right, 0);
        sink_store(ep, &row, &columns, as_float4(is_right ? (uint4)(taken, lower) : (uint4)(upper, taken)));
    }
#elif SLICES == 1
    UNROLLED
    for (int i = 0; i < TILE_M / 4; i++) {
        const epilogue_row row = epilogue_load_row(ep, first_row + i / 2 * 8 + i % 2, 0);
        sink_store(ep, &row, &columns, row_of_sums(sums, i));
    }
#else
    SYNC_ITEMS(32 * MULTIPLYING_WARPS);
    UNROLLED
    for (int i = 0; i < TILE_M / 4; i++) shares[(i * SLICES + slice) * TILE_N + item] = row_of_sums(sums, i);
    SYNC_ITEMS(32 * MULTIPLYING_WARPS);
#pragma unroll 2
    for (int i = slice; i < TILE_M / 4; i += SLICES) {
        float4 total = 0;
        UNROLLED
        for (int s = 0; s < SLICES; s++) total += shares[(i * SLICES + s) * TILE_N + item];
        const epilogue_row row = epilogue_load_row(ep, first_row + i / 2 * 8 + i % 2, 0);
        sink_store(ep, &row, &columns, total);
    }
#endif
}

KERNEL multiply_weights_wgmma(MATMUL_ARGUMENTS)
{
    local uint memory[(BARRIERS_AT + BARRIERS_BYTES) / 4] __attribute__((aligned(SWIZZLE_ALIGNMENT)));
    const uint warp = get_local_id(0) / 32;
    const packed_weights w = WEIGHTS_OPEN();
    ring at = {LOCAL_ADDRESS(memory), LOCAL_ADDRESS(memory) + BARRIERS_AT, 0, 0};
    if (get_local_id(0) < RING_DEPTH) open_ring(at, 3, MULTIPLYING_WARPS);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (warp < MULTIPLYING_WARPS) {
        if (TRADES_REGISTERS) SET_REGISTERS(inc, 224);
        if (LOOKS_UP_PAIRS) write_pair_table(memory + TABLE_AT / 4, w.book);
        float sums[FRAGMENTS][TILE_M / 2];
        FOR_EACH_TILE (tile, turn) {
            const tile_place place = place_tile(p, tile);
            multiply_tile(sums, &at, (local const char *)memory, w, p, place);
            const epilogue ep = EPILOGUE_OPEN(place, BATCH_OFFSETS(place.batch));
            store_tile(&ep, sums, (local float4 *)memory, place);
        }
    } else {
        if (TRADES_REGISTERS) SET_REGISTERS(dec, 56);
        if (get_local_id(0) == 32 * MULTIPLYING_WARPS) {
            FOR_EACH_TILE (tile, turn) feed_weights(&at, w, p, place_tile(p, tile), false);
        } else if (get_local_id(0) == 32 * (MULTIPLYING_WARPS + 1)) {
            FOR_EACH_TILE (tile, turn) feed_weights(&at, w, p, place_tile(p, tile), true);
        } else if (warp == MULTIPLYING_WARPS + 2) {
            const reader all = reader_open(p, a_buffer, 0);
            write_tensor_map(TENSOR_MAP(), memory + DRAFT_AT / 4, reader_origin(&all), p.k * sizeof(A_T),
                             p.a_total_rows, p.a.line_stride * sizeof(A_T), TILE_M);
            if (get_local_id(0) % 32 != 0) return;
            FOR_EACH_TILE (tile, turn) {
                const tile_place place = place_tile(p, tile);
                const reader a = READER_OPEN(BATCH_OFFSETS(place.batch));
                feed_rows(&at, TENSOR_MAP(), reader_row_number(&a, place.row * TILE_M), place);
            }
        }
    }
}
