/* A step of a token's int8 activations for W4A8, much like ggml's Q8_1 block, as activations.cl or
 * quantize_q8_blocks.cl writes it and cpu_w4a8.cl reads it.
 *
 * Compile time: STEP_K; CODE_BITS, that of the weights; LOOKS_UP_LEVELS, where those are not integers. */
#pragma once

typedef struct {
    uint bytes4[STEP_K / 4]; /* in the order of the weights' words, then zeros */
    float scale, sum;        /* of the codes */
} q8_block;

INLINE char8 in_word_order(char8 codes)
{
    return LOOKS_UP_LEVELS ? codes.s02461357 : CODE_BITS == 4 ? codes.s04152637 : codes.s02134657;
}

/* Adds the 8 codes from `k` on. A row's vectors must come in order, from one work-item. */
INLINE void add_to_q8_block(global q8_block *row, int k, char8 codes, float scale)
{
    global q8_block *step = row + k / STEP_K;
    if (k % STEP_K == 0) *step = (q8_block){.scale = scale};
    vstore2(as_uint2(in_word_order(codes)), k % STEP_K / 8, step->bytes4);
    const short4 four = convert_short4(codes.lo) + convert_short4(codes.hi);
    step->sum += four.x + four.y + four.z + four.w;
}
