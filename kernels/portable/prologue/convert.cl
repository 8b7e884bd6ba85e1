/* Encodes or decodes a row-major tensor, seen as rows. A work-item takes VECTORS_PER_ITEM runs of 8 values in
 * one row.
 *
 * Compile time: those of codec.cl; SRC_T, DST_T, SCALE_T, ENCODES, VECTORS_PER_ITEM. */

#include "common/quotient.cl"
#include "formats/levels.cl"
#include "formats/codec.cl"
#include "portable/prologue/quant_arguments.cl"

DEFINE_GATHER(gather_src, SRC_T, 8)
DEFINE_SCATTER(scatter_dst, DST_T, 8)

/* A block's scale, zero point and offset. */
#define PARAMETERS_OF(block)                                                                                 \
    (float3)(p.codec.has_scales ? WIDEN(SCALE_T, float, 1, SCALES(SCALE_T)[block]) * p.codec.scale           \
                                : p.codec.scale,                                                             \
             p.codec.has_zeros ? (float)ZEROS(VALUE_T)[block] : p.codec.zero_point,                          \
             p.codec.has_offsets ? WIDEN(SCALE_T, float, 1, OFFSETS(SCALE_T)[block]) : p.codec.offset)

KERNEL convert(QUANT_ARGUMENTS, const convert_params p)
{
    const long item = ITEM_INDEX, row = item / p.items_per_row;
    if (row >= p.rows) return;
    global const SRC_T *src = SRC(SRC_T) + row * p.length;
    global const codebook *book = CONSTANTS(codebook, p.codec.codebook_at);
    const long first = item % p.items_per_row * VECTORS_PER_ITEM * 8,
               end = min(first + VECTORS_PER_ITEM * 8, p.length);
    long block = row / p.inner_rows * p.outer_stride + row % p.inner_rows / p.block_rows * p.inner_stride +
                 first / p.block_length;
    long left_in_block = p.block_length - first % p.block_length;

    for (long at = first; at < end; at += 8) {
        const int count = min(end - at, 8L);
        vector_qparams with;
        if (left_in_block >= 8) {
            const float3 shared = PARAMETERS_OF(block);
            with.scales = shared.x, with.zeros = shared.y, with.offsets = shared.z;
            if ((left_in_block -= 8) == 0) block++, left_in_block = p.block_length;
        } else {
            float scales[8], zeros[8], offsets[8];
            UNROLLED
            for (int i = 0; i < 8; i++) {
                const float3 own = i < count ? PARAMETERS_OF(block) : (float3)1;
                scales[i] = own.x, zeros[i] = own.y, offsets[i] = own.z;
                if (--left_in_block == 0) block++, left_in_block = p.block_length;
            }
            with.scales = vload8(0, scales), with.zeros = vload8(0, zeros), with.offsets = vload8(0, offsets);
        }
        const VECTOR(SRC_T, 8) vec = gather_src(src + at, 1, count);
#if ENCODES
        const value_vec result = encode(WIDEN(SRC_T, float, 8, vec), with, p.codec, book);
#else
        const float8 result = decode(vec, with, book);
#endif
        scatter_dst(result, DST(DST_T) + row * p.length + at, count);
    }
}
