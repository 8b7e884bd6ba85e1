/* Measured on an H100. A step is 128 bytes of K, which takes as long for every dtype. */
#include "plan/variants.h"

#define TIMED(name, types, step, lone_step, tile)                                                            \
    .variant = (name), .arithmetic = (types), .step_ns = (step), .lone_step_ns = (lone_step), .tile_ns = (tile)

const clg_rule clg_nvidia_rules[] = {
    /* Where b is not packed yet, packing it takes longer than these products do without tensor cores. */
    {TIMED("tiled_16x128x16", CLG_ORDINARY, 330, 600, 1500), .max_m = 16},
    {TIMED("tiled_32x32x16", CLG_ORDINARY, 150, 550, 1500), .max_multiplies = 1 << 18},

    {TIMED("few_rows_16x32", CLG_TENSOR_CORE, 100, 100, 1500), .max_m = 16},

    {TIMED("wgmma_128x256", CLG_TENSOR_CORE, 620, 620, 2500)},
    {TIMED("wgmma_128x128", CLG_TENSOR_CORE, 360, 360, 1400)},
    {TIMED("wgmma_128x64", CLG_TENSOR_CORE, 260, 260, 1000)},
    {TIMED("wgmma_64x128", CLG_TENSOR_CORE, 260, 260, 1000)},
    {TIMED("wgmma_64x64", CLG_TENSOR_CORE, 170, 200, 800)},
    {TIMED("wgmma_split_128x128", CLG_SPLIT_TF32, 1100, 1100, 2500)},
    {TIMED("wgmma_split_64x64", CLG_SPLIT_TF32, 400, 500, 1000)},

    {TIMED("mma_128x128", CLG_TENSOR_CORE, 550, 700, 3000)},
    {TIMED("mma_64x128", CLG_TENSOR_CORE, 330, 450, 2000)},
    {TIMED("mma_64x64", CLG_TENSOR_CORE, 200, 600, 1500)},
    {0},
};
