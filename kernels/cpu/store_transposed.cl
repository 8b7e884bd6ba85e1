/* Storing a CPU's results whose rows are adjacent in dst, as an NCHW image's pixels are. The epilogue works
 * along a row, so its results are transposed, and then go down each column in one piece. */
#pragma once

#include "common/prefetch.cl"
#include "common/transpose.cl"
#include "operand/output.cl"

#if STAGE >= STAGE_EVEN
#define RESULT_T int
#else
#define RESULT_T DST_T
#endif

/* `count` is a constant of at most a vector's lanes. */
INLINE void store_square(const epilogue *ep, const epilogue_columns *columns, int first_row, int count,
                         const acc_vec *acc, const uint *row_sums)
{
    const int rows = ep->m - first_row;
    if (rows <= 0) return;
    acc_vec square[EPILOGUE_WIDTH];
    NOT_UNROLLED
    for (int i = 0; i < count; i++) {
        const epilogue_row row = epilogue_load_row(ep, first_row + i, row_sums[i]);
        square[i] = AS(ACC_T, EPILOGUE_WIDTH)(epilogue_apply(ep, &row, columns, acc[i]));
    }
    for (int i = count; i < EPILOGUE_WIDTH; i++) square[i] = 0;
    transpose(square);
    global DST_T *dst = output_address(ep, first_row, columns->first);
    NOT_UNROLLED
    for (int j = 0; j < min(EPILOGUE_WIDTH, ep->n - columns->first); j++, dst += ep->e.dst_column_stride) {
        const dst_vec results = TO_DST(AS(RESULT_T, EPILOGUE_WIDTH)(square[j]));
        prefetch_lines((global char *)dst + 2 * CACHE_LINE_BYTES, 0, 1);
        /* A constant count needs no branches. */
        if (rows >= count)
            write_first(results, dst, count);
        else
            write_first(results, dst, rows);
    }
}

/* Finishes and stores `count` rows, which is a constant. */
INLINE void store_transposed(const epilogue *ep, const epilogue_columns *columns, int first_row, int count,
                             const acc_vec *acc, const uint *row_sums)
{
    UNROLLED
    for (int i = 0; i < count; i += EPILOGUE_WIDTH)
        store_square(ep, columns, first_row + i, min(count - i, EPILOGUE_WIDTH), acc + i, row_sums + i);
}
