/* A step of a row of int8 codes, as activations.cl or quantize_q8_blocks.cl writes it and cpu_w4a8.cl reads
 * it.
 *
 * Compile time: STEP_K, or 0 where there are no such rows; CODE_BITS, that of the weights. */
#pragma once

typedef struct {
    uint bytes4[STEP_K / 4]; /* terms in the order in which the weights' words hold them, then zeros */
    float scale, sum;        /* of the codes */
} q8_block;

INLINE char8 in_word_order(char8 codes) { return CODE_BITS == 4 ? codes.s04152637 : codes.s02134657; }

/* Adds the 8 codes from term `k` on. A row's runs must come in order, from one work-item. */
INLINE void add_to_q8_block(global q8_block *row, int k, char8 codes, float scale)
{
    global q8_block *step = row + k / STEP_K;
    if (k % STEP_K == 0) *step = (q8_block){.scale = scale};
    vstore2(as_uint2(in_word_order(codes)), k % STEP_K / 8, step->bytes4);
    const short4 four = convert_short4(codes.lo) + convert_short4(codes.hi);
    step->sum += four.x + four.y + four.z + four.w;
}
