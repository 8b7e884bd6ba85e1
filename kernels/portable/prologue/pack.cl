/* Copies matrices from any layout to any other, padding with zeros. A work-group takes a tile of TILE_MN x
 * TILE_K elements, in vectors of VECTOR_WIDTH elements that are adjacent in dst.
 *
 *    B (K=3, N=6)         as panels of 4 columns, in memory order ('.' is zero)
 *    a b c d | e f
 *    g h i j | k l        panel 0:  a b c d   g h i j   m n o p
 *    m n o p | q r        panel 1:  e f . .   k l . .   q r . .
 *
 * Compile time: SRC_T and DST_T, which differ only under CONVERTS, by way of REAL_T; SRC_HAS_TF32_PAIRS,
 *               DST_HAS_TF32_PAIRS; VECTOR_WIDTH and VECTOR_ALONG_K; MN_FIRST, where neighbouring work-items
 *               take neighbouring mn; INTERLEAVED_K, above 1 where dst keeps that many 8-bit elements along K
 *               together. With VECTOR_WIDTH > 1, src is plain, and DST_WIDTH, DST_DEPTH and DST_FLAGS repeat
 *               dst's layout as constants, which turns its divisions into shifts. Only WIDENS_TO_HALF, from
 *               a minifloat under PTX, has vectors and two dtypes, and then SRC_IS_SWIZZLED may hold. */

#include "common/layout.cl"

#define VECTORS_ACROSS (TILE_MN / (VECTOR_ALONG_K ? 1 : VECTOR_WIDTH))
#define VECTORS_DOWN (TILE_K / (VECTOR_ALONG_K ? VECTOR_WIDTH : INTERLEAVED_K))

/* The neighbouring work-items that take neighbouring mn. Where a GPU transposes, they read just one sector of
 * 32 bytes, so that a warp also writes whole ones. */
#define ABREAST (!MN_FIRST ? 1 : VECTOR_ALONG_K && GROUP_SIZE > 1 ? 32 / (int)sizeof(SRC_T) : VECTORS_ACROSS)

typedef VECTOR(SRC_T, VECTOR_WIDTH) src_vec;
typedef VECTOR(DST_T, VECTOR_WIDTH) dst_vec;

#if VECTOR_WIDTH > 1
DEFINE_GATHER(gather_src, SRC_T, VECTOR_WIDTH)

INLINE src_vec read_vector(global const SRC_T *src, const pack_params p, int mn, int k)
{
#if SRC_IS_SWIZZLED
    /* Tiles of bytes are padded at least as far as dst is. */
    matrix_layout tiles = p.src;
    tiles.width = 64, tiles.depth = 128, tiles.group = 1, tiles.flags = LAYOUT_SWIZZLED;
    return READ_ALIGNED(SRC_T, VECTOR_WIDTH, src + layout_offset(tiles, mn, k));
#endif
    src += mn * p.src.mn_stride + k * p.src.k_stride;
    if (VECTOR_ALONG_K) return gather_src(src, p.src.k_stride, mn < p.size_mn ? p.size_k - k : 0);
    return gather_src(src, p.src.mn_stride, k < p.size_k ? p.size_mn - mn : 0);
}
#else
INLINE src_vec read_vector(global const SRC_T *src, const pack_params p, int mn, int k)
{
    if (mn >= p.size_mn || k >= p.size_k) return (src_vec)0;
    src += layout_offset(p.src, mn, k);
#if SRC_HAS_TF32_PAIRS
    return isfinite(src[0]) ? as_float(as_uint(src[0]) & -2 * TF32_HALF_UNIT) + src[p.src.width * p.src.depth]
                            : src[0];
#else
    return src[0];
#endif
}
#endif

INLINE dst_vec convert_vector(src_vec x)
{
#if !CONVERTS
    return x;
#elif WIDENS_TO_HALF
    const uint2 codes = as_uint2(x), even = (uint2)(HALVES(SRC_T, codes.x), HALVES(SRC_T, codes.y)),
                odd = (uint2)(HALVES(SRC_T, codes.x >> 8), HALVES(SRC_T, codes.y >> 8));
    return as_ushort8((uint4)((even & 0xFFFF) | odd << 16, even >> 16 | (odd & 0xFFFF0000)).xzyw);
#else
    return NARROW(DST_T, VECTOR_WIDTH, WIDEN(SRC_T, REAL_T, VECTOR_WIDTH, x));
#endif
}

