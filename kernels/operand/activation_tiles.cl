/* Quantized rows as mixed_input.cl reads them. A *code tile* is TILE_M rows by 128 terms, swizzled, and then
 * a scale for each of its CODE_SPANS spans and each row. A row of tiles runs along K, padded with zeros.
 *
 * Compile time: TILE_M; CODE_SPANS, which is 0 where whole rows have a scale, and the weights are bytes;
 *               CODE_BITS, that of other weights. */

#define CODE_TILE_TERMS 128
#define ROW_SCALES_AT (TILE_M * CODE_TILE_TERMS)
#define CODE_TILE_BYTES (ROW_SCALES_AT + (CODE_SPANS * TILE_M * 4 + 127) / 128 * 128)

INLINE ulong code_tile_offset(ulong tile_row, uint k, uint depth)
{
    return (tile_row * ((depth + CODE_TILE_TERMS - 1) / CODE_TILE_TERMS) + k / CODE_TILE_TERMS) *
           CODE_TILE_BYTES;
}

/* Writes the 32 terms from k on of a tile's row. Against packed weights, they go in the order in which a
 * tensor core gets the terms of their words. The scales that a lane needs of 16 rows lie together. */
INLINE void write_code_piece(global char *tile, uint row, uint k, const uchar8 runs[4], float scale)
{
    uint8 words;
#if CODE_SPANS
    uint2 quads[4];
    UNROLLED
    for (int i = 0; i < 4; i++) quads[i] = as_uint2(CODE_BITS == 4 ? runs[i].s04152637 : runs[i].s02134657);
    words = (uint8)(quads[0], quads[1], quads[2], quads[3]).s02461357;
    const uint span_terms = CODE_TILE_TERMS / CODE_SPANS,
               place = (row & ~14u) | (row << 1 & 12) | (row >> 2 & 2);
    if (k % span_terms == 0)
        ((global float *)(tile + ROW_SCALES_AT))[k / span_terms % CODE_SPANS * TILE_M + place] = scale;
#else
    words = (uint8)(as_uint2(runs[0]), as_uint2(runs[1]), as_uint2(runs[2]), as_uint2(runs[3]));
#endif
    global uint4 *chunks = (global uint4 *)(tile + row * CODE_TILE_TERMS);
    const uint chunk = k % CODE_TILE_TERMS / 16 ^ row % 8;
    chunks[chunk] = words.lo, chunks[chunk ^ 1] = words.hi;
}
