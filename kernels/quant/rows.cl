/* Makes a layer's float rows ready for its product: puts their terms in the weights' order, divides them by
 * the input scale, and writes them without gaps. A work-group takes up to ROW_BLOCKS blocks of one row.
 *
 * Compile time: SRC_T, DST_T, REAL_T, and those of codec.cl and dot_step.cl;
 *               QUANTIZES, with a scale for each block, which is NaN if the block is not finite;
 *               WRITES_CODES and their scales, where otherwise it writes dot_steps or else the floats that
 *               the codes stand for;
 *               NORMALIZES those floats into float16's range, and writes the row's scale. */

typedef VECTOR(REAL_T, 8) real_run;

DEFINE_GATHER(gather_src, SRC_T, 8)
DEFINE_GATHER(gather_divisors, float, 8)
DEFINE_SCATTER(scatter_dst, DST_T, 8)

typedef struct {
    global const SRC_T *terms;
    long stride;
    global const int *order;
    global const float *divisors; /* in that order already */
} input_row;

/* The `count` terms from k on, then zeros. */
INLINE real_run read_terms(const input_row row, const rows_params p, int k, int count)
{
    VECTOR(SRC_T, 8) stored;
    if (p.order_at < 0) {
        stored = gather_src(row.terms + k * row.stride, row.stride, count);
    } else {
        SRC_T items[8];
        UNROLLED
        for (int i = 0; i < 8; i++)
            items[i] = i < count ? row.terms[row.order[k + i] * row.stride] : (SRC_T)0;
        stored = vload8(0, items);
    }
    const real_run x = WIDEN(SRC_T, REAL_T, 8, stored);
    if (p.divisors_at < 0) return x;
    const float8 given = gather_divisors(row.divisors + k, 1, count),
                 divisors = given == 0.0f ? (float8)1 : given;
    return sizeof(REAL_T) == sizeof(float) ? CONVERT(REAL_T, 8)(quotient(convert_float8(x), divisors))
                                           : x / CONVERT(REAL_T, 8)(divisors);
}

/* A work-group's share of a row, as runs of up to 8 terms that lie in one block. */
typedef struct {
    int first_block, blocks, block_runs;
} row_share;

#define FOR_EACH_RUN(run)                                                                                    \
    for (int run = get_local_id(0); run < share.blocks * share.block_runs; run += GROUP_SIZE)

/* Gives the run's block within the share, its first term, and the terms from there to the end of the block.
 */
INLINE int3 place_run(const row_share share, const rows_params p, int run)
{
    const int block = p.blocks == 1 ? 0 : (uint)run / share.block_runs,
              within = 8 * (run - block * share.block_runs);
    const int first = (share.first_block + block) * p.block;
    return (int3)(block, first + within, min(p.block, p.k - first) - within);
}

INLINE void raise_to(local uint *largest, uint bits)
{
    if (GROUP_SIZE > 1)
        atomic_max(largest, bits);
    else
        *largest = max(*largest, bits);
}

/* The greatest magnitude of each block and, after them, of all. They are bits, whose order puts infinity and
 * NaN above every number. */
INLINE void find_largest(local uint *largest, const input_row row, const row_share share, const rows_params p)
{
    for (int i = get_local_id(0); i <= share.blocks; i += GROUP_SIZE) largest[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint own = 0;
    FOR_EACH_RUN (run) {
        const int3 at = place_run(share, p, run);
        const uint8 eight = as_uint8(convert_float8(read_terms(row, p, at.y, at.z))) & 0x7FFFFFFFu;
        const uint4 four = max(eight.lo, eight.hi);
        const uint bits = max(max(four.x, four.y), max(four.z, four.w));
        if (p.blocks > 1) raise_to(largest + at.x, bits);
        own = max(own, bits);
    }
    raise_to(largest + share.blocks, own);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float block_scale(uint largest, const rows_params p)
{
    if (largest >= 0x7F800000u) return NAN;
    if (p.largest_level == 0) return p.codec.scale;
    return fmax(quotient((float8)as_float(largest), (float8)p.largest_level).x, FLT_MIN);
}

KERNEL prepare_rows(QUANT_ARGUMENTS, const rows_params p)
{
    local uint largest[ROW_BLOCKS + 1];
    const uint shares = (p.blocks + ROW_BLOCKS - 1) / ROW_BLOCKS, index = (uint)get_group_id(0) / shares;
    const int first_block = (uint)get_group_id(0) % shares * ROW_BLOCKS;
    const row_share share = {first_block, min(p.blocks - first_block, ROW_BLOCKS), (p.block + 7) / 8};
    const batch_offsets offsets = locate_batch(p.batch, CONSTANTS(char, 0), index / p.m);
    const input_row row = {SRC(SRC_T) + offsets.of[QUANT_SRC] + index % p.m * p.row_stride, p.term_stride,
                           CONSTANTS(int, p.order_at), CONSTANTS(float, p.divisors_at)};
    global const codebook *book = CONSTANTS(codebook, p.codec.codebook_at);
#if QUANTIZES || NORMALIZES
    find_largest(largest, row, share, p);
#endif
    const float row_scale = NORMALIZES ? half_range_scale(as_float(largest[share.blocks])) : 1;
    if (NORMALIZES && get_local_id(0) == 0) SCALES(float)[index] = row_scale;

    FOR_EACH_RUN (run) {
        const int3 at = place_run(share, p, run);
        global DST_T *dst = DST(DST_T) + (long)index * p.k + at.y;
        real_run x = read_terms(row, p, at.y, at.z);
#if QUANTIZES
        const float scale = block_scale(largest[p.blocks > 1 ? at.x : 1], p);
        const run_parameters with = {(float8)scale, (float8)p.codec.zero_point, (float8)p.codec.offset};
        const value_run codes = encode(x, with, p.codec, book);
        x = decode(codes, with, book);
#endif
#if STEP_TERMS
        global dot_step *steps = DST(dot_step) + (long)index * ((p.k + STEP_TERMS - 1) / STEP_TERMS);
        if (at.z > 0) add_to_step(steps, at.y, codes, scale);
#elif WRITES_CODES
        if (run == at.x * share.block_runs)
            SCALES(float)[(long)index * p.blocks + first_block + at.x] = scale;
        scatter_dst(codes, dst, at.z);
#else
        scatter_dst(NARROW(DST_T, 8, x * as_float(RECIPROCAL_BITS - as_uint(row_scale))), dst, at.z);
#endif
    }
}
