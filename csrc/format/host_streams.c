/* The host's kernels for streams of codes. They share the codec and the addressing of a device's, but take so
 * many lanes at once that only the loops over lanes take any time, whatever the format. */
#define CODEC_LANES 256
#include "format/host_prelude.h"
#include "tensor/convert.cl"
#include "tensor/gather.cl"

/* Eight codes: a byte for each, or without gaps. */
typedef union {
    uint64_t eights[CODEC_LANES / 8];
    uint8_t bytes[CODEC_LANES];
} code_bytes;

/* The low `bits` of every `period`. */
INLINE uint64_t low_bits(int bits, int period)
{
    return UINT64_MAX / (UINT64_MAX >> (64 - period)) * (((uint64_t)1 << bits) - 1);
}

/* Opens gaps between the fours of each eight codes, then between pairs, then within them. */
INLINE void unpack_bytes(code_bytes *to, const uint8_t *src, int count, int bits)
{
    const int bytes = (count * bits + 7) / 8;
    const uint64_t fours = low_bits(4 * bits, 64), pairs = low_bits(2 * bits, 32), ones = low_bits(bits, 16);
    int eight = 0;
    for (; eight * bits + 8 <= bytes; eight++) to->eights[eight] = UNALIGNED(uint64_t, src + eight * bits);
    const int tail = max(bytes - 8, 0);
    const uint64_t last = load_bytes(src + tail, bytes - tail);
    for (; eight * bits < bytes; eight++) to->eights[eight] = last >> 8 * (eight * bits - tail);
    for (int i = 0; i < eight; i++) {
        uint64_t word = to->eights[i];
        word = (word & fours) | (word >> 4 * bits & fours) << 32;
        word = (word & pairs) | (word >> 2 * bits & pairs) << 16;
        to->eights[i] = (word & ones) | (word >> bits & ones) << 8;
    }
}

INLINE void pack_bytes(uint8_t *dst, code_bytes *from, int bits)
{
    const uint64_t fours = low_bits(4 * bits, 64), pairs = low_bits(2 * bits, 32), ones = low_bits(bits, 16);
    for (int i = 0; i < CODEC_LANES / 8; i++) {
        uint64_t word = from->eights[i];
        word = (word & ones) | (word >> 8 & ones) << bits;
        word = (word & pairs) | (word >> 16 & pairs) << 2 * bits;
        from->eights[i] = (word & fours) | word >> 32 << 4 * bits;
    }
    int eight = 0;
    for (; eight * bits + 8 <= CODEC_LANES / 8 * bits; eight++)
        UNALIGNED(uint64_t, dst + eight * bits) = from->eights[eight];
    for (; eight < CODEC_LANES / 8; eight++) store_bytes(dst + eight * bits, from->eights[eight], bits);
}

/* As load_codes, but it leaves the other lanes alone. */
INLINE void read_codes(int *restrict codes, const uint8_t *restrict src, int64_t first, int count, int bits,
                       bool is_signed)
{
    code_bytes unpacked = {0};
    src += first * bits >> 3;
    if (bits <= 8) {
        if (bits < 8) unpack_bytes(&unpacked, src, count, bits);
        const uint8_t *bytes = bits < 8 ? unpacked.bytes : src;
        for (int i = 0; i < count; i++) codes[i] = extended(bytes[i], bits, is_signed);
    } else if (bits == 16) {
        for (int i = 0; i < count; i++) codes[i] = extended(UNALIGNED(uint16_t, src + 2 * i), 16, is_signed);
    } else {
        for (int i = 0; i < count; i++) codes[i] = load_code(src, i, bits, is_signed);
    }
}

INLINE void write_codes(uint8_t *restrict dst, int64_t first, const int *restrict codes, int count, int bits)
{
    code_bytes unpacked;
    uint8_t packed[CODEC_LANES];
    dst += first * bits >> 3;
    if (bits < 8) {
        FOR_EACH_LANE (i) unpacked.bytes[i] = (uint8_t)codes[i];
        for (int i = count; i % 8; i++) unpacked.bytes[i] = 0;
        pack_bytes(count == CODEC_LANES ? dst : packed, &unpacked, bits);
        if (count < CODEC_LANES) memcpy(dst, packed, (size_t)(count * bits + 7) / 8);
    } else if (bits == 8) {
        for (int i = 0; i < count; i++) dst[i] = (uint8_t)codes[i];
    } else if (bits == 16) {
        for (int i = 0; i < count; i++) UNALIGNED(uint16_t, dst + 2 * i) = (uint16_t)codes[i];
    } else if (bits == 32) {
        memcpy(dst, codes, (size_t)count * sizeof *codes);
    } else {
        store_codes(dst, 0, codes, count, bits);
    }
}

