/* The k best entries that a work-group has been offered, in a list that is cut whenever it could overflow: by
 * quickselect if it is one work-item, and otherwise by a sort.
 *
 * A group may offer GROUP_SIZE entries between two calls of settle(), and a lone work-item any number.
 *
 * Compile time: those of keys.cl and bitonic_sort.cl.
 * Run time:     the capacity is at least k + GROUP_SIZE. */
#pragma once

#include "topk/bitonic_sort.cl"

typedef struct {
    SHARED entry *entries;
    volatile local uint *shared_count;
    entry worst; /* of the k best when the list was last cut, or NO_ENTRY if there were fewer */
    index_t k, capacity;
    index_t count; /* in a group, of the entries that are in order */
} winners;

#if GROUP_SIZE == 1
#undef SYNC
#define SYNC()

/* Moves what beats a pivot in front of it, without branches, and returns the pivot's place. That is hashed,
 * so that no order of entries is a bad one. */
INLINE index_t partition(global entry *entries, index_t first, index_t end)
{
    const index_t chosen = first + mul_hi((uint)(first + 31 * end) * 2654435761u, (uint)(end - first));
    const entry pivot = entries[chosen];
    entries[chosen] = entries[--end];
    for (index_t i = first; i < end; i++) {
        const entry own = entries[i];
        entries[i] = entries[first], entries[first] = own;
        first += beats(own, pivot);
    }
    entries[end] = entries[first], entries[first] = pivot;
    return first;
}

/* With `is_urgent`, `worst` is up to date afterwards. */
INLINE void settle(winners *best, bool is_urgent)
{
    if (!is_urgent || best->count < best->k) return;
    for (index_t first = 0, end = best->count; first < end;) {
        const index_t place = partition(best->entries, first, end);
        if (place < best->k) first = place + 1;
        if (place >= best->k - 1) end = place;
    }
    best->count = best->k;
    best->worst = best->entries[best->k - 1];
}

INLINE void offer(winners *best, entry candidate)
{
    best->entries[best->count] = candidate;
    best->count += beats(candidate, best->worst);
    settle(best, best->count == best->capacity);
}

/* Quicksort. The longer side waits, so there are never more than an index has bits. */
INLINE void rank_winners(winners *best)
{
    index_t firsts[8 * sizeof(index_t)] = {0}, ends[8 * sizeof(index_t)] = {best->count};
    for (int waiting = 1; waiting--;)
        for (index_t first = firsts[waiting], end = ends[waiting]; first + 1 < end; waiting++) {
            const index_t place = partition(best->entries, first, end);
            if (place - first < end - place)
                firsts[waiting] = place + 1, ends[waiting] = end, end = place;
            else
                firsts[waiting] = first, ends[waiting] = place, first = place + 1;
        }
}
#else
INLINE void offer(winners *best, entry candidate)
{
    if (beats(candidate, best->worst)) best->entries[atomic_inc(best->shared_count)] = candidate;
}

/* With `is_urgent`, the entries are in order afterwards, and `worst` is up to date. */
INLINE void settle(winners *best, bool is_urgent)
{
    SYNC();
    const uint count = *best->shared_count;
    const bool sorts = count > best->count && (is_urgent || count + GROUP_SIZE > best->capacity);
    SYNC();
    sort_entries(best->entries, sorts ? count : 0);
    if (sorts) best->count = min((index_t)count, best->k);
    if (sorts && count >= best->k) {
        best->worst = best->entries[best->k - 1];
        if (get_local_id(0) == 0) *best->shared_count = best->k;
    }
    SYNC();
}

/* It follows an urgent settle(). */
INLINE void rank_winners(winners *best) {}
#endif

INLINE winners open_winners(SHARED entry *entries, volatile local uint *shared_count, const rescore_params p)
{
    if (GROUP_SIZE > 1 && get_local_id(0) == 0) *shared_count = 0;
    SYNC();
    const winners none = {entries, shared_count, NO_ENTRY, p.k, p.capacity, 0};
    return none;
}