INLINE void write_piece(global DST_T *dst, dst_vec x)
{
#if VECTOR_WIDTH > 1
    WRITE_ALIGNED(DST_T, VECTOR_WIDTH, x, dst);
#else
    *dst = x;
#endif
}

INLINE void write_vector(global DST_T *dst, const matrix_layout layout, dst_vec x)
{
#if DST_HAS_TF32_PAIRS
    /* The nearest TF32 value, or x itself where that is not finite, and the exact remainder. */
    const dst_vec nudged = AS(float, VECTOR_WIDTH)(AS(uint, VECTOR_WIDTH)(x) + TF32_HALF_UNIT);
    const dst_vec high = isfinite(x) && isfinite(nudged) ? nudged : x;
    const dst_vec truncated = AS(float, VECTOR_WIDTH)(AS(uint, VECTOR_WIDTH)(high) & -2 * TF32_HALF_UNIT);
    write_piece(dst, high);
    write_piece(dst + layout.width * layout.depth, isfinite(x) ? x - truncated : (dst_vec)0);
#else
    write_piece(dst, x);
#endif
}

#if INTERLEAVED_K > 1
#if INTERLEAVED_K == 2
#define WORD_T ushort
#else
#define WORD_T uint
#endif

INLINE void copy_vector(global DST_T *dst, const matrix_layout layout, global const SRC_T *src,
                        const pack_params p, int mn, int k)
{
    VECTOR(WORD_T, VECTOR_WIDTH) words = 0;
    UNROLLED
    for (int t = 0; t < INTERLEAVED_K; t++)
        words |= CONVERT(WORD_T, VECTOR_WIDTH)(read_vector(src, p, mn, k + t)) << (WORD_T)(8 * t);
    WRITE_ALIGNED(WORD_T, VECTOR_WIDTH, words, (global WORD_T *)dst);
}
#else
INLINE void copy_vector(global DST_T *dst, const matrix_layout layout, global const SRC_T *src,
                        const pack_params p, int mn, int k)
{
    write_vector(dst, layout, convert_vector(read_vector(src, p, mn, k)));
}
#endif

KERNEL pack(global const char *restrict src_buffer, global char *restrict dst_buffer,
            global const char *constants_buffer, const pack_params p)
{
    const uint group = GROUP_INDEX, tiles = p.tiles_mn * p.tiles_k, tile = group % tiles;
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / tiles);
    global const SRC_T *src = (global const SRC_T *)(src_buffer + p.at[PACK_SRC]) + offsets.of[PACK_SRC];
    global DST_T *dst = (global DST_T *)(dst_buffer + p.at[PACK_DST]) + offsets.of[PACK_DST];
    const int first_mn = (MN_FIRST ? tile % p.tiles_mn : tile / p.tiles_k) * TILE_MN;
    const int first_k = (MN_FIRST ? tile / p.tiles_mn : tile % p.tiles_k) * TILE_K;
    matrix_layout layout = p.dst;
#if VECTOR_WIDTH > 1
    layout.width = DST_WIDTH, layout.depth = DST_DEPTH, layout.group = 1, layout.flags = DST_FLAGS;
#endif

    await_previous_kernel();
    for (uint i = get_local_id(0); i < VECTORS_ACROSS * VECTORS_DOWN; i += GROUP_SIZE) {
        const int across = i % ABREAST + i / (ABREAST * VECTORS_DOWN) * ABREAST,
                  down = i / ABREAST % VECTORS_DOWN;
        const int mn = first_mn + across * (TILE_MN / VECTORS_ACROSS);
        const int k = first_k + down * (TILE_K / VECTORS_DOWN);
        if (mn < p.padded_mn && k < p.padded_k)
            copy_vector(dst + layout_offset(layout, mn, k), layout, src, p, mn, k);
    }
}
