/* Multiplying words that are pairs of bfloat16, with AVX-512's vdpbf16ps.
 *
 * It makes two fused multiply-adds in float32, but flushes subnormal inputs and sums to zero. Where no
 * element is *tiny*, every product is a multiple of the least normal float32, and so is every sum that starts
 * from zero. Copies that hold a tiny element get the same sums, in the same order, from ordinary
 * instructions.
 *
 * Compile time: those of cache_blocks.cl. */
#pragma once

#include "cpu/cache_blocks.cl"

STATIC_ASSERT(LANES == 16 && K_PER_WORD == 2, a_word_is_a_pair);

/* The bits of 2^-56, whose unit in the last place is 2^-63. */
#define LEAST_UNFLUSHED ((127 - 56) << 7)

typedef short pair_halves __attribute__((vector_size(64)));

/* Of `count` vectors that lie `step` apart. Zero is not tiny. */
INLINE bool has_tiny_elements(local const acc_vec *vecs, int count, int step)
{
    uint16 signs = 0;
    _Pragma("unroll 4") for (long i = 0; i < count; i++)
    {
        const pair_halves magnitudes = __builtin_astype(vecs[i * step], pair_halves) & (short)0x7FFF;
        signs |= __builtin_astype((magnitudes - (short)LEAST_UNFLUSHED) & -magnitudes, uint16);
    }
    return any(as_int16(signs | signs << 16));
}

/* Only whole tiles and whole vectors are filled, and a tile's steps may have room for more. */
INLINE bool a_has_tiny_elements(const a_copy a, int padded_rows, int words)
{
    bool found = false;
    NOT_UNROLLED
    for (int row = 0; row < padded_rows; row += TILE_ROWS)
        found |= has_tiny_elements(rows_from(a, row).vecs, (words + LANES - 1) / LANES * TILE_ROWS, 1);
    return found;
}

INLINE bool b_has_tiny_elements(const b_panel panel)
{
    const int sides = panel.in_place.size_mn > LANES ? 2 : 1;
    return has_tiny_elements(panel.copy, sides * panel.words, 2 / sides);
}

INLINE acc_vec multiply_add_tiny(acc_vec acc, float a, acc_vec b)
{
    acc += as_float(as_uint(a) & 0xFFFF0000) * as_floats(as_uints(b) & 0xFFFF0000);
    return acc + as_float(as_uint(a) << 16) * as_floats(as_uints(b) << 16);
}
