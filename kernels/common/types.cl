/* Vector types of any width, 1 included, and the conversions between them.
 *
 * Compile time: GROUP_SIZE; HAS_PRELUDE where the target's own file follows access.cl;
 *               HAS_GLOBAL_OFFSET where threads launch parts of a grid with the same arguments. */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

#ifndef HAS_PRELUDE
#define PTX 0
#endif

#ifdef LIMITS_REGISTERS
/* NVIDIA ignores a limit on registers for a kernel that requires a work-group size. */
#define KERNEL kernel void
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#endif
/* In the whole grid, of which a launch may be a part. */
#ifdef HAS_GLOBAL_OFFSET
#define GROUP_INDEX ((uint)(get_group_id(0) + get_global_offset(0) / GROUP_SIZE) + p.first_group)
#else
#define GROUP_INDEX ((uint)get_group_id(0) + p.first_group)
#endif
/* OpenCL C 1.2 has no static assertion, but refuses an array of negative size. */
#define STATIC_ASSERT(condition, claim) typedef char claim[(condition) ? 1 : -1]
/* Register arrays stay in registers only if whatever indexes them is inlined and unrolled. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
/* Starts a block whose products must be rounded before they are added. */
#define EXACT_ARITHMETIC _Pragma("OPENCL FP_CONTRACT OFF")
/* A GPU keeps an array of lanes in registers, and a CPU's compiler vectorizes the loop. */
#if ALIGNED_ACCESS
#define LANE_LOOP UNROLLED
#else
#define LANE_LOOP
#endif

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
#if defined(__aarch64__) && !ALIGNED_ACCESS
/* PoCL widens bytes one by one here. */
#undef convert_int4
#undef convert_uint4
#define convert_int4(x) __builtin_convertvector(x, int4)
#define convert_uint4(x) __builtin_convertvector(x, uint4)
#endif
#define AS(type, n) JOIN(as_, VECTOR(type, n))
/* Not through JOIN, which would expand `vload` itself where a compiler makes it a macro. */
#define VLOAD_NOW(n) vload##n
#define VSTORE_NOW(n) vstore##n
#define VLOAD(n) VLOAD_NOW(n)
#define VSTORE(n) VSTORE_NOW(n)
#define vload1(index, p) ((p)[index])
#define vstore1(value, index, p) ((void)((p)[index] = (value)))

#define FOR_EACH_WIDTH(DEFINE, type)                                                                         \
    DEFINE(1, type)                                                                                          \
    DEFINE(2, type)                                                                                          \
    DEFINE(3, type)                                                                                          \
    DEFINE(4, type)                                                                                          \
    DEFINE(8, type)                                                                                          \
    DEFINE(16, type)

/* WIDEN converts n stored values of type `from` to the arithmetic type `to`. NARROW rounds n floats, to
 * nearest and ties to even, to the stored float type `to`. */
#define WIDEN(from, to, n, x) CONVERT(to, n)(JOIN(DECODE_, from)(n, x))
#define NARROW(to, n, x) JOIN(ENCODE_, to)(n, x)
/* For a type with a decoder. As NumPy's astype does, it may overflow where NARROW saturates. */
#define CAST(to, n, x) JOIN(CAST_, to)(n, x)

/* A type that OpenCL lacks is held as its bits. Its decoder, under formats/, declares it with this, and
 * defines DECODE_type(n, bits), which gives floats exactly, and ENCODE_type and CAST_type(n, floats). */
#define DEFINE_STORAGE(type, bits)                                                                           \
    typedef bits type;                                                                                       \
    typedef bits##2 type##2;                                                                                 \
    typedef bits##3 type##3;                                                                                 \
    typedef bits##4 type##4;                                                                                 \
    typedef bits##8 type##8;                                                                                 \
    typedef bits##16 type##16;

/* These bits, less those of a normal power of two, are those of its reciprocal. */
#define RECIPROCAL_BITS 0x7F000000u

#define DECODE_uchar(n, x) (x)
#define DECODE_char(n, x) (x)
#define DECODE_ushort(n, x) (x)
#define DECODE_short(n, x) (x)
#define DECODE_uint(n, x) (x)
#define DECODE_int(n, x) (x)
#define DECODE_ulong(n, x) (x)
#define DECODE_long(n, x) (x)
#define DECODE_float(n, x) (x)
#define DECODE_double(n, x) (x)
#define ENCODE_float(n, x) CONVERT(float, n)(x)
#define ENCODE_double(n, x) CONVERT(double, n)(x)
