/* Fetching part of an operand into a CPU's cache a few cache lines at a time, between multiplications. A
 * burst of requests would stall the core until memory had answered most of them. */
#pragma once

#include "common/prefetch.cl"
#include "cpu/words.cl"

typedef struct {
    global const char *stretch; /* of contiguous bytes, the next of which is `stride` on */
    long stride;
    int stretches, bytes, done_bytes;
    int pace; /* in cache lines for each turn */
} lookahead;

enum { NEXT_A, NEXT_B, NEXT_DST, LOOKAHEADS };

/* One that is through after `turns`. */
INLINE lookahead look_at(global const char *first, long stride, int stretches, int bytes, int turns)
{
    if (stride == bytes) bytes *= stretches, stretches = min(stretches, 1);
    bytes +=
        stride % CACHE_LINE_BYTES && stretches > 1 ? CACHE_LINE_BYTES - 1 : (size_t)first % CACHE_LINE_BYTES;
    const uint cache_lines = stretches * ((bytes + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES);
    const lookahead ahead = {first, stride, stretches, bytes, 0, (cache_lines + turns - 1) / turns};
    return ahead;
}

/* At the corner of an operand, if it is contiguous either way. */
INLINE lookahead look_at_operand(const operand x, int size_mn, int size_k, int turns)
{
    size_mn = clamp(x.size_mn, 0, size_mn), size_k = clamp(x.size_k, 0, size_k);
    const bool is_along = x.k_stride == 1;
    const int stretches = !size_mn || !size_k ? 0 : is_along ? size_mn : x.mn_stride == 1 ? size_k : 0;
    return look_at(x.first, (is_along ? x.mn_stride : x.k_stride) * item_bytes(x), stretches,
                   (is_along ? size_k : size_mn) * item_bytes(x), turns);
}

INLINE void take_turn(lookahead *ahead)
{
    NOT_UNROLLED
    for (int i = 0; i < ahead->pace && ahead->stretches > 0; i++) {
        prefetch_lines(ahead->stretch + ahead->done_bytes, 0, 1);
        ahead->done_bytes += CACHE_LINE_BYTES;
        if (ahead->done_bytes >= ahead->bytes)
            ahead->stretch += ahead->stride, ahead->stretches--, ahead->done_bytes = 0;
    }
}
