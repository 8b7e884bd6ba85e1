/* Quantizes or dequantizes a row-major tensor, seen as rows. A work-item takes RUNS_PER_ITEM runs of 8 values
 * in one row.
 *
 * Compile time: SRC_T, DST_T, VALUE_T (the integers), QUANTIZES, RUNS_PER_ITEM. */

DEFINE_GATHER(gather_src, SRC_T, 8)

/* rint(x / scale) for a correctly rounded quotient, which OpenCL does not promise. It can only matter on
 * which side of the nearest midpoint that quotient lies, or whether it rounds onto it, and fma tells both
 * exactly. */
INLINE float8 nearest_quotient(float8 x, float8 scale)
{
    /* Keeps the remainder clear of underflow. */
    const float8 lift = scale < 0x1p-60f ? (float8)0x1p64f : (float8)1;
    x *= lift, scale *= lift;
    const float8 midpoint = floor(clamp(x / scale, -0x1p17f, 0x1p17f)) + 0.5f;
    const float8 remainder = fma(-midpoint, scale, x);
    const float8 half_ulp = as_float8(as_uint8(midpoint) & 0x7F800000u) * 0x1p-24f;
    return fabs(remainder) < half_ulp * scale ? rint(midpoint) : midpoint + copysign((float8)0.5f, remainder);
}

INLINE VECTOR(DST_T, 8)
    convert_run(VECTOR(SRC_T, 8) run, float8 scales, float8 zeros, const quantize_params p)
{
    const float8 x = WIDEN(SRC_T, float, 8, run);
#if QUANTIZES
    const float8 level = nearest_quotient(isnan(x) ? (float8)0 : x, scales) + zeros;
    return CONVERT(DST_T, 8)(convert_int8(clamp(level, (float)p.min, (float)p.max)));
#else
    return (x - zeros) * scales;
#endif
}

KERNEL quantize(global const char *restrict src_buffer, global const char *restrict scales_buffer,
                global const char *restrict zeros_buffer, global char *restrict dst_buffer,
                const quantize_params p)
{
    const long item = (long)get_group_id(0) * GROUP_SIZE + get_local_id(0), row = item / p.items_per_row;
    if (row >= p.rows) return;
    const long row_block =
        row / p.inner_rows * p.outer_stride + row % p.inner_rows / p.block_rows * p.inner_stride;
    global const SRC_T *src = (global const SRC_T *)(src_buffer + p.at[QUANT_SRC]) + row * p.length;
    global const float *scales = (global const float *)(scales_buffer + p.at[QUANT_SCALES]) + row_block;
    global const VALUE_T *zeros = (global const VALUE_T *)(zeros_buffer + p.at[QUANT_ZEROS]) + row_block;
    global DST_T *dst = (global DST_T *)(dst_buffer + p.at[QUANT_DST]) + row * p.length;
    const long first = item % p.items_per_row * RUNS_PER_ITEM * 8,
               end = min(first + RUNS_PER_ITEM * 8, p.length);
    long block = first / p.block_length, left_in_block = (block + 1) * p.block_length - first;

    for (long at = first; at < end; at += 8) {
        const int count = min(end - at, 8L);
        float8 run_scales = scales[block], run_zeros = zeros[block];
        if (left_in_block > 8) {
            left_in_block -= 8;
        } else {
            float each_scale[8], each_zero[8];
            UNROLLED
            for (int i = 0; i < 8; i++) {
                each_scale[i] = i < count ? scales[block] : 1, each_zero[i] = i < count ? zeros[block] : 0;
                if (--left_in_block == 0) block++, left_in_block = p.block_length;
            }
            run_scales = vload8(0, each_scale), run_zeros = vload8(0, each_zero);
        }
        const VECTOR(DST_T, 8) result = convert_run(gather_src(src + at, 1, count), run_scales, run_zeros, p);
        if (count == 8 && (!ALIGNED_ACCESS || IS_ALIGNED(dst + at, sizeof result))) {
            WRITE_ALIGNED(DST_T, 8, result, dst + at);
            continue;
        }
        DST_T items[8];
        vstore8(result, 0, items);
        UNROLLED
        for (int i = 0; i < 8; i++)
            if (i < count) dst[at + i] = items[i];
    }
}
