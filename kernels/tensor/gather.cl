/* Copies a strided or indexed selection of codes into a row-major stream, perhaps of another width. The host
 * has a kernel of its own, in host_streams.c.
 *
 * Compile time: those of access.cl. */

#include "tensor/access.cl"

INLINE clg_long step_along(const gather_params *p, global const clg_long *table, int axis, clg_long index)
{
    return (axis == p->indexed_axis ? table[index] : index) * p->strides[axis];
}

/* A row runs along the last axis. */
INLINE clg_long start_of_row(const gather_params *p, global const clg_long *table, clg_long row)
{
    clg_long start = p->first;
    for (int axis = p->rank - 2; axis >= 0; row /= p->lengths[axis--])
        start += step_along(p, table, axis, row % p->lengths[axis]);
    return start;
}

#ifndef ON_HOST
ITEM_KERNEL(gather, gather_params)
{
    if (FIRST_UNIT >= p.units) return;
    global const clg_long *table = CONSTANTS(clg_long, p.table_at);
    const int last = p.rank - 1;
    const bool is_contiguous = p.strides[last] == 1 && p.indexed_axis != last;
    clg_long row = FIRST_UNIT / p.lengths[last], column = FIRST_UNIT % p.lengths[last],
             start = start_of_row(&p, table, row);
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        int codes[CODEC_LANES] = {0};
        for (int i = 0; i < count;) {
            if (column == p.lengths[last]) column = 0, start = start_of_row(&p, table, ++row);
            const clg_long at = start + step_along(&p, table, last, column);
            if (i == 0 && is_contiguous && column + count <= p.lengths[last] && at * p.src_bits % 8 == 0) {
                load_codes(codes, SRC(uchar), at, count, p.src_bits, p.is_signed);
                i = count, column += count;
            } else {
                codes[i++] = load_code(SRC(uchar), at, p.src_bits, p.is_signed);
                column++;
            }
        }
        store_codes(DST(uchar), first, codes, count, p.dst_bits);
    }
}
#endif
