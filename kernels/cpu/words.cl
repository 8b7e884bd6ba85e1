/* What a CPU multiplies, and how it reads that from either operand. A *word* fills one lane of a vector: one
 * wide term, two consecutive 8-bit terms as a pair of shorts, or with VNNI four of them as bytes.
 *
 * Compile time: those of dot_products.cl; A_T, B_T, TERMS_PER_WORD; HAS_AMX. */

/* VNNI takes A unsigned and B signed. Flipping a top bit gets either there, by adding or subtracting 128,
 * and the kernel takes the difference out of the sums again. AMX takes either sign. */
#define A_SHIFT (TERMS_PER_WORD == 4 && !HAS_AMX && (A_T)-1 < 0 ? 128 : 0)
#define B_SHIFT (TERMS_PER_WORD == 4 && !HAS_AMX && (B_T)-1 > 0 ? 128 : 0)
#define EVERY_BYTE 0x01010101u

INLINE sum_run multiply_add(sum_run sums, sum_run a, sum_run b)
{
#if TERMS_PER_WORD == 1
    return sums + a * b;
#elif TERMS_PER_WORD == 2
    return add_short_products(sums, a, b);
#else
    return add_byte_products(sums, a, b);
#endif
}

INLINE int words_in(int terms) { return (terms + TERMS_PER_WORD - 1) / TERMS_PER_WORD; }

/* An operand from one element on. Its *lines* are rows of A or columns of B, and its terms run along K. */
typedef struct {
    bool is_a;
    global const char *first;
    long line_stride, term_stride;
    int lines, terms; /* from there to the operand's edges */
} operand;

INLINE long item_bytes(const operand x) { return x.is_a ? sizeof(A_T) : sizeof(B_T); }

INLINE global const char *address_in(const operand x, long line, long term)
{
    return x.first + (line * x.line_stride + term * x.term_stride) * item_bytes(x);
}

INLINE operand part_from(operand x, int line, int term)
{
    x.first = address_in(x, line, term);
    x.lines -= line, x.terms -= term;
    return x;
}

#define WIDENED(type, to, n, p) WIDEN(type, to, n, READ(type, n, (global const type *)(p)))
#define READ_WIDENED(x, to, n, p) ((x).is_a ? WIDENED(A_T, to, n, p) : WIDENED(B_T, to, n, p))

INLINE sum_run shifted(const operand x, sum_run words)
{
#if TERMS_PER_WORD == 4
    words ^= (x.is_a ? A_SHIFT : B_SHIFT) * EVERY_BYTE;
#endif
    return words;
}

/* Fills place `t` of each word, which was empty. */
INLINE sum_run with_term(sum_run words, int t, sum_run terms)
{
#if TERMS_PER_WORD == 1
    return terms;
#else
    const uint bits = 32 / TERMS_PER_WORD;
    return words | (terms & ((1u << bits) - 1)) << t * bits;
#endif
}

/* LANES words, of terms that lie side by side. */
INLINE sum_run adjacent_words(const operand x, global const char *p)
{
#if TERMS_PER_WORD == 1
    return READ_WIDENED(x, SUM_T, LANES, p);
#elif TERMS_PER_WORD == 4
    return shifted(x, READ(uint, LANES, (global const uint *)p));
#elif LANES == 4
    return as_uint4(READ_WIDENED(x, short, 8, p));
#elif LANES == 8
    return as_uint8(READ_WIDENED(x, short, 16, p));
#else
    return (uint16)(as_uint8(READ_WIDENED(x, short, 16, p)), as_uint8(READ_WIDENED(x, short, 16, p + 16)));
#endif
}

/* Those words with zeros after their first `count` terms. A wide term that lies past K is never multiplied.
 */
INLINE sum_run first_terms(const operand x, sum_run words, int count)
{
#if TERMS_PER_WORD > 1
    const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    sum_run mask = 0;
    UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++)
        mask = with_term(mask, t, as_uints(VLOAD(LANES)(0, numbers) * TERMS_PER_WORD + t < count));
    words = (words & mask) | (shifted(x, 0) & ~mask);
#endif
    return words;
}

/* The same word of LANES lines, which lie side by side. */
INLINE sum_run words_across(const operand x, long word)
{
    global const char *p = address_in(x, 0, word * TERMS_PER_WORD);
#if TERMS_PER_WORD == 2 && LANES == 8
    /* Interleaving bytes before they are widened halves the instructions. */
    uchar16 pairs;
    pairs.even = READ(uchar, 8, (global const uchar *)p);
    pairs.odd = READ(uchar, 8, (global const uchar *)p + x.term_stride);
    const bool is_signed = x.is_a ? (A_T)-1 < 0 : (B_T)-1 < 0;
    return as_uint8(is_signed ? convert_short16(as_char16(pairs)) : convert_short16(pairs));
#else
    sum_run words = 0;
    UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++)
        words = with_term(words, t, READ_WIDENED(x, SUM_T, LANES, p + t * x.term_stride));
    return shifted(x, words);
#endif
}

/* The words that words_across() may read of `lines` lines. Where fewer exist, it reads on into the next
 * terms, up to the operand's last. Those lanes make sums past the edge, which are dropped. */
INLINE int words_readable_across(const operand x, int lines)
{
    if (x.line_stride != 1) return 0;
    if (x.lines >= lines) return x.terms / TERMS_PER_WORD;
    if (x.term_stride <= 0) return 0;
    const int last_terms = (uint)(lines - x.lines - 1) / (uint)min(x.term_stride, (long)lines) + 1;
    return max(x.terms - last_terms, 0) / TERMS_PER_WORD;
}

DEFINE_GATHER(gather_a, A_T, LANES)
DEFINE_GATHER(gather_b, B_T, LANES)

/* The same with any strides. What lies outside the operand reads as zero. */
INLINE sum_run gather_words(const operand x, int word)
{
    sum_run words = 0;
    NOT_UNROLLED
    for (int t = 0; t < TERMS_PER_WORD; t++) {
        const int k = word * TERMS_PER_WORD + t, lines = k < x.terms ? x.lines : 0;
        global const void *p = address_in(x, 0, k);
        words = with_term(words, t,
                          x.is_a ? WIDEN(A_T, SUM_T, LANES, gather_a(p, x.line_stride, lines))
                                 : WIDEN(B_T, SUM_T, LANES, gather_b(p, x.line_stride, lines)));
    }
    return shifted(x, words);
}
