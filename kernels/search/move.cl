/* Copies a range of lines from one layout into the middle of another. One program serves every size of item.
 */

INLINE void move_item(global char *dst, global const char *src, int bytes)
{
#define MOVE(type)                                                                                           \
    if (bytes == sizeof(type)) *(global type *)dst = *(global const type *)src
    MOVE(uchar);
    MOVE(ushort);
    MOVE(uint);
    MOVE(ulong);
}

KERNEL move_lines(global const char *restrict src_buffer, global char *restrict dst_buffer,
                  const move_params p)
{
    const ulong item = (ulong)get_group_id(0) * GROUP_SIZE + get_local_id(0);
    const uint line_items = ((uint)p.depth + p.item_terms - 1) / p.item_terms;
    if (item / line_items >= p.lines) return;
    const uint line = item / line_items, first = item % line_items * p.item_terms;
    const uint end = min(first + p.item_terms, (uint)p.depth);
    global const char *src = src_buffer + p.at[PACK_SRC];
    global char *dst = dst_buffer + p.at[PACK_DST];
    if (!p.item_bytes) {
        for (uint k = first; k < end; k++) ((global ulong *)dst)[k] = ((global const ulong *)src)[k];
        return;
    }
    NOT_UNROLLED
    for (uint k = first; k < end; k++)
        move_item(dst + layout_offset(p.dst, p.dst_first + line, k) * p.item_bytes,
                  src + layout_offset(p.src, p.src_first + line, k) * p.item_bytes, p.item_bytes);
}
