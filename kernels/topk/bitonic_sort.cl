/* A work-group's sort of the entries that it shares.
 *
 * Compile time: LOCAL_CAPACITY, the entries that local memory holds; 0 keeps them in the workspace. */
#pragma once

#include "topk/keys.cl"

#if LOCAL_CAPACITY
#define SHARED local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define SHARED global
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

INLINE uint power_of_two_from(uint count) { return count <= 1 ? count : 1u << (32 - clz(count - 1)); }

/* Counting takes more comparisons than the network below, but only three barriers. */
#define MOST_COUNTED (GROUP_SIZE < 128 ? GROUP_SIZE : 128)

INLINE void sort_by_counting(SHARED entry *entries, uint count)
{
    const uint item = get_local_id(0);
    const entry own = item < count ? entries[item] : NO_ENTRY;
    uint rank = 0;
#pragma unroll 8
    for (uint i = 0; i < (item < count ? count : 0); i++) rank += beats(entries[i], own);
    SYNC();
    /* Only NO_ENTRY can repeat. */
    if (item < count) entries[item] = NO_ENTRY;
    SYNC();
    if (item < count) entries[rank] = own;
    SYNC();
}

/* Sorts best first, by a bitonic network whose comparisons all point one way, so that the places past
 * `count` need not exist. */
INLINE void sort_entries(SHARED entry *entries, uint count)
{
    if (count > 1 && count <= MOST_COUNTED) {
        sort_by_counting(entries, count);
        return;
    }
    const uint size = power_of_two_from(count);
    for (uint merged = 2; merged <= size; merged *= 2)
        for (uint gap = merged / 2; gap > 0; gap /= 2) {
            for (uint pair = get_local_id(0); pair < size / 2; pair += GROUP_SIZE) {
                const uint low = 2 * pair - (pair & (gap - 1));
                const uint high = gap == merged / 2 ? low ^ (merged - 1) : low + gap;
                if (high >= count) continue;
                const entry a = entries[low], b = entries[high];
                if (beats(b, a)) entries[low] = b, entries[high] = a;
            }
            SYNC();
        }
}
