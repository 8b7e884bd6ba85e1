/* The place of an element in any layout. base/layout.c works out the strides.
 *
 * A matrix is cut into blocks of `width` lines by `depth`. `group` neighbouring blocks, its members, are
 * stored together, and a strip holds such groups along the whole of K. A plain matrix has 1 x 1 blocks.
 *
 * Tensor-core tiles (LAYOUT_SWIZZLED) have 128-byte lines and add two permutations:
 * - Within every 32 lines, line 8q + 2j + e trades places with line 8j + 2q + e. A tensor core gives thread
 *   q columns 2q and 2q + 1 of each 8; after the trade, four such pairs are 8 adjacent columns of the result.
 * - The 16-byte chunks of stored line r are XORed with r % 8, which spares local memory bank conflicts. */
#pragma once

/* The line of a tensor-core tile that `mn` trades places with. */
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
