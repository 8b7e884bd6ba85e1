/* Dot products of *quads*: a lane's four unsigned codes with four signed terms, a byte each. They gather in a
 * partial_run, which is sure to hold PARTIAL_QUADS of them.
 *
 * Compile time: those of dot_products.cl; LOW_BITS, HIGH_BITS; CALLS_INTRINSICS, for a compiler that lacks
 *               x86's builtins but takes LLVM's names for them. */

typedef VECTOR(int, LANES) dot_run;

#if LANES == 16 && defined(__AVX512BW__) || LANES == 8 && defined(__AVX2__)
#define HAS_BUILTINS 1
#else
#define HAS_BUILTINS 0
#endif

#if !HAS_VNNI && (HAS_BUILTINS || CALLS_INTRINSICS)
/* Sums of two products are shorts. pmaddubsw never saturates on codes of up to 7 bits. */
#define PARTIAL_QUADS (128 >> (LOW_BITS + HIGH_BITS))
typedef short partial_run __attribute__((vector_size(4 * LANES)));

#if HAS_BUILTINS && LANES == 16
#define pmaddubsw __builtin_ia32_pmaddubsw512
#define pmaddwd __builtin_ia32_pmaddwd512
#elif HAS_BUILTINS
#define pmaddubsw __builtin_ia32_pmaddubsw256
#define pmaddwd __builtin_ia32_pmaddwd256
#elif LANES == 16
partial_run pmaddubsw(byte_run, byte_run) __asm__("llvm.x86.avx512.pmaddubs.w.512");
dot_run pmaddwd(partial_run, partial_run) __asm__("llvm.x86.avx512.pmaddw.d.512");
#else
partial_run pmaddubsw(byte_run, byte_run) __asm__("llvm.x86.avx2.pmadd.ub.sw");
dot_run pmaddwd(partial_run, partial_run) __asm__("llvm.x86.avx2.pmadd.wd");
#endif

INLINE partial_run add_quads(partial_run sums, word_run codes, uint terms)
{
    return sums + pmaddubsw(__builtin_astype(codes, byte_run), __builtin_astype((word_run)terms, byte_run));
}
INLINE dot_run widen_partial(partial_run sums)
{
    return __builtin_astype(pmaddwd(sums, __builtin_astype((word_run)0x10001, partial_run)), dot_run);
}

#else
#define PARTIAL_QUADS (1 << 14)
typedef word_run partial_run;

INLINE partial_run add_quads(partial_run sums, word_run codes, uint terms)
{
#if HAS_VNNI
    return add_byte_products(sums, codes, (word_run)terms);
#else
    UNROLLED
    for (int shift = 0; shift < 32; shift += 8)
        sums += (codes >> shift & 0xFF) * (uint)(char)(terms >> shift);
    return sums;
#endif
}
INLINE dot_run widen_partial(partial_run sums) { return AS(int, LANES)(sums); }
#endif
