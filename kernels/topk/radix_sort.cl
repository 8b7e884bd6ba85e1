/* A stable sort of whole rows, a byte of the key at a time from the lowest, for large k. Each row is cut into
 * `parts`, one per work-group, and each pass has three kernels: count the digits of every part, scan the
 * counts, reorder. The first pass reads x, and the last writes the first k places as the result.
 *
 * Compile time: GROUP_SIZE, which for counting and reordering is 1 or 32.
 * Run time:     digit_shift; entries_at and sorted_at, which trade places from pass to pass. */

#include "topk/keys.cl"

#define DIGITS 256
#define DIGITS_PER_SCAN 8
/* Rounds whose entries are loaded together, to hide the latency of memory. */
#define BURST 8

#if GROUP_SIZE == 1
#define SYNC()
#else
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#endif

/* Better keys get lower digits. */
INLINE uint digit_of(entry e, int shift) { return ~(uint)(key_of(e) >> shift) % DIGITS; }

typedef struct {
    topk_row row;
    global const entry *entries;
    global index_t *counts; /* of this part's digits */
    index_t begin, end;
} row_part;

#define OPEN_PART()                                                                                          \
    open_part(p, OPEN_ROW(GROUP_INDEX / (uint)p.parts), WORKSPACE(entry, p.entries_at),                      \
              WORKSPACE(index_t, p.counts_at))
INLINE row_part open_part(const topk_params p, const topk_row row, global const entry *entries,
                          global index_t *counts)
{
    const long begin = GROUP_INDEX % (uint)p.parts * p.part_length;
    const row_part part = {row, entries + row.index * p.n, counts + (long)GROUP_INDEX * DIGITS, begin,
                           min(begin + p.part_length, p.n)};
    return part;
}

/* This work-item's entries in the BURST rounds from `first`. Past the end, the last entry repeats. */
INLINE void read_burst(entry burst[BURST], const row_part part, const topk_params p, index_t first)
{
    UNROLLED
    for (int i = 0; i < BURST; i++) {
        const index_t index = min(first + i * GROUP_SIZE + (uint)get_local_id(0), part.end - 1);
        burst[i] = p.digit_shift ? part.entries[index] : make_entry(read_key(part.row.x, index), index);
    }
}

KERNEL count_digits(TOPK_ARGUMENTS)
{
    local uint counts[DIGITS];
    const row_part part = OPEN_PART();
    const uint item = get_local_id(0);
    for (uint digit = item; digit < DIGITS; digit += GROUP_SIZE) counts[digit] = 0;
    SYNC();
    for (index_t first = part.begin; first < part.end; first += BURST * GROUP_SIZE) {
        entry burst[BURST];
        read_burst(burst, part, p, first);
        UNROLLED
        for (int i = 0; i < BURST; i++) {
            if (first + i * GROUP_SIZE + item >= part.end) continue;
            local uint *count = &counts[digit_of(burst[i], p.digit_shift)];
            GROUP_SIZE == 1 ? ++*count : atomic_inc(count);
        }
    }
    SYNC();
    for (uint digit = item; digit < DIGITS; digit += GROUP_SIZE) part.counts[digit] = counts[digit];
}

#if GROUP_SIZE >= DIGITS_PER_SCAN
/* Replaces each count by the sum of that digit's counts in earlier parts, and writes each digit's total.
 * A work-group takes DIGITS_PER_SCAN digits of a row, and a work-item one digit of a range of parts. */
