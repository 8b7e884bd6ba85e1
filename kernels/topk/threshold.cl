/* Selection by one work-group per row, for GPUs: find a threshold that at least k entries reach, collect the
 * entries that reach it, and sort those few.
 *
 * With levels of maxima (see maxima.cl) it works down from the top. The k best of one level name the chunks
 * to read in the level below, and the last of them is the threshold there.
 *
 * Compile time: those of bitonic_sort.cl.
 * Run time:     capacity is a power of two, at least 2 * VECTOR_WIDTH and GROUP_SIZE, and at least 2k or
 *               n. */

#include "topk/bitonic_sort.cl"

/* Vectors that a work-item loads before it looks at any, to hide the latency of memory. */
#define BURST 4

/* The vectors that may hold winners: a whole row, or the listed chunks of one. */
typedef struct {
    key_row row;
    SHARED const index_t *chunks;
    bool is_whole;
    int chunk_shift;
    index_t vectors;
} candidates;

INLINE index_t start_of_vector(const candidates from, index_t vec)
{
    const index_t position = vec * VECTOR_WIDTH;
    if (from.is_whole) return position;
    return from.chunks[position >> from.chunk_shift] << from.chunk_shift |
           (position & (((index_t)1 << from.chunk_shift) - 1));
}

/* The k-th best among the bests of `slots` interleaved shares of the row. With no slots, none. */
INLINE entry first_threshold(SHARED entry *entries, const key_row row, uint slots, uint k)
{
    for (uint slot = get_local_id(0); slot < slots; slot += GROUP_SIZE) {
        entry best = NO_ENTRY;
        for (index_t first = slot * VECTOR_WIDTH; first < row.length; first += BURST * slots * VECTOR_WIDTH) {
            key_vec stored[BURST];
            UNROLLED
            for (int i = 0; i < BURST; i++)
                if (first + i * slots * VECTOR_WIDTH < row.length)
                    stored[i] = read_vector(row, first + i * slots * VECTOR_WIDTH);
            UNROLLED
            for (int i = 0; i < BURST; i++) {
                /* The vector's last index ranks no higher than that of its best key, wherever that is. */
                const index_t start = first + i * slots * VECTOR_WIDTH;
                if (start >= row.length) continue;
                const entry bound =
                    make_entry(best_in_vector(keys_of_vector(row, stored[i])), start + VECTOR_WIDTH - 1);
                if (beats(bound, best)) best = bound;
            }
        }
        entries[slot] = best;
    }
    SYNC();
    sort_entries(entries, slots);
    return slots ? entries[k - 1] : NO_ENTRY;
}

/* Appends what reaches the threshold in vectors [begin, end), and gives up once the count passes the
 * capacity. */
INLINE void collect(SHARED entry *entries, volatile local uint *count, uint capacity, const candidates from,
                    index_t begin, index_t end, entry threshold)
{
    bool is_full = false;
    for (index_t vec = begin + get_local_id(0); vec < end && !is_full; vec += BURST * GROUP_SIZE) {
        key_vec stored[BURST];
        index_t starts[BURST];
        UNROLLED
        for (int i = 0; i < BURST; i++) {
            starts[i] =
                vec + i * GROUP_SIZE < end ? start_of_vector(from, vec + i * GROUP_SIZE) : from.row.length;
            if (starts[i] < from.row.length) stored[i] = read_vector(from.row, starts[i]);
        }
        UNROLLED
        for (int i = 0; i < BURST; i++) {
            if (starts[i] >= from.row.length) continue;
            const key_vec vector_keys = keys_of_vector(from.row, stored[i]);
            if (beats(threshold, make_entry(best_in_vector(vector_keys), starts[i]))) continue;
            KEY_T keys[VECTOR_WIDTH];
            VSTORE(VECTOR_WIDTH)(vector_keys, 0, keys);
            UNROLLED
            for (int j = 0; j < VECTOR_WIDTH; j++) {
                const entry candidate = make_entry(keys[j], starts[i] + j);
                if (starts[i] + j >= from.row.length || beats(threshold, candidate)) continue;
                const uint place = atomic_inc(count);
                is_full = place >= capacity;
                if (!is_full) entries[place] = candidate;
            }
        }
    }
}

/* Leaves the k best candidates, sorted, at the front of `entries`.
 *
 * Usually one sweep does it. If too many reach the threshold, those that were collected yield a higher one
 * for a second sweep. Should that overflow too, a third goes in ranges too short to overflow, and keeps the k
 * best whenever the buffer is half full. So no data costs more than three sweeps. */
INLINE void select_best(SHARED entry *entries, volatile local uint *count, uint capacity, uint k,
                        const candidates from, entry threshold)
{
    index_t begin = 0, range = from.vectors;
    uint kept = 0, overflows = 0;
    do {
        if (get_local_id(0) == 0) *count = kept;
        SYNC();
        const index_t end = begin + min(range, from.vectors - begin);
        collect(entries, count, capacity, from, begin, end, threshold);
        SYNC();
        const uint found = *count;
        const bool has_overflowed = found > capacity, sorts = end == from.vectors || found > capacity / 2;
        SYNC();
        sort_entries(entries, sorts ? min(found, capacity) : 0);
        if (sorts) threshold = entries[k - 1];
        kept = has_overflowed ? 0 : sorts ? k : found;
        begin = has_overflowed ? 0 : end;
        if (has_overflowed && ++overflows == 2) range = capacity / 2 / VECTOR_WIDTH;
    } while (begin < from.vectors);
}

KERNEL select_by_threshold(TOPK_ARGUMENTS)
{
    const uint k = p.k, capacity = p.capacity;
    local uint count;
#if LOCAL_CAPACITY
    local entry entries[LOCAL_CAPACITY];
    local index_t chunks[LOCAL_CAPACITY / 2];
#else
    global entry *entries = WORKSPACE(entry, p.entries_at) + GROUP_INDEX * p.part_length;
    global index_t *chunks = (global index_t *)(entries + capacity);
#endif
    const topk_row row = OPEN_ROW(GROUP_INDEX);
    candidates from = {OPEN_LEVEL(row, p.top_level), chunks, true, 0, 0};
    from.vectors = (from.row.length + VECTOR_WIDTH - 1) / VECTOR_WIDTH;

    /* A threshold pays only where it spares a sort that is much larger than its own. */
    const uint readers = from.vectors <= 64 * BURST ? 64 : 256;
    const uint slots = max(power_of_two_from(2 * k), min((uint)GROUP_SIZE, readers));
    const bool sorts_everything = from.row.length <= min(2 * slots, capacity);
    entry threshold = first_threshold(entries, from.row, sorts_everything ? 0 : slots, k);

    for (int level = p.top_level; level >= 0; level--) {
        select_best(entries, &count, capacity, k, from, threshold);
        if (level > 0) {
            for (uint i = get_local_id(0); i < k; i += GROUP_SIZE) chunks[i] = index_of(entries[i]);
            from.row = OPEN_LEVEL(row, level - 1);
            from.is_whole = false;
            from.chunk_shift = OF_LEVEL(chunk_shift, level - 1);
            from.vectors = ((index_t)k << from.chunk_shift) / VECTOR_WIDTH;
            const entry last = entries[k - 1];
            threshold = make_entry(key_of(last), ((index_of(last) + 1) << from.chunk_shift) - 1);
        }
    }
    for (uint rank = get_local_id(0); rank < k; rank += GROUP_SIZE) write_result(row, p, rank, entries[rank]);
}
