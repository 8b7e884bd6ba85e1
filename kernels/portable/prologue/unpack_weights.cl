/* Undoes pack_weights.cl for one of a tensor's arrays, and for all of its columns or for listed ones. dst has
 * an element for each item. A work-item takes COLUMNS adjacent columns of one of its rows.
 *
 * Compile time: COLUMNS; AS_BYTES, for the codes of W8A8; otherwise those of weights.cl, with one lane. */

#include "common/layout.cl"
#include "portable/prologue/quant_arguments.cl"
#if !AS_BYTES
#include "operand/weights.cl"

INLINE void unpack_item(global char *dst, long at, global const char *weights, const unpack_params p, int k,
                        int column)
{
    if (p.array == WEIGHTS_CODES) {
        ((global VALUE_T *)dst)[at] =
            value_in(read_words(weights, p.layout, k / PACK_FACTOR, column), k % PACK_FACTOR);
        return;
    }
    const stored_scales stored =
        load_scales(find_scales(weights, p.layout, k / p.layout.block_k, column / p.layout.block_n), 0);
    const bool is_offset = p.array == WEIGHTS_OFFSETS || p.array == WEIGHTS_SUPER_OFFSETS;
    if (p.array == WEIGHTS_ZERO_POINTS) ((global VALUE_T *)dst)[at] = stored.zeros + LEAST_VALUE;
#if HAS_SUPER_SCALES
    else if (p.array >= WEIGHTS_SUPER_SCALES)
        ((global SCALE_T *)dst)[at] = is_offset ? stored.super.offsets : stored.super.scales;
    else
        ((global SUB_SCALE_T *)dst)[at] = sub_scales(stored, is_offset);
#else
    else
        ((global SCALE_T *)dst)[at] = is_offset ? stored.offsets : stored.scales;
#endif
}
#else
INLINE void unpack_item(global char *dst, long at, global const char *weights, const unpack_params p, int k,
                        int column)
{
    dst[at] = weights[layout_offset(p.bytes, column, k)];
}
#endif

KERNEL unpack_weights(QUANT_ARGUMENTS, const unpack_params p)
{
    const long down = ITEM_INDEX / p.items_across, first = ITEM_INDEX % p.items_across * COLUMNS;
    if (down >= p.down) return;
    for (long across = first; across < min(first + COLUMNS, p.across); across++)
        unpack_item(DST(char), down * p.strides.down + across * p.strides.across, SRC(char), p,
                    down * p.item_k,
                    p.columns_at < 0 ? across * p.item_columns : CONSTANTS(long, p.columns_at)[across]);
}
