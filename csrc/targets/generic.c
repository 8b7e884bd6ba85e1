/* Any device. The rules end in variants that fit every one. The timings are an H100's; elsewhere only their
 * ratios matter. */
#include "base/target.h"

/* clang-format off */
#define TILED_STEPS(suffix, types, times) \
    {TIMED("tiled_256x128x8" suffix, types, 2, 1443 * (times), 1443 * (times), 1695)}, \
    {TIMED("tiled_128x128x8" suffix, types, 8, 816 * (times), 870 * (times), 1225)}, \
    {TIMED("tiled_128x64x16" suffix, types, 3, 797 * (times), 939 * (times), 131)}, \
    {TIMED("tiled_64x64x16" suffix, types, 4, 466 * (times), 569 * (times), 454)}, \
    {TIMED("tiled_32x32x16" suffix, types, 8, 160 * (times), 601 * (times), 72)}, \
    {TIMED("tiled_16x128x16" suffix, types, 8, 334 * (times), 491 * (times), 448)}
/* A step of bytes covers four times the K, and their dot products issue at half the rate of floats. */
#define TILED_RULES(suffix) \
    TILED_STEPS(suffix, CLG_ORDINARY & ~CLG_INTEGER_8, 1), TILED_STEPS(suffix, CLG_INTEGER_8, 2)
/* clang-format on */

static const clg_rule rules[] = {
    /* The timings of these are those of their twins for floats, scaled by their counts of instructions. */
    {TIMED("w4a8_gemv_1x256", CLG_SINGLE, 4, 20, 60, 300), .max_m = 1, .only_with_gpu_dot4 = true},
    {TIMED("w4a8_gemv_4x256", CLG_SINGLE, 4, 30, 60, 600), .max_m = 4, .only_with_gpu_dot4 = true},
    {TIMED("w4a8_gemv_8x256", CLG_SINGLE, 2, 55, 70, 400), .max_m = 32, .only_with_gpu_dot4 = true},
    {TIMED("w4a8_tiled_128x64", CLG_SINGLE, 2, 950, 1100, 300), .only_with_gpu_dot4 = true},
    {TIMED("w4a8_tiled_64x64", CLG_SINGLE, 4, 540, 650, 450), .only_with_gpu_dot4 = true},

    CLG_W4A16_GEMV_RULES(64),
    {.variant = "w4a16_gemv128_1", .arithmetic = CLG_ORDINARY, .max_m = 1},
    {.variant = "w4a16_gemv128_4", .arithmetic = CLG_ORDINARY, .max_m = 64},
    TILED_RULES(""),
    TILED_RULES("_packed"),
    {.variant = "w4a16_gemv128_4", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_packed", .arithmetic = CLG_ORDINARY},
    {.variant = "blocks_4x8x4_both_packed", .arithmetic = CLG_ORDINARY},
    {0},
};

/* A plan takes the best form of dot4.cl that has not failed, so that is the one that the variant tries. */
static const clg_proof proofs[] = {
    {CLG_CAP_DP4A, "tiled_32x32x16"},    {CLG_CAP_SUDOT4, "tiled_32x32x16"},
    {CLG_CAP_SDOT4, "tiled_32x32x16"},   {CLG_CAP_KHRONOS_DOT, "tiled_32x32x16"},
    {CLG_CAP_ARM_DOT, "tiled_32x32x16"}, {0}};

const clg_target clg_generic_target = {
    .rules = rules,
    .proofs = proofs,
    .multiplies_per_ns = {[CLG_LONE_ITEMS] = 8, [CLG_WORK_GROUPS] = 16, [CLG_VECTORS] = 1},
};
