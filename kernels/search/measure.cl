/* Writes the length terms of all vectors into their store, and their lengths to dst. A length is NaN or
 * infinite if its vector is.
 *
 * Compile time: those of vectors.cl. */

#include "search/vectors.cl"

KERNEL measure_vectors(global char *store_buffer, global char *dst_buffer,
                       global const char *constants_buffer, const range_params p)
{
    global char *data = store_buffer + p.at[RANGE_STORE];
    const store from = open_store(data, constants_buffer + p.at[RANGE_CONSTANTS], p.store);
    const long start = ((long)get_group_id(0) * GROUP_SIZE + get_local_id(0)) * p.item_vectors;
    for (long first = start; first < min(start + p.item_vectors, (long)p.store.count); first += LANES) {
        const real_lanes units = units_of(&from, first);
        real_lanes largest = 0, lift = 1, squares = 0;
        NOT_UNROLLED
        for (int pass = 0; pass < 2; pass++) {
            lift = LIFT_FOR(LANES, largest), squares = 0;
            NOT_UNROLLED
            for (uint k = 0; k < p.store.size_k; k += PIECE_K) {
                real_lanes levels[PIECE_K];
                read_piece(levels, &from, first, k);
                UNROLLED
                for (int t = 0; t < PIECE_K; t++) {
                    const real_lanes x = is_inside(&from, k + t) ? levels[t] * units : (real_lanes)0;
                    largest = fmax(largest, fabs(x));
                    squares += x * lift * (x * lift);
                }
            }
        }
        const real_lanes unlift = 1 / lift, lengths = sqrt(squares) * unlift;
        const real_lanes elements = p.store.metric == METRIC_L2 ? squares * unlift * unlift / -2
                                    : lengths < LEAST_NORMAL    ? (real_lanes)0
                                                                : 1 / lengths;
        WRITE_ALIGNED(REAL_T, LANES, elements, (global REAL_T *)(data + p.store.length_terms_at) + first);

        REAL_T each[LANES];
        VSTORE(LANES)(lengths, 0, each);
        for (int i = 0; i < min(p.store.count - first, (long)LANES); i++)
            ((global REAL_T *)(dst_buffer + p.at[RANGE_DST]))[first + i] = each[i];
    }
}
