/* Dequantizes packed weights, times `boost`, into a row-major matrix that is padded as they are. A work-item
 * takes COLUMNS adjacent columns of one row of words.
 *
 * Compile time: WEIGHT_BITS, DST_T, DST_IS_HALF, COLUMNS (a multiple of 8); WORDS_SHARE_BLOCKS, where a word
 *               lies in one block, and each column has its own records. */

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
    UNROLLED
    for (int i = 0; i < 8; i++) {
        const uint across = (uint)min(column + i, p.n - 1) / layout.block_n;
        each_scale[i] = *(global const float *)(weights + scale_offset(layout, down, across));
        each_zero[i] = *(global const ZERO_T *)(weights + zero_offset(layout, down, across));
    }
    *scales = vload8(0, each_scale), *zeros = vload8(0, each_zero);
#endif
}

KERNEL expand_weights(WEIGHTS_ARGUMENTS)
{
    const ulong item = (ulong)get_group_id(0) * GROUP_SIZE + get_local_id(0), row = item / p.items_across;
    if (row >= p.layout.words_down) return;
    const int first = item % p.items_across * COLUMNS, k = row * WORD_TERMS;
    global const char *weights = src_buffer + p.at[QUANT_SRC];
    global DST_T *dst = (global DST_T *)(dst_buffer + p.at[QUANT_DST]);

    for (int column = first; column < first + COLUMNS; column += 8) {
        const uint8 words =
            READ_ALIGNED(uint, 8, (global const uint *)weights + word_offset(p.layout, row, column));
        float8 scales, zeros;
        for (int t = 0; t < WORD_TERMS; t++) {
            if (t == 0 || !WORDS_SHARE_BLOCKS) read_blocks(weights, p, k + t, column, &scales, &zeros);
            const float8 x =
                (convert_float8(as_int8(words >> term_shift(t) & TERM_MASK)) - zeros) * scales * p.boost;
            global DST_T *place = dst + (k + t) * p.strides[QUANT_DST][0] + column;
#if DST_IS_HALF
            WRITE_ALIGNED(DST_T, 8, to_half_8(x), place);
#else
            WRITE_ALIGNED(DST_T, 8, x, place);
#endif
        }
    }
}
