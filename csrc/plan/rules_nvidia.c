/* Measured on an H100. A step is 128 bytes of K, which takes as long for every dtype. */
#include "plan/variants.h"

const clg_rule clg_nvidia_rules[] = {
    /* Where b is not packed yet, packing it takes longer than these products do without tensor cores. */
    {TIMED("tiled_16x128x16", CLG_ORDINARY, 6, 350, 590, 2500), .max_m = 16},
    {TIMED("tiled_32x32x16", CLG_ORDINARY, 8, 170, 600, 200), .max_multiplies = 1 << 18},

    {TIMED("few_rows_16x32", CLG_TENSOR_CORE, 2, 92, 92, 670), .max_m = 32},

    {TIMED("wgmma_128x256", CLG_TENSOR_CORE, 1, 594, 594, 2950)},
    {TIMED("wgmma_128x128", CLG_TENSOR_CORE, 1, 350, 350, 1700)},
    {TIMED("wgmma_64x128", CLG_TENSOR_CORE, 2, 240, 285, 850)},
    {TIMED("wgmma_64x64", CLG_TENSOR_CORE, 2, 190, 230, 420)},
    {TIMED("wgmma_split_128x128", CLG_SPLIT_TF32, 1, 865, 865, 3000)},
    {TIMED("wgmma_split_64x64", CLG_SPLIT_TF32, 2, 390, 415, 820)},

    {TIMED("mma_128x128", CLG_TENSOR_CORE, 2, 625, 800, 1400)},
    {TIMED("mma_64x128", CLG_TENSOR_CORE, 3, 365, 510, 700)},
    {TIMED("mma_64x64", CLG_TENSOR_CORE, 4, 215, 510, 400)},
    {0},
};
