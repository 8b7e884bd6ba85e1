/* The conversions of types.cl and the aligned accesses of access.cl, where NVIDIA's compiler needs help. */
#if PTX

/* The built-in functions convert one value at a time, and by way of memory. */
INLINE float from_half_1(halfbits bits)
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
