/* Dequantizes packed weights into a matrix that is padded as they are: row-major or, with TO_TILES, in
 * tensor-core tiles. A work-item takes COLUMNS adjacent columns of one row of words.
 *
 * Compile time: those of weights.cl, with 8 lanes; DST_T, COLUMNS (a multiple of 8), TO_TILES; NORMALIZES, to
 *               divide each column by its column scale, which the product's epilogue undoes. */

#include "common/layout.cl"
#include "operand/weights.cl"
#include "portable/prologue/quant_arguments.cl"

INLINE void write_elements(global DST_T *dst, const weights_params p, int k, int column,
                           const float8 elements[PACK_FACTOR])
{
#if TO_TILES
    const matrix_layout tiles = {.strip_stride = p.layout.words_down * PACK_FACTOR * 64,
                                 .mn_stride = 64,
                                 .block_stride = 64 * 64,
                                 .k_stride = 1,
                                 .width = 64,
                                 .depth = 64,
                                 .group = 1,
                                 .flags = LAYOUT_SWIZZLED};
    UNROLLED
    for (int i = 0; i < 8; i++) {
        float of_column[PACK_FACTOR];
        UNROLLED
        for (int t = 0; t < PACK_FACTOR; t++) of_column[t] = ((const float *)elements)[8 * t + i];
        WRITE_ALIGNED(DST_T, PACK_FACTOR, NARROW(DST_T, PACK_FACTOR, VLOAD(PACK_FACTOR)(0, of_column)),
                      dst + layout_offset(tiles, column + i, k));
    }
#else
    UNROLLED
    for (int t = 0; t < PACK_FACTOR; t++) {
        WRITE_ALIGNED(DST_T, 8, NARROW(DST_T, 8, elements[t]),
                      dst + (k + t) * p.strides[QUANT_DST].down + column);
    }
#endif
}

/* Neighbouring work-items fill a row of a tile, or else of the matrix. */
#define ROWS_TOGETHER (TO_TILES ? 64 / PACK_FACTOR : 1)

KERNEL dequantize_weights(QUANT_ARGUMENTS, const weights_params p)
{
    const ulong item = ITEM_INDEX;
    const ulong row = item / ROWS_TOGETHER / p.items_across * ROWS_TOGETHER + item % ROWS_TOGETHER;
    if (row >= p.layout.words_down) return;
    const int first = item / ROWS_TOGETHER % p.items_across * COLUMNS, k = row * PACK_FACTOR;
    global const char *weights = SRC(char);

    for (int column = first; column < first + COLUMNS; column += 8) {
        const uint8 words = read_words(weights, p.layout, row, column);
        const float8 factors = NORMALIZES ? read_column_factors(weights, p.layout, column) : (float8)1;
        group_scales group;
        float8 elements[PACK_FACTOR];
        UNROLLED
        for (int t = 0; t < PACK_FACTOR; t++) {
            if (t == 0 || !WORDS_SHARE_BLOCKS) group = scales_at(weights, p.layout, p.k, p.n, k + t, column);
            elements[t] =
                dequantize_code(words, t, group, CONSTANTS(codebook, p.layout.codebook_at)) * factors;
            if (k + t >= p.k) elements[t] = 0;
        }
        write_elements(DST(DST_T), p, k, column, elements);
    }
}
