/* Packs codes and their scales as weights.cl describes. A work-item takes COLUMNS adjacent columns of one
 * row: of the low plane, then of the high plane, then of the group scales.
 *
 * Compile time: those of weights.cl; COLUMNS. */

#include "operand/weights.cl"
#include "portable/prologue/quant_arguments.cl"

#define GIVEN(array, buffer, row, column)                                                                    \
    (array)[(row)*p.strides[buffer].down + (column)*p.strides[buffer].across]

INLINE uint biased(VALUE_T value) { return clamp(value - LEAST_VALUE, 0, (1 << (LOW_BITS + HIGH_BITS)) - 1); }

/* The bits from `first_bit` on of the codes in all the rows of words that share a stored word. */
INLINE uint plane_word(global const VALUE_T *values, const weights_params p, int plane_bits, int first_bit,
                       int first_row, int column)
{
    uint stored = 0;
    for (int r = 0, k = first_row * PACK_FACTOR; r < rows_sharing(plane_bits) && column < p.n; r++) {
        uint word = 0;
        for (int t = 0; t < PACK_FACTOR && k < p.k; t++, k++)
            word |= biased(GIVEN(values, QUANT_SRC, k, column)) << code_shift(t);
        stored |= (word >> first_bit & plane_mask(plane_bits)) << r * plane_bits;
    }
    return stored;
}

KERNEL pack_weights(QUANT_ARGUMENTS, const weights_params p)
{
    const long item = ITEM_INDEX, low_rows = p.layout.words_down * LOW_BITS / CODE_BITS;
    const long row = item / p.items_across,
               down = row - low_rows - p.layout.words_down * HIGH_BITS / CODE_BITS;
    const int first = item % p.items_across * COLUMNS;

    for (int column = first; column < first + COLUMNS; column++) {
        if (down < 0) {
            const bool is_low = row < low_rows;
            const int plane_bits = is_low ? LOW_BITS : HIGH_BITS;
            const int first_row = (is_low ? row : row - low_rows) * rows_sharing(plane_bits);
            const word_cursor at = find_words(DST(char), p.layout, first_row, column);
            *(global uint *)(is_low ? at.low : at.high) =
                plane_word(SRC(VALUE_T), p, plane_bits, is_low ? 0 : LOW_BITS, first_row, column);
        } else if (down < p.layout.blocks_down && column < p.layout.padded_blocks_across) {
            /* The given groups may be wider than the stored ones. */
            const long first_column = (long)column * p.layout.block_n,
                       across = first_column / p.given_block_n;
            const bool exists = first_column < p.n;
            write_scales(
                find_scales(DST(char), p.layout, down, column),
                !exists              ? 0
                : p.codec.has_scales ? GIVEN(SCALES(GROUP_SCALE_T), QUANT_SCALES, down, across)
                                     : (GROUP_SCALE_T)p.codec.scale,
                STORES_OFFSETS && exists ? GIVEN(OFFSETS(GROUP_SCALE_T), QUANT_OFFSETS, down, across) : 0,
                STORES_ZEROS && exists ? biased(GIVEN(ZEROS(VALUE_T), QUANT_ZEROS, down, across)) : 0);
        }
    }
}

/* A work-item takes one column of one row of them. */
KERNEL pack_super_scales(QUANT_ARGUMENTS, const weights_params p)
{
    const long down = ITEM_INDEX / p.items_across, column = ITEM_INDEX % p.items_across;
    if (down >= p.layout.super_blocks_down) return;
    const long first_column = min(column * SUPER_ACROSS, (long)p.n) * p.layout.block_n,
               across = first_column / p.given_block_n;
    const bool exists = first_column < p.n;
    write_super_scales(find_super_scales(DST(char), p.layout, down, column),
                       exists ? GIVEN(SCALES(SCALE_T), QUANT_SCALES, down, across) : 0,
                       STORES_OFFSETS && exists ? GIVEN(OFFSETS(SCALE_T), QUANT_OFFSETS, down, across) : 0);
}
