/* A query's direct score with a vector, which is greater for a better one: a dot product, a cosine, or a
 * squared distance negated. It is a sum of terms in the order of the elements, and then a scale.
 *
 * Compile time: those of query.cl and keys.cl. */
#pragma once

#include "search/query.cl"
#include "topk/keys.cl"

INLINE real_lanes inverse_lengths(const store *from, uint first)
{
    return OF_VECTORS(REAL_T, from, from->layout.length_terms_at, first);
}

/* Levels are summed as they are, or times a power of two, so that sums of small integers are exact. Only a
 * distance needs their values. */
INLINE real_lanes level_factors(const store *from, uint first)
{
    if (from->layout.metric == METRIC_L2) return units_of(from, first);
    if (from->layout.metric == METRIC_DOT || STORED_AS == STORED_AS_BYTES) return 1;
    return POWER_OF_TWO_BELOW(LANES, inverse_lengths(from, first));
}

INLINE real_lanes scale_exactly(real_lanes levels, real_lanes factors)
{
#pragma OPENCL FP_CONTRACT OFF
    return levels * factors;
}

/* Adds a product, or with `subtracts` a squared difference. */
INLINE real_lanes add_term(real_lanes sum, real_lanes x, REAL_T element, bool subtracts)
{
    const real_lanes difference = x - element;
    return subtracts ? sum + difference * difference : sum + x * element;
}

INLINE real_lanes scores_of_sums(real_lanes sums, const store *from, uint first, const query q)
{
    if (from->layout.metric == METRIC_L2) return -sums;
    const real_lanes units = units_of(from, first);
    if (from->layout.metric == METRIC_DOT) return sums * (units * q.unit);
    if (q.length < LEAST_NORMAL) return 0;
    const real_lanes inverses = inverse_lengths(from, first);
    const real_lanes cosines = sums *
                               (STORED_AS == STORED_AS_BYTES ? units * inverses : MANTISSA(LANES, inverses)) /
                               (q.length / q.unit);
    return fmin(fmax(cosines, (REAL_T)-1), (REAL_T)1);
}

INLINE entry entry_of(REAL_T score, index_t index)
{
    return make_entry(order_of(AS(KEY_T, 1)(score)), index);
}
INLINE REAL_T score_of(entry e)
{
    const KEY_T key = key_of(e);
    return AS(REAL_T, 1)(key >= SIGN_BIT ? key - SIGN_BIT : (SIGN_BIT - key) | SIGN_BIT);
}
