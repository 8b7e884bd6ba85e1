/* mma() for compute capability 7.5, whose instructions take a half or a quarter of the same fragments.
 *
 * Compile time: those of ptx.cl, without MMA_K, for float16 or 8-bit integers. */

/* Adds 16 bytes of K. `a` is of the upper 8 rows, then of the lower. */
INLINE void mma_half(MMA_ACC_T acc[4], uint2 a, uint b)
{
#if MMA_IS_FLOAT
    __asm__ volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : FOUR_ACCS(acc, 0)
        : "r"(a.x), "r"(a.y), "r"(b));
#else
    UNROLLED
    for (int lower = 0; lower < 2; lower++)
        __asm__ volatile("mma.sync.aligned.m8n8k16.row.col.s32" MMA_OPERANDS
                         ".s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                         : "+r"(acc[2 * lower]), "+r"(acc[2 * lower + 1])
                         : "r"(lower ? a.y : a.x), "r"(b));
#endif
}

INLINE void mma(MMA_ACC_T acc[4], uint4 a, uint2 b)
{
    mma_half(acc, a.lo, b.x);
    mma_half(acc, a.hi, b.y);
}
