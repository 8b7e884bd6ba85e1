/* Undoes portable/prologue/pack_weights.cl for the values: each vector becomes a row of dst.
 *
 * Compile time: those of weights.cl, with one lane. */

#include "operand/weights.cl"
#include "search/params.h"

KERNEL unpack_values(global const char *store_buffer, global char *dst_buffer,
                     global const char *constants_buffer, const range_params p)
{
    const long start = p.first + ((long)get_group_id(0) * GROUP_SIZE + get_local_id(0)) * p.item_vectors;
    for (long vector = start; vector < min(start + p.item_vectors, (long)p.store.count); vector++) {
        global VALUE_T *row =
            (global VALUE_T *)(dst_buffer + p.at[RANGE_DST]) + (vector - p.first) * p.store.size_k;
        for (uint k = 0; k < p.store.size_k; k++) {
            const uint word =
                read_words(store_buffer + p.at[RANGE_STORE], p.store.weights, k / PACK_FACTOR, vector);
            row[k] = value_in(word, k % PACK_FACTOR);
        }
    }
}
