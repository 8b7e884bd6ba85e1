/* Packed weights as the unsigned bytes that byte_dots.cl multiplies. An integer's is its code. Any other
 * 4-bit code looks up its level times 2^LEVEL_SHIFT, plus the layout's zero code. Bytes that are too wide for
 * the instruction are multiplied as two *digits* of 4 bits.
 *
 * Compile time: those of weights.cl, with CODE_BITS 4 or 8, and of byte_dots.cl; STEP_K; LOOKS_UP_LEVELS and
 *               LEVEL_SHIFT; CODE_SHIFT, which makes bytes of 8 bits signed for sdot; HAS_ZEROS, unless every
 *               zero code equals that. */
#pragma once

#include "cpu/byte_dots.cl"
#include "operand/weight_product.cl"

#define STEP_WORDS (STEP_K / PACK_FACTOR)
#define STEP_DOT4S (STEP_K / 4)
#define WORD_DOT4S (PACK_FACTOR / 4)

typedef word_vec step_digits[DIGITS][STEP_DOT4S];

typedef struct {
    packed_weights packed;
    uchar16 tables[DIGITS];
} byte_weights;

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
        convert_uchar16_sat(all_levels(packed.book) * (1 << LEVEL_SHIFT) + packed.layout.zero_code);
    UNROLLED
    for (int digit = 0; digit < DIGITS; digit++)
        w.tables[digit] = DIGITS == 1 ? table : table >> (uchar)(DIGIT_BITS * digit) & (uchar)15;
#endif
    return w;
}

/* Of the step whose words `at` points to, from `lane` columns on. */
INLINE void decode_step(step_digits digits, const byte_weights *w, const word_cursor at, ulong step, int lane)
{
    UNROLLED
    for (uint i = 0; i < STEP_DOT4S; i++) {
        const uint word = i / WORD_DOT4S;
        const word_vec codes =
            load_words_at(words_below(at, word), step * STEP_WORDS + word, lane) >> 4 * (i % WORD_DOT4S) &
            CODE_MASK * 0x01010101u;
        UNROLLED
        for (int digit = 0; digit < DIGITS; digit++)
            digits[digit][i] =
                (LOOKS_UP_LEVELS ? look_up_bytes(w->tables[digit], codes) : digits_of(codes, digit)) ^
                CODE_SHIFT * 0x01010101u;
    }
}

INLINE byte_scales decode_byte_scales(const byte_weights *w, const scale_cursor at, int lane)
{
    const group_scales group = decode_scales(load_scales(at, lane), w->packed.layout);
    return (byte_scales){group.scales * (1.0f / (1 << LEVEL_SHIFT)), group.offsets,
                         CONVERT(float, LANES)(AS(int, LANES)(group.zeros) - CODE_SHIFT)};
}
