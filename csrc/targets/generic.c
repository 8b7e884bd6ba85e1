/* Any device. The rules end in variants that fit every one. The timings are an H100's; elsewhere only their
 * ratios matter. */
#include "base/target.h"

/* clang-format off */
#define TILED_RULES(suffix) \
    {TIMED("tiled_256x128x8" suffix, CLG_ORDINARY, 2, 1443, 1443, 1695)}, \
    {TIMED("tiled_128x128x8" suffix, CLG_ORDINARY, 8, 816, 870, 1225)}, \
    {TIMED("tiled_128x64x16" suffix, CLG_ORDINARY, 3, 797, 939, 131)}, \
    {TIMED("tiled_64x64x16" suffix, CLG_ORDINARY, 4, 466, 569, 454)}, \
    {TIMED("tiled_32x32x16" suffix, CLG_ORDINARY, 8, 160, 601, 72)}, \
    {TIMED("tiled_16x128x16" suffix, CLG_ORDINARY, 8, 334, 491, 448)}
/* clang-format on */

static const clg_rule rules[] = {
    CLG_WEIGHTS_RULES,
    {.variant = "weights128_1", .arithmetic = CLG_ORDINARY, .max_m = 1},
    {.variant = "weights128_4", .arithmetic = CLG_ORDINARY, .max_m = 64},
    TILED_RULES(""),
    TILED_RULES("_packed"),
    {.variant = "blocks_4x8x4", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_packed", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_both_packed", .arithmetic = CLG_ORDINARY},
    /* For weights that cannot be expanded. */
    {.variant = "weights_8x256", .arithmetic = CLG_HALF},
    {.variant = "weights128_4", .arithmetic = CLG_HALF},
    {0},
};

const clg_target clg_generic_target = {
    .rules = rules,
    .proofs = (const clg_proof[]){{0}},
    .multiplies_per_ns = {[CLG_LONE_ITEMS] = 8, [CLG_WORK_GROUPS] = 16, [CLG_VECTORS] = 1},
};
