/* Vector types of any width, 1 included, and the conversions between them.
 *
 * Compile time: GROUP_SIZE; PTX where NVIDIA's compute capability 8.0 may be used (see nvidia/prelude.cl). */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

#ifdef LIMITS_REGISTERS
/* NVIDIA ignores a limit on registers for a kernel that requires a work-group size. */
#define KERNEL kernel void
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#endif
/* Register arrays stay in registers only if whatever indexes them is inlined and unrolled. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_3 3
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16
#define VECTOR(name, n) JOIN(name, JOIN(SUFFIX_, n))
#define CONVERT(type, n) JOIN(convert_, VECTOR(type, n))
#define AS(type, n) JOIN(as_, VECTOR(type, n))
#define VLOAD(n) JOIN(vload, n)
#define VSTORE(n) JOIN(vstore, n)
#define vload1(index, p) ((p)[index])
#define vstore1(value, index, p) ((void)((p)[index] = (value)))

/* float16 is held as its bits, because arithmetic on half needs an extension that many devices lack. */
typedef ushort halfbits;
typedef ushort2 halfbits2;
typedef ushort3 halfbits3;
typedef ushort4 halfbits4;
typedef ushort8 halfbits8;
typedef ushort16 halfbits16;

#if !PTX
#define DEFINE_HALF_CONVERSIONS(n)                                                                           \
    INLINE VECTOR(float, n) JOIN(from_half_, n)(VECTOR(halfbits, n) bits)                                    \
    {                                                                                                        \
        return VECTOR(vload_half, n)(0, (const half *)&bits);                                                \
    }                                                                                                        \
    INLINE VECTOR(halfbits, n) JOIN(to_half_, n)(VECTOR(float, n) x)                                         \
    {                                                                                                        \
        VECTOR(halfbits, n) bits;                                                                            \
        JOIN(VECTOR(vstore_half, n), _rte)(x, 0, (half *)&bits);                                             \
        return bits;                                                                                         \
    }
DEFINE_HALF_CONVERSIONS(1)
DEFINE_HALF_CONVERSIONS(2)
DEFINE_HALF_CONVERSIONS(3)
DEFINE_HALF_CONVERSIONS(4)
DEFINE_HALF_CONVERSIONS(8)
DEFINE_HALF_CONVERSIONS(16)
#endif

/* WIDEN(from, to, n, x) converts n stored values of type `from` to the arithmetic type `to`. */
#define WIDEN(from, to, n, x) CONVERT(to, n)(JOIN(NUMBER_, from)(n, x))
#define NUMBER_halfbits(n, x) JOIN(from_half_, n)(x)
#define NUMBER_uchar(n, x) (x)
#define NUMBER_char(n, x) (x)
#define NUMBER_ushort(n, x) (x)
#define NUMBER_short(n, x) (x)
#define NUMBER_uint(n, x) (x)
#define NUMBER_int(n, x) (x)
#define NUMBER_ulong(n, x) (x)
#define NUMBER_long(n, x) (x)
#define NUMBER_float(n, x) (x)
#define NUMBER_double(n, x) (x)
