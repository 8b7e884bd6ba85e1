/* Makes a layer's float rows ready for its product: puts their terms in the weights' order, divides them by
 * the input scale, and writes them without gaps. Unless they stay floats, each block of a row also gets a
 * scale, which is NaN if the block is not finite. TEAM work-items share a block.
 *
 * Compile time: SRC_T, DST_T, REAL_T, ROWS (ROWS_*), TEAM (1 or GROUP_SIZE), and those of codec.cl. */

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

/* As bits, whose order puts infinity and NaN above every number. */
INLINE uint largest_magnitude(const input_row row, const rows_params p, int first, int end,
                              local uint *shares)
{
    const uint member = get_local_id(0) % TEAM;
    uint8 eight = 0;
    for (int k = first + 8 * member; k < end; k += 8 * TEAM)
        eight = max(eight, as_uint8(convert_float8(read_terms(row, p, k, end - k))) & 0x7FFFFFFFu);
    const uint4 four = max(eight.lo, eight.hi);
    const uint largest = max(max(four.x, four.y), max(four.z, four.w));
#if TEAM > 1
    if (member == 0) *shares = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_max(shares, largest);
    barrier(CLK_LOCAL_MEM_FENCE);
    return *shares;
#else
    return largest;
#endif
}

INLINE float choose_scale(uint largest, const rows_params p)
{
    if (largest >= 0x7F800000u) return NAN;
    if (ROWS == ROWS_ARE_NORMALIZED) return half_range_scale(as_float(largest));
    if (p.largest_level == 0) return p.codec.scale;
    return fmax(quotient((float8)as_float(largest), (float8)p.largest_level).x, FLT_MIN);
}

KERNEL prepare_rows(QUANT_ARGUMENTS, const rows_params p)
{
    local uint shares;
    const long block = TEAM > 1 ? get_group_id(0) : ITEM_INDEX, index = block / p.blocks;
    if (TEAM == 1 && index >= p.rows) return;
    const batch_offsets offsets = locate_batch(p.batch, CONSTANTS(char, 0), index / p.m);
    const input_row row = {SRC(SRC_T) + offsets.of[QUANT_SRC] + index % p.m * p.row_stride, p.term_stride,
                           CONSTANTS(int, p.order_at), CONSTANTS(float, p.divisors_at)};
    const int member = get_local_id(0) % TEAM, first = block % p.blocks * p.block,
              end = first + min(p.block, p.k - first);
#if ROWS != ROWS_STAY_FLOATS
    const float scale = choose_scale(largest_magnitude(row, p, first, end, &shares), p);
    if (member == 0) SCALES(float)[block] = scale;
#endif

    for (int k = first + 8 * member; k < end; k += 8 * TEAM) {
        const real_run x = read_terms(row, p, k, end - k);
#if ROWS == ROWS_ARE_QUANTIZED
        const run_parameters with = {(float8)scale, (float8)p.codec.zero_point, (float8)p.codec.offset};
        const value_run result = encode(x, with, p.codec, CONSTANTS(codebook, p.codec.codebook_at));
#elif ROWS == ROWS_ARE_NORMALIZED
        const VECTOR(DST_T, 8) result = NARROW(DST_T, 8, x * as_float(RECIPROCAL_BITS - as_uint(scale)));
#else
        const VECTOR(DST_T, 8) result = NARROW(DST_T, 8, x);
#endif
        scatter_dst(result, DST(DST_T) + index * p.k + k, end - k);
    }
}
