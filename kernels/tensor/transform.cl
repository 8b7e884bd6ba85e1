/* Applies an input transform to weights: multiplies each input's by its scale, and then rotates them by the
 * fast Walsh-Hadamard transform. Or undoes it, after putting the inputs back in their order. A unit is some
 * columns of one rotation.
 *
 * Compile time: those of access.cl. */

#include "tensor/access.cl"

INLINE void butterflies(global float *low, clg_long distance, clg_long count)
{
    global float *high = low + distance;
    for (clg_long i = 0; i < count; i++) {
        const float a = low[i], b = high[i];
        low[i] = a + b, high[i] = a - b;
    }
}

ITEM_KERNEL(transform, transform_params)
{
    EXACT_ARITHMETIC
    const clg_long size = p.view.block, inner = p.view.inner, across = (inner + p.columns - 1) / p.columns;
    global const float *scales = CONSTANTS(float, p.scales_at);
    for (clg_long unit = FIRST_UNIT; unit < END_UNIT; unit++) {
        const clg_long first_row = unit / across * size, first_input = first_row % p.view.along,
                       first_column = unit % across * p.columns,
                       columns = min(p.columns, inner - first_column);
        global float *dst = DST(float) + first_row * inner + first_column;
        for (clg_long row = 0, input = first_input; row < size; row++, input++) {
            const clg_long source = p.order_at < 0 ? input : CONSTANTS(int, p.order_at)[input];
            global const SRC_T *src = SRC(SRC_T) + (first_row - first_input + source) * inner + first_column;
            const float factor = p.scales_at < 0 || p.undoes ? 1 : scales[input];
            for (clg_long i = 0; i < columns; i++) dst[row * inner + i] = REAL_OF(src[i]) * factor * p.norm;
        }
        for (clg_long span = 1; span < size; span *= 2) {
            /* Whole rows lie one after another. */
            const clg_long together = columns == inner ? span : 1;
            for (clg_long row = 0; row < size; row += together)
                if (!(row & span)) butterflies(dst + row * inner, span * inner, together * columns);
        }
        for (clg_long row = 0; row < size && p.undoes && p.scales_at >= 0; row++) {
            const float divisor = scales[first_input + row];
            for (clg_long i = 0; i < columns; i++)
                dst[row * inner + i] = quotient_1(dst[row * inner + i], divisor);
        }
    }
}
