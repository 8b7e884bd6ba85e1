/* Floats of at most 8 bits: a sign, an exponent of at most 5 bits, and a mantissa, in the low bits of a byte.
 * DEFINE_MINIFLOAT writes a type's conversions from those sizes. Encoding saturates, infinity too.
 *
 * Besides DECODE and ENCODE, a minifloat has HALVES(type, codes) for tensor cores: the codes in the low bits
 * of each half of a word, as two float16. Whatever else the word holds is ignored. */

#define HALVES(type, codes) JOIN(halves_of_, type)(codes)

#define DEFINE_MINIFLOAT(type, exponent_bits, mantissa_bits, largest_code, has_infinity)                     \
    DEFINE_STORAGE(type, uchar)                                                                              \
    enum {                                                                                                   \
        type##_MANTISSA = mantissa_bits,                                                                     \
        type##_SIGN_AT = exponent_bits + mantissa_bits,                                                      \
        type##_BIAS = (1 << (exponent_bits - 1)) - 1,                                                        \
        type##_LARGEST = largest_code,                                                                       \
        type##_HAS_INFINITY = has_infinity                                                                   \
    };                                                                                                       \
    FOR_EACH_WIDTH(DEFINE_MINIFLOAT_DECODER, type)                                                           \
    FOR_EACH_WIDTH(DEFINE_MINIFLOAT_ENCODER, type)                                                           \
    DEFINE_MINIFLOAT_HALVES(type)

#define POWER_OF_TWO(exponent) as_float((127 + (exponent)) << 23)
/* The bits of the float32 that a normal magnitude stands for. */
#define NORMAL_BITS(type, magnitude) (((magnitude) << (23 - type##_MANTISSA)) + ((127 - type##_BIAS) << 23))

/* Subnormal codes are converted as integers, since float32's own subnormals are slow or absent. */
#define DEFINE_MINIFLOAT_DECODER(n, type)                                                                    \
    INLINE VECTOR(float, n) from_##type##_##n(VECTOR(uchar, n) stored)                                       \
    {                                                                                                        \
        typedef VECTOR(int, n) ints;                                                                         \
        const ints code = CONVERT(int, n)(stored), magnitude = code & ((1 << type##_SIGN_AT) - 1);           \
        const ints subnormal =                                                                               \
            AS(int, n)(CONVERT(float, n)(magnitude) * POWER_OF_TWO(1 - type##_BIAS - type##_MANTISSA));      \
        ints bits = magnitude < (1 << type##_MANTISSA) ? subnormal : NORMAL_BITS(type, magnitude);           \
        bits = magnitude > (int)type##_LARGEST ? (ints)0x7FC00000 : bits;                                    \
        if (type##_HAS_INFINITY) bits = magnitude == type##_LARGEST + 1 ? (ints)0x7F800000 : bits;           \
        return AS(float, n)(bits | (code ^ magnitude) << (31 - type##_SIGN_AT));                             \
    }

/* NaN becomes the last code, which is NaN if the type has one. */
#define DEFINE_MINIFLOAT_ENCODER(n, type)                                                                    \
    INLINE VECTOR(uchar, n) to_##type##_##n(VECTOR(float, n) x)                                              \
    {                                                                                                        \
        typedef VECTOR(int, n) ints;                                                                         \
        const int dropped = 23 - type##_MANTISSA, sign = 1 << type##_SIGN_AT;                                \
        const ints bits = min(AS(int, n)(x) & 0x7FFFFFFF, (ints)NORMAL_BITS(type, type##_LARGEST));          \
        const ints rounded = bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1);                      \
        const ints subnormal =                                                                               \
            CONVERT(int, n)(rint(AS(float, n)(bits) * POWER_OF_TWO(type##_BIAS + type##_MANTISSA - 1)));     \
        ints code = bits < NORMAL_BITS(type, 1 << type##_MANTISSA)                                           \
                        ? subnormal                                                                          \
                        : (rounded - NORMAL_BITS(type, 0)) >> dropped;                                       \
        code = x != x ? (ints)(sign - 1) : code;                                                             \
        return CONVERT(uchar, n)(code | (AS(int, n)(x) >> 31 & sign));                                       \
    }

/* As ml_dtypes encodes. What rounds past the largest code becomes the next one, which is infinity or NaN. A
 * type that has neither saturates, and makes NaN a zero of the other sign. */
#define CAST_MINIFLOAT(type, n, x)                                                                           \
    CONVERT(uchar, n)                                                                                        \
    (type##_LARGEST + 1 == 1 << type##_SIGN_AT                                                               \
         ? CONVERT(int, n)(NARROW(type, n, x != x ? AS(float, n)(~AS(int, n)(x) & INT_MIN) : x))             \
         : CONVERT(int, n)(NARROW(type, n, x)) - (x == x && OVERFLOWS(type, AS(int, n)(x) & INT_MAX)))
/* A tie goes to the even code. */
#define OVERFLOWS(type, magnitude_bits)                                                                      \
    ((magnitude_bits) >                                                                                      \
     NORMAL_BITS(type, type##_LARGEST) + (1 << (22 - type##_MANTISSA)) - type##_LARGEST % 2)

#ifdef HAS_PRELUDE
/* The fields move to where float16 has them, and a power of two makes up for its greater bias. A type's only
 * NaN is the magnitude that carries when one is added, and that carry lands on the exponent's top bit. */
#define DEFINE_MINIFLOAT_HALVES(type)                                                                        \
    INLINE uint halves_of_##type(uint codes)                                                                 \
    {                                                                                                        \
        const uint both = 0x10001, last = (1 << type##_SIGN_AT) - 1, shift = 10 - type##_MANTISSA;           \
        uint halves = codes << shift & last * both << shift;                                                 \
        if (type##_LARGEST < last && !type##_HAS_INFINITY)                                                   \
            halves |= (halves + (both << shift)) & 0x4000 * both;                                            \
        halves |= codes << (15 - type##_SIGN_AT) & 0x8000 * both;                                            \
        return type##_BIAS == 15 ? halves : multiply_halves(halves, (30 - type##_BIAS) * both << 10);        \
    }
#else
#define DEFINE_MINIFLOAT_HALVES(type)
#endif
