/* What the kernels that quantize, pack and expand share. Their own parameters, `p`, follow
 * QUANT_ARGUMENTS. */
#pragma once

#define QUANT_ARGUMENTS                                                                                      \
    global const char *restrict src_buffer, global char *restrict scales_buffer,                             \
        global const char *restrict zeros_buffer, global const char *restrict offsets_buffer,                \
        global char *restrict dst_buffer, global const char *restrict constants_buffer

#define SRC(type) ((global const type *)(src_buffer + p.at[QUANT_SRC]))
#define SCALES(type) ((global type *)(scales_buffer + p.at[QUANT_SCALES]))
#define ZEROS(type) ((global const type *)(zeros_buffer + p.at[QUANT_ZEROS]))
#define OFFSETS(type) ((global const type *)(offsets_buffer + p.at[QUANT_OFFSETS]))
#define DST(type) ((global type *)(dst_buffer + p.at[QUANT_DST]))
#define CONSTANTS(type, offset) ((global const type *)(constants_buffer + p.at[QUANT_CONSTANTS] + (offset)))

/* A kernel whose work-items are independent. The host has its own form of it. */
#ifndef ON_HOST
#define ITEM_KERNEL(name, params_type) KERNEL name(QUANT_ARGUMENTS, const params_type p)
#define ITEM_INDEX ((long)GROUP_INDEX * GROUP_SIZE + (long)get_local_id(0))
#endif

/* The power of two that, divided out, leaves a magnitude just below 2^15, at the top of float16's range. */
INLINE float half_range_scale(float largest)
{
    return as_float((max(as_uint(largest) >> 23, 15u) - 14) << 23);
}
