/* Selection from short rows, for CPUs. An entry's rank is the number of entries that beat it, which vectors
 * count without a branch.
 *
 * Compile time: LONGEST_ROW.
 * Run time:     a work-group takes rows_per_group rows. */

#include "topk/keys.cl"

/* Vectors whose ranks are counted together. */
#define TOGETHER 4
typedef VECTOR(int, VECTOR_WIDTH) rank_vec;
#define IF_TRUE(comparison) CONVERT(int, VECTOR_WIDTH)(comparison)

/* The ranks of `count` vectors from `first` on. Ties go to the lower index. */
INLINE void count_ranks(local rank_vec *ranks, local const key_vec *vecs, int first, int count, int n)
{
    local const KEY_T *keys = (local const KEY_T *)vecs;
    const int begin = first * VECTOR_WIDTH, end = min(begin + count * VECTOR_WIDTH, n);
    const rank_vec lanes = (rank_vec)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) + begin;
    key_vec own[TOGETHER];
    rank_vec counts[TOGETHER] = {0};
    UNROLLED
    for (int v = 0; v < count; v++) own[v] = vecs[first + v];
    NOT_UNROLLED
    for (int i = 0; i < begin; i++) {
        UNROLLED
        for (int v = 0; v < count; v++) counts[v] -= IF_TRUE(keys[i] >= own[v]);
    }
    NOT_UNROLLED
    for (int i = begin; i < end; i++) {
        UNROLLED
        for (int v = 0; v < count; v++)
            counts[v] -=
                IF_TRUE(keys[i] > own[v]) | (IF_TRUE(keys[i] == own[v]) & (i < lanes + v * VECTOR_WIDTH));
    }
    NOT_UNROLLED
    for (int i = end; i < n; i++) {
        UNROLLED
        for (int v = 0; v < count; v++) counts[v] -= IF_TRUE(keys[i] > own[v]);
    }
    UNROLLED
    for (int v = 0; v < count; v++) ranks[first + v] = counts[v];
}

KERNEL select_by_ranks(TOPK_ARGUMENTS)
{
    local key_vec keys[LONGEST_ROW / VECTOR_WIDTH];
    local rank_vec ranks[LONGEST_ROW / VECTOR_WIDTH];
    local int order[LONGEST_ROW];
    const int n = p.n, vecs = (n + VECTOR_WIDTH - 1) / VECTOR_WIDTH;
    const long first_row = (long)GROUP_INDEX * p.rows_per_group;
    for (long r = first_row; r < min(first_row + p.rows_per_group, p.rows); r++) {
        const topk_row row = OPEN_ROW(r);
        NOT_UNROLLED
        for (int v = 0; v < vecs; v++) keys[v] = keys_of_vector(row.x, read_vector(row.x, v * VECTOR_WIDTH));
        int v = 0;
        for (; v + TOGETHER <= vecs; v += TOGETHER) count_ranks(ranks, keys, v, TOGETHER, n);
        for (; v < vecs; v++) count_ranks(ranks, keys, v, 1, n);
        NOT_UNROLLED
        for (int i = 0; i < n; i++) order[((local const int *)ranks)[i]] = i;
        NOT_UNROLLED
        for (int rank = 0; rank < p.k; rank++) write_result(row, p, rank, make_entry(0, order[rank]));
    }
}
