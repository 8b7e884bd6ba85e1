/* Dequantizes packed weights, times `boost`, into a matrix that is padded as they are: row-major or, with
 * TO_TILES, in tensor-core tiles. A work-item takes COLUMNS adjacent columns of one row of words.
 *
 * Compile time: WEIGHT_BITS, DST_T, DST_IS_HALF, COLUMNS (a multiple of 8), TO_TILES;
 *               WORDS_SHARE_BLOCKS, where a word lies in one block, and each column has its own records. */

INLINE void read_blocks(global const char *weights, const weights_params p, int k, int column, float8 *scales,
                        float8 *zeros)
{
    const weights_layout layout = p.layout;
    const uint down = (uint)min(k, p.k - 1) / layout.block_k;
#if WORDS_SHARE_BLOCKS
    *scales = READ_ALIGNED(float, 8, (global const float *)(weights + scale_offset(layout, down, column)));
    *zeros = convert_float8(
        READ_ALIGNED(ZERO_T, 8, (global const ZERO_T *)(weights + zero_offset(layout, down, column))));
#else
    float each_scale[8], each_zero[8];
    for (int i = 0; i < 8; i++) {
        const uint across = (uint)min(column + i, p.n - 1) / layout.block_n;
        each_scale[i] = *(global const float *)(weights + scale_offset(layout, down, across));
        each_zero[i] = *(global const ZERO_T *)(weights + zero_offset(layout, down, across));
    }
    *scales = vload8(0, each_scale), *zeros = vload8(0, each_zero);
#endif
}

INLINE void write_terms(global DST_T *dst, const weights_params p, int k, int column,
                        const float8 terms[WORD_TERMS])
{
#if TO_TILES
    const matrix_layout tiles = {.strip_stride = p.layout.words_down * WORD_TERMS * 64,
                                 .line_stride = 64,
                                 .block_stride = 64 * 64,
                                 .depth_stride = 1,
                                 .width = 64,
                                 .depth = 64,
                                 .group = 1,
                                 .flags = LAYOUT_SWIZZLED};
    UNROLLED
    for (int i = 0; i < 8; i++) {
        float line[WORD_TERMS];
        UNROLLED
        for (int t = 0; t < WORD_TERMS; t++) line[t] = ((const float *)terms)[8 * t + i];
        WRITE_ALIGNED(DST_T, WORD_TERMS, JOIN(to_half_, WORD_TERMS)(VLOAD(WORD_TERMS)(0, line)),
                      dst + layout_offset(tiles, column + i, k));
    }
#else
    UNROLLED
    for (int t = 0; t < WORD_TERMS; t++) {
        WRITE_ALIGNED(DST_T, 8, NARROW(DST_T, 8, terms[t]), dst + (k + t) * p.strides[QUANT_DST][0] + column);
    }
#endif
}

/* Neighbouring work-items fill a line of a tile, or else a row. */
#define ROWS_TOGETHER (TO_TILES ? 64 / WORD_TERMS : 1)

KERNEL expand_weights(WEIGHTS_ARGUMENTS)
{
    const ulong item = (ulong)get_group_id(0) * GROUP_SIZE + get_local_id(0);
    const ulong row = item / ROWS_TOGETHER / p.items_across * ROWS_TOGETHER + item % ROWS_TOGETHER;
    if (row >= p.layout.words_down) return;
    const int first = item / ROWS_TOGETHER % p.items_across * COLUMNS, k = row * WORD_TERMS;
    global const char *weights = src_buffer + p.at[QUANT_SRC];

    for (int column = first; column < first + COLUMNS; column += 8) {
        const uint8 words =
            READ_ALIGNED(uint, 8, (global const uint *)weights + word_offset(p.layout, row, column));
        float8 scales, zeros, terms[WORD_TERMS];
        UNROLLED
        for (int t = 0; t < WORD_TERMS; t++) {
            if (t == 0 || !WORDS_SHARE_BLOCKS) read_blocks(weights, p, k + t, column, &scales, &zeros);
            terms[t] =
                (convert_float8(as_int8(words >> term_shift(t) & TERM_MASK)) - zeros) * scales * p.boost;
            if (k + t >= p.k) terms[t] = 0;
        }
        write_terms((global DST_T *)(dst_buffer + p.at[QUANT_DST]), p, k, column, terms);
    }
}
