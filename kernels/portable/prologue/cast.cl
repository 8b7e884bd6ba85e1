/* Copies matrices from any layout to any other, converting them and padding with zeros. It moves only real
 * numbers: cast_params says how complex ones are seen as their parts.
 *
 * A work-item takes a run of up to RUN values that lie evenly in dst, and a work-group a patch of runs.
 *
 * Compile time: RUN, which is even; ITEM_T, the unsigned type that holds a value;
 *               CONVERTS, with which astype.cl comes first, and one program serves every pair of types. */

typedef VECTOR(ITEM_T, RUN) item_run;
typedef VECTOR(long, RUN) longs;
typedef VECTOR(int, RUN) ints;
#define to_items CONVERT(ITEM_T, RUN)
#define to_offsets CONVERT(long, RUN)

#if CONVERTS
#define SRC_BYTES p.src_bytes
#define DST_BYTES p.dst_bytes
#define FOR_EACH_SIZE(DO) DO(uchar) DO(ushort) DO(uint) DO(ulong)
#else
#define SRC_BYTES (int)sizeof(ITEM_T)
#define DST_BYTES (int)sizeof(ITEM_T)
#define FOR_EACH_SIZE(DO) DO(ITEM_T)
#endif

constant int lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define LANES VLOAD(RUN)(0, lane_numbers)

/* Values that come in pairs, the second of which lies `odd` after the first. */
INLINE item_run read_pairs(global const char *src, const cast_params p, long first, long odd,
                           long pair_stride)
{
    ITEM_T items[RUN];
#define READ_AS(type)                                                                                        \
    if (SRC_BYTES == sizeof(type)) {                                                                         \
        global const type *values = (global const type *)src + first;                                        \
        if (odd == 1 && pair_stride == 2) return to_items(READ(type, RUN, values));                          \
        UNROLLED                                                                                             \
        for (int i = 0; i < RUN; i += 2, values += pair_stride)                                              \
            items[i] = values[0], items[i + 1] = values[odd];                                                \
    }
    FOR_EACH_SIZE(READ_AS)
    return VLOAD(RUN)(0, items);
}

INLINE item_run gather(global const char *src, const cast_params p, longs offsets)
{
    long places[RUN];
    ITEM_T items[RUN];
    VSTORE(RUN)(offsets, 0, places);
#define GATHER_AS(type)                                                                                      \
    if (SRC_BYTES == sizeof(type))                                                                           \
        for (int i = 0; i < RUN; i++) items[i] = ((global const type *)src)[places[i]];
    FOR_EACH_SIZE(GATHER_AS)
    return VLOAD(RUN)(0, items);
}

INLINE bool is_plain(const matrix_layout layout)
{
    return layout.width == 1 && layout.depth == 1 && layout.group == 1;
}

INLINE longs offsets_in(const matrix_layout layout, ints lines, ints ks)
{
    if (is_plain(layout))
        return to_offsets(lines) * layout.strip_stride + to_offsets(ks) * layout.block_stride;
    int line[RUN], k[RUN];
    long offsets[RUN];
    VSTORE(RUN)(lines, 0, line);
    VSTORE(RUN)(ks, 0, k);
    NOT_UNROLLED
    for (int i = 0; i < RUN; i++) offsets[i] = layout_offset(layout, line[i], k[i]);
    return VLOAD(RUN)(0, offsets);
}

#define SPLITS_LINES ((p.parts & PARTS_AS_LINES) != 0)
#define SPLITS_TERMS ((p.parts & PARTS_AS_TERMS) != 0)

/* For a plain src that has RUN values from (line, k) on. */
INLINE item_run read_whole_run(global const char *src, const cast_params p, int line, int k, ints *exists)
{
    const int part = (line & SPLITS_LINES) ^ (k & SPLITS_TERMS);
    const bool runs_over_parts = p.runs_along_k ? SPLITS_TERMS : SPLITS_LINES;
    const long element = ((p.first_line + line) >> SPLITS_LINES) * p.src.strip_stride +
                         (k >> SPLITS_TERMS) * p.src.block_stride;
    const long step = (p.runs_along_k ? p.src.block_stride : p.src.strip_stride) << p.src_is_complex;
    const item_run run =
        read_pairs(src, p, (element << p.src_is_complex) + (runs_over_parts ? 0 : part & p.src_is_complex),
                   runs_over_parts ? p.src_is_complex : step, runs_over_parts ? step : 2 * step);
    *exists = p.src_is_complex ? (ints)-1 : ((LANES & (int)runs_over_parts) ^ part) - 1;
    if (!runs_over_parts || !part) return run;
    item_run swapped;
    swapped.even = run.odd, swapped.odd = run.even;
    return swapped;
}

