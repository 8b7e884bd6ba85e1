/* W4A16 weights as a tensor core takes them: two levels to a register, in A's two-byte type.
 *
 * Compile time: those of weights.cl, with 4 lanes, and of ptx.cl; A_DIGITS, the significant bits of A_T;
 *               TABLE_COPIES, a power of two up to 32 where 4-bit levels are looked up, and else 0;
 *               SHRINKS_LEVELS, where bfloat16 levels of a byte may be left at 2^-6 of their size. */
#pragma once

#include "nvidia/ptx.cl"
#include "operand/weights.cl"

#define A_IS_FLOAT16 (A_DIGITS == 11)
/* Two of 2^exponent, in A's type. */
#define POWERS_OF_TWO(exponent) (((1u << (15 - A_DIGITS)) - 1 + (exponent)) * 0x10001u << (A_DIGITS - 1))

INLINE uint fma_pairs(uint a, uint b, uint c)
{
    __asm__("fma.rn." TEXT(A_PTX) "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

/* One of four halves, twice. In this form the assembler makes it a modifier of the next instruction's
 * operand. */
INLINE uint doubled_half(uint2 pairs, int index)
{
    uint low, high;
    __asm__("{.reg .b16 l, h; mov.b32 {l, h}, %2; mov.b32 %0, {l, l}; mov.b32 %1, {h, h};}"
            : "=r"(low), "=r"(high)
            : "r"(index / 2 ? pairs.y : pairs.x));
    return index % 2 ? high : low;
}

/* (x & mask) ^ flipped, which the compiler would make two instructions of. */
INLINE uint mask_and_flip(uint x, uint mask, uint flipped)
{
    __asm__("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(flipped));
    return x;
}

/* Whether level_pairs() reads only each code's own bits. */
#define MASKS_CODES (LEVELS == LEVELS_ARE_INTEGERS && LOW_BITS + HIGH_BITS <= 8)

/* Two levels less their zero point. */
#if LOW_BITS < 8
/* Under the exponent of `base`, a code's bits stand where they count ones. */
INLINE uint centred_pair(uint word, int pair, uint zero)
{
    const int shift = CODE_BITS + pair * CODE_BITS % 8 < A_DIGITS ? pair * CODE_BITS % 8 : 0;
    const uint base = POWERS_OF_TWO(A_DIGITS - 1 - shift),
               mask = ((1u << (LOW_BITS + HIGH_BITS)) - 1) * 0x10001u;
    return fma_pairs(zero * (0x10001u << shift) + base, POWERS_OF_TWO(0) | 0x80008000u,
                     mask_and_flip(word >> (pair * CODE_BITS - shift), mask << shift, base));
}
#else
/* One instruction takes the bytes, whichever pair they are. bfloat16 has room for only seven bits under an
 * exponent, so there a byte is taken for a subnormal number, which counts 2^-133. */
INLINE uint centred_pair(uint word, int pair, uint zero)
{
    const uint base = A_IS_FLOAT16 ? POWERS_OF_TWO(10) : 0,
               codes = pick_bytes(word, base, 0x5250 + pair * 0x0101);
    if (A_IS_FLOAT16) return fma_pairs(zero * 0x10001u + base, POWERS_OF_TWO(0) | 0x80008000u, codes);
    const uint shrunk =
        fma_pairs(codes, POWERS_OF_TWO(127), as_uint(NARROW(A_T, 2, (float2)(zero * -0x1p-6f))));
    return SHRINKS_LEVELS ? shrunk : fma_pairs(shrunk, POWERS_OF_TWO(6), 0x80008000u);
}
#endif

/* The levels of every byte of codes. With a copy for each lane, lanes never meet in a bank. */
INLINE void write_pair_table(local uint *table, global const codebook *book, uint warps)
{
    const uint lane = get_local_id(0) % 32, lanes_per_pair = max(TABLE_COPIES / 4, 1);
    const uint level = as_uint(NARROW(A_T, 2, levels_of((uint4)(lane % 16), book).xx));
    UNROLLED
    for (uint first = 0; first < 256 * lanes_per_pair; first += 32 * warps) {
        const uint i = first + get_local_id(0), codes = i / lanes_per_pair;
        const uint pair = pick_bytes(from_lane(level, codes % 16), from_lane(level, codes / 16), 0x5410);
        if (codes < 256) ((local uint4 *)table)[i] = pair;
    }
}

INLINE uint look_up_pair(uint word, uint pair, local const uint *table)
{
    uint byte;
    __asm__("dp4a.u32.u32 %0, %1, %2, %3;"
            : "=r"(byte)
            : "r"(word), "r"(4 * TABLE_COPIES << 8 * pair),
              "r"((uint)get_local_id(0) * 4 & (4 * TABLE_COPIES - 1)));
    return *(local const uint *)((local const char *)table + byte);
}

/* The levels of elements 2 pair and 2 pair + 1 of each word, less their zero points, in A's type. */
INLINE uint4 level_pairs(uint4 words, int pair, uint4 zeros, global const codebook *book,
                         local const uint *table)
{
#if TABLE_COPIES
    return (uint4)(look_up_pair(words.x, pair, table), look_up_pair(words.y, pair, table),
                   look_up_pair(words.z, pair, table), look_up_pair(words.w, pair, table));
#elif MASKS_CODES
    return (uint4)(centred_pair(words.x, pair, zeros.x), centred_pair(words.y, pair, zeros.y),
                   centred_pair(words.z, pair, zeros.z), centred_pair(words.w, pair, zeros.w));
#elif LEVELS == LEVELS_ARE_FLOATS && CODE_BITS == 8 && A_IS_FLOAT16
    words >>= pair * CODE_BITS;
    return (uint4)(HALVES(VALUE_T, words.x), HALVES(VALUE_T, words.y), HALVES(VALUE_T, words.z),
                   HALVES(VALUE_T, words.w));
#else
    float8 levels;
    levels.even = centred_levels(words, 2 * pair, zeros, book);
    levels.odd = centred_levels(words, 2 * pair + 1, zeros, book);
    return as_uint4(NARROW(A_T, 8, levels));
#endif
}
