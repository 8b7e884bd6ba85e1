/* From a Gram matrix to its Cholesky factor. Each kernel takes its square result first.
 *
 * Compile time: those of grid.cl. */

#include "methods/grid.cl"

/* Copies the lower triangle to the upper. A row of the work is 16 of the matrix, which are read together. */
GRID_KERNEL(mirror, matrix_params)
{
    global float *matrix = BUFFER(float, 0);
    FOR_EACH_COLUMN(column)
    {
        for (long row = 16 * ROW; row < min(16 * ROW + 16, column); row++)
            matrix[row * p.width + column] = matrix[column * p.width + row];
    }
}

/* Also takes the Gram matrix, which is `width` wide, and its damping. */
GRID_KERNEL(damp, matrix_params)
{
    const damping down = BUFFER(damping, 2)[ROW];
    FOR_EACH_COLUMN(column)
    {
        const damping across = BUFFER(damping, 2)[column];
        const float entry = ROW < p.width && column < p.width ? BUFFER(float, 1)[ROW * p.width + column] : 0;
        BUFFER(float, 0)
        [ROW * p.columns + column] =
            ROW == column ? down.diagonal : entry * down.factor * across.factor + down.sink * across.sink;
    }
}

/* Also takes the positions. Fills the upper triangle from the lower, in their order, times `factor` and over
 * their sizes. */
GRID_KERNEL(reorder, matrix_params)
{
    global float *matrix = BUFFER(float, 0);
    const position down = BUFFER(position, 1)[ROW];
    FOR_EACH_COLUMN(column)
    {
        if (column < ROW) continue;
        const position across = BUFFER(position, 1)[column];
        const long low = min(down.index, across.index), high = max(down.index, across.index);
        matrix[ROW * p.width + column] =
            column == ROW ? p.diagonal
            : low < 0     ? 0
                          : matrix[high * p.width + low] * p.factor / down.size / across.size;
    }
}

/* Factors the square on the diagonal, by its upper triangle. Row j is left times the root of its pivot. */
INLINE void factor_square(local float square[PANEL][PANEL])
{
    enum { ACROSS = GROUP_SIZE < PANEL ? GROUP_SIZE : PANEL, DOWN = GROUP_SIZE / ACROSS };
    const int item = get_local_id(0);
    for (int j = 0; j < PANEL; j++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        const float per_pivot = 1 / square[j][j];
        for (int row = j + 1 + item / ACROSS; row < PANEL; row += DOWN) {
            const float share = square[j][row] * per_pivot;
            for (int column = item % ACROSS; column < PANEL; column += ACROSS)
                square[row][column] -= share * square[j][column];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* PANEL rows of the factor R, for a matrix R.T @ R, from their diagonal on. A column is CODEC_LANES of the
 * matrix. Every work-group factors the square for itself. Since the others read its upper triangle, the first
 * writes its factor to the lower, transposed, and the diagonal to the second buffer. */
GRID_KERNEL(factor_panel, matrix_params)
{
    typedef VECTOR(float, CODEC_LANES) lanes;
    local float square[PANEL][PANEL], per_root[PANEL];
    global float *panel = BUFFER(float, 0);
    for (int i = get_local_id(0); i < PANEL * PANEL; i += GROUP_SIZE)
        square[i / PANEL][i % PANEL] = i % PANEL < i / PANEL ? 0 : panel[i / PANEL * p.width + i % PANEL];
    factor_square(square);
    for (int j = get_local_id(0); j < PANEL; j += GROUP_SIZE) per_root[j] = 1 / sqrt(square[j][j]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_local_id(0); i < PANEL * PANEL && FIRST_COLUMN == 0; i += GROUP_SIZE) {
        const int row = i / PANEL, column = i % PANEL;
        if (column < row) panel[row * p.width + column] = square[column][row] * per_root[column];
        if (column == row) BUFFER(float, 1)[row] = square[row][row] * per_root[row];
    }
    FOR_EACH_COLUMN(column)
    {
        if (column * CODEC_LANES < PANEL) continue;
        global float *own = panel + column * CODEC_LANES;
        lanes x[PANEL];
        LANE_LOOP
        for (int j = 0; j < PANEL; j++) x[j] = WHOLE(float, CODEC_LANES, own + j * p.width);
        LANE_LOOP
        for (int j = 0; j < PANEL; j++) {
            const lanes solved = x[j] * per_root[j], share = solved * per_root[j];
            WHOLE(float, CODEC_LANES, own + j * p.width) = solved;
            LANE_LOOP
            for (int row = j + 1; row < PANEL; row++) x[row] -= share * square[j][row];
        }
    }
}
