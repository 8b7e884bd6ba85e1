/* mma(): one warp's product on the tensor cores, of operands that are up to four bytes wide. Lane 4g + q has
 * these parts of the fragments:
 *
 *                   bytes 4q.. of K    bytes 16+4q..                    columns 2q, 2q+1
 *    row g               a.x               a.z             row g        acc[0], acc[1]
 *    row g + 8           a.y               a.w             row g + 8    acc[2], acc[3]
 *    column g            b.x               b.y
 *
 * Compile time: A_PTX and B_PTX, the types that are multiplied; MMA_K, the K of one instruction;
 *               MMA_IS_FLOAT; IS_TURING, for compute capability 7.5, which takes float16 or 8-bit integers;
 *               WIDENS_TO_HALF, where A_T and B_T are minifloats that mma() decodes; IS_3XTF32, where mma()
 *               makes three TF32 products of float32. */
#pragma once

#include "nvidia/ptx.cl"

#define MMA_OPERANDS "." TEXT(A_PTX) "." TEXT(B_PTX)
#if MMA_IS_FLOAT
#define MMA_ACC_T float
#define MMA_ACC ".f32"
#define ACC_OPERAND(x) "+f"(x)
#else
#define MMA_ACC_T uint
#define MMA_ACC ".s32"
#define ACC_OPERAND(x) "+r"(x)
#endif
#define FOUR_ACCS(s, i) ACC_OPERAND(s[i]), ACC_OPERAND(s[i + 1]), ACC_OPERAND(s[i + 2]), ACC_OPERAND(s[i + 3])

#if IS_TURING
/* Adds 16 bytes of K, in instructions that take a half or a quarter of the fragments. `a` is of the upper 8
 * rows, then of the lower. */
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
#else
INLINE void mma_instruction(MMA_ACC_T acc[4], uint4 a, uint2 b)
{
    __asm__ volatile(
        "mma.sync.aligned.m16n8k" TEXT(MMA_K) ".row.col" MMA_ACC MMA_OPERANDS MMA_ACC
                                              " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : FOUR_ACCS(acc, 0)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/* Floats as tensor cores take them in two parts: the nearest finite TF32 value, and the remainder. They
 * ignore the low bits of both. */
typedef struct {
    uint4 high, low;
} tf32_parts;

/* `is_nudged` where x comes from the first block of a pair, and has TF32_HALF_UNIT added already. */
INLINE tf32_parts split_tf32(uint4 x, bool is_nudged)
{
    const float largest = 0x1.FFCp127f;
    const uint4 high = is_nudged ? x : as_uint4(fmin(fmax(as_float4(x), -largest), largest)) + TF32_HALF_UNIT;
    const float4 whole = as_float4(is_nudged ? x - TF32_HALF_UNIT : x);
    const tf32_parts parts = {high, as_uint4(whole - as_float4(high & -2 * TF32_HALF_UNIT))};
    return parts;
}

/* acc (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8). */
INLINE void mma(MMA_ACC_T acc[4], uint4 a, uint2 b)
{
#if WIDENS_TO_HALF
    /* Even bytes, then odd ones: an order of K that is the same for both operands. */
    UNROLLED
    for (int side = 0; side < 2; side++) {
        const uint upper = side ? a.z : a.x, lower = side ? a.w : a.y, column = side ? b.y : b.x;
        mma_instruction(
            acc,
            (uint4)(HALVES(A_T, upper), HALVES(A_T, lower), HALVES(A_T, upper >> 8), HALVES(A_T, lower >> 8)),
            (uint2)(HALVES(B_T, column), HALVES(B_T, column >> 8)));
    }
#elif IS_3XTF32
    /* Tensor cores truncate as they add, so the products join the accumulators by an addition that rounds. */
    const tf32_parts rows = split_tf32(a, false), column = split_tf32(b.xyxy, B_HAS_TF32_PAIRS);
    float products[4] = {0};
    mma_instruction(products, rows.low, column.high.lo);
    mma_instruction(products, rows.high, column.low.lo);
    mma_instruction(products, rows.high, column.high.lo);
    UNROLLED
    for (int i = 0; i < 4; i++) acc[i] += products[i];
#else
    mma_instruction(acc, a, b);
#endif
}
#endif
