/* Vector types of any width, 1 included, and the loads, stores and conversions between them.
 *
 * Compile time: GROUP_SIZE; ALIGNED_ACCESS where the device moves a vector in one piece only through an
 *               aligned vector pointer; PTX where NVIDIA's compute capability 8.0 may be used. */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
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

#if PTX
/* The built-in functions convert one value at a time, and by way of memory. */
INLINE float ptx_from_half(halfbits bits)
{
    float x;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
INLINE halfbits2 ptx_to_halves(float low, float high)
{
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return as_ushort2(pair);
}
INLINE float from_half_1(halfbits h) { return ptx_from_half(h); }
INLINE float2 from_half_2(halfbits2 h) { return (float2)(from_half_1(h.x), from_half_1(h.y)); }
INLINE float3 from_half_3(halfbits3 h) { return (float3)(from_half_2(h.xy), from_half_1(h.z)); }
INLINE halfbits to_half_1(float x) { return ptx_to_halves(x, x).x; }
INLINE halfbits2 to_half_2(float2 x) { return ptx_to_halves(x.x, x.y); }
INLINE halfbits3 to_half_3(float3 x) { return (halfbits3)(to_half_2(x.xy), to_half_1(x.z)); }
#define DEFINE_HALF_CONVERSIONS(n, halved)                                                                   \
    INLINE float##n from_half_##n(halfbits##n h)                                                             \
    {                                                                                                        \
        return (float##n)(from_half_##halved(h.lo), from_half_##halved(h.hi));                               \
    }                                                                                                        \
    INLINE halfbits##n to_half_##n(float##n x)                                                               \
    {                                                                                                        \
        return (halfbits##n)(to_half_##halved(x.lo), to_half_##halved(x.hi));                                \
    }
DEFINE_HALF_CONVERSIONS(4, 2)
DEFINE_HALF_CONVERSIONS(8, 4)
DEFINE_HALF_CONVERSIONS(16, 8)
#else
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

#define IS_ALIGNED(address, bytes) (((size_t)(address) & ((bytes)-1)) == 0)

/* n adjacent values in global memory. The _ALIGNED forms need an address that is a multiple of their size
 * wherever ALIGNED_ACCESS is set; READ takes any. */
#if ALIGNED_ACCESS
#define READ(type, n, p) (IS_ALIGNED(p, sizeof(VECTOR(type, n))) ? READ_ALIGNED(type, n, p) : VLOAD(n)(0, p))
#define READ_VECTOR(type, n, p) (n != 3 ? *(global const VECTOR(type, n) *)(p) : VLOAD(n)(0, p))
#else
/* PoCL's vload reads narrow elements a few at a time. A packed struct is read at once, from any address. */
/* clang-format off */
#define READ(type, n, p) \
    (n != 3 ? ((global const struct __attribute__((packed)) { VECTOR(type, n) run; } *)(p))->run \
            : VLOAD(n)(0, p))
/* clang-format on */
#define READ_VECTOR READ
#endif
#define WRITE_VECTOR(type, n, value, p)                                                                      \
    (ALIGNED_ACCESS && n != 3 ? (void)(*(global VECTOR(type, n) *)(p) = (value)) : VSTORE(n)(value, 0, p))
#if !PTX
#define READ_ALIGNED READ_VECTOR
#define WRITE_ALIGNED WRITE_VECTOR
#else
/* NVIDIA's compiler moves at most four elements at once, so longer runs of narrow ones go as words. */
#define GOES_AS_WORDS(type, n) (n >= 8 && sizeof(type) * n <= 16)
#define RUN_AS_WORDS(type, n)                                                                                \
    union {                                                                                                  \
        type items[n];                                                                                       \
        uint words[4];                                                                                       \
    }

INLINE void load_words(uint words[4], global const void *p, int bytes)
{
    if (bytes == 8)
        __asm__ volatile("ld.global.nc.v2.u32 {%0,%1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(p));
    else
        __asm__ volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "l"(p));
}
INLINE void store_words(const uint words[4], global void *p, int bytes)
{
    if (bytes == 8)
        __asm__ volatile("st.global.v2.u32 [%2], {%0,%1};" ::"r"(words[0]), "r"(words[1]), "l"(p));
    else
        __asm__ volatile("st.global.v4.u32 [%4], {%0,%1,%2,%3};" ::"r"(words[0]), "r"(words[1]),
                         "r"(words[2]), "r"(words[3]), "l"(p));
}

/* Adds 16 bytes to a sum, four to an instruction. */
INLINE uint add_bytes(uint sum, uint4 words, bool is_signed)
{
    const uint word[4] = {words.x, words.y, words.z, words.w};
    UNROLLED
    for (int i = 0; i < 4; i++)
        if (is_signed)
            __asm__("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word[i]));
        else
            __asm__("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(word[i]));
    return sum;
}

#define READ_ALIGNED(type, n, p)                                                                             \
    ({                                                                                                       \
        RUN_AS_WORDS(type, n) loaded;                                                                        \
        if (GOES_AS_WORDS(type, n)) load_words(loaded.words, p, sizeof(type) * n);                           \
        GOES_AS_WORDS(type, n) ? VLOAD(n)(0, loaded.items) : READ_VECTOR(type, n, p);                        \
    })
#define WRITE_ALIGNED(type, n, value, p)                                                                     \
    ({                                                                                                       \
        RUN_AS_WORDS(type, n) stored;                                                                        \
        VSTORE(n)(value, 0, stored.items);                                                                   \
        GOES_AS_WORDS(type, n) ? store_words(stored.words, p, sizeof(type) * n)                              \
                               : WRITE_VECTOR(type, n, value, p);                                            \
    })
#endif

/* Defines `name`(p, stride, count): the first `count` of n values that lie `stride` apart, then zeros. */
#define DEFINE_GATHER(name, type, n)                                                                         \
    INLINE VECTOR(type, n) name(global const type *p, long stride, int count)                                \
    {                                                                                                        \
        if (stride == 1 && count >= n) return READ(type, n, p);                                              \
        type items[n];                                                                                       \
        UNROLLED                                                                                             \
        for (int i = 0; i < n; i++) items[i] = i < count ? p[i * stride] : (type)0;                          \
        return VLOAD(n)(0, items);                                                                           \
    }
