/* Selection by one work-item per row, for CPUs. One heap finds the k best chunks (see maxima.cl), and a
 * second takes their entries, best chunk first. Sorted input therefore costs little more than random input.
 *
 * Run time:     with top_level 1 the maxima are in the workspace, and with 0 they are computed here. A
 *               work-group takes rows_per_group rows, and has part_length entries of workspace for its
 *               heaps. */

#include "topk/binary_heap.cl"

/* Keys below `least` are known to lose. */
INLINE void offer_range(global entry *heap, index_t size, const key_row x, index_t first, index_t end,
                        KEY_T least)
{
    for (end = min(end, x.length); first < end; first += VECTOR_WIDTH) {
        const key_vec vec = keys_of_vector(x, read_vector(x, first));
        least = max(least, key_of(heap[0]));
        if (best_in_vector(vec) < least) continue;
        KEY_T keys[VECTOR_WIDTH];
        VSTORE(VECTOR_WIDTH)(vec, 0, keys);
        for (int i = 0; i < min((index_t)VECTOR_WIDTH, end - first); i++) {
            const entry candidate = make_entry(keys[i], first + i);
            if (keys[i] >= least && beats(candidate, heap[0])) replace_worst(heap, size, candidate);
        }
    }
}

KERNEL select_with_heaps(TOPK_ARGUMENTS)
{
    const int shift = p.chunk_shift[0];
    const index_t k = p.k, chunks = p.level_length[1], chunks_kept = min(k, chunks);
    global entry *winners = WORKSPACE(entry, p.entries_at) + GROUP_INDEX * p.part_length;
    global entry *best_chunks = winners + k;
    const long first_row = (long)GROUP_INDEX * p.rows_per_group;

    for (long r = first_row; r < min(first_row + p.rows_per_group, p.rows); r++) {
        const topk_row row = OPEN_ROW(r);
        clear_heap(winners, k + chunks_kept);
        for (index_t c = 0; c < chunks; c++) {
            const KEY_T key =
                p.top_level ? MAXIMA(row, 1)[c] : best_in_range(row.x, c << shift, (c + 1) << shift, 1);
            if (beats(make_entry(key, c), best_chunks[0]))
                replace_worst(best_chunks, chunks_kept, make_entry(key, c));
        }
        const KEY_T least = chunks_kept == k ? key_of(best_chunks[0]) : 0;
        sort_best_first(best_chunks, chunks_kept);

        for (index_t i = 0; i < chunks_kept; i++) {
            const index_t first = index_of(best_chunks[i]) << shift;
            if (!beats(make_entry(key_of(best_chunks[i]), first), winners[0])) break;
            offer_range(winners, k, row.x, first, first + ((index_t)1 << shift), least);
        }
        sort_best_first(winners, k);
        for (index_t rank = 0; rank < k; rank++) write_result(row, p, rank, winners[rank]);
    }
}
