/* What every program gets on compute capability 8.0 and later, where NVIDIA's compiler needs help:
 * conversions, aligned accesses, and a few integer instructions. Shared files ask for these by `#if PTX`. */
#define PTX 1

/* The built-in functions convert one value at a time, and by way of memory. */
INLINE float ptx_from_half(ushort bits)
{
    float x;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

/* Defines name_3 to name_16, from `from` to `to`, given name_1 and name_2. */
#define DEFINE_BY_HALVES(name, to, from)                                                                     \
    INLINE to##3 name##_3(from##3 x) { return (to##3)(name##_2(x.xy), name##_1(x.z)); }                      \
    INLINE to##4 name##_4(from##4 x) { return (to##4)(name##_2(x.lo), name##_2(x.hi)); }                     \
    INLINE to##8 name##_8(from##8 x) { return (to##8)(name##_4(x.lo), name##_4(x.hi)); }                     \
    INLINE to##16 name##_16(from##16 x) { return (to##16)(name##_8(x.lo), name##_8(x.hi)); }

/* Defines name_1 to name_16, which round floats to the two-byte type that PTX calls `ptx_type`. */
#define DEFINE_PTX_ENCODERS(name, ptx_type)                                                                  \
    INLINE ushort2 name##_2(float2 x)                                                                        \
    {                                                                                                        \
        uint pair;                                                                                           \
        __asm__("cvt.rn." ptx_type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x.y), "f"(x.x));                  \
        return as_ushort2(pair);                                                                             \
    }                                                                                                        \
    INLINE ushort name##_1(float x) { return name##_2((float2)x).x; }                                        \
    DEFINE_BY_HALVES(name, ushort, float)

/* Two float16 products at once. */
INLINE uint multiply_halves(uint a, uint b)
{
    __asm__("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/* x * multiplier + addend. Left to itself, the compiler multiplies all 64 bits. This assembles to one
 * instruction. */
INLINE long ptx_multiply_wide(int x, int multiplier, long addend)
{
    __asm__("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.s32 low, %1, %2, low;"
            " madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high};}"
            : "+l"(addend)
            : "r"(x), "r"(multiplier));
    return addend;
}

/* What the lane passes whose number differs from this one's in `bit`. A *team* is so many adjacent lanes, a
 * power of two, which must all come here together. */
INLINE float from_teammate(float value, int bit, uint team)
{
    const uint lanes = 0xFFFFFFFFu >> (32 - team) << (get_local_id(0) % 32 & -team);
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, %2;" : "+f"(value) : "r"(bit), "r"(lanes));
    return value;
}
INLINE float from_partner(float value, int bit) { return from_teammate(value, bit, 32); }

/* NVIDIA's compiler moves at most four elements at once, so longer vectors of narrow ones go as words. */
#define GOES_AS_WORDS(type, n) (n >= 8 && sizeof(type) * n <= 16)
#define VECTOR_AS_WORDS(type, n)                                                                             \
    union {                                                                                                  \
        type items[n];                                                                                       \
        uint words[4];                                                                                       \
    }

INLINE void load_words(uint words[4], global const void *p, int bytes)
{
    if (bytes == 8)
        __asm__ volatile(LOAD_READ_ONLY ".v2.u32 {%0,%1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(p));
    else
        __asm__ volatile(LOAD_READ_ONLY ".v4.u32 {%0,%1,%2,%3}, [%4];"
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
        VECTOR_AS_WORDS(type, n) loaded;                                                                     \
        if (GOES_AS_WORDS(type, n)) load_words(loaded.words, p, sizeof(type) * n);                           \
        GOES_AS_WORDS(type, n) ? VLOAD(n)(0, loaded.items) : READ_VECTOR(type, n, p);                        \
    })
#define WRITE_ALIGNED(type, n, value, p)                                                                     \
    ({                                                                                                       \
        VECTOR_AS_WORDS(type, n) stored;                                                                     \
        VSTORE(n)(value, 0, stored.items);                                                                   \
        GOES_AS_WORDS(type, n) ? store_words(stored.words, p, sizeof(type) * n)                              \
                               : WRITE_VECTOR(type, n, value, p);                                            \
    })
