/* The k best entries that a work-group has been offered: in a heap if it is one work-item, and otherwise in a
 * list that is sorted and cut whenever it could overflow.
 *
 * A group may offer GROUP_SIZE entries between two calls of settle(), and a lone work-item any number.
 *
 * Compile time: those of keys.cl and bitonic_sort.cl.
 * Run time:     in a group, the capacity is at least k + GROUP_SIZE. */
#pragma once

#include "topk/binary_heap.cl"
#include "topk/bitonic_sort.cl"

typedef struct {
    SHARED entry *entries;
    volatile local uint *count;
    entry worst; /* of the k best when they were last settled, or NO_ENTRY if there were fewer */
    index_t k, capacity;
} winners;

#if GROUP_SIZE == 1
#undef SYNC
#define SYNC()

INLINE void clear_winners(winners *best) { clear_heap(best->entries, best->k); }

INLINE void offer(winners *best, entry candidate)
{
    if (beats(candidate, best->entries[0])) replace_worst(best->entries, best->k, candidate);
}

INLINE void settle(winners *best, bool is_urgent) { best->worst = best->entries[0]; }
INLINE void rank_winners(winners *best) { sort_best_first(best->entries, best->k); }
#else
INLINE void clear_winners(winners *best)
{
    if (get_local_id(0) == 0) *best->count = 0;
    SYNC();
}

INLINE void offer(winners *best, entry candidate)
{
    if (beats(candidate, best->worst)) best->entries[atomic_inc(best->count)] = candidate;
}

/* With `is_urgent`, the entries are in order afterwards, and `worst` is up to date. */
INLINE void settle(winners *best, bool is_urgent)
{
    SYNC();
    const uint count = *best->count;
    const bool sorts = is_urgent || count + GROUP_SIZE > best->capacity;
    SYNC();
    sort_entries(best->entries, sorts ? count : 0);
    if (sorts && count >= best->k) {
        best->worst = best->entries[best->k - 1];
        if (get_local_id(0) == 0) *best->count = best->k;
    }
    SYNC();
}

/* It follows an urgent settle(). */
INLINE void rank_winners(winners *best) {}
#endif
