/* Quantizes a token's contiguous activations to int8 `q8_block`s inside a CPU's product, bit for bit as
 * activations.cl does.
 *
 * It divides by multiplying with a reciprocal in float64. That errs by under 2^-51, and no quotient of two
 * float32 comes within 2^-49 of a tie between two others, so the float32 that results is correctly rounded.
 *
 * Compile time: those of q8_block.cl; A_T. */
#pragma once

#include "operand/q8_block.cl"

/* Adding this leaves a float's nearest integer, ties to even, in its low bits. */
#define ROUNDING_SHIFT 0x1.8p23f

DEFINE_GATHER(gather_elements, A_T, 16)

/* The 16 elements from `first` on, with zeros from `k` on. */
INLINE float16 read_elements(global const A_T *row, int first, int k)
{
    return WIDEN(A_T, float, 16, gather_elements(row + first, 1, k - first));
}

/* Magnitudes are compared as bits, whose order puts infinity and NaN above every number. */
INLINE float block_scale(global const A_T *row, int first, int end, double per_level)
{
    uint16 sixteen = 0;
    NOT_UNROLLED
    for (; first < end; first += 16)
        sixteen = max(sixteen, as_uint16(read_elements(row, first, end)) & 0x7FFFFFFFu);
    const uint8 eight = max(sixteen.lo, sixteen.hi);
    const uint4 four = max(eight.lo, eight.hi);
    const uint largest = max(max(four.x, four.z), max(four.y, four.w));
    const float scale = as_float(largest) * per_level;
    return largest >= as_uint(INFINITY) ? NAN : scale < FLT_MIN ? FLT_MIN : scale;
}

INLINE void quantize_q8_block(local q8_block *step, global const A_T *row, int first, int k, int sum_factor)
{
    const double reciprocal = 1.0 / step->scale;
    int16 sixteen = 0;
    UNROLLED
    for (int i = 0; i < STEP_K / 16; i++) {
        const float16 levels =
            convert_float16(convert_double16(read_elements(row, first + 16 * i, k)) * reciprocal);
        const int16 codes = as_int16(levels + ROUNDING_SHIFT) - as_int(ROUNDING_SHIFT);
        const char16 bytes = convert_char16(codes);
        vstore4(as_uint4((char16)(in_word_order(bytes.lo), in_word_order(bytes.hi))), i, step->bytes4);
        sixteen += codes;
    }
    const int8 eight = sixteen.lo + sixteen.hi;
    const int4 four = eight.lo + eight.hi;
    step->sum = ((four.x + four.z) + (four.y + four.w)) * sum_factor;
}

/* The steps lie `stride` apart. In two passes, since the processor overlaps short chains of dependent
 * instructions better than long ones. */
INLINE void quantize_row(local q8_block *steps, int stride, global const A_T *row, int k, int block_k,
                         float largest_level, int sum_factor)
{
    const double per_level = 1.0 / largest_level;
    for (int first = 0, end; first < k; first = end) {
        end = first + min(block_k, k - first);
        const float scale = block_scale(row, first, end, per_level);
        NOT_UNROLLED
        for (uint at_k = first; at_k < end; at_k += STEP_K) steps[at_k / STEP_K * stride].scale = scale;
    }
    NOT_UNROLLED
    for (uint first = 0; first < k; first += STEP_K)
        quantize_q8_block(steps + first / STEP_K * stride, row, first, k, sum_factor);
}
