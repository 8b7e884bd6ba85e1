/* For any device. The timings are an H100's; elsewhere only their ratios matter. */
#include "plan/variants.h"

/* clang-format off */
#define TILED_RULES(suffix) \
    {TIMED("tiled_256x128x8" suffix, CLG_ORDINARY, 1, 1390, 1390, 3400)}, \
    {TIMED("tiled_128x64x16" suffix, CLG_ORDINARY, 3, 770, 870, 1000)}, \
    {TIMED("tiled_64x64x16" suffix, CLG_ORDINARY, 4, 460, 580, 720)}, \
    {TIMED("tiled_32x32x16" suffix, CLG_ORDINARY, 8, 170, 600, 200)}, \
    {TIMED("tiled_16x128x16" suffix, CLG_ORDINARY, 6, 350, 590, 2500)}
/* clang-format on */

const clg_rule clg_generic_rules[] = {
    TILED_RULES(""),
    TILED_RULES("_packed"),
    {.variant = "blocks_4x8x4", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_packed", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_both_packed", .arithmetic = CLG_ORDINARY},
    {0},
};
