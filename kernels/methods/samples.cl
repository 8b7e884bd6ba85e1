/* What is measured of samples, and of errors, around their products.
 *
 * Compile time: those of grid.cl; SRC_T. */

#include "methods/grid.cl"

DEFINE_GATHER(gather_stored, SRC_T, 8)
DEFINE_SCATTER(scatter_floats, float, 8)

INLINE float8 load_floats(global const SRC_T *src, long count)
{
    return WIDEN(SRC_T, float, 8, gather_stored(src, 1, (int)min(count, 8L)));
}

/* Takes the result and two matrices, whose values it multiplies by `factor`. A column is a piece of a row. */
GRID_KERNEL(dot_rows, matrix_params)
{
    global const SRC_T *a = BUFFER(SRC_T, 1) + ROW * p.width, *b = BUFFER(SRC_T, 2) + ROW * p.width;
    FOR_EACH_COLUMN (piece) {
        const long stop = min((piece + 1) * DOT_PIECE, p.width);
        float8 sums = 0;
        for (long i = piece * DOT_PIECE; i < stop; i += 8)
            sums += load_floats(a + i, stop - i) * p.factor * (load_floats(b + i, stop - i) * p.factor);
        const float4 halves = sums.lo + sums.hi;
        BUFFER(float, 0)[ROW * p.columns + piece] = halves.x + halves.y + (halves.z + halves.w);
    }
}

/* Takes the weighted samples, the sums of each slab's columns, the samples and their weights. A row is a
 * slab, and a column is 8 inputs. */
GRID_KERNEL(weigh_samples, matrix_params)
{
    const long first = ROW * SAMPLES_OF_A_SLAB, stop = min(first + SAMPLES_OF_A_SLAB, p.height);
    FOR_EACH_COLUMN (column) {
        const int count = (int)min(p.width - 8 * column, 8L);
        float8 sums[COLUMN_SUMS] = {0};
        for (long start = first; start < stop; start += LOADS_AT_ONCE) {
            VECTOR(SRC_T, 8) stored[LOADS_AT_ONCE];
            sample_weights of_samples[LOADS_AT_ONCE];
            UNROLLED
            for (int i = 0; i < LOADS_AT_ONCE; i++) {
                const long sample = min(start + i, stop - 1);
                stored[i] = gather_stored(BUFFER(SRC_T, 2) + sample * p.width + 8 * column, 1, count);
                of_samples[i] = BUFFER(sample_weights, 3)[sample];
            }
            UNROLLED
            for (int i = 0; i < LOADS_AT_ONCE; i++) {
                if (start + i >= stop) continue;
                const sample_weights weights = of_samples[i];
                const float8 x = WIDEN(SRC_T, float, 8, stored[i]) * p.factor, weighted = x * weights.factor;
                scatter_floats(weighted, BUFFER(float, 0) + (start + i) * p.width + 8 * column, count);
                sums[COLUMN_PEAKS] = max(sums[COLUMN_PEAKS], fabs(x));
                sums[COLUMN_MAGNITUDES] += fabs(x);
                sums[COLUMN_SQUARES] += weighted * weighted;
                sums[COLUMN_SINK] += x * weights.sink_share;
                const float8 share = x * weights.per_norm * (x * weights.per_norm);
                sums[COLUMN_SHARES] += share, sums[COLUMN_SHARE_SQUARES] += share * share;
            }
        }
        UNROLLED
        for (int i = 0; i < COLUMN_SUMS; i++)
            scatter_floats(sums[i], BUFFER(float, 1) + (ROW * COLUMN_SUMS + i) * p.width + 8 * column, count);
    }
}

/* Takes the errors, the rounded weights, the weights and a factor for each column. */
GRID_KERNEL(find_errors, errors_params)
{
    global const float *rounded = BUFFER(float, 1) + ROW * p.rounded.down;
    global const SRC_T *weights = BUFFER(SRC_T, 2) + ROW * p.weights.down;
    FOR_EACH_COLUMN (n) {
        const float error =
            rounded[n * p.rounded.across] - WIDEN(SRC_T, float, 1, weights[n * p.weights.across]);
        BUFFER(float, 0)[ROW * p.columns + n] = error * p.factor * BUFFER(float, 3)[n];
    }
}
