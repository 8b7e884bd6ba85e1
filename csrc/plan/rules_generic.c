/* For any device. The timings are an H100's; elsewhere only their ratios matter. */
#include "plan/variants.h"

#define TIMED(name, step, lone_step, tile)                                                                   \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .step_ns = (step), .lone_step_ns = (lone_step), .tile_ns = (tile)}
#define TILED_RULES(suffix)                                                                                  \
    TIMED("tiled_128x128x8" suffix, 760, 900, 4000), TIMED("tiled_128x64x16" suffix, 800, 1100, 3000),       \
    TIMED("tiled_64x64x16" suffix, 450, 700, 2000), TIMED("tiled_32x32x16" suffix, 150, 550, 1500),          \
    TIMED("tiled_16x128x16" suffix, 330, 600, 1500)

const clg_rule clg_generic_rules[] = {
    TILED_RULES(""),
    TILED_RULES("_packed"),
    {.variant = "blocks_4x8x4", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_packed", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_both_packed", .arithmetic = CLG_ORDINARY},
    {0},
};
