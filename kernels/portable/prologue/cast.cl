/* Copies matrices from any layout to any other, converting them and padding with zeros. It moves only real
 * numbers: cast_params says how complex ones are seen as their parts.
 *
 * A work-item takes a vector of up to VECTOR_WIDTH values that lie evenly in dst, and a work-group a tile of
 * vectors.
 *
 * Compile time: VECTOR_WIDTH, which is even; ITEM_T, the unsigned type that holds a value; CONVERTS, with
 *               which astype.cl comes first, and one program serves every pair of types. */

#include "common/layout.cl"
#if CONVERTS
#include "portable/prologue/astype.cl"
#endif

typedef VECTOR(ITEM_T, VECTOR_WIDTH) item_vec;
typedef VECTOR(long, VECTOR_WIDTH) longs;
typedef VECTOR(int, VECTOR_WIDTH) ints;
#define to_items CONVERT(ITEM_T, VECTOR_WIDTH)
#define to_offsets CONVERT(long, VECTOR_WIDTH)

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
#define LANES VLOAD(VECTOR_WIDTH)(0, lane_numbers)

/* Values that come in pairs, the second of which lies `odd` after the first. */
INLINE item_vec read_pairs(global const char *src, const cast_params p, long first, long odd,
                           long pair_stride)
{
    ITEM_T items[VECTOR_WIDTH];
#define READ_AS(type)                                                                                        \
    if (SRC_BYTES == sizeof(type)) {                                                                         \
        global const type *values = (global const type *)src + first;                                        \
        if (odd == 1 && pair_stride == 2) return to_items(READ(type, VECTOR_WIDTH, values));                 \
        UNROLLED                                                                                             \
        for (int i = 0; i < VECTOR_WIDTH; i += 2, values += pair_stride)                                     \
            items[i] = values[0], items[i + 1] = values[odd];                                                \
    }
    FOR_EACH_SIZE(READ_AS)
    return VLOAD(VECTOR_WIDTH)(0, items);
}

INLINE item_vec gather(global const char *src, const cast_params p, longs offsets)
{
    long places[VECTOR_WIDTH];
    ITEM_T items[VECTOR_WIDTH];
    VSTORE(VECTOR_WIDTH)(offsets, 0, places);
#define GATHER_AS(type)                                                                                      \
    if (SRC_BYTES == sizeof(type))                                                                           \
        for (int i = 0; i < VECTOR_WIDTH; i++) items[i] = ((global const type *)src)[places[i]];
    FOR_EACH_SIZE(GATHER_AS)
    return VLOAD(VECTOR_WIDTH)(0, items);
}

INLINE bool is_plain(const matrix_layout layout)
{
    return layout.width == 1 && layout.depth == 1 && layout.group == 1;
}

INLINE longs offsets_in(const matrix_layout layout, ints mns, ints ks)
{
    if (is_plain(layout)) return to_offsets(mns) * layout.strip_stride + to_offsets(ks) * layout.block_stride;
    int mn[VECTOR_WIDTH], k[VECTOR_WIDTH];
    long offsets[VECTOR_WIDTH];
    VSTORE(VECTOR_WIDTH)(mns, 0, mn);
    VSTORE(VECTOR_WIDTH)(ks, 0, k);
    NOT_UNROLLED
    for (int i = 0; i < VECTOR_WIDTH; i++) offsets[i] = layout_offset(layout, mn[i], k[i]);
    return VLOAD(VECTOR_WIDTH)(0, offsets);
}

#define SPLITS_MN ((p.parts & PARTS_ALONG_MN) != 0)
#define SPLITS_K ((p.parts & PARTS_ALONG_K) != 0)

/* For a plain src that has VECTOR_WIDTH values from (mn, k) on. */
INLINE item_vec read_whole_vector(global const char *src, const cast_params p, int mn, int k, ints *exists)
{
    const int part = (mn & SPLITS_MN) ^ (k & SPLITS_K);
    const bool goes_over_parts = p.vectors_along_k ? SPLITS_K : SPLITS_MN;
    const long element =
        ((p.first_mn + mn) >> SPLITS_MN) * p.src.strip_stride + (k >> SPLITS_K) * p.src.block_stride;
    const long step = (p.vectors_along_k ? p.src.block_stride : p.src.strip_stride) << p.src_is_complex;
    const item_vec vec =
        read_pairs(src, p, (element << p.src_is_complex) + (goes_over_parts ? 0 : part & p.src_is_complex),
                   goes_over_parts ? p.src_is_complex : step, goes_over_parts ? step : 2 * step);
    *exists = p.src_is_complex ? (ints)-1 : ((LANES & (int)goes_over_parts) ^ part) - 1;
    if (!goes_over_parts || !part) return vec;
    item_vec swapped;
    swapped.even = vec.odd, swapped.odd = vec.even;
    return swapped;
}

