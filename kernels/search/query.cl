/* Reading and measuring a query, by a whole work-group. The product may have taken a rounded copy, and what
 * that lacks is the query's *residual*.
 *
 * Compile time: those of vectors.cl; QUERY_T; ROUNDED_T, if there is such a copy.
 * Run time:     for bytes, the copies are codes with a scale each. */
#pragma once

#include "search/vectors.cl"

#define RESCORE_ARGUMENTS                                                                                    \
    global const char *queries_buffer, global const char *restrict store_buffer, global char *values_buffer, \
        global char *indices_buffer, global char *workspace_buffer, global const char *constants_buffer,     \
        const rescore_params p
#define OPEN_STORE()                                                                                         \
    open_store(store_buffer + p.at[RESCORE_STORE], constants_buffer + p.at[RESCORE_CONSTANTS], p.store)
#define WORKSPACE_ROW(type, offset, stride, row)                                                             \
    ((global type *)(workspace_buffer + p.at[RESCORE_WORKSPACE] + (offset)) + (long)(row) * (stride))
#define PART_ENTRIES(row, part) WORKSPACE_ROW(entry, p.parts_at, p.capacity, (long)(row)*p.parts + (part))

#define PADDED_K ((p.store.size_k + QUERY_PADDING - 1) & -QUERY_PADDING)

#if GROUP_SIZE == 1
#define SYNC_ALL()
#else
#define SYNC_ALL() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

typedef struct {
    global const REAL_T *elements; /* multiples of `unit`, which is 1 for METRIC_L2 */
    REAL_T unit, length;
    REAL_T residual, along; /* upper bounds on its length, and on its component along the query */
} query;

/* A sum is taken in so many interleaved shares, however many work-items there are. */
#define SHARES 32
#define FOR_EACH_SHARE(share) for (int share = get_local_id(0); share < SHARES; share += GROUP_SIZE)
enum { LARGEST, SQUARES, RESIDUAL_SQUARES, RESIDUAL_PRODUCTS, MEASURES };

INLINE REAL_T total_of(local const REAL_T *shares)
{
    REAL_T total = 0;
    for (int share = 0; share < SHARES; share++) total += shares[share];
    return total;
}

/* `elements` has room for PADDED_K. */
INLINE query read_query(global const char *queries_buffer, global char *workspace_buffer, long row,
                        global REAL_T *elements, local REAL_T shares[MEASURES][SHARES],
                        const rescore_params p)
{
    const int size_k = p.store.size_k;
    global const QUERY_T *given =
        (global const QUERY_T *)(queries_buffer + p.at[RESCORE_QUERIES]) + row * p.query_stride;
    for (int k = get_local_id(0); k < PADDED_K; k += GROUP_SIZE)
        elements[k] = k < size_k ? WIDEN(QUERY_T, REAL_T, 1, given[k * p.element_stride]) : 0;
    SYNC_ALL();
    FOR_EACH_SHARE(share)
    {
        REAL_T largest = 0;
        for (int k = share; k < size_k; k += SHARES) largest = fmax(largest, fabs(elements[k]));
        shares[LARGEST][share] = largest;
    }
    SYNC_ALL();
    REAL_T largest = 0;
    for (int share = 0; share < SHARES; share++) largest = fmax(largest, shares[LARGEST][share]);
    const REAL_T lift = LIFT_FOR(1, largest);
    FOR_EACH_SHARE(share)
    {
        REAL_T squares = 0, residual_squares = 0, residual_products = 0;
        for (int k = share; k < size_k; k += SHARES) {
            const REAL_T element = elements[k] * lift;
            squares += element * element;
#ifdef ROUNDED_T
            const REAL_T scale =
                             STORED_AS == STORED_AS_BYTES ? *WORKSPACE_ROW(float, p.scales_at, 1, row) : 1,
                         rounded = WIDEN(ROUNDED_T, REAL_T, 1,
                                         WORKSPACE_ROW(ROUNDED_T, p.rounded_at, size_k, row)[k]),
                         residual = element - rounded * (scale * lift);
            residual_squares += residual * residual;
            residual_products += residual * element;
#endif
        }
        shares[SQUARES][share] = squares;
        shares[RESIDUAL_SQUARES][share] = residual_squares;
        shares[RESIDUAL_PRODUCTS][share] = residual_products;
    }
    SYNC_ALL();
    const REAL_T length = sqrt(total_of(shares[SQUARES]));
    query q = {elements, 1, length / lift, 0, 0};
#ifdef ROUNDED_T
    q.residual = sqrt(total_of(shares[RESIDUAL_SQUARES])) / lift * (1 + p.sum_error);
    if (length > 0) q.along = total_of(shares[RESIDUAL_PRODUCTS]) / length / lift + p.sum_error * q.residual;
#endif
#if STORED_AS == STORED_AS_BYTES
    /* Levels are summed before their scale is applied, which must not overflow. */
    if (p.store.metric != METRIC_L2) q.unit = 1 / lift;
    for (int k = get_local_id(0); k < size_k && q.unit != 1; k += GROUP_SIZE) elements[k] *= lift;
    SYNC_ALL();
#endif
    return q;
}
