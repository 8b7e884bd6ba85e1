/* Copies matrices from any layout to any other, padding with zeros. A work-group takes a patch of
 * PATCH_LINES x PATCH_DEPTH elements, in runs of RUN elements that are adjacent in dst.
 *
 *    B (K=3, N=6)         as panels of 4 columns, in memory order ('.' is zero)
 *    a b c d | e f
 *    g h i j | k l        panel 0:  a b c d   g h i j   m n o p
 *    m n o p | q r        panel 1:  e f . .   k l . .   q r . .
 *
 * Compile time: SRC_T and DST_T, which differ only under CONVERTS, by way of REAL_T;
 *               SRC_HAS_PAIRS, DST_HAS_PAIRS;
 *               RUN and RUN_ALONG_K; LINES_FIRST, where neighbouring work-items take neighbouring lines.
 *               RUN_TERMS, above 1 where dst keeps that many 8-bit terms of each line together.
 *               With RUN > 1, src is plain, and DST_WIDTH, DST_DEPTH and DST_FLAGS repeat dst's layout as
 *               constants, which turns its divisions into shifts. */

#define RUNS_ACROSS (PATCH_LINES / (RUN_ALONG_K ? 1 : RUN))
#define RUNS_DOWN (PATCH_DEPTH / (RUN_ALONG_K ? RUN : RUN_TERMS))

typedef VECTOR(SRC_T, RUN) src_run;
typedef VECTOR(DST_T, RUN) dst_run;

#if RUN > 1
DEFINE_GATHER(gather_src, SRC_T, RUN)

INLINE src_run read_run(global const SRC_T *src, const pack_params p, int line, int k)
{
    src += line * p.src.line_stride + k * p.src.depth_stride;
    if (RUN_ALONG_K) return gather_src(src, p.src.depth_stride, line < p.lines ? p.depth - k : 0);
    return gather_src(src, p.src.line_stride, k < p.depth ? p.lines - line : 0);
}
#else
INLINE src_run read_run(global const SRC_T *src, const pack_params p, int line, int k)
{
    if (line >= p.lines || k >= p.depth) return (src_run)0;
    src += layout_offset(p.src, line, k);
#if SRC_HAS_PAIRS
    return isfinite(src[0]) ? as_float(as_uint(src[0]) & -2 * TF32_HALF_UNIT) + src[p.src.width * p.src.depth]
                            : src[0];
#else
    return src[0];
#endif
}
#endif

INLINE dst_run convert_run(src_run x)
{
#if !CONVERTS
    return x;
#else
    return NARROW(DST_T, RUN, WIDEN(SRC_T, REAL_T, RUN, x));
#endif
}

INLINE void write_piece(global DST_T *dst, dst_run x)
{
#if RUN > 1
    WRITE_ALIGNED(DST_T, RUN, x, dst);
#else
    *dst = x;
#endif
}

INLINE void write_run(global DST_T *dst, const matrix_layout layout, dst_run x)
{
#if DST_HAS_PAIRS
    /* The nearest TF32 value, or x itself where that is not finite, and the exact remainder. */
    const dst_run nudged = AS(float, RUN)(AS(uint, RUN)(x) + TF32_HALF_UNIT);
    const dst_run high = isfinite(x) && isfinite(nudged) ? nudged : x;
    const dst_run truncated = AS(float, RUN)(AS(uint, RUN)(high) & -2 * TF32_HALF_UNIT);
    write_piece(dst, high);
    write_piece(dst + layout.width * layout.depth, isfinite(x) ? x - truncated : (dst_run)0);
#else
    write_piece(dst, x);
#endif
}

#if RUN_TERMS > 1
#if RUN_TERMS == 2
#define WORD_T ushort
#else
#define WORD_T uint
#endif

INLINE void copy_run(global DST_T *dst, const matrix_layout layout, global const SRC_T *src,
                     const pack_params p, int line, int k)
{
    VECTOR(WORD_T, RUN) words = 0;
    UNROLLED
    for (int t = 0; t < RUN_TERMS; t++)
        words |= CONVERT(WORD_T, RUN)(read_run(src, p, line, k + t)) << (WORD_T)(8 * t);
    WRITE_ALIGNED(WORD_T, RUN, words, (global WORD_T *)dst);
}
#else
INLINE void copy_run(global DST_T *dst, const matrix_layout layout, global const SRC_T *src,
                     const pack_params p, int line, int k)
{
    write_run(dst, layout, convert_run(read_run(src, p, line, k)));
}
#endif

KERNEL pack(global const char *restrict src_buffer, global char *restrict dst_buffer,
            global const char *constants_buffer, const pack_params p)
{
    const uint group = GROUP_INDEX, patches = p.patches_lines * p.patches_depth, patch = group % patches;
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / patches);
    global const SRC_T *src = (global const SRC_T *)(src_buffer + p.at[PACK_SRC]) + offsets.of[PACK_SRC];
    global DST_T *dst = (global DST_T *)(dst_buffer + p.at[PACK_DST]) + offsets.of[PACK_DST];
    const int first_line = (LINES_FIRST ? patch % p.patches_lines : patch / p.patches_depth) * PATCH_LINES;
    const int first_k = (LINES_FIRST ? patch / p.patches_lines : patch % p.patches_depth) * PATCH_DEPTH;
    matrix_layout layout = p.dst;
#if RUN > 1
    layout.width = DST_WIDTH, layout.depth = DST_DEPTH, layout.group = 1, layout.flags = DST_FLAGS;
#endif

    for (uint i = get_local_id(0); i < RUNS_ACROSS * RUNS_DOWN; i += GROUP_SIZE) {
        const int across = LINES_FIRST ? i % RUNS_ACROSS : i / RUNS_DOWN;
        const int down = LINES_FIRST ? i / RUNS_ACROSS : i % RUNS_DOWN;
        const int line = first_line + across * (PATCH_LINES / RUNS_ACROSS);
        const int k = first_k + down * (PATCH_DEPTH / RUNS_DOWN);
        if (line < p.padded_lines && k < p.padded_depth)
            copy_run(dst + layout_offset(layout, line, k), layout, src, p, line, k);
    }
}
