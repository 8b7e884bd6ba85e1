/* What the product kernels share: their arguments, and which tile a work-group takes. */
#pragma once

/* Each argument adds to the cost of a launch, so the last three exist only for an epilogue that may read
 * them. */
#if READS_BROADCASTS
#define BROADCAST_ARGUMENTS                                                                                  \
    global const char *restrict row_zeros_buffer, global const char *restrict row_scales_buffer,             \
        global const char *restrict column_values_buffer,
#define BROADCAST_BUFFERS row_zeros_buffer, row_scales_buffer, column_values_buffer
#define PASSED_BROADCASTS BROADCAST_BUFFERS,
#else
#define BROADCAST_ARGUMENTS
#define BROADCAST_BUFFERS 0, 0, 0
#define PASSED_BROADCASTS
#endif

#define MATMUL_BUFFER_ARGUMENTS                                                                              \
    global const char *restrict a_buffer, global const char *restrict b_buffer,                              \
        global const char *restrict c_buffer, global char *restrict dst_buffer,                              \
        global const char *restrict row_sums_buffer, global const char *restrict column_sums_buffer,         \
        global const char *restrict constants_buffer, global char *scratch_buffer, BROADCAST_ARGUMENTS
#define MATMUL_ARGUMENTS MATMUL_BUFFER_ARGUMENTS matmul_params p
/* For a function that takes those too. */
#define PASSED_ARGUMENTS                                                                                     \
    a_buffer, b_buffer, c_buffer, dst_buffer, row_sums_buffer, column_sums_buffer, constants_buffer,         \
        scratch_buffer, PASSED_BROADCASTS p

#define BATCH_OFFSETS(index) locate_batch(p.batch, constants_buffer + p.at[MATMUL_CONSTANTS], index)
#define OPERAND_B(offsets) ((global const B_T *)(b_buffer + p.at[MATMUL_B]) + (offsets).of[MATMUL_B])

typedef struct {
    int row, column; /* in tiles */
    int batch, split;
    int k_begin, k_end;
} tile_place;

/* `matrix` counts the splits of all batches. */
INLINE tile_place place_split(const matmul_params p, int row, int column, uint matrix)
{
    tile_place place = {row, column, matrix / p.splits, matrix % p.splits};
    place.k_begin = place.split * p.k_per_split;
    place.k_end = place.k_begin + min(p.k_per_split, p.k - place.k_begin);
    return place;
}

/* Tile rasterization: tiles are taken column by column within each `raster_rows` rows of them, so that the
 * work-groups that run together share their operands in the cache. */
INLINE tile_place rasterize(const matmul_params p, uint index, uint raster_rows)
{
    const uint tiles = p.tiles_m * p.tiles_n, matrix = index / tiles, tile = index % tiles;
    const uint raster_tiles = min(raster_rows, (uint)p.tiles_m) * p.tiles_n;
    const uint first_row = tile / raster_tiles * raster_rows, within = tile % raster_tiles;
    const uint rows = min(raster_rows, p.tiles_m - first_row);
    return place_split(p, first_row + within % rows, within / rows, matrix);
}

#define USUAL_RASTER_ROWS 16
INLINE tile_place place_tile(const matmul_params p, uint index)
{
    return rasterize(p, index, USUAL_RASTER_ROWS);
}
