/* What a CPU multiplies. A *word* fills one lane of a vector: a float or a double, two consecutive 8-bit
 * terms as a pair of shorts, or with VNNI four of them as bytes.
 *
 * Compile time: those of dot_products.cl; A_T, B_T, TERMS_PER_WORD. */

/* VNNI takes A unsigned and B signed. Flipping a top bit gets either there, by adding or subtracting 128,
 * and the kernel takes the difference out of the sums again. */
#define A_SHIFT (TERMS_PER_WORD == 4 && (A_T)-1 < 0 ? 128 : 0)
#define B_SHIFT (TERMS_PER_WORD == 4 && (B_T)-1 > 0 ? 128 : 0)

#if TERMS_PER_WORD == 1
#define TERM_T SUM_T
INLINE sum_run multiply_add(sum_run sums, SUM_T a, sum_run b) { return sums + a * b; }

#elif TERMS_PER_WORD == 2
#define TERM_T short
INLINE sum_run multiply_add(sum_run sums, uint a, sum_run b) { return add_short_products(sums, a, b); }

#else
#define TERM_T uchar
INLINE sum_run multiply_add(sum_run sums, uint a, sum_run b)
{
    return add_byte_products(sums, (sum_run)a, b);
}
#endif

DEFINE_GATHER(gather_a, A_T, 16)
DEFINE_GATHER(gather_b, B_T, LANES)

/* 16 terms of a row of A, of which `count` exist. */
INLINE VECTOR(TERM_T, 16) read_a_terms(global const A_T *a, long stride, int count)
{
    const VECTOR(TERM_T, 16) terms = WIDEN(A_T, TERM_T, 16, gather_a(a, stride, count));
    return TERMS_PER_WORD == 4 ? terms + (TERM_T)A_SHIFT : terms;
}

/* A word for each of LANES columns of B, of which `columns` and `terms` exist. */
INLINE sum_run read_b_words(global const B_T *b, long across, long down, int columns, int terms)
{
#if TERMS_PER_WORD == 1
    return WIDEN(B_T, SUM_T, LANES, gather_b(b, across, columns));
#elif TERMS_PER_WORD == 2 && LANES == 8
    /* Interleaving bytes before they are widened halves the instructions. */
    VECTOR(B_T, 16) pairs;
    pairs.even = gather_b(b, across, columns);
    pairs.odd = gather_b(b + down, across, terms > 1 ? columns : 0);
    return as_uint8(convert_short16(pairs));
#else
    const uint bits = 32 / TERMS_PER_WORD;
    sum_run words = 0;
    UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++) {
        const sum_run term =
            WIDEN(B_T, SUM_T, LANES, gather_b(b + t * down, across, t < terms ? columns : 0));
        words |= (term & ((1u << bits) - 1)) << t * bits;
    }
    return words ^ B_SHIFT * 0x01010101u;
#endif
}

/* The same from a packed panel, which keeps the terms of each word together. */
INLINE sum_run read_packed_words(global const B_T *b)
{
#if TERMS_PER_WORD == 1
    return WIDEN(B_T, SUM_T, LANES, READ(B_T, LANES, b));
#elif TERMS_PER_WORD == 4
    return READ(uint, LANES, (global const uint *)b) ^ B_SHIFT * 0x01010101u;
#elif LANES == 4
    return as_uint4(convert_short8(READ(B_T, 8, b)));
#elif LANES == 8
    return as_uint8(convert_short16(READ(B_T, 16, b)));
#else
    return (uint16)(as_uint8(convert_short16(READ(B_T, 16, b))),
                    as_uint8(convert_short16(READ(B_T, 16, b + 16))));
#endif
}
