/* A grouped GEMM, in which each row is multiplied by one expert of a stack. Each batch of the product is then
 * a *segment*: adjacent rows of A that have one expert. A work-group enters its segment before it opens any
 * operand, and from there on is the ordinary kernel.
 *
 * Compile time: ROUTING. With ROUTES_BY_IDS, a segment is one row, whose expert is its id, of ID_T. With
 *               ROUTES_BY_SEGMENTS, sort_by_expert.cl has listed the segments, and each row's place in dst.
 */
#pragma once

#include "common/matmul.cl"

/* Whether the segment reaches `row`. Empty segments follow all others. */
#define ENTER_SEGMENT(place, row)                                                                            \
    enter_segment(&p, row_sums_buffer + p.at[MATMUL_SEGMENTS], (place).batch, row)

INLINE bool enter_segment(matmul_params *p, global const char *table, uint index, int row)
{
#if ROUTING
    await_previous_grid();
#if ROUTING == ROUTES_BY_IDS
    const ulong id = ((global const ID_T *)table)[index];
    p->segment = (segment){id < p->routing.experts ? (int)id : NO_EXPERT, index / p->routing.ids_per_row, 1};
#else
    const int4 listed = ((global const int4 *)table)[index];
    p->segment = (segment){listed.x, listed.y, listed.z};
#endif
    p->m = p->segment.rows;
#endif
    return !ROUTING || row < p->m;
}

/* Rows without an expert are multiplied by the first, and then by NaN. */
INLINE long own_expert(const matmul_params p) { return ROUTING ? max(p.segment.expert, 0) : 0; }

/* Of the segment, among the rows of A. */
INLINE long own_first_row(const matmul_params p) { return ROUTING ? p.segment.first_row : 0; }

#define OWN_WEIGHTS (b_buffer + p.at[MATMUL_B] + own_expert(p) * p.routing.expert_bytes)
