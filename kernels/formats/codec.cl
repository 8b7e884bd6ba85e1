/* Between eight real numbers and quantized values, bit for bit as docs/formats.md defines it.
 *
 * Compile time: those of levels.cl, with 8 lanes. */

typedef VECTOR(VALUE_T, 8) value_vec;

typedef struct {
    float8 scales, zeros, offsets;
} vector_qparams;

INLINE int8 nearest_integers(float8 steps, float8 zeros, const codec_params codec)
{
    const float least = codec.min;
    const float8 levels = codec.rounding == ROUNDS_TO_EVEN ? rint(steps) + zeros
                          : codec.rounding == ROUNDS_AWAY  ? round(steps) + zeros
                                                           : floor(steps + (0.5f + zeros - least)) + least;
    return convert_int8(clamp(levels, least, (float)codec.max));
}

/* A midpoint takes the lower level. */
INLINE int8 nearest_entries(float8 steps, global const codebook *book, int last_code)
{
    float each_step[8];
    int codes[8];
    vstore8(steps, 0, each_step);
    UNROLLED
    for (int i = 0; i < 8; i++) {
        int below = 0;
        for (int stride = 1 << (31 - clz(last_code)); stride > 0; stride /= 2)
            below += book->midpoints[below + stride - 1] < each_step[i] ? stride : 0;
        codes[i] = book->sorted_codes[below];
    }
    return vload8(0, codes);
}

/* Where there is no NaN among the values, NaN becomes what 0 does. */
INLINE value_vec encode(float8 x, const vector_qparams with, const codec_params codec,
                        global const codebook *book)
{
#pragma OPENCL FP_CONTRACT OFF
    x -= with.offsets;
    float8 steps = codec.multiplies      ? x * with.scales
                   : with.scales == 0.0f ? (float8)0
                                         : quotient(x, with.scales);
#if LEVELS == LEVELS_ARE_FLOATS
    return NARROW(VALUE_T, 8, steps);
#else
    steps = isnan(steps) ? (float8)0 : steps;
    return CONVERT(VALUE_T, 8)(LEVELS == LEVELS_ARE_LISTED ? nearest_entries(steps, book, codec.max)
                                                           : nearest_integers(steps, with.zeros, codec));
#endif
}

INLINE float8 decode(value_vec values, const vector_qparams with, global const codebook *book)
{
    const float8 centred = LEVELS == LEVELS_ARE_INTEGERS ? convert_float8(values) - with.zeros
                                                         : levels_of(convert_uint8(values), book);
    return reals_of(centred, with.scales, with.offsets);
}
