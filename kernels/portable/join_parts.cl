/* Makes complex results from the four real accumulators of each: (a.re b.re - a.im b.im, a.re b.im + a.im
 * b.re).
 *
 * Compile time: REAL_T, RESULTS_PER_GROUP.
 * Run time:     dst has `size_mn` rows and `size_k` columns. src is row-major, with twice as many of both. */

KERNEL join_parts(global const char *restrict src_buffer, global char *restrict dst_buffer,
                  global const char *constants_buffer, const pack_params p)
{
    const uint group = GROUP_INDEX;
    const batch_offsets offsets =
        locate_batch(p.batch, constants_buffer + p.at[PACK_CONSTANTS], group / p.tiles_mn);
    global const REAL_T *acc = (global const REAL_T *)(src_buffer + p.at[PACK_SRC]) + offsets.of[PACK_SRC];
    global REAL_T *dst = (global REAL_T *)(dst_buffer + p.at[PACK_DST]) + 2 * offsets.of[PACK_DST];
    const long first = (long)(group % p.tiles_mn) * RESULTS_PER_GROUP,
               end = min(first + RESULTS_PER_GROUP, (long)p.size_mn * p.size_k);

    for (long i = first + get_local_id(0); i < end; i += GROUP_SIZE) {
        const long row = i / p.size_k, column = i % p.size_k;
        global const REAL_T *of_real = acc + 4 * row * p.size_k + 2 * column,
                            *of_imaginary = of_real + 2L * p.size_k;
        global REAL_T *result = dst + 2 * (row * p.dst.mn_stride + column * p.dst.k_stride);
        result[0] = of_real[0] - of_imaginary[1];
        result[1] = of_real[1] + of_imaginary[0];
    }
}
