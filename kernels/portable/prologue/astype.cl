/* Converts vectors of real numbers as NumPy's astype does, between types that are run-time values. Each
 * number is held as its bits, in the low end of 64.
 *
 * Compile time: VECTOR_WIDTH, HAS_FLOAT64; FOR_EACH_CODED_FLOAT(DO), which gives DO the number, the type and
 *               the storage of each float that has a decoder. */
#pragma once

typedef VECTOR(ulong, VECTOR_WIDTH) bits_vec;
#define to_bits CONVERT(ulong, VECTOR_WIDTH)
#define to_longs CONVERT(long, VECTOR_WIDTH)
typedef VECTOR(float, VECTOR_WIDTH) floats;
#define to_floats CONVERT(float, VECTOR_WIDTH)
#define as_bits AS(ulong, VECTOR_WIDTH)
#define as_longs AS(long, VECTOR_WIDTH)
#define as_floats AS(float, VECTOR_WIDTH)
#define FLOATS_OF(bits) as_floats(CONVERT(uint, VECTOR_WIDTH)(bits))
#define BITS_OF(x) to_bits(AS(uint, VECTOR_WIDTH)(x))
#if HAS_FLOAT64
typedef VECTOR(double, VECTOR_WIDTH) doubles;
#define to_doubles CONVERT(double, VECTOR_WIDTH)
#define as_doubles AS(double, VECTOR_WIDTH)
#endif

INLINE floats decode(int type, bits_vec bits)
{
#define DECODE_AS(number, coded, storage)                                                                    \
    if (type == number) return WIDEN(coded, float, VECTOR_WIDTH, CONVERT(storage, VECTOR_WIDTH)(bits));
    FOR_EACH_CODED_FLOAT(DECODE_AS)
    return FLOATS_OF(bits);
}

INLINE bits_vec encode(int type, floats x)
{
#define ENCODE_AS(number, coded, storage)                                                                    \
    if (type == number) return to_bits(CAST(coded, VECTOR_WIDTH, x));
    FOR_EACH_CODED_FLOAT(ENCODE_AS)
    return BITS_OF(x);
}

/* A value on its way to a narrower float passes through float32 rounded to odd: cut short, with the last bit
 * set if anything was lost. Rounding that again gives what rounding once would. */
INLINE bits_vec keep_24_bits(bits_vec magnitude)
{
    const bits_vec lost = ~(bits_vec)0 >> 24 >> min(clz(magnitude), 63UL);
    return (magnitude | ((magnitude & lost) + lost)) & ~lost;
}

INLINE bits_vec from_integers(bits_vec bits, const cast_params p)
{
    if (p.src_type == CAST_BOOL) bits = min(bits, 1UL);
    const long unused_bits = 64 - 8 * p.src_bytes;
    if (p.src_type == CAST_SIGNED) bits = as_bits(as_longs(bits) << unused_bits >> unused_bits);
    if (p.dst_type == CAST_BOOL) return min(bits, 1UL);
    if (p.dst_type < CAST_FLOAT32) return bits;
    const bits_vec sign = p.src_type == CAST_SIGNED ? bits >> 63 : (bits_vec)0;
    const bits_vec magnitude = (bits ^ -sign) + sign;
#if HAS_FLOAT64
    if (p.dst_type == CAST_FLOAT64) return as_bits(to_doubles(magnitude)) | sign << 63;
#endif
    return BITS_OF(to_floats(p.dst_type == CAST_FLOAT32 ? magnitude : keep_24_bits(magnitude))) | sign << 31;
}

/* Towards zero. Between -2^63 and 2^64, what the type cannot hold then wraps. Mesa's conversion to ulong
 * is wrong from 2^63 on. */
#define TO_INTEGERS(x) as_bits(to_longs(x >= 0x1p63f ? x - 0x1p64f : x))

INLINE bits_vec from_floats(bits_vec bits, const cast_params p)
{
    const floats x = decode(p.src_type, bits);
    if (p.dst_type == CAST_BOOL) return min(BITS_OF(x) << 33, 1UL);
    if (p.dst_type < CAST_FLOAT32) return TO_INTEGERS(x);
#if HAS_FLOAT64
    if (p.dst_type == CAST_FLOAT64) return as_bits(to_doubles(x));
#endif
    return BITS_OF(x);
}

#if HAS_FLOAT64
INLINE bits_vec from_doubles(bits_vec bits, const cast_params p)
{
    const doubles x = as_doubles(bits);
    if (p.dst_type == CAST_BOOL) return min(bits << 1, 1UL);
    if (p.dst_type < CAST_FLOAT32) return TO_INTEGERS(x);
    if (p.dst_type == CAST_FLOAT64) return bits;
    const floats nearest = to_floats(x);
    if (p.dst_type == CAST_FLOAT32) return BITS_OF(nearest);
    /* A true comparison of vectors is -1. */
    const doubles back = to_doubles(nearest);
    return (BITS_OF(nearest) + as_bits(fabs(back) > fabs(x))) | (as_bits(back != x) & 1UL);
}
#endif

INLINE bits_vec astype(bits_vec bits, const cast_params p)
{
    if (p.src_type < CAST_FLOAT32) bits = from_integers(bits, p);
#if HAS_FLOAT64
    else if (p.src_type == CAST_FLOAT64)
        bits = from_doubles(bits, p);
#endif
    else
        bits = from_floats(bits, p);
    return p.dst_type >= CAST_CODED ? encode(p.dst_type, FLOATS_OF(bits)) : bits;
}
