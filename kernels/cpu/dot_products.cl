/* A CPU's instructions for short dot products, one to each 32-bit lane.
 *
 * Compile time: EPILOGUE_WIDTH (a vector's lanes), HAS_VNNI; CALLS_INTRINSICS, for a compiler that lacks
 * x86's builtins and inline assembly, but takes LLVM's names for the instructions. */

#define LANES EPILOGUE_WIDTH

#if LANES >= 4
typedef VECTOR(uint, LANES) word_run;
typedef char byte_run __attribute__((vector_size(4 * LANES)));

/* Each lane gains two products of shorts. This is x86's pmaddwd, and compilers without the builtin recognise
 * the portable forms. */
INLINE word_run add_short_products(word_run sums, word_run a, word_run b)
{
#if LANES == 16 && defined(__AVX512BW__) && __has_builtin(__builtin_ia32_pmaddwd512)
    typedef short short32 __attribute__((vector_size(64)));
    return sums +
           as_uint16(__builtin_ia32_pmaddwd512(__builtin_astype(a, short32), __builtin_astype(b, short32)));
#elif LANES == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddwd256)
    return sums + as_uint8(__builtin_ia32_pmaddwd256(as_short16(a), as_short16(b)));
#elif LANES == 4 && defined(__SSE2__) && __has_builtin(__builtin_ia32_pmaddwd128)
    return sums + as_uint4(__builtin_ia32_pmaddwd128(as_short8(a), as_short8(b)));
#elif LANES == 16
    const int16 low = convert_int16(as_short16(a.lo)) * convert_int16(as_short16(b.lo)),
                high = convert_int16(as_short16(a.hi)) * convert_int16(as_short16(b.hi));
    return sums + as_uint16((int16)(low.even + low.odd, high.even + high.odd));
#elif LANES == 8
    const int16 products = convert_int16(as_short16(a)) * convert_int16(as_short16(b));
    return sums + as_uint8(products.even + products.odd);
#else
    const int8 products = convert_int8(as_short8(a)) * convert_int8(as_short8(b));
    return sums + as_uint4(products.even + products.odd);
#endif
}
#endif

#if HAS_VNNI && CALLS_INTRINSICS && LANES == 16
word_run vpdpbusd(word_run, byte_run, byte_run) __asm__("llvm.x86.avx512.vpdpbusd.512");
#elif HAS_VNNI && CALLS_INTRINSICS
word_run vpdpbusd(word_run, byte_run, byte_run) __asm__("llvm.x86.avx512.vpdpbusd.256");
#endif

#if HAS_VNNI
/* Each lane gains four products of an unsigned and a signed byte. */
INLINE word_run add_byte_products(word_run sums, word_run unsigned_bytes, word_run signed_bytes)
{
#if CALLS_INTRINSICS
    sums =
        vpdpbusd(sums, __builtin_astype(unsigned_bytes, byte_run), __builtin_astype(signed_bytes, byte_run));
#elif LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
#endif
    return sums;
}
#endif
