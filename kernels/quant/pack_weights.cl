/* Packs values, scales and zero points as weights.cl describes. A work-item takes COLUMNS adjacent columns
 * of one row of words, or of one row of records; the rows of records follow those of words.
 *
 * Compile time: WEIGHT_BITS, VALUE_T, COLUMNS. */

INLINE uint raised(VALUE_T value)
{
    const int least = (VALUE_T)-1 < 0 ? -(1 << (WEIGHT_BITS - 1)) : 0;
    return clamp(value - least, 0, (int)TERM_MASK);
}

INLINE uint make_word(global const VALUE_T *values, const weights_params p, int row, int column)
{
    uint word = 0;
    for (int t = 0, k = row * WORD_TERMS; t < WORD_TERMS && k < p.k && column < p.n; t++, k++)
        word |= raised(values[k * p.strides[QUANT_SRC][0] + column * p.strides[QUANT_SRC][1]])
                << term_shift(t);
    return word;
}

KERNEL pack_weights(WEIGHTS_ARGUMENTS)
{
    const ulong item = (ulong)get_group_id(0) * GROUP_SIZE + get_local_id(0), row = item / p.items_across;
    const int first = item % p.items_across * COLUMNS;
    global const VALUE_T *values = (global const VALUE_T *)(src_buffer + p.at[QUANT_SRC]);
    global const float *scales = (global const float *)(scales_buffer + p.at[QUANT_SCALES]);
    global const VALUE_T *zeros = (global const VALUE_T *)(zeros_buffer + p.at[QUANT_ZEROS]);
    global char *dst = dst_buffer + p.at[QUANT_DST];
    const long down = row - p.layout.words_down;

    for (int column = first; column < first + COLUMNS; column++) {
        if (down < 0) {
            ((global uint *)dst)[word_offset(p.layout, row, column)] = make_word(values, p, row, column);
        } else if (down < p.layout.blocks_down && column < p.layout.padded_blocks_across) {
            /* The given blocks may be wider than the stored ones. */
            const long first_column = (long)column * p.layout.block_n,
                       across = first_column / p.given_block_n;
            const bool exists = first_column < p.n;
            *(global float *)(dst + scale_offset(p.layout, down, column)) =
                exists ? scales[down * p.strides[QUANT_SCALES][0] + across * p.strides[QUANT_SCALES][1]] : 0;
            *(global ZERO_T *)(dst + zero_offset(p.layout, down, column)) =
                exists ? raised(zeros[down * p.strides[QUANT_ZEROS][0] + across * p.strides[QUANT_ZEROS][1]])
                       : 0;
        }
    }
}
