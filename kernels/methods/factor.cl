/* From a Gram matrix to its Cholesky factor. Each kernel takes its square result first.
 *
 * Compile time: those of grid.cl. */

#include "methods/grid.cl"

/* Copies the lower triangle to the upper. A row of the work is 16 of the matrix, which are read together. */
GRID_KERNEL(mirror, matrix_params)
{
    global float *matrix = BUFFER(float, 0);
    FOR_EACH_COLUMN (column) {
        for (long row = 16 * ROW; row < min(16 * ROW + 16, column); row++)
            matrix[row * p.width + column] = matrix[column * p.width + row];
    }
}

/* Also takes the Gram matrix, which is `width` wide, and its damping. */
GRID_KERNEL(damp, matrix_params)
{
    global float *row = BUFFER(float, 0) + ROW * p.columns;
    const damping down = BUFFER(damping, 2)[ROW];
    FOR_EACH_COLUMN (column) {
        const damping across = BUFFER(damping, 2)[column];
        const float entry = ROW < p.width && column < p.width ? BUFFER(float, 1)[ROW * p.width + column] : 0;
        row[column] =
            ROW == column ? down.diagonal : entry * down.factor * across.factor + down.sink * across.sink;
    }
}

/* Also takes the positions. Fills the upper triangle from the lower, in their order, times `factor` and over
 * their sizes. */
GRID_KERNEL(reorder, matrix_params)
{
    global float *matrix = BUFFER(float, 0);
    const position down = BUFFER(position, 1)[ROW];
    FOR_EACH_COLUMN (column) {
        if (column < ROW) continue;
        const position across = BUFFER(position, 1)[column];
        const long low = min(down.index, across.index), high = max(down.index, across.index);
        matrix[ROW * p.width + column] =
            column == ROW ? p.diagonal
            : low < 0     ? 0
                          : matrix[high * p.width + low] * p.factor / down.size / across.size;
    }
}

/* Where the lanes are columns of the square on the diagonal, from `first` on. */
#define FOR_EACH_BELOW(column, first, j)                                                                     \
    for (int column = max(first, j); column < (first) + CODEC_LANES; column++)

/* PANEL rows of the factor R, for a matrix R.T @ R, from their diagonal on. A column of the work is
 * CODEC_LANES of the matrix. Every work-group factors the square on the diagonal for itself, a step ahead of
 * its own columns beyond it, and leaves it as it is. The first work-group writes its R.T to the second
 * buffer, each row from the diagonal leftwards, and the diagonal to the third. */
GRID_KERNEL(factor_panel, matrix_params)
{
    enum { IN_SQUARE = PANEL / CODEC_LANES };
    LOCAL_SQUARE(square);
    FOR_EACH_ENTRY (row, i) square[row][i] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int first_column = FIRST_COLUMN,
              count = IN_SQUARE + clamp(p.columns - IN_SQUARE - first_column, 0, p.group_columns);
    lanes window[PANEL] = {0};
    /* One loop for all passes over the columns, since PoCL takes for ever to compile a barrier in nested
     * ones. */
    NOT_UNROLLED
    for (int step = 0; step < (count + GROUP_SIZE - 1) / GROUP_SIZE * PANEL; step++) {
        const int j = step % PANEL, own = step / PANEL * GROUP_SIZE + (int)get_local_id(0),
                  first = (own < IN_SQUARE ? own : first_column + own) * CODEC_LANES;
        global float *column = BUFFER(float, 0) + first;
        if (j == 0 && own < count) {
            UNROLLED
            for (int i = 0; i < PANEL; i++) window[i] = WHOLE(float, CODEC_LANES, column + i * p.width);
        }
        lane_values x = {window[0]};
        if (own < IN_SQUARE)
            FOR_EACH_BELOW (i, first, j) square[j][i - j] = x.each[i - first];
        barrier(CLK_LOCAL_MEM_FENCE);
        const float per_root = rsqrt(square[j][0]);
        x.all *= per_root;
        if (own >= IN_SQUARE && own < count) WHOLE(float, CODEC_LANES, column + j * p.width) = x.all;
        if (own < IN_SQUARE && first_column == 0) {
            FOR_EACH_BELOW (i, first, j) {
                BUFFER(float, 1)[i * PANEL + i - j] = x.each[i - first];
                if (i == j) BUFFER(float, 2)[j] = x.each[i - first];
            }
        }
        slide_window(window, PANEL, square[j], -x.all * per_root);
    }
}
