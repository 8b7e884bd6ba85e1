/* Floats of at most 8 bits: a sign, an exponent of at most 5 bits, and a mantissa, in the low bits of a byte.
 * DEFINE_MINIFLOAT writes a type's conversions from those sizes. Encoding saturates, infinity too. The
 * host compiles this file too.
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
    FOR_EACH_WIDTH(DEFINE_MINIFLOAT_CONVERSIONS, type)                                                       \
    DEFINE_MINIFLOAT_HALVES(type)

#define FIELDS_OF(type)                                                                                      \
    {                                                                                                        \
        type##_MANTISSA, type##_SIGN_AT, type##_BIAS, type##_LARGEST, type##_HAS_INFINITY                    \
    }
#define DEFINE_MINIFLOAT_CONVERSIONS(n, type)                                                                \
    INLINE VECTOR(float, n) from_##type##_##n(VECTOR(uchar, n) stored)                                       \
    {                                                                                                        \
        const minifloat fields = FIELDS_OF(type);                                                            \
        return minifloat_value_##n(CONVERT(int, n)(stored), fields);                                         \
    }                                                                                                        \
    INLINE VECTOR(uchar, n) to_##type##_##n(VECTOR(float, n) x)                                              \
    {                                                                                                        \
        const minifloat fields = FIELDS_OF(type);                                                            \
        return CONVERT(uchar, n)(minifloat_code_##n(x, fields));                                             \
    }

/* The bits of the float32 that a normal magnitude stands for. */
#define NORMAL_BITS(mantissa_bits, bias, magnitude)                                                          \
    (((magnitude) << (23 - (mantissa_bits))) + ((127 - (bias)) << 23))

/* Subnormal codes are converted as integers, since float32's own subnormals are slow or absent. They are
 * rounded by adding a number whose last place is their spacing. NaN becomes the last code, which is NaN if
 * the type has one. */
#define DEFINE_MINIFLOAT_CODEC(n, unused)                                                                    \
    INLINE VECTOR(float, n) minifloat_value_##n(VECTOR(int, n) code, const minifloat f)                      \
    {                                                                                                        \
        typedef VECTOR(int, n) ints;                                                                         \
        const ints magnitude = code & ((1 << f.sign_bit) - 1);                                               \
        const ints subnormal =                                                                               \
            AS(int, n)(CONVERT(float, n)(magnitude) * as_float((128 - f.bias - f.mantissa_bits) << 23));     \
        ints bits = magnitude < (1 << f.mantissa_bits) ? subnormal                                           \
                                                       : NORMAL_BITS(f.mantissa_bits, f.bias, magnitude);    \
        bits = magnitude > f.largest_code ? (ints)0x7FC00000 : bits;                                         \
        bits = magnitude == (f.has_infinity ? f.largest_code + 1 : -1) ? (ints)0x7F800000 : bits;            \
        return AS(float, n)(CONVERT(uint, n)(bits) | CONVERT(uint, n)(code ^ magnitude)                      \
                                                         << (31 - f.sign_bit));                              \
    }                                                                                                        \
    INLINE VECTOR(int, n) minifloat_code_##n(VECTOR(float, n) x, const minifloat f)                          \
    {                                                                                                        \
        typedef VECTOR(int, n) ints;                                                                         \
        const int dropped = 23 - f.mantissa_bits, sign = 1 << f.sign_bit,                                    \
                  spacer = (128 - f.bias + dropped) << 23;                                                   \
        const ints bits =                                                                                    \
            min(AS(int, n)(x) & 0x7FFFFFFF, (ints)NORMAL_BITS(f.mantissa_bits, f.bias, f.largest_code));     \
        const ints rounded = bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1);                      \
        const ints subnormal = AS(int, n)(AS(float, n)(bits) + as_float(spacer)) - spacer;                   \
        ints code = bits < (128 - f.bias) << 23 ? subnormal : (rounded - ((127 - f.bias) << 23)) >> dropped; \
        code = x != x ? (ints)(sign - 1) : code;                                                             \
        return code | (AS(int, n)(x) >> 31 & sign);                                                          \
    }
FOR_EACH_WIDTH(DEFINE_MINIFLOAT_CODEC, _)

/* As ml_dtypes encodes. What rounds past the largest code becomes the next one, which is infinity or NaN. A
 * type that has neither saturates, and makes NaN a zero of the other sign. */
#define CAST_MINIFLOAT(type, n, x)                                                                           \
    CONVERT(uchar, n)                                                                                        \
    (type##_LARGEST + 1 == 1 << type##_SIGN_AT                                                               \
         ? CONVERT(int, n)(NARROW(type, n, x != x ? AS(float, n)(~AS(int, n)(x) & INT_MIN) : x))             \
         : CONVERT(int, n)(NARROW(type, n, x)) - (x == x && OVERFLOWS(type, AS(int, n)(x) & INT_MAX)))
/* A tie goes to the even code. */
#define OVERFLOWS(type, magnitude_bits)                                                                      \
    ((magnitude_bits) > NORMAL_BITS(type##_MANTISSA, type##_BIAS, type##_LARGEST) +                          \
                            (1 << (22 - type##_MANTISSA)) - type##_LARGEST % 2)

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
