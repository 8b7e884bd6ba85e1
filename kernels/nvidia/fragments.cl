/* From a tensor core's accumulators to the epilogue.
 *
 * A warp holds 16 rows. For each *group* of 32 columns, lane 4g + q has 16 accumulators. The order of
 * tensor-core tiles (see layout.cl) makes a row's eight one vector of adjacent columns. From a plain B they
 * are four vectors of two.
 *
 *    acc[] in row g          0 1    4 5     8  9    12 13
 *    acc[] in row g + 8      2 3    6 7    10 11    14 15
 *    column, from tiles      8q     8q+2   8q+4     8q+6
 *    column, from plain B    2q     2q+8   2q+16    2q+24
 *
 * Compile time: EPILOGUE_WIDTH, 8 or 2. */
#pragma once

#include "operand/epilogue.cl"

#define GROUP_VECTORS (8 / EPILOGUE_WIDTH)

/* Where a lane's vector starts in its group. Its accumulators start at 4 * vec. */
INLINE int vector_column(int vec) { return 8 * vec + get_local_id(0) % 4 * EPILOGUE_WIDTH; }

/* A vector in the upper or the lower row. */
INLINE acc_vec fragment_vector(const ACC_T *acc, int lower)
{
    const ACC_T *s = acc + 2 * lower;
#if EPILOGUE_WIDTH == 8
    return (acc_vec)(s[0], s[1], s[4], s[5], s[8], s[9], s[12], s[13]);
#else
    return (acc_vec)(s[0], s[1]);
#endif
}

INLINE void prefetch_line(global const void *address)
{
    __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* Starts to fetch what the epilogue will load for these columns, so that it need not wait for it. */
INLINE void prefetch_columns(const epilogue *ep, int first, int count)
{
    const int column = first + get_local_id(0) % 32 * 8;
    if (column >= min(first + count, ep->n)) return;
    if (C_TERM == TERM_PER_COLUMN) prefetch_line(ep->c + column * ep->e.c_column_stride);
    if (A_ZERO_TERM) prefetch_line(ep->column_sums + column);
    if (B_ZERO_TERM >= TERM_PER_COLUMN) prefetch_line(column_ints(ep, ep->e.b_zero_points_at) + column);
    UNROLLED
    for (int v = 0; STAGE_TERM >= TERM_PER_COLUMN && v < STAGE_VALUES; v++)
        prefetch_line(column_ints(ep, ep->e.stage_values_at[v]) + column);
}

/* The same for 16 rows. */
INLINE void prefetch_rows(const epilogue *ep, int first)
{
    const int row = min(first + (int)get_local_id(0) % 16, ep->m - 1);
    if (A_ZERO_TERM && ep->e.has_row_zeros) prefetch_line(ep->row_zeros + ep->first_row + row);
    if (SCALES_ROWS && ep->e.has_row_scales) prefetch_line(ep->row_scales + ep->first_row + row);
}

/* Whether the columns before `end` can be stored without guards, provided that their bias is safe. */
INLINE bool is_regular(const epilogue *ep, int end)
{
    return epilogue_is_simple(ep, end) &&
           IS_ALIGNED((size_t)ep->dst | ep->e.dst_row_stride * sizeof(DST_T), 16);
}

/* For a whole warp, and up to 256 regular columns, a multiple of 8. */
INLINE bool bias_is_safe(const epilogue *ep, int first, int count)
{
#if C_TERM && !C_IS_REAL
    const int column = first + min((int)get_local_id(0) % 32 * 8, count - 8);
    const uint8 magnitudes = abs(READ_ALIGNED(int, 8, ep->c + column));
    const uint4 four = max(magnitudes.lo, magnitudes.hi);
    uint is_safe = max(max(four.x, four.y), max(four.z, four.w)) <= ep->e.max_safe_bias;
    __asm__ volatile("{.reg .pred safe; setp.ne.u32 safe, %0, 0; vote.sync.all.pred safe, safe, 0xffffffff;"
                     " selp.u32 %0, 1, 0, safe;}"
                     : "+r"(is_safe));
    return is_safe;
#else
    return true;
#endif
}

/* A lane's two of 16 rows. `row_sums` holds theirs, and is read only under ROW_SUMS_FUSED. */
INLINE void load_fragment_rows(const epilogue *ep, int first_row, local const uint *row_sums,
                               epilogue_row rows[2])
{
    UNROLLED
    for (int lower = 0; lower < 2; lower++) {
        const int row = get_local_id(0) % 32 / 4 + 8 * lower;
        rows[lower] = epilogue_load_row(ep, first_row + row, ROW_SUMS_FUSED ? row_sums[row] : 0);
    }
}

/* For a loop over the groups, since registers cannot be indexed at run time. The usual tile takes
 * straight-line code, but that code with its guards, once for each group, would outgrow the instruction
 * cache. */
INLINE void choose_group(ACC_T chosen[16], const ACC_T *acc, int groups, int group)
{
    UNROLLED
    for (int i = 0; i < 16 * groups; i++)
        if (i < 16 || i / 16 == group) chosen[i % 16] = acc[i];
}
