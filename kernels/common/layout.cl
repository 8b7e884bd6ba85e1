/* The place of an element in any layout. base/layout.c works out the strides. `mn` is a row of A or a column
 * of B.
 *
 * A matrix is cut into blocks of `width` along M or N by `depth` along K. `group` neighbouring blocks, its
 * members, are stored together, and a strip holds such groups along the whole of K. A plain matrix has 1 x 1
 * blocks.
 *
 * Tensor-core tiles (LAYOUT_SWIZZLED) store 128 bytes of K of each column as a row, with two permutations.
 * Within every 32, column 8q + 2j + e trades places with column 8j + 2q + e: a tensor core gives lane q
 * columns 2q and 2q + 1 of each 8, and after the trade four such pairs are 8 adjacent columns of the result.
 * And TMA's 128-byte swizzle XORs the 16-byte chunks of row r with r % 8, which spares bank conflicts.
 *
 *    row    column    chunks of K, in memory order
 *      0       0      0 1 2 3 4 5 6 7
 *      1       1      1 0 3 2 5 4 7 6
 *      2       8      2 3 0 1 6 7 4 5
 *      3       9      3 2 1 0 7 6 5 4
 *     ...
 *      8       2      0 1 2 3 4 5 6 7
 */
#pragma once

/* The row of a tensor-core tile that holds column `mn`, and the other way round. */
INLINE uint permuted_column(uint mn) { return (mn & ~30u) | (mn >> 2 & 6) | (mn << 2 & 24); }

INLINE long layout_offset(const matrix_layout layout, uint mn, uint k)
{
    if (layout.flags & LAYOUT_SWIZZLED) {
        mn = permuted_column(mn);
        k ^= mn % 8 * (layout.depth / 8);
    }
    const uint width = layout.width, depth = layout.depth, group = layout.group, block = mn / width;
    return block / group * layout.strip_stride + block % group * layout.member_stride +
           mn % width * layout.mn_stride + k / depth * layout.block_stride + k % depth * layout.k_stride;
}