/* The run that starts at (line, k). `exists` is -1 for the values that src has. */
INLINE item_run read_run(global const char *src, const cast_params p, int line, int k, ints *exists)
{
    const bool is_inside =
        p.runs_along_k ? line < p.lines && k + RUN <= p.depth : k < p.depth && line + RUN <= p.lines;
    if (is_inside && is_plain(p.src) && p.run_length % 2 == 0 && !p.second_value_at)
        return read_whole_run(src, p, line, k, exists);
    const ints lines = line + (p.runs_along_k ? (ints)0 : LANES), ks = k + (p.runs_along_k ? LANES : (ints)0);
    const ints parts = (lines & SPLITS_LINES) ^ (ks & SPLITS_TERMS);
    *exists = lines < p.lines && ks < p.depth && parts <= p.src_is_complex;
    const longs elements =
        offsets_in(p.src, ((p.first_line + lines) >> SPLITS_LINES) & *exists, (ks >> SPLITS_TERMS) & *exists);
    const longs offsets = (elements << p.src_is_complex) + to_offsets(parts & *exists);
    const item_run run = gather(src, p, offsets);
#if CONVERTS
    if (p.second_value_at) {
        const item_run second = gather(src, p, offsets + p.second_value_at);
        if (p.src_is_complex) return run | second;
        /* The first of a pair keeps bits that TF32 ignores. */
        const item_run high = run & (ITEM_T)(-2 * TF32_HALF_UNIT);
        return BITS_OF(isfinite(FLOATS_OF(run)) ? FLOATS_OF(high) + FLOATS_OF(second) : FLOATS_OF(run));
    }
#endif
    return run;
}

/* Where both lines and terms are split, the element re + im i is the matrix [re, im; -im, re], whose rows are
 * terms. This is the sign bit of each -im. */
INLINE item_run signs_of_run(const cast_params p, int line, int k)
{
    const ints is_negated = p.runs_along_k ? (k + LANES) & ~line : k & ~(line + LANES);
    return to_items(is_negated & 1) << (ITEM_T)(8 * DST_BYTES - 1);
}

INLINE void write_run(global char *dst, const cast_params p, long offset, int count, item_run run)
{
    dst += offset * DST_BYTES;
    if (p.dst_run_stride == 1 && count == RUN && (!ALIGNED_ACCESS || IS_ALIGNED(dst, RUN * DST_BYTES))) {
#define WRITE_AS(type)                                                                                       \
    if (DST_BYTES == sizeof(type)) WRITE_ALIGNED(type, RUN, CONVERT(type, RUN)(run), (global type *)dst);
        FOR_EACH_SIZE(WRITE_AS)
        return;
    }
    ITEM_T items[RUN];
    VSTORE(RUN)(run, 0, items);
#define SCATTER_AS(type)                                                                                     \
    if (DST_BYTES == sizeof(type))                                                                           \
        for (int i = 0; i < RUN; i++)                                                                        \
            if (i < count) ((global type *)dst)[i * p.dst_run_stride] = items[i];
    FOR_EACH_SIZE(SCATTER_AS)
}

/* Most layouts have sides that are powers of two. Told so, the compiler makes shifts of the divisions. */
INLINE long find_in_dst(matrix_layout layout, int line, int k)
{
    if (layout.group > 1 || popcount(layout.width * layout.depth) > 1) return layout_offset(layout, line, k);
    layout.width = 1 << (31 - clz(layout.width)), layout.depth = 1 << (31 - clz(layout.depth)),
    layout.group = 1;
    return layout_offset(layout, line, k);
}

KERNEL cast(global const char *restrict src_buffer, global char *restrict dst_buffer,
            global const char *constants_buffer, const cast_params p)
{
    const uint group = GROUP_INDEX, patches = p.patches_along * p.patches_across, patch = group % patches;
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / patches);
    global const char *src =
        src_buffer + p.at[PACK_SRC] + offsets.of[PACK_SRC] * (SRC_BYTES << p.src_is_complex);
    global char *dst = dst_buffer + p.at[PACK_DST] + offsets.of[PACK_DST] * DST_BYTES;
    const int first_run = patch % p.patches_along << p.patch_runs_log2,
              first_across = patch / p.patches_along * p.patch_across;

    NOT_UNROLLED
    for (int i = get_local_id(0); i < p.patch_across << p.patch_runs_log2; i += GROUP_SIZE) {
        const int along = (first_run + (i & ((1 << p.patch_runs_log2) - 1))) * p.run_length;
        const int across = first_across + (i >> p.patch_runs_log2);
        if (along >= p.padded_along || across >= p.padded_across) continue;
        const int line = p.runs_along_k ? across : along, k = p.runs_along_k ? along : across;
        ints exists;
        item_run bits = read_run(src, p, line, k, &exists);
#if CONVERTS
        bits = astype(bits, p);
#endif
        bits &= to_items(exists);
        if (p.parts == (PARTS_AS_LINES | PARTS_AS_TERMS)) bits ^= signs_of_run(p, line, k);
        write_run(dst, p, find_in_dst(p.dst, line, k), min(p.run_length, p.padded_along - along), bits);
    }
}
