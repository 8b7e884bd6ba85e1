/* The four-way dot product of two words of bytes (dp4a), with the instruction that the device has for it.
 *
 * Compile time: DOT4, one of the forms below, and otherwise ordinary multiplications. */
#pragma once

#define DOT4_DP4A 1
#define DOT4_SUDOT4 2
#define DOT4_SDOT4 3
#define DOT4_KHRONOS 4
#define DOT4_ARM 5

/* The other forms take two signed words, or two unsigned ones. */
#define DOT4_MIXES_SIGNS (DOT4 != DOT4_SDOT4 && DOT4 != DOT4_ARM)
#define EACH_BYTE 0x01010101u

#if DOT4 == DOT4_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#elif DOT4 == DOT4_KHRONOS
/* Compilers may declare these only for later versions of OpenCL C. */
int __attribute__((overloadable)) dot_4x8packed_ss_int(uint a, uint b);
int __attribute__((overloadable)) dot_4x8packed_su_int(uint a, uint b);
int __attribute__((overloadable)) dot_4x8packed_us_int(uint a, uint b);
uint __attribute__((overloadable)) dot_4x8packed_uu_uint(uint a, uint b);
#endif

/* sum + a . b, modulo 2^32. The signs must be known at compile time. */
INLINE uint add_dot4(uint sum, uint a, bool a_is_signed, uint b, bool b_is_signed)
{
#if DOT4 == DOT4_DP4A
#define DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
    if (a_is_signed && b_is_signed) DP4A("s32.s32");
    if (a_is_signed && !b_is_signed) DP4A("s32.u32");
    if (!a_is_signed && b_is_signed) DP4A("u32.s32");
    if (!a_is_signed && !b_is_signed) DP4A("u32.u32");
    return sum;
#elif DOT4 == DOT4_SUDOT4
#define SUDOT4(a_sign, b_sign) __builtin_amdgcn_sudot4(a_sign, a, b_sign, b, sum, false)
    return a_is_signed ? (b_is_signed ? SUDOT4(true, true) : SUDOT4(true, false))
                       : (b_is_signed ? SUDOT4(false, true) : SUDOT4(false, false));
#elif DOT4 == DOT4_SDOT4
    return a_is_signed ? __builtin_amdgcn_sdot4(a, b, sum, false) : __builtin_amdgcn_udot4(a, b, sum, false);
#elif DOT4 == DOT4_KHRONOS
    return sum + (a_is_signed ? (b_is_signed ? dot_4x8packed_ss_int(a, b) : dot_4x8packed_su_int(a, b))
                              : (b_is_signed ? dot_4x8packed_us_int(a, b) : dot_4x8packed_uu_uint(a, b)));
#elif DOT4 == DOT4_ARM
    return a_is_signed ? arm_dot_acc(as_char4(a), as_char4(b), (int)sum)
                       : arm_dot_acc(as_uchar4(a), as_uchar4(b), sum);
#else
#define BYTE(bytes4, i)                                                                                      \
    (bytes4##_is_signed ? (int)(bytes4 << (24 - 8 * i)) >> 24 : (int)(bytes4 >> 8 * i & 0xFF))
    return sum + BYTE(a, 0) * BYTE(b, 0) + BYTE(a, 1) * BYTE(b, 1) + BYTE(a, 2) * BYTE(b, 2) +
           BYTE(a, 3) * BYTE(b, 3);
#endif
}

/* The same for one word with each of four. */
INLINE uint4 add_dots4(uint4 acc, uint a, bool a_is_signed, uint4 b, bool b_is_signed)
{
    return (uint4)(add_dot4(acc.x, a, a_is_signed, b.x, b_is_signed),
                   add_dot4(acc.y, a, a_is_signed, b.y, b_is_signed),
                   add_dot4(acc.z, a, a_is_signed, b.z, b_is_signed),
                   add_dot4(acc.w, a, a_is_signed, b.w, b_is_signed));
}

/* For a loop of dot products, whose code is many times longer without the instruction. A device may offer the
 * Khronos form and lack that. */
#if DOT4 && DOT4 != DOT4_KHRONOS
#define UNROLLED_DOTS UNROLLED
#else
#define UNROLLED_DOTS NOT_UNROLLED
#endif
