/* What the wgmma kernels share: a pipeline of stages that producers fill and consumers empty, and the tiles
 * of a persistent kernel.
 *
 * Compile time: PIPELINE_STAGES. */
#pragma once

#include "common/matmul.cl"
#include "nvidia/hopper.cl"

#define SWIZZLE_ALIGNMENT 1024
#define BARRIERS_BYTES (16 * PIPELINE_STAGES)

/* A place in the pipeline. Each stage has a barrier that tells when it is full, and one for when it is
 * empty. */
typedef struct {
    uint base, barriers, stage, phase;
} pipeline_state;

INLINE uint full_barrier(pipeline_state at) { return at.barriers + 8 * at.stage; }
INLINE uint empty_barrier(pipeline_state at) { return at.barriers + 8 * (PIPELINE_STAGES + at.stage); }
INLINE void advance(pipeline_state *at)
{
    if (++at->stage == PIPELINE_STAGES) at->stage = 0, at->phase ^= 1;
}

INLINE void skip(pipeline_state *at, uint steps)
{
    at->phase ^= (at->stage + steps) / PIPELINE_STAGES % 2;
    at->stage = (at->stage + steps) % PIPELINE_STAGES;
}

/* For each of `warps` whole warps, before a barrier of the work-group. They share the stages, since the lanes
 * of one would take turns, at 70 cycles a stage. */
INLINE void open_pipeline(pipeline_state at, uint warp, uint warps, uint producers, uint consumers)
{
    for (at.stage = warp; at.stage < PIPELINE_STAGES; at.stage += warps)
        if (is_elected())
            barrier_init(full_barrier(at), producers), barrier_init(empty_barrier(at), consumers);
    publish_local_stores();
}

INLINE int steps_to(int k) { return (k + STEP_K - 1) / STEP_K; }

INLINE uint tile_count(const matmul_params p) { return p.batches * p.splits * p.tiles_m * p.tiles_n; }

/* A persistent work-group's tiles, for a whole warp, 32 waves at a time. Finding a tile's place takes as long
 * as two steps do. So each lane works out one wave's, and from_lane(value, wave) hands it to the others. */
#define FOR_EACH_32_WAVES(first_tile)                                                                        \
    NOT_UNROLLED                                                                                             \
    for (uint first_tile = get_group_id(0); first_tile < tile_count(p); first_tile += 32 * get_num_groups(0))
#define FOR_EACH_WAVE(wave, first_tile)                                                                      \
    NOT_UNROLLED                                                                                             \
    for (uint wave = 0; wave < 32 && first_tile + wave * (uint)get_num_groups(0) < tile_count(p); wave++)

/* On an H100, tiles of 128 x 128 take up to a third longer when rasterized in 11 or 16 rows than in 2 to
 * 6. */
#define RASTER_ROWS 6

INLINE tile_place place_in_wave(const matmul_params p, uint first_tile, uint wave)
{
    return rasterize(p, min(first_tile + wave * (uint)get_num_groups(0), tile_count(p) - 1), RASTER_ROWS);
}
