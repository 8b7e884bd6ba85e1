/* Writes what a product's epilogue needs of each column of quantized weights. A work-item takes one column.
 *
 * For W8A8 that is the per-channel scale and zero point. For dequantize_weights.cl it is the power of two
 * that, divided out, brings the column's largest possible weight to the top of float16's range.
 *
 * Compile time: VALUE_T, SCALE_T, AS_BYTES. */

#include "portable/prologue/quant_arguments.cl"

#define GIVEN(array, buffer) (array)[down * p.strides[buffer].down + across * p.strides[buffer].across]
#define GIVEN_REAL(array, buffer) WIDEN(SCALE_T, float, 1, GIVEN(array, buffer))

KERNEL pack_columns(QUANT_ARGUMENTS, const weights_params p)
{
    const long column = ITEM_INDEX, across = min(column, p.n - 1L) / p.given_block_n;
    if (column >= p.items_across) return;
    float scale = 0, largest = 0;
    int zero_point = 0;
    for (long down = 0; down < p.layout.blocks_down; down++) {
        const float offset =
            p.codec.has_offsets ? GIVEN_REAL(OFFSETS(SCALE_T), QUANT_OFFSETS) : p.codec.offset;
        scale =
            p.codec.has_scales ? GIVEN_REAL(SCALES(SCALE_T), QUANT_SCALES) * p.codec.scale : p.codec.scale;
        zero_point = p.codec.has_zeros ? GIVEN(ZEROS(VALUE_T), QUANT_ZEROS) : (int)p.codec.zero_point;
        largest = fmax(largest, fabs(scale) * p.largest_level + fabs(offset));
    }
    if (!AS_BYTES) scale = half_range_scale(largest);
    ((global float *)(DST(char) + p.layout.column_scales_at))[column] = scale;
    if (AS_BYTES) ((global int *)(DST(char) + p.column_zeros_at))[column] = zero_point;
}