/* One array's qparams for the next `count` values, times `factor`. Returns the cursor after them. */
INLINE qparams_cursor spread(float *restrict lanes, const float *restrict array, float factor,
                             qparams_cursor at, int count, const convert_params *p)
{
    enum { VECTOR_FLOATS = 16 };
    for (int run; count; count -= run, lanes += run, at.left_in_row -= run) {
        if (at.left_in_row == 0) next_row(&at, *p);
        run = (int)min(at.left_in_row, count);
        if (p->block_length == 1) {
            for (int i = 0; i < run; i++) lanes[i] = array[at.group + i] * factor;
            at.group += run;
            continue;
        }
        run = (int)min(at.left_in_block, run);
        const float shared = array[at.group] * factor;
        int i = 0;
        for (; i + VECTOR_FLOATS <= run; i += VECTOR_FLOATS)
            for (int j = 0; j < VECTOR_FLOATS; j++) lanes[i + j] = shared;
        for (; i < run; i++) lanes[i] = shared;
        if ((at.left_in_block -= run) == 0) at.group++, at.left_in_block = p->block_length;
    }
    return at;
}

ITEM_KERNEL(convert, convert_params)
{
    enum { LINE_FLOATS = 16, AHEAD = 4 * CODEC_LANES };
    if (FIRST_UNIT >= p.units) return;
    const codec_params codec = p.codec;
    const codebook *book = CONSTANTS(codebook, codec.codebook_at);
    qparams_cursor at = qparams_at(p, FIRST_UNIT);
    _Alignas(64) lane_qparams with;
    _Alignas(64) float rest[CODEC_LANES] = {0};
    _Alignas(64) int codes[CODEC_LANES] = {0};
    FOR_EACH_LANE (i)
        with.scales[i] = codec.scale, with.zero_points[i] = codec.zero_point, with.offsets[i] = codec.offset;
    for (int64_t first = FIRST_UNIT; first < END_UNIT; first += CODEC_LANES) {
        const int count = (int)min(END_UNIT - first, CODEC_LANES);
        const bool is_full = count == CODEC_LANES;
        const qparams_cursor from = at;
        if (codec.has_scales) at = spread(with.scales, SCALES(float), codec.scale, from, count, &p);
        if (codec.has_zeros) at = spread(with.zero_points, ZEROS(float), 1, from, count, &p);
        if (codec.has_offsets) at = spread(with.offsets, OFFSETS(float), 1, from, count, &p);
        if (p.encodes) {
            for (int i = 0; i < CODEC_LANES; i += LINE_FLOATS) PREFETCH(SRC(float), first + AHEAD + i);
            if (!is_full) memcpy(rest, SRC(float) + first, (size_t)count * sizeof *rest);
            encode(codes, is_full ? SRC(float) + first : rest, &with, codec.multiplies, codec.type, book);
            write_codes(DST(uint8_t), first, codes, count, codec.type.bits);
        } else {
            read_codes(codes, SRC(uint8_t), first, count, codec.type.bits, codec.type.min < 0);
            decode(is_full ? DST(float) + first : rest, codes, &with, codec.type, book);
            if (!is_full) memcpy(DST(float) + first, rest, (size_t)count * sizeof *rest);
        }
    }
}

/* Runs that start at a byte are read at once, and copied if they need no shift. */
/* NOLINTNEXTLINE(misc-unused-parameters) */
ITEM_KERNEL(gather, gather_params)
{
    enum { SHORTEST_RUN = 8 };
    if (FIRST_UNIT >= p.units) return;
    const clg_long *table = CONSTANTS(clg_long, p.table_at);
    const int last = p.rank - 1, bits = p.src_bits;
    const bool is_contiguous = p.strides[last] == 1 && p.indexed_axis != last;
    int64_t row = FIRST_UNIT / p.lengths[last], column = FIRST_UNIT % p.lengths[last],
            start = start_of_row(&p, table, row);
    _Alignas(64) int codes[CODEC_LANES] = {0};
    int held = 0;
    for (int64_t next = FIRST_UNIT, run; next < END_UNIT; next += run, column += run) {
        if (column == p.lengths[last]) column = 0, start = start_of_row(&p, table, ++row);
        const int64_t at = start + step_along(&p, table, last, column);
        run = min(p.lengths[last] - column, END_UNIT - next);
        const bool is_run = is_contiguous && run >= SHORTEST_RUN && at * bits % 8 == 0;
        if (is_run && !held && bits == p.dst_bits) {
            if (run * bits % 8) run &= -8;
            memcpy(DST(uint8_t) + next * bits / 8, SRC(uint8_t) + at * bits / 8, (size_t)(run * bits / 8));
            continue;
        }
        run = min(run, CODEC_LANES - held);
        if (is_run) read_codes(codes + held, SRC(uint8_t), at, (int)run, bits, p.is_signed);
        for (int i = 0; i < run && !is_run; i++)
            codes[held + i] =
                load_code(SRC(uint8_t), start + step_along(&p, table, last, column + i), bits, p.is_signed);
        if ((held += (int)run) < CODEC_LANES && next + run < END_UNIT) continue;
        write_codes(DST(uint8_t), next + run - held, codes, held, p.dst_bits);
        held = 0;
    }
}

clg_host_kernel *const clg_host_convert = convert, *const clg_host_gather = gather;
