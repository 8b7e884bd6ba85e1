/* What a CPU multiplies, and how it reads that from either operand. A *word* fills one lane of a vector: one
 * wide element, two 8-bit elements that are consecutive along K as a pair of shorts, or with VNNI or sdot
 * four of them as bytes. With PAIRS_BF16 it is the bits of two bfloat16.
 *
 * Compile time: those of dot_products.cl; A_T, B_T, K_PER_WORD; HAS_AMX, PAIRS_BF16. */
#pragma once

#include "cpu/dot_products.cl"
#include "operand/epilogue.cl"

/* VNNI takes A unsigned and B signed. Flipping a top bit gets either there, by adding or subtracting 128, and
 * the kernel takes the difference out of the accumulators again. sdot takes both signed, and udot neither.
 * AMX and I8MM take either sign, and then the dot products only add up A's rows. */
#define USES_UDOT (HAS_SDOT && (A_T)-1 > 0 && ((B_T)-1 > 0 || HAS_I8MM))
#define FIXES_SIGNS (K_PER_WORD == 4 && !HAS_AMX && !HAS_I8MM && !USES_UDOT)
#define A_SHIFT (FIXES_SIGNS ? ((A_T)-1 < 0 ? 128 : 0) - (HAS_SDOT ? 128 : 0) : 0)
#define B_SHIFT (FIXES_SIGNS && (B_T)-1 > 0 ? 128 : 0)
#define TOP_BITS 0x80808080u
#define EVERY_BYTE 0x01010101u

INLINE acc_vec multiply_add(acc_vec acc, acc_vec a, acc_vec b)
{
#if PAIRS_BF16
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(acc) : "v"(a), "v"(b));
    return acc;
#elif K_PER_WORD == 1
    return acc + a * b;
#elif K_PER_WORD == 2
    return add_short_products(acc, a, b);
#elif HAS_SDOT
    return add_byte_products(acc, a, b, !USES_UDOT);
#else
    return add_byte_products(acc, a, b);
#endif
}

INLINE acc_vec multiply_add_word(acc_vec acc, ACC_T a, acc_vec b)
{
#if HAS_SDOT
    return add_word_products(acc, b, a, !USES_UDOT);
#else
    return multiply_add(acc, (acc_vec)a, b);
#endif
}

INLINE int words_in(int size_k) { return (size_k + K_PER_WORD - 1) / K_PER_WORD; }

/* An operand from one element on. `mn` counts rows of A or columns of B. */
typedef struct {
    bool is_a;
    global const char *first;
    long mn_stride, k_stride;
    int size_mn, size_k; /* from there to the operand's edges */
} operand;

INLINE long item_bytes(const operand x) { return x.is_a ? sizeof(A_T) : sizeof(B_T); }

INLINE global const char *address_in(const operand x, long mn, long k)
{
    return x.first + (mn * x.mn_stride + k * x.k_stride) * item_bytes(x);
}

INLINE operand part_from(operand x, int mn, int k)
{
    x.first = address_in(x, mn, k);
    x.size_mn -= mn, x.size_k -= k;
    return x;
}

#define WIDENED(type, to, n, p) WIDEN(type, to, n, READ(type, n, (global const type *)(p)))
#define READ_WIDENED(x, to, n, p) ((x).is_a ? WIDENED(A_T, to, n, p) : WIDENED(B_T, to, n, p))

INLINE acc_vec shifted(const operand x, acc_vec words)
{
#if K_PER_WORD == 4
    words ^= (x.is_a ? A_SHIFT : B_SHIFT) ? TOP_BITS : 0;
#endif
    return words;
}

/* Fills place `t` of each word, which was empty. */
INLINE acc_vec with_element(acc_vec words, int t, acc_vec elements)
{
#if K_PER_WORD == 1
    return elements;
#elif PAIRS_BF16
    return as_floats(as_uints(words) | as_uints(elements) >> (t ? 0 : 16));
#else
    const uint bits = 32 / K_PER_WORD;
    return words | (elements & ((1u << bits) - 1)) << t * bits;
#endif
}

