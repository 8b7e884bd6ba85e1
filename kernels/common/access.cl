/* Reading and writing n adjacent values in global memory. READ takes any address. The _ALIGNED forms need one
 * that is a multiple of their size wherever ALIGNED_ACCESS is set.
 *
 * Compile time: ALIGNED_ACCESS, where the device moves a vector in one piece only through an aligned vector
 *               pointer. */

#define IS_ALIGNED(address, bytes) (((size_t)(address) & ((bytes)-1)) == 0)

/* One value that may lie at any address for which CAN_ACCESS holds. */
#define UNALIGNED(type, p) WHOLE(type, 1, p)
#define CAN_ACCESS(p, bytes) (!ALIGNED_ACCESS || IS_ALIGNED(p, bytes))

#if ALIGNED_ACCESS
#define WHOLE(type, n, p) (*(global VECTOR(type, n) *)(p))
#define READ(type, n, p) (IS_ALIGNED(p, sizeof(VECTOR(type, n))) ? READ_ALIGNED(type, n, p) : VLOAD(n)(0, p))
#else
/* PoCL's vload and vstore move a few elements at a time. A packed struct moves at once, at any address. */
/* clang-format off */
#define WHOLE(type, n, p) (((global struct __attribute__((packed)) { VECTOR(type, n) vec; } *)(p))->vec)
/* clang-format on */
#define READ READ_VECTOR
#endif

/* A vector of 3 takes the room of 4. */
#define READ_VECTOR(type, n, p) (n != 3 ? WHOLE(type, n, p) : VLOAD(n)(0, p))
#define WRITE_VECTOR(type, n, value, p)                                                                      \
    (n != 3 ? (void)(WHOLE(type, n, p) = (value)) : VSTORE(n)(value, 0, p))
#ifndef HAS_PRELUDE
#define READ_ALIGNED READ_VECTOR
#define WRITE_ALIGNED WRITE_VECTOR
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

/* Defines `name`(values, p, count), which writes the first `count` of n values side by side. */
#define DEFINE_SCATTER(name, type, n)                                                                        \
    INLINE void name(VECTOR(type, n) values, global type *p, int count)                                      \
    {                                                                                                        \
        if (count >= n && (!ALIGNED_ACCESS || IS_ALIGNED(p, sizeof values))) {                               \
            WRITE_ALIGNED(type, n, values, p);                                                               \
            return;                                                                                          \
        }                                                                                                    \
        type items[n];                                                                                       \
        VSTORE(n)(values, 0, items);                                                                         \
        UNROLLED                                                                                             \
        for (int i = 0; i < n; i++)                                                                          \
            if (i < count) p[i] = items[i];                                                                  \
    }
