/* A CPU's instructions for short dot products, one to each 32-bit lane.
 *
 * Compile time: EPILOGUE_WIDTH (a vector's lanes), HAS_VNNI, HAS_SDOT, and with that HAS_I8MM;
 * CALLS_INTRINSICS, for a compiler that lacks x86's builtins and inline assembly, but takes LLVM's names for
 * the instructions. */
#pragma once

#define LANES EPILOGUE_WIDTH

#if LANES >= 4
typedef VECTOR(uint, LANES) word_vec;
typedef char byte_vec __attribute__((vector_size(4 * LANES)));

/* Each lane gains two products of shorts. This is x86's pmaddwd, and compilers without the builtin recognise
 * the portable forms. */
INLINE word_vec add_short_products(word_vec acc, word_vec a, word_vec b)
{
#if LANES == 16 && defined(__AVX512BW__) && __has_builtin(__builtin_ia32_pmaddwd512)
    typedef short short32 __attribute__((vector_size(64)));
    return acc +
           as_uint16(__builtin_ia32_pmaddwd512(__builtin_astype(a, short32), __builtin_astype(b, short32)));
#elif LANES == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddwd256)
    return acc + as_uint8(__builtin_ia32_pmaddwd256(as_short16(a), as_short16(b)));
#elif LANES == 4 && defined(__SSE2__) && __has_builtin(__builtin_ia32_pmaddwd128)
    return acc + as_uint4(__builtin_ia32_pmaddwd128(as_short8(a), as_short8(b)));
#elif LANES == 16
    const int16 low = convert_int16(as_short16(a.lo)) * convert_int16(as_short16(b.lo)),
                high = convert_int16(as_short16(a.hi)) * convert_int16(as_short16(b.hi));
    return acc + as_uint16((int16)(low.even + low.odd, high.even + high.odd));
#elif LANES == 8
    const int16 products = convert_int16(as_short16(a)) * convert_int16(as_short16(b));
    return acc + as_uint8(products.even + products.odd);
#else
    const int8 products = convert_int8(as_short8(a)) * convert_int8(as_short8(b));
    return acc + as_uint4(products.even + products.odd);
#endif
}
#endif

#if HAS_VNNI && CALLS_INTRINSICS && LANES == 16
word_vec vpdpbusd(word_vec, byte_vec, byte_vec) __asm__("llvm.x86.avx512.vpdpbusd.512");
#elif HAS_VNNI && CALLS_INTRINSICS
word_vec vpdpbusd(word_vec, byte_vec, byte_vec) __asm__("llvm.x86.avx512.vpdpbusd.256");
#endif

#if HAS_VNNI
/* Each lane gains four products of an unsigned and a signed byte. */
INLINE word_vec add_byte_products(word_vec acc, word_vec unsigned_bytes, word_vec signed_bytes)
{
#if CALLS_INTRINSICS
    acc = vpdpbusd(acc, __builtin_astype(unsigned_bytes, byte_vec), __builtin_astype(signed_bytes, byte_vec));
#elif LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(acc) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(acc) : "x"(unsigned_bytes), "x"(signed_bytes));
#endif
    return acc;
}
#endif

#if HAS_SDOT
/* PoCL compiles for any AArch64, and no directive makes LLVM 15's assembler take these. So they
 * are encoded here, with a symbol for the number of each register. */
#define NEON_DOT(opcode, acc, a, b)                                                                          \
    __asm__(".ifndef .Lv0\n"                                                                                 \
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
            ".equ .Lv\\n,\\n\n.endr\n.endif\n"                                                               \
            ".inst " #opcode " + .L%0 + (.L%1 << 5) + (.L%2 << 16)"                                          \
            : "+w"(acc)                                                                                      \
            : "w"(a), "w"(b))

/* Each lane gains four products of bytes that are all signed (sdot), or all unsigned (udot). */
INLINE word_vec add_byte_products(word_vec acc, word_vec a, word_vec b, bool are_signed)
{
    if (are_signed)
        NEON_DOT(0x4E809400, acc, a, b);
    else
        NEON_DOT(0x6E809400, acc, a, b);
    return acc;
}

/* Their forms by element, so that a word for all lanes need not be broadcast. */
INLINE word_vec add_word_products(word_vec acc, word_vec a, uint word, bool are_signed)
{
    if (are_signed)
        NEON_DOT(0x4F80E000, acc, a, as_float(word));
    else
        NEON_DOT(0x6F80E000, acc, a, as_float(word));
    return acc;
}

#define NEON_DOT_BY_LANE(opcode, acc, a, b, lane)                                                            \
    switch (lane) {                                                                                          \
    case 0: NEON_DOT(opcode, acc, a, b); break;                                                              \
    case 1: NEON_DOT(opcode + 0x200000, acc, a, b); break;                                                   \
    case 2: NEON_DOT(opcode + 0x800, acc, a, b); break;                                                      \
    default: NEON_DOT(opcode + 0x200800, acc, a, b);                                                         \
    }

/* The same with one of the four words of `b`, whose number is a constant. */
INLINE word_vec add_lane_products(word_vec acc, word_vec a, word_vec b, int lane, bool are_signed)
{
    if (are_signed) {
        NEON_DOT_BY_LANE(0x4F80E000, acc, a, b, lane)
    } else {
        NEON_DOT_BY_LANE(0x6F80E000, acc, a, b, lane)
    }
    return acc;
}

#if HAS_I8MM
/* Each half of `a` and of `b` is eight bytes, and the lanes gain the dot products a.lo b.lo, a.lo b.hi,
 * a.hi b.lo and a.hi b.hi. This is smmla, usmmla or ummla, so `a` may be signed only if `b` is. */
INLINE word_vec add_matrix_products(word_vec acc, word_vec a, bool a_is_signed, word_vec b, bool b_is_signed)
{
    if (a_is_signed)
        NEON_DOT(0x4E80A400, acc, a, b);
    else if (b_is_signed)
        NEON_DOT(0x4E80AC00, acc, a, b);
    else
        NEON_DOT(0x6E80A400, acc, a, b);
    return acc;
}
#endif
#endif