/* LANES words, of elements that lie side by side. */
INLINE acc_vec adjacent_words(const operand x, global const char *p)
{
#if K_PER_WORD == 1
    return READ_WIDENED(x, ACC_T, LANES, p);
#elif K_PER_WORD == 4 || PAIRS_BF16
    return shifted(x, READ(ACC_T, LANES, (global const ACC_T *)p));
#elif LANES == 4
    return as_uint4(READ_WIDENED(x, short, 8, p));
#elif LANES == 8
    return as_uint8(READ_WIDENED(x, short, 16, p));
#else
    return (uint16)(as_uint8(READ_WIDENED(x, short, 16, p)), as_uint8(READ_WIDENED(x, short, 16, p + 16)));
#endif
}

/* The first `count` elements of `head`, and then those of `tail` that follow. */
INLINE acc_vec joined(acc_vec head, int count, acc_vec tail)
{
    const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#if K_PER_WORD == 1
    return LANE_MASK(VLOAD(LANES)(0, numbers) < count) ? head : tail;
#else
    const uint bits = 32 / K_PER_WORD;
    uint_vec mask = 0;
    UNROLLED
    for (int t = 0; t < K_PER_WORD; t++)
        mask |= as_uints(VLOAD(LANES)(0, numbers) * K_PER_WORD + t < count) & ((1u << bits) - 1) << t * bits;
    return AS(ACC_T, LANES)((as_uints(head) & mask) | (as_uints(tail) & ~mask));
#endif
}

/* Those words with zeros after their first `count` elements. A wide element that lies past K is never
 * multiplied. */
INLINE acc_vec first_elements(const operand x, acc_vec words, int count)
{
    return K_PER_WORD > 1 ? joined(words, count, shifted(x, 0)) : words;
}

/* The same word of LANES rows or columns, which lie side by side. */
INLINE acc_vec words_across(const operand x, long word)
{
    global const char *p = address_in(x, 0, word * K_PER_WORD);
#if K_PER_WORD == 2 && LANES == 8
    /* Interleaving bytes before they are widened halves the instructions. */
    uchar16 pairs;
    pairs.even = READ(uchar, 8, (global const uchar *)p);
    pairs.odd = READ(uchar, 8, (global const uchar *)p + x.k_stride);
    const bool is_signed = x.is_a ? (A_T)-1 < 0 : (B_T)-1 < 0;
    return as_uint8(is_signed ? convert_short16(as_char16(pairs)) : convert_short16(pairs));
#else
    acc_vec words = 0;
    UNROLLED
    for (int t = 0; t < K_PER_WORD; t++)
        words = with_element(words, t, READ_WIDENED(x, ACC_T, LANES, p + t * x.k_stride * item_bytes(x)));
    return shifted(x, words);
#endif
}

/* The words that words_across() may read of `size_mn` rows or columns. Where fewer exist, it reads on into
 * the next k, up to the operand's last. Those lanes accumulate past the edge, which are dropped. */
INLINE int words_readable_across(const operand x, int size_mn)
{
    if (x.mn_stride != 1) return 0;
    if (x.size_mn >= size_mn) return x.size_k / K_PER_WORD;
    if (x.k_stride <= 0) return 0;
    const int unreadable_k = (uint)(size_mn - x.size_mn - 1) / (uint)min(x.k_stride, (long)size_mn) + 1;
    return max(x.size_k - unreadable_k, 0) / K_PER_WORD;
}

DEFINE_GATHER(gather_a, A_T, LANES)
DEFINE_GATHER(gather_b, B_T, LANES)

/* The same with any strides. What lies outside the operand reads as zero. */
INLINE acc_vec gather_words(const operand x, int word)
{
    acc_vec words = 0;
    NOT_UNROLLED
    for (int t = 0; t < K_PER_WORD; t++) {
        const int k = word * K_PER_WORD + t, size_mn = k < x.size_k ? x.size_mn : 0;
        global const void *p = address_in(x, 0, k);
        words = with_element(words, t,
                             x.is_a ? WIDEN(A_T, ACC_T, LANES, gather_a(p, x.mn_stride, size_mn))
                                    : WIDEN(B_T, ACC_T, LANES, gather_b(p, x.mn_stride, size_mn)));
    }
    return shifted(x, words);
}
