/* W4A8: the product of a q8_block with four columns of integer weights, on a GPU: an exact dot product of
 * bytes, which the scales of both sides then turn into floats.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, and of dot4.cl; STEP_K, at most 32. */
#pragma once

#include "operand/weights.cl"
#include "portable/dot4.cl"

#define STEP_DOT4S (STEP_K / 4)
#define WORD_DOT4S (PACK_FACTOR / 4)
/* A q8_block is read as pairs of words, the last of which is its scale and its sum. */
#define STEP_PAIRS (STEP_DOT4S / 2 + 1)

/* Every form of add_dot4() takes signed bytes, so codes of 8 bits are lowered by this. */
#define CODE_SHIFT (LOW_BITS + HIGH_BITS == 8 ? 0x80 : 0)
/* GPUs convert integers slowly. Dot products start from the bits of this float, in which they count ones. */
#define DOTS_ORIGIN 0x1.8p23f

INLINE code_vec signed_bytes4(code_vec words, int nibble)
{
    return (words >> 4 * nibble & CODE_MASK * EACH_BYTE) ^ CODE_SHIFT * EACH_BYTE;
}

INLINE level_vec signed_zeros(const group_scales group)
{
    return CONVERT(float, CODE_LANES)(AS(int, CODE_LANES)(group.zeros) - CODE_SHIFT);
}

/* The accumulators after one more step. All the integers are below 2^24, so their difference is exact. */
INLINE float4 add_q8_block_product(float4 acc, uint4 dots, float row_scale, float row_sum, float4 zeros,
                                   float4 scales, float4 offsets)
{
    const float4 scaled = (as_float4(dots) - (zeros * row_sum + DOTS_ORIGIN)) * scales;
    return (ADDS_OFFSETS ? offsets * row_sum + scaled : scaled) * row_scale + acc;
}
