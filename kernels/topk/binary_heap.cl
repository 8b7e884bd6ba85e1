/* A heap of entries, which keeps its worst one first. */
#pragma once

#include "topk/keys.cl"

INLINE void replace_worst(global entry *heap, index_t size, entry newcomer)
{
    index_t hole = 0;
    while (hole < size / 2) {
        index_t child = 2 * hole + 1;
        child += child + 1 < size && beats(heap[child], heap[child + 1]);
        if (!beats(newcomer, heap[child])) break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = newcomer;
}

INLINE void clear_heap(global entry *heap, index_t size)
{
    for (index_t i = 0; i < size; i++) heap[i] = NO_ENTRY;
}

INLINE void sort_best_first(global entry *heap, index_t size)
{
    while (--size) {
        const entry worst = heap[0];
        replace_worst(heap, size, heap[size]);
        heap[size] = worst;
    }
}
