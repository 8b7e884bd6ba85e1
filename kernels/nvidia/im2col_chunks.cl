/* Copying a step of a convolution's patches into a swizzled tile, where a pixel's channels are whole chunks
 * of 16 bytes. Eight work-items copy a row.
 *
 * A term's place is worked out and not loaded, since a load would wait behind the copies that are on their
 * way. A *place* is y and x in the halves of one word. Each has a guard bit, set where it is not negative.
 *
 * Compile time: TILE_M; PATCH_COPIERS, the work-items that call these; PADS_WITH_ZEROS; those of im2col.cl
 * and ptx.cl. Run time:     the patches have `chunks`. Edges:        rows clamp to the last. Terms past K
 * read as padding. */
#if READS_PATCHES

#define PATCH_COPIER ((uint)get_local_id(0) % PATCH_COPIERS)
#define OWN_PATCHES (TILE_M * 8 / PATCH_COPIERS)
#define CHUNK_TERMS (16 / (int)sizeof(A_T))
#define GUARD_BITS 0x80008000u

STATIC_ASSERT(OWN_PATCHES >= 1 && OWN_PATCHES <= 8, a_lane_has_at_most_one_corner);

typedef struct {
    global const uint4 *x, *padding;
    uint offsets[OWN_PATCHES], places[OWN_PATCHES]; /* of the corners; the first in chunks, modulo 2^32 */
} patch_copier;

/* For a whole warp. Each lane finds one corner. */
INLINE patch_copier open_patch_copier(const patch_reader a, int first_row)
{
    const patch_corner corner =
        patches_corner(&a, first_row + PATCH_COPIER / 8 + PATCH_COPIER % 8 * (PATCH_COPIERS / 8));
    const uint offset = (ulong)corner.offset / CHUNK_TERMS;
    const uint place = GUARD_BITS + ((uint)corner.y << 16) + corner.x;
    /* Lanes that copy the same chunk are served one after another, so each has its own of the padding. */
    global const char *padding = (global const char *)a.terms - PADDING_BYTES +
                                 swizzled(PATCH_COPIER / 8, PATCH_COPIER % 8) % PADDING_BYTES;
    patch_copier from = {(global const uint4 *)a.first, (global const uint4 *)padding};
    UNROLLED
    for (int i = 0; i < OWN_PATCHES; i++) {
        from.offsets[i] = from_lane(offset, (PATCH_COPIER & 24) + i);
        from.places[i] = from_lane(place, (PATCH_COPIER & 24) + i);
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

INLINE void copy_patches(uint tile, const patch_copier *from, const matmul_params p, uint step)
{
    const patch_chunks walk = p.patches.chunks;
    const uint chunk = 8 * step + PATCH_COPIER % 8, tap = mul_hi(2 * chunk, walk.per_run);
    const uint down = mul_hi(2 * tap, walk.per_window_width), across = tap - down * walk.window_width;
    const uint offset = down * walk.down_offset + across * walk.across_offset + chunk - tap * walk.run;
    const uint place = chunk * CHUNK_TERMS < p.k ? down * (walk.dilation_y << 16) + across * walk.dilation_x
                                                 : MAX_CHUNKED_SIDE;
    /* Less a place, this gives the distances to the image's last row and column, with their guard bits. */
    const uint last = ((uint)p.patches.height << 16) + p.patches.width - 1 - place;
    UNROLLED
    for (int i = 0; i < OWN_PATCHES; i++)
        copy_or_pad(tile + swizzled(PATCH_COPIER / 8, PATCH_COPIER % 8) + i * PATCH_COPIERS * 16,
                    from->x + (from->offsets[i] + offset),
                    (~((from->places[i] + place) & (last - from->places[i])) & GUARD_BITS) == 0,
                    from->padding);
}

#endif