KERNEL scan_counts(TOPK_ARGUMENTS)
{
    local index_t range_sums[GROUP_SIZE];
    const uint item = get_local_id(0), ranges = GROUP_SIZE / DIGITS_PER_SCAN, range = item / DIGITS_PER_SCAN;
    const ulong row_digit = (ulong)GROUP_INDEX * DIGITS_PER_SCAN + item % DIGITS_PER_SCAN;
    global index_t *counts =
        WORKSPACE(index_t, p.counts_at) + row_digit / DIGITS * p.parts * DIGITS + row_digit % DIGITS;
    const uint parts = p.parts, length = (parts + ranges - 1) / ranges;
    const uint begin = min(range * length, parts), end = min(begin + length, parts);

    index_t sum = 0;
#pragma unroll 8
    for (uint part = begin; part < end; part++) sum += counts[part * DIGITS];
    range_sums[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    sum = 0;
    for (uint earlier = item % DIGITS_PER_SCAN; earlier < item; earlier += DIGITS_PER_SCAN)
        sum += range_sums[earlier];
    for (uint first = begin; first < end; first += BURST) {
        index_t burst[BURST];
        UNROLLED
        for (int i = 0; i < BURST; i++) burst[i] = first + i < end ? counts[(first + i) * DIGITS] : 0;
        UNROLLED
        for (int i = 0; i < BURST; i++) {
            if (first + i < end) counts[(first + i) * DIGITS] = sum;
            sum += burst[i];
        }
    }
    if (range == ranges - 1) WORKSPACE(index_t, p.totals_at)[row_digit] = sum;
}
#endif

#if GROUP_SIZE <= 32
/* Where this part's first entry of each digit goes: after all lower digits, and after earlier parts. */
INLINE void find_places(local index_t *places, local index_t *shares, const row_part part,
                        global const index_t *totals)
{
    const uint item = get_local_id(0), length = DIGITS / GROUP_SIZE, first = item * length;
    index_t sum = 0;
    for (uint digit = first; digit < first + length; digit++) {
        places[digit] = sum + part.counts[digit];
        sum += totals[digit];
    }
    shares[item] = sum;
    SYNC();
    sum = 0;
    for (uint earlier = 0; earlier < item; earlier++) sum += shares[earlier];
    for (uint digit = first; digit < first + length; digit++) places[digit] += sum;
}

/* Gives the work-items of one round their places, in order among those that hold the same digit. Each sets
 * its bit in the digit's mask, and the bits below its own count those that go first. */
INLINE index_t claim_place(local index_t *places, local uint *masks, uint digit, bool has_entry)
{
#if GROUP_SIZE == 1
    return has_entry ? places[digit]++ : 0;
#else
    const uint own_bit = 1u << get_local_id(0);
    if (has_entry) atomic_or(&masks[digit], own_bit);
    SYNC();
    const uint peers = masks[digit], ahead = popcount(peers & (own_bit - 1));
    const index_t place = places[digit] + ahead;
    SYNC();
    if (has_entry && ahead == 0) places[digit] = place + popcount(peers), masks[digit] = 0;
    SYNC();
    return place;
#endif
}

KERNEL reorder(TOPK_ARGUMENTS)
{
    local index_t places[DIGITS], shares[GROUP_SIZE];
    local uint masks[DIGITS];
    const row_part part = OPEN_PART();
    global entry *sorted = WORKSPACE(entry, p.sorted_at) + part.row.index * p.n;
    const bool is_last_pass = p.digit_shift == 8 * (sizeof(KEY_T) - 1);
    const uint item = get_local_id(0);
    for (uint digit = item; digit < DIGITS; digit += GROUP_SIZE) masks[digit] = 0;
    find_places(places, shares, part, WORKSPACE(index_t, p.totals_at) + part.row.index * DIGITS);
    SYNC();

    for (index_t first = part.begin; first < part.end; first += BURST * GROUP_SIZE) {
        entry burst[BURST];
        index_t targets[BURST];
        read_burst(burst, part, p, first);
        UNROLLED
        for (int i = 0; i < BURST; i++)
            targets[i] = claim_place(places, masks, digit_of(burst[i], p.digit_shift),
                                     first + i * GROUP_SIZE + item < part.end);
        UNROLLED
        for (int i = 0; i < BURST; i++) {
            if (first + i * GROUP_SIZE + item >= part.end) continue;
            if (!is_last_pass)
                sorted[targets[i]] = burst[i];
            else if (targets[i] < p.k)
                write_result(part.row, p, targets[i], burst[i]);
        }
    }
}
#endif
