/* Packed weights as the bytes that cpu_w4a8.cl multiplies. An integer's is its code. Any other 4-bit code
 * looks up its level times 2^LEVEL_SHIFT, plus the layout's zero code. Bytes that are too wide for the
 * instruction are multiplied as two *digits* of 4 bits.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, and of dot_products.cl; STEP_K; LOOKS_UP_LEVELS
 * and LEVEL_SHIFT; DIGITS of DIGIT_BITS; CODE_SHIFT, by which Arm lowers each byte; HAS_ZEROS, unless every
 * zero code equals that. */
#pragma once

#include "cpu/dot_products.cl"
#include "operand/weight_product.cl"

#define STEP_WORDS (STEP_K / PACK_FACTOR)
#define STEP_DOT4S (STEP_K / 4)
#define WORD_DOT4S (PACK_FACTOR / 4)

typedef word_vec step_digits[DIGITS][STEP_DOT4S];

typedef struct {
    packed_weights packed;
    uchar16 tables[DIGITS];
} byte_weights;

/* Where a panel's weights of one step lie. */
typedef struct {
    const byte_weights *weights;
    word_cursor words;
    scale_cursor scales;
    ulong step;
} weight_step;

typedef struct {
    level_vec scales, offsets, zeros;
} byte_scales;

INLINE word_vec digits_of(word_vec bytes, int digit)
{
    return DIGITS == 1 ? bytes : bytes >> DIGIT_BITS * digit & 0x0F0F0F0Fu;
}

INLINE byte_weights open_byte_weights(const packed_weights packed)
{
    byte_weights w = {packed};
#if LOOKS_UP_LEVELS
    const uchar16 table =
        convert_uchar16_sat(all_levels(packed.book) * (1 << LEVEL_SHIFT) + packed.layout.zero_code) -
        (uchar)CODE_SHIFT;
    UNROLLED
    for (int digit = 0; digit < DIGITS; digit++)
        w.tables[digit] = DIGITS == 1 ? table : table >> (uchar)(DIGIT_BITS * digit) & (uchar)15;
#endif
    return w;
}

/* These take a vector of columns, from `lane` on. */
INLINE void decode_word(step_digits digits, const weight_step at, uint word, int lane)
{
    const word_vec stored = load_words_at(words_below(at.words, word), at.step * STEP_WORDS + word, lane);
    UNROLLED
    for (int i = 0; i < WORD_DOT4S; i++) {
        /* Arm's shift of bytes needs no mask. */
        const word_vec shifted = !i ? stored : HAS_SDOT ? as_words(as_bytes(stored) >> (char)4) : stored >> 4;
        const word_vec codes = shifted & CODE_MASK * 0x01010101u;
        UNROLLED
        for (int digit = 0; digit < DIGITS; digit++)
            digits[digit][word * WORD_DOT4S + i] =
                LOOKS_UP_LEVELS ? look_up_bytes(at.weights->tables[digit], codes)
                                : as_words(as_bytes(digits_of(codes, digit)) - (char)CODE_SHIFT);
    }
}

INLINE void decode_step(step_digits digits, const weight_step at, int lane)
{
    UNROLLED
    for (uint word = 0; word < STEP_WORDS; word++) decode_word(digits, at, word, lane);
}

INLINE byte_scales decode_byte_scales(const weight_step at, int lane)
{
    const group_scales group = decode_scales(load_scales(at.scales, lane), at.weights->packed.layout);
    return (byte_scales){group.scales * (1.0f / (1 << LEVEL_SHIFT)), group.offsets,
                         CONVERT(float, LANES)(AS(int, LANES)(group.zeros) - CODE_SHIFT)};
}
