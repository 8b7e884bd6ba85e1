/* Converts runs of real numbers as NumPy's astype does, between types that are run-time values. Each number
 * is held as its bits, in the low end of 64.
 *
 * Compile time: RUN, HAS_FLOAT64; FOR_EACH_CODED_FLOAT(DO), which gives DO the number, the type and the
 * storage of each float that has a decoder. */

typedef VECTOR(ulong, RUN) bits_run;
#define to_bits CONVERT(ulong, RUN)
#define to_longs CONVERT(long, RUN)
typedef VECTOR(float, RUN) floats;
#define to_floats CONVERT(float, RUN)
#define as_bits AS(ulong, RUN)
#define as_longs AS(long, RUN)
#define as_floats AS(float, RUN)
#define FLOATS_OF(bits) as_floats(CONVERT(uint, RUN)(bits))
#define BITS_OF(x) to_bits(AS(uint, RUN)(x))
#if HAS_FLOAT64
typedef VECTOR(double, RUN) doubles;
#define to_doubles CONVERT(double, RUN)
#define as_doubles AS(double, RUN)
#endif

INLINE floats decode(int type, bits_run bits)
{
#define DECODE_AS(number, coded, storage)                                                                    \
    if (type == number) return WIDEN(coded, float, RUN, CONVERT(storage, RUN)(bits));
    FOR_EACH_CODED_FLOAT(DECODE_AS)
    return FLOATS_OF(bits);
}

INLINE bits_run encode(int type, floats x)
{
#define ENCODE_AS(number, coded, storage)                                                                    \
    if (type == number) return to_bits(CAST(coded, RUN, x));
    FOR_EACH_CODED_FLOAT(ENCODE_AS)
    return BITS_OF(x);
}

/* A value on its way to a narrower float passes through float32 rounded to odd: cut short, with the last bit
 * set if anything was lost. Rounding that again gives what rounding once would. */
INLINE bits_run keep_24_bits(bits_run magnitude)
{
    const bits_run lost = ~(bits_run)0 >> 24 >> min(clz(magnitude), 63UL);
    return (magnitude | ((magnitude & lost) + lost)) & ~lost;
}

INLINE bits_run from_integers(bits_run bits, const cast_params p)
{
    if (p.src_type == CAST_BOOL) bits = min(bits, 1UL);
    const long unused_bits = 64 - 8 * p.src_bytes;
    if (p.src_type == CAST_SIGNED) bits = as_bits(as_longs(bits) << unused_bits >> unused_bits);
    if (p.dst_type == CAST_BOOL) return min(bits, 1UL);
    if (p.dst_type < CAST_FLOAT32) return bits;
    const bits_run sign = p.src_type == CAST_SIGNED ? bits >> 63 : (bits_run)0;
    const bits_run magnitude = (bits ^ -sign) + sign;
#if HAS_FLOAT64
    if (p.dst_type == CAST_FLOAT64) return as_bits(to_doubles(magnitude)) | sign << 63;
#endif
    return BITS_OF(to_floats(p.dst_type == CAST_FLOAT32 ? magnitude : keep_24_bits(magnitude))) | sign << 31;
}

/* Towards zero. Between -2^63 and 2^64, what the type cannot hold then wraps. Mesa's conversion to ulong
 * is wrong from 2^63 on. */
#define TO_INTEGERS(x) as_bits(to_longs(x >= 0x1p63f ? x - 0x1p64f : x))

INLINE bits_run from_floats(bits_run bits, const cast_params p)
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
INLINE bits_run from_doubles(bits_run bits, const cast_params p)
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

INLINE bits_run astype(bits_run bits, const cast_params p)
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
