/* Writes what a product's epilogue needs of each column of quantized weights. A work-item takes one column.
 *
 * For W8A8 that is the per-channel scale and zero point, from the given ones. Otherwise it is the column
 * scale of weights.cl, from the packed group scales.
 *
 * Compile time: AS_BYTES, with VALUE_T and SCALE_T; otherwise those of weights.cl, with one lane. */

#include "portable/prologue/quant_arguments.cl"
#if !AS_BYTES
#include "operand/weights.cl"
#endif

KERNEL pack_columns(QUANT_ARGUMENTS, const weights_params p)
{
    const long item = ITEM_INDEX, column = min(item, p.n - 1L);
    if (item >= p.items_across) return;
    global float *column_scales = (global float *)(DST(char) + p.layout.column_scales_at);
#if AS_BYTES
    const long at = column / p.given_block_n * p.strides[QUANT_SCALES].across;
    column_scales[item] =
        p.codec.has_scales ? WIDEN(SCALE_T, float, 1, SCALES(SCALE_T)[at]) * p.codec.scale : p.codec.scale;
    ((global int *)(DST(char) + p.column_zeros_at))[item] =
        p.codec.has_zeros ? ZEROS(VALUE_T)[at] : (int)p.codec.zero_point;
#else
    float largest = 0;
    for (uint down = 0; down < p.layout.blocks_down; down++) {
        const group_scales group = read_scales(DST(char), p.layout, down, column / p.layout.block_n);
        largest = fmax(largest, fabs(group.scales) * p.largest_level + fabs(group.offsets));
    }
    /* A column of zeros may still have super scales, which a great factor would take to infinity. */
    column_scales[item] = largest > 0 ? half_range_scale(largest) : 1;
#endif
}