/* The vector that starts at (mn, k). `exists` is -1 for the values that src has. */
INLINE item_vec read_vector(global const char *src, const cast_params p, int mn, int k, ints *exists)
{
    const bool is_inside = p.vectors_along_k ? mn < p.size_mn && k + VECTOR_WIDTH <= p.size_k
                                             : k < p.size_k && mn + VECTOR_WIDTH <= p.size_mn;
    if (is_inside && is_plain(p.src) && p.vector_width % 2 == 0 && !p.second_value_at)
        return read_whole_vector(src, p, mn, k, exists);
    const ints mns = mn + (p.vectors_along_k ? (ints)0 : LANES),
               ks = k + (p.vectors_along_k ? LANES : (ints)0);
    const ints parts = (mns & SPLITS_MN) ^ (ks & SPLITS_K);
    *exists = mns < p.size_mn && ks < p.size_k && parts <= p.src_is_complex;
    const longs elements =
        offsets_in(p.src, ((p.first_mn + mns) >> SPLITS_MN) & *exists, (ks >> SPLITS_K) & *exists);
    const longs offsets = (elements << p.src_is_complex) + to_offsets(parts & *exists);
    const item_vec vec = gather(src, p, offsets);
#if CONVERTS
    if (p.second_value_at) {
        const item_vec second = gather(src, p, offsets + p.second_value_at);
        if (p.src_is_complex) return vec | second;
        /* The first of a pair keeps bits that TF32 ignores. */
        const item_vec high = vec & (ITEM_T)(-2 * TF32_HALF_UNIT);
        return BITS_OF(isfinite(FLOATS_OF(vec)) ? FLOATS_OF(high) + FLOATS_OF(second) : FLOATS_OF(vec));
    }
#endif
    return vec;
}

/* Where both mn and K are split, the element re + im i is the matrix [re, im; -im, re], whose rows go along
 * K. This is the sign bit of each -im. */
INLINE item_vec signs_of_vector(const cast_params p, int mn, int k)
{
    const ints is_negated = p.vectors_along_k ? (k + LANES) & ~mn : k & ~(mn + LANES);
    return to_items(is_negated & 1) << (ITEM_T)(8 * DST_BYTES - 1);
}

INLINE void write_vector(global char *dst, const cast_params p, long offset, int count, item_vec vec)
{
    dst += offset * DST_BYTES;
    if (p.dst_vector_stride == 1 && count == VECTOR_WIDTH &&
        (!ALIGNED_ACCESS || IS_ALIGNED(dst, VECTOR_WIDTH * DST_BYTES))) {
#define WRITE_AS(type)                                                                                       \
    if (DST_BYTES == sizeof(type))                                                                           \
        WRITE_ALIGNED(type, VECTOR_WIDTH, CONVERT(type, VECTOR_WIDTH)(vec), (global type *)dst);
        FOR_EACH_SIZE(WRITE_AS)
        return;
    }
    ITEM_T items[VECTOR_WIDTH];
    VSTORE(VECTOR_WIDTH)(vec, 0, items);
#define SCATTER_AS(type)                                                                                     \
    if (DST_BYTES == sizeof(type))                                                                           \
        for (int i = 0; i < VECTOR_WIDTH; i++)                                                               \
            if (i < count) ((global type *)dst)[i * p.dst_vector_stride] = items[i];
    FOR_EACH_SIZE(SCATTER_AS)
}

/* Most layouts have sides that are powers of two. Told so, the compiler makes shifts of the divisions. */
INLINE long find_in_dst(matrix_layout layout, int mn, int k)
{
    if (layout.group > 1 || popcount(layout.width * layout.depth) > 1) return layout_offset(layout, mn, k);
    layout.width = 1 << (31 - clz(layout.width)), layout.depth = 1 << (31 - clz(layout.depth)),
    layout.group = 1;
    return layout_offset(layout, mn, k);
}

KERNEL cast(global const char *restrict src_buffer, global char *restrict dst_buffer,
            global const char *constants_buffer, const cast_params p)
{
    const uint group = GROUP_INDEX, tiles = p.tiles_along * p.tiles_across, tile = group % tiles;
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / tiles);
    global const char *src =
        src_buffer + p.at[PACK_SRC] + offsets.of[PACK_SRC] * (SRC_BYTES << p.src_is_complex);
    global char *dst = dst_buffer + p.at[PACK_DST] + offsets.of[PACK_DST] * DST_BYTES;
    const int first_vector = tile % p.tiles_along << p.tile_vectors_log2,
              first_across = tile / p.tiles_along * p.tile_across;

    NOT_UNROLLED
    for (int i = get_local_id(0); i < p.tile_across << p.tile_vectors_log2; i += GROUP_SIZE) {
        const int along = (first_vector + (i & ((1 << p.tile_vectors_log2) - 1))) * p.vector_width;
        const int across = first_across + (i >> p.tile_vectors_log2);
        if (along >= p.padded_along || across >= p.padded_across) continue;
        const int mn = p.vectors_along_k ? across : along, k = p.vectors_along_k ? along : across;
        ints exists;
        item_vec bits = read_vector(src, p, mn, k, &exists);
#if CONVERTS
        bits = astype(bits, p);
#endif
        bits &= to_items(exists);
        if (p.parts == (PARTS_ALONG_MN | PARTS_ALONG_K)) bits ^= signs_of_vector(p, mn, k);
        write_vector(dst, p, find_in_dst(p.dst, mn, k), min(p.vector_width, p.padded_along - along), bits);
    }
}
