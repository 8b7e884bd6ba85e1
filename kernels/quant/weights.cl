/* Quantized weights, which lie alike on every device.
 *
 * A *word* is 32 bits that hold WORD_TERMS consecutive terms of one column, each raised to be unsigned. Even
 * terms fill its low half and odd terms its high half. A panel is the words of WEIGHT_PANEL columns, row by
 * row, down the whole of K. The panels are followed by *records*: for each panel, and in it for each block
 * along K, WEIGHT_PANEL float scales and then as many raised zero points. All padding is zero.
 *
 * Compile time: WEIGHT_BITS (4, 8 or 16). */

#if WEIGHT_BITS == 4
#define WORD_TERMS 8
#define ZERO_T uchar
#elif WEIGHT_BITS == 8
#define WORD_TERMS 4
#define ZERO_T uchar
#else
#define WORD_TERMS 2
#define ZERO_T ushort
#endif
#define RECORD_BYTES (WEIGHT_PANEL * (sizeof(float) + sizeof(ZERO_T)))
#define TERM_MASK ((1u << WEIGHT_BITS) - 1)

INLINE int term_shift(int term) { return term % 2 * 16 + term / 2 * WEIGHT_BITS; }

INLINE long word_offset(const weights_layout layout, uint word, uint column)
{
    return (column / WEIGHT_PANEL * layout.words_down + word) * WEIGHT_PANEL + column % WEIGHT_PANEL;
}

/* These three take a block's place among the blocks, and give bytes. */
INLINE long record_offset(const weights_layout layout, uint down, uint across)
{
    const long record = across / WEIGHT_PANEL * layout.blocks_down + down;
    return layout.records_at + record * RECORD_BYTES;
}
INLINE long scale_offset(const weights_layout layout, uint down, uint across)
{
    return record_offset(layout, down, across) + across % WEIGHT_PANEL * sizeof(float);
}
INLINE long zero_offset(const weights_layout layout, uint down, uint across)
{
    return record_offset(layout, down, across) + WEIGHT_PANEL * sizeof(float) +
           across % WEIGHT_PANEL * sizeof(ZERO_T);
}

#define WEIGHTS_ARGUMENTS                                                                                    \
    global const char *restrict src_buffer, global const char *restrict scales_buffer,                       \
        global const char *restrict zeros_buffer, global char *restrict dst_buffer, const weights_params p
