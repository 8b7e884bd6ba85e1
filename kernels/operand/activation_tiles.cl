/* Quantized activations as mixed_input.cl reads them. An *activation tile* is TILE_M rows by 128 along K,
 * swizzled as in layout.cl, and then their group scales. A row of tiles runs along K, padded with zeros.
 *
 *    | row 0: 128 codes | row 1 | ... | group 0: TILE_M scales | group 1 | ... |
 *
 *    k within each 32, against 4-bit codes     0 4 1 5   8 12 9 13  ...   2 6 3 7  10 14 11 15  ...
 *    against 8-bit codes                       0 2 1 3   8 10 9 11  ...   4 6 5 7  12 14 13 15  ...
 *    rows within each 16 scales                0 1 8 9   2 3 10 11   4 5 12 13   6 7 14 15
 *
 * Compile time: TILE_M; A_SCALE_GROUPS, of a tile, which is 0 for per-token scales; CODE_BITS, that of packed
 *               weights. W8A8 has none, and its codes are in order. */
#pragma once

#define ACTIVATION_TILE_K 128
#define ACTIVATION_SCALES_AT (TILE_M * ACTIVATION_TILE_K)
#define ACTIVATION_TILE_BYTES (ACTIVATION_SCALES_AT + (A_SCALE_GROUPS * TILE_M * 4 + 127) / 128 * 128)

INLINE ulong activation_tile_offset(ulong tile_row, uint k, uint size_k)
{
    return (tile_row * ((size_k + ACTIVATION_TILE_K - 1) / ACTIVATION_TILE_K) + k / ACTIVATION_TILE_K) *
           ACTIVATION_TILE_BYTES;
}

/* Writes the 32 elements from k on of a tile's row. Against packed weights, they go in the order in which a
 * tensor core gets the codes of their words. The scales that a lane needs of 16 rows lie together. */
INLINE void write_code_piece(global char *tile, uint row, uint k, const uchar8 vecs[4], float scale)
{
    uint8 words;
#ifdef CODE_BITS
    uint2 bytes4[4];
    UNROLLED
    for (int i = 0; i < 4; i++) bytes4[i] = as_uint2(CODE_BITS == 4 ? vecs[i].s04152637 : vecs[i].s02134657);
    words = (uint8)(bytes4[0], bytes4[1], bytes4[2], bytes4[3]).s02461357;
#else
    words = (uint8)(as_uint2(vecs[0]), as_uint2(vecs[1]), as_uint2(vecs[2]), as_uint2(vecs[3]));
#endif
#if A_SCALE_GROUPS
    const uint scale_group_k = ACTIVATION_TILE_K / A_SCALE_GROUPS,
               place = (row & ~14u) | (row << 1 & 12) | (row >> 2 & 2);
    if (k % scale_group_k == 0)
        ((global float *)(tile + ACTIVATION_SCALES_AT))[k / scale_group_k % A_SCALE_GROUPS * TILE_M + place] =
            scale;
#endif
    global uint4 *chunks = (global uint4 *)(tile + row * ACTIVATION_TILE_K);
    const uint chunk = k % ACTIVATION_TILE_K / 16 ^ row % 8;
    chunks[chunk] = words.lo, chunks[chunk ^ 1] = words.hi;
}
