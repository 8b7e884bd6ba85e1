/* The product of a dot_step with four columns of integer weights, on a GPU: an exact dot product of bytes,
 * which the scales of both sides then turn into floats.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, and of dot4.cl; STEP_TERMS, at most 32. */

#define STEP_QUADS (STEP_TERMS / 4)
#define WORD_QUADS (WORD_TERMS / 4)
/* A dot_step is read as pairs of words, the last of which is its scale and its sum. */
#define STEP_PAIRS (STEP_QUADS / 2 + 1)

/* Every form of add_dot4() takes signed bytes, so codes of 8 bits are lowered by this. */
#define CODE_SHIFT (LOW_BITS + HIGH_BITS == 8 ? 0x80 : 0)
/* GPUs convert integers slowly. Dot products start from the bits of this float, in which they count ones. */
#define DOTS_ORIGIN 0x1.8p23f

INLINE code_run signed_quads(code_run words, int quad)
{
    return (words >> 4 * quad & CODE_MASK * EACH_BYTE) ^ CODE_SHIFT * EACH_BYTE;
}

INLINE level_run signed_zeros(const weight_blocks blocks)
{
    return CONVERT(float, CODE_LANES)(AS(int, CODE_LANES)(blocks.zeros) - CODE_SHIFT);
}

/* The sums after one more step. All the integers are below 2^24, so their difference is exact. */
INLINE float4 add_step_product(float4 sums, uint4 dots, float row_scale, float row_sum, float4 zeros,
                               float4 scales, float4 offsets)
{
    const float4 scaled = (as_float4(dots) - (zeros * row_sum + DOTS_ORIGIN)) * scales;
    return (ADDS_OFFSETS ? offsets * row_sum + scaled : scaled) * row_scale + sums;
}
