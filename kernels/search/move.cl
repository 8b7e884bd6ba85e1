/* Copies a range of vectors from one layout into the middle of another. One program serves every size of
 * item. */

#include "common/layout.cl"
#include "search/params.h"

INLINE void move_item(global char *dst, global const char *src, int bytes)
{
#define MOVE(type)                                                                                           \
    if (bytes == sizeof(type)) *(global type *)dst = *(global const type *)src
    MOVE(uchar);
    MOVE(ushort);
    MOVE(uint);
    MOVE(ulong);
}

KERNEL move_vectors(global const char *restrict src_buffer, global char *restrict dst_buffer,
                    const move_params p)
{
    const ulong item = (ulong)get_group_id(0) * GROUP_SIZE + get_local_id(0);
    const uint items_along_k = ((uint)p.size_k + p.item_k - 1) / p.item_k;
    if (item / items_along_k >= p.size_mn) return;
    const uint mn = item / items_along_k, first = item % items_along_k * p.item_k;
    const uint end = min(first + p.item_k, (uint)p.size_k);
    global const char *src = src_buffer + p.at[PACK_SRC];
    global char *dst = dst_buffer + p.at[PACK_DST];
    if (!p.item_bytes) {
        for (uint k = first; k < end; k++) ((global ulong *)dst)[k] = ((global const ulong *)src)[k];
        return;
    }
    NOT_UNROLLED
    for (uint k = first; k < end; k++)
        move_item(dst + layout_offset(p.dst, p.dst_first + mn, k) * p.item_bytes,
                  src + layout_offset(p.src, p.src_first + mn, k) * p.item_bytes, p.item_bytes);
}
