/* Moving bytes within a CPU's registers, and looking up sixteen bytes or floats there.
 *
 * Compile time: CODE_LANES, with the types of levels.cl; CALLS_INTRINSICS, as in dot_products.cl. */
#pragma once

/* The width of the x86 vectors that have instructions for bytes, or 0. */
#if CODE_LANES == 16 && (defined(__AVX512BW__) || CALLS_INTRINSICS)
#define X86_BITS 512
#elif CODE_LANES == 8 && (defined(__AVX2__) || CALLS_INTRINSICS)
#define X86_BITS 256
#else
#define X86_BITS 0
#endif
#if X86_BITS || (CODE_LANES == 4 && defined(__aarch64__))
#define HAS_SHUFFLES 1
#else
#define HAS_SHUFFLES 0
#endif

#if CODE_LANES >= 4
#define VECTOR_BYTES (4 * CODE_LANES)
typedef char code_bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef short short_vec __attribute__((vector_size(VECTOR_BYTES)));
#define as_bytes(words) __builtin_astype((code_vec)(words), code_bytes)
#define as_shorts(words) __builtin_astype((code_vec)(words), short_vec)
#define as_words(vector) __builtin_astype(vector, code_vec)

#if X86_BITS == 512 && CALLS_INTRINSICS
code_bytes pshufb(code_bytes, code_bytes) __asm__("llvm.x86.avx512.pshuf.b.512");
float16 vpermps(float16, int16) __asm__("llvm.x86.avx512.permvar.sf.512");
#elif X86_BITS == 512
#define pshufb __builtin_ia32_pshufb512
#define vpermps __builtin_ia32_permvarsf512
#elif X86_BITS && CALLS_INTRINSICS
code_bytes pshufb(code_bytes, code_bytes) __asm__("llvm.x86.avx2.pshuf.b");
#elif X86_BITS
#define pshufb __builtin_ia32_pshufb256
#endif

/* Each byte of `indices` is below 16. */
INLINE code_vec look_up_bytes(uchar16 table, code_vec indices)
{
    const uint4 words = as_uint4(table);
    code_vec found = 0;
#if X86_BITS == 512
    found = as_words(pshufb(as_bytes(((uint16)(words, words, words, words))), as_bytes(indices)));
#elif X86_BITS
    found = as_words(pshufb(as_bytes(((uint8)(words, words))), as_bytes(indices)));
#elif HAS_SHUFFLES
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(found) : "w"(words), "w"(indices));
#else
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8) {
        const code_vec index = indices >> shift & 15;
        found |= (shuffle(words, index / 4) >> index % 4 * 8 & 0xFF) << shift;
    }
#endif
    return found;
}
#endif

#if HAS_SHUFFLES
/* Byte i of the result is byte source(i, size) of `a` followed by `b`. */
#define SHUFFLE_BYTES(a, b, source, size)                                                                    \
    as_words(__builtin_shufflevector(as_bytes(a), as_bytes(b), JOIN(SOURCES_, CODE_LANES)(source, size, 0)))
#define SOURCES_1(f, size, i) f((i), size), f((i + 1), size), f((i + 2), size), f((i + 3), size)
#define SOURCES_2(f, size, i) SOURCES_1(f, size, i), SOURCES_1(f, size, i + 4)
#define SOURCES_4(f, size, i) SOURCES_2(f, size, i), SOURCES_2(f, size, i + 8)
#define SOURCES_8(f, size, i) SOURCES_4(f, size, i), SOURCES_4(f, size, i + 16)
#define SOURCES_16(f, size, i) SOURCES_8(f, size, i), SOURCES_8(f, size, i + 32)

/* In each `span` bytes: the first `size` bytes of every word, then the next `size` of every word, and so on.
 */
#define UNZIPPED(i, size, span)                                                                              \
    (i / span * span + i % (span / 4 * size) / size * 4 + i % span / (span / 4 * size) * size + i % size)
#define UNZIPPED_WHOLE(i, size) UNZIPPED(i, size, VECTOR_BYTES)
#define UNZIPPED_IN_128(i, size) UNZIPPED(i, size, 16)
/* In each 128 bits: `size` bytes of `a` and of `b` in turn, from their lower or their upper halves. */
#define ZIPPED_LOWER(i, size)                                                                                \
    (i / 16 * 16 + i % 16 / (2 * size) * size + i % size + i / size % 2 * VECTOR_BYTES)
#define ZIPPED_UPPER(i, size) (ZIPPED_LOWER(i, size) + 8)
#define ZIP(a, b, size, is_upper)                                                                            \
    ((is_upper) ? SHUFFLE_BYTES(a, b, ZIPPED_UPPER, size) : SHUFFLE_BYTES(a, b, ZIPPED_LOWER, size))

#define BELOW_B(i, size) (i % 4 < size ? i : VECTOR_BYTES + i)

/* One half of each word, with ones above it, from which a single mask makes a float. As an OR, this would be
 * moved behind each mask. */
INLINE code_vec half_under_ones(code_vec words, bool is_upper)
{
    return SHUFFLE_BYTES(is_upper ? words >> 16 : words, 0xFFFFFFFFu, BELOW_B, 2);
}

/* The float that one nibble of each word chooses. Narrow vectors look up the floats' bytes one by one, for
 * four nibbles at once, and the compiler shares that work. Floats that bfloat16 holds have only two. */
INLINE level_vec look_up_floats(float16 table, bool are_bfloat16, code_vec words, int nibble)
{
#if X86_BITS == 512
    return vpermps(table, as_int16(words >> 4 * nibble));
#else
    const code_vec unzipped = are_bfloat16 ? SHUFFLE_BYTES(words, words, UNZIPPED_IN_128, 2)
                                           : SHUFFLE_BYTES(words, words, UNZIPPED_IN_128, 1);
    code_vec bytes[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        bytes[i] = look_up_bytes(convert_uchar16(as_uint16(table) >> 8 * i),
                                 unzipped >> nibble % 2 * 4 & 0x0F0F0F0Fu);
    const code_vec low = ZIP(bytes[0], bytes[1], 1, nibble & 4),
                   high = ZIP(bytes[2], bytes[3], 1, nibble & 4);
    return AS(float, CODE_LANES)(!are_bfloat16 ? ZIP(low, high, 2, nibble & 2)
                                 : nibble & 2  ? high & 0xFFFF0000u
                                               : high << 16);
#endif
}
#endif
