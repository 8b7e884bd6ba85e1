/* Implicit GEMM: copying a step of im2col's rows into a swizzled tile, where a pixel's channels are whole
 * chunks of 16 bytes. Eight work-items copy a row.
 *
 * An element's place is worked out and not loaded, since a load would wait behind the copies that are on
 * their way. A *place* is y and x in the halves of one word. Each has a guard bit, set where it is not
 * negative.
 *
 * Compile time: TILE_M; IM2COL_COPIERS, the work-items that call these; PADS_WITH_ZEROS; those of im2col.cl
 *               and ptx.cl.
 * Run time:     p.im2col has `chunks`.
 * Edges:        rows clamp to the last. Elements past K read as padding. */
#pragma once

#include "nvidia/ptx.cl"
#include "operand/im2col.cl"

#define IM2COL_COPIER ((uint)get_local_id(0) % IM2COL_COPIERS)
#define OWN_ROWS (TILE_M * 8 / IM2COL_COPIERS)
#define CHUNK_K (16 / (int)sizeof(A_T))
#define GUARD_BITS 0x80008000u

STATIC_ASSERT(OWN_ROWS >= 1 && OWN_ROWS <= 8, a_lane_has_at_most_one_corner);

typedef struct {
    global const uint4 *x, *padding;
    uint offsets[OWN_ROWS], places[OWN_ROWS]; /* of the corners; the first in chunks, modulo 2^32 */
} im2col_copier;

/* For a whole warp. Each lane finds one corner. */
INLINE im2col_copier open_im2col_copier(const im2col_view a, int first_row)
{
    const window_corner corner =
        im2col_corner(&a, first_row + IM2COL_COPIER / 8 + IM2COL_COPIER % 8 * (IM2COL_COPIERS / 8));
    const uint offset = (ulong)corner.offset / CHUNK_K;
    const uint place = GUARD_BITS + ((uint)corner.y << 16) + corner.x;
    /* Lanes that copy the same chunk are served one after another, so each has its own of the padding. */
    global const char *padding = (global const char *)a.deltas - PADDING_BYTES +
                                 swizzled(IM2COL_COPIER / 8, IM2COL_COPIER % 8) % PADDING_BYTES;
    im2col_copier from = {(global const uint4 *)a.first, (global const uint4 *)padding};
    UNROLLED
    for (int i = 0; i < OWN_ROWS; i++) {
        from.offsets[i] = from_lane(offset, (IM2COL_COPIER & 24) + i);
        from.places[i] = from_lane(place, (IM2COL_COPIER & 24) + i);
    }
    return from;
}

/* A zero point is copied too, since ordinary stores among the copies slow them down. */
INLINE void copy_or_pad(uint to, global const uint4 *from, bool is_inside, global const uint4 *padding)
{
#if !PADS_WITH_ZEROS
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(is_inside ? from : padding)
                     : "memory");
#else
    __asm__ volatile("{.reg .pred outside; setp.eq.u32 outside, %2, 0;"
                     " cp.async.ca.shared.global [%0], [%1], 16, outside;}" ::"r"(to),
                     "l"(from), "r"((uint)is_inside)
                     : "memory");
#endif
}

INLINE void copy_im2col(uint tile, const im2col_copier *from, const matmul_params p, uint step)
{
    const im2col_chunks walk = p.im2col.chunks;
    const uint chunk = 8 * step + IM2COL_COPIER % 8, tap = mul_hi(2 * chunk, walk.per_contiguous);
    const uint down = mul_hi(2 * tap, walk.per_window_width), across = tap - down * walk.window_width;
    const uint offset = down * walk.down_offset + across * walk.across_offset + chunk - tap * walk.contiguous;
    const uint place =
        chunk * CHUNK_K < p.k ? down * (walk.dilation_y << 16) + across * walk.dilation_x : MAX_CHUNKED_SIDE;
    /* Less a place, this gives the distances to the image's last row and column, with their guard bits. */
    const uint last = ((uint)p.im2col.height << 16) + p.im2col.width - 1 - place;
    UNROLLED
    for (int i = 0; i < OWN_ROWS; i++)
        copy_or_pad(tile + swizzled(IM2COL_COPIER / 8, IM2COL_COPIER % 8) + i * IM2COL_COPIERS * 16,
                    from->x + (from->offsets[i] + offset),
                    (~((from->places[i] + place) & (last - from->places[i])) & GUARD_BITS) == 0,
                    from->padding);
}
