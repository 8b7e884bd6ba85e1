/* NVIDIA's GPUs. The rules were measured on an H100. A step of the ordinary tensor-core kernels is 128 bytes
 * of K, which takes as long for every dtype. */
#include "base/target.h"

#define BYTES (CLG_INTEGER_8 | CLG_FP8_CORE)
/* clang-format off */
#define FP64_RULES(suffix) \
    {TIMED("mma_fp64_128x64" suffix, CLG_DOUBLE, 2, 640, 860, 2500)}, \
    {TIMED("mma_fp64_64x64" suffix, CLG_DOUBLE, 3, 350, 520, 1000)}, \
    {TIMED("mma_fp64_32x32" suffix, CLG_DOUBLE, 6, 142, 330, 800)}
/* The tiles win only where K is very short. */
#define GEMV_RULES(suffix, types) \
    {TIMED("gemv_1x32x256" suffix, types, 2, 1400, 1400, 100), .max_m = 1}, \
    {TIMED("gemv_1x64x64" suffix, types, 4, 720, 800, 50), .max_m = 1}, \
    {TIMED("gemv_1x8x1024" suffix, types, 2, 1800, 1800, 300), .max_m = 1}, \
    {TIMED("tiled_32x32x16" suffix, types, 8, 160, 601, 72), .max_m = 1}, \
    {TIMED("gemv_4x16x256" suffix, types, 2, 750, 850, 300), .max_m = 4}, \
    {TIMED("tiled_32x32x16" suffix, types, 8, 160, 601, 72), .max_m = 4}
#define WGMMA_RULES(prefix, types) \
    {TIMED(prefix "128x256", types, 1, 590, 590, 895)}, \
    {TIMED(prefix "128x192", types, 1, 453, 453, 660)}, \
    {TIMED(prefix "128x128", types, 1, 312, 312, 547)}, \
    {TIMED(prefix "64x128", types, 1, 230, 230, 284)}, \
    {TIMED(prefix "64x64", types, 2, 163, 225, 144)}
/* im2col sets the pace of all but the widest tile. */
#define IM2COL_RULES(prefix, types) \
    {TIMED(prefix "128x256", types, 1, 650, 650, 3500), .only_im2col = true}, \
    {TIMED(prefix "128x192", types, 1, 540, 540, 2000), .only_im2col = true}, \
    {TIMED(prefix "128x160", types, 1, 510, 510, 2000), .only_im2col = true}, \
    {TIMED(prefix "128x128", types, 1, 440, 440, 1100), .only_im2col = true}, \
    {TIMED(prefix "64x128", types, 2, 220, 420, 600), .only_im2col = true}, \
    {TIMED(prefix "64x64", types, 2, 180, 350, 250), .only_im2col = true}
/* clang-format on */

static const clg_rule rules[] = {
    {TIMED_LAYER("w4a16_wgmma_256x128", CLG_HALF, 61.5, 2510)},
    {TIMED_LAYER("w4a16_wgmma_224x128", CLG_HALF, 56.8, 2200)},
    {TIMED_LAYER("w4a16_wgmma_192x128", CLG_HALF, 41.4, 2360)},
    {TIMED_LAYER("w4a16_wgmma_160x192", CLG_HALF, 32.5, 2660)},
    {TIMED_LAYER("w4a16_wgmma_160x128", CLG_HALF, 35.8, 2000)},
    {TIMED_LAYER("w4a16_wgmma_128x192", CLG_HALF, 26.3, 2440)},
    {TIMED_LAYER("w4a16_wgmma_128x128", CLG_HALF, 29.2, 1740)},
    {TIMED_LAYER("w4a16_wgmma_128x64", CLG_HALF, 41.5, 1890)},
    {TIMED_LAYER("w4a16_wgmma_112x128", CLG_HALF, 27.2, 1570)},
    {TIMED_LAYER("w4a16_wgmma_112x64", CLG_HALF, 27.6, 1980)},
    {TIMED_LAYER("w4a16_wgmma_96x128", CLG_HALF, 24.4, 1480)},
    {TIMED_LAYER("w4a16_wgmma_96x64", CLG_HALF, 23.9, 1730)},
    {TIMED_LAYER("w4a16_wgmma_80x192", CLG_HALF, 19.3, 1800)},
    {TIMED_LAYER("w4a16_wgmma_80x128", CLG_HALF, 18.1, 2580)},
    {TIMED_LAYER("w4a16_wgmma_80x64", CLG_HALF, 21.4, 1670)},
    {TIMED_LAYER("w4a16_wgmma_64x128", CLG_HALF, 14.7, 2270)},
    {TIMED_LAYER("w4a16_wgmma_64x64", CLG_HALF, 19.3, 1420)},
    {TIMED_LAYER("w4a16_wgmma_48x192", CLG_HALF, 14.5, 1540)},
    {TIMED_LAYER("w4a16_wgmma_48x128", CLG_HALF, 12.7, 1840)},
    {TIMED_LAYER("w4a16_wgmma_48x64", CLG_HALF, 18.3, 1050)},
    {TIMED_LAYER("w4a16_wgmma_32x256", CLG_HALF, 8.2, 2000)},
    {TIMED_LAYER("w4a16_wgmma_32x64", CLG_HALF, 17, 1420)},
    {TIMED_LAYER("w4a16_mma_64x256", CLG_HALF, 30, 3000)},
    {TIMED_LAYER("w4a16_mma_32x128", CLG_HALF, 15.5, 2380)},
    {TIMED_LAYER("w4a16_mma_32x32", CLG_HALF, 32.1, 1510)},
    {TIMED_LAYER("w4a16_mma_16x128", CLG_HALF, 9.5, 1770)},
    {TIMED_LAYER("w4a16_mma_16x64", CLG_HALF, 9.2, 1540)},
    {TIMED_LAYER("w4a16_mma_16x32", CLG_HALF, 10.3, 1470)},
    {TIMED_LAYER("w4a16_mma_8x128", CLG_HALF, 4.1, 1550)},
    {TIMED_LAYER("w4a16_mma_8x64", CLG_HALF, 4.2, 1340)},
    {TIMED_LAYER("w4a16_mma_8x32", CLG_HALF, 7.3, 1340)},
    {TIMED_LAYER("w4a8_wgmma_256x128", CLG_SINGLE, 54.6, 4170)},
    {TIMED_LAYER("w4a8_wgmma_128x128", CLG_SINGLE, 35, 2610)},
    {TIMED_LAYER("w4a8_wgmma_64x128", CLG_SINGLE, 19.8, 2670)},
    {TIMED_LAYER("w4a8_wgmma_64x64", CLG_SINGLE, 25.5, 2190)},
    {TIMED_LAYER("w4a8_wgmma_32x128", CLG_SINGLE, 15.7, 1960)},
    {TIMED_LAYER("w4a8_wgmma_32x64", CLG_SINGLE, 23.4, 2110)},
    {TIMED_LAYER("w4a8_wgmma_16x128", CLG_SINGLE, 14, 2220)},
    {TIMED_LAYER("w4a8_wgmma_16x64", CLG_SINGLE, 20.6, 1960)},
    {TIMED_LAYER("w4a8_mma_64x256", CLG_SINGLE, 45, 3000)},
    {TIMED_LAYER("w4a8_mma_16x128", CLG_SINGLE, 18, 2500)},
    /* While each tile has a unit of its own, a second work-group there only slows it. */
    {TIMED_LAYER("w8a8_wgmma_32x64", BYTES, 40.6, 820), .max_m = 16, .max_n_per_unit = 64},
    {TIMED_LAYER("w8a8_wgmma_128x128", BYTES, 23.2, 1660), .max_m = 128},
    {TIMED_LAYER("w8a8_wgmma_64x128", BYTES, 13.6, 1720), .max_m = 128},
    {TIMED_LAYER("w8a8_wgmma_64x64", BYTES, 42.6, 1260), .max_m = 128},
    {TIMED_LAYER("w8a8_wgmma_32x64", BYTES, 40.6, 820), .max_m = 128},
    {TIMED_LAYER("w8a8_wgmma_16x64", BYTES, 28.3, 2320), .max_m = 128},
    CLG_W4A16_GEMV_RULES(64),

    GEMV_RULES("", CLG_SINGLE | CLG_DOUBLE),
    GEMV_RULES("_packed", CLG_DOUBLE),
    FP64_RULES(""),
    FP64_RULES("_packed"),
    IM2COL_RULES("wgmma_native_", CLG_HALF),
    WGMMA_RULES("wgmma_native_", CLG_HALF),

    /* Where b is not packed yet, packing it takes longer than these products do without tensor cores. */
    {TIMED("tiled_16x128x16", CLG_ORDINARY, 8, 334, 491, 448), .max_m = 16},
    {TIMED("tiled_32x32x16", CLG_ORDINARY, 8, 160, 601, 72), .max_multiplies = 1 << 18},

    /* Decoding FP8 for the next kernel takes longer than reading it. */
    {TIMED("wgmma_64x128", CLG_FP8_CORE, 1, 299, 299, 1522), .max_m = 32},
    {TIMED("wgmma_64x64", CLG_FP8_CORE, 2, 225, 225, 832), .max_m = 32},

    /* Reading b sets the pace here, of which the estimate knows nothing. Over many columns, a persistent
     * kernel reads it faster. */
    {TIMED("mma_skinny_16x32", CLG_MMA, 4, 86, 107, 764), .max_m = 32, .max_n_per_unit = 76},

    IM2COL_RULES("wgmma_", CLG_WGMMA),
    WGMMA_RULES("wgmma_", CLG_WGMMA),
    {TIMED("wgmma_128x224", CLG_WGMMA, 1, 520, 520, 969)},
    {TIMED("wgmma_128x160", CLG_WGMMA, 1, 382, 382, 723)},
    {TIMED("wgmma_128x96", CLG_WGMMA, 1, 275, 275, 450)},
    {TIMED("wgmma_pingpong_128x192", CLG_WGMMA, 1, 444, 444, 600), .only_light_epilogue = true},
    /* A step of minifloats is two of their float16 copies. */
    {TIMED("wgmma_128x256", CLG_MINIFLOAT, 1, 1180, 1180, 895)},
    {TIMED("wgmma_128x192", CLG_MINIFLOAT, 1, 906, 906, 660)},
    {TIMED("wgmma_128x128", CLG_MINIFLOAT, 1, 624, 624, 547)},
    {TIMED("wgmma_64x128", CLG_MINIFLOAT, 1, 460, 460, 284)},
    {TIMED("wgmma_64x64", CLG_MINIFLOAT, 2, 326, 450, 144)},
    {TIMED("mma_skinny_16x32", CLG_MMA, 4, 86, 107, 764), .max_m = 32},

    /* These split float32 in registers, so they read b in tiles of either kind, and only once. */
    {TIMED("mma_3xtf32_16x128", CLG_3XTF32, 3, 345, 500, 800), .max_m = 64},
    {TIMED("mma_3xtf32_64x64", CLG_3XTF32, 3, 590, 800, 800), .max_m = 64},
    {TIMED("wgmma_3xtf32_128x128", CLG_3XTF32, 1, 1056, 1056, 2927)},
    {TIMED("wgmma_3xtf32_64x64", CLG_3XTF32, 1, 551, 551, 8)},

    /* These decode each fragment. */
    {TIMED("mma_128x128", CLG_MINIFLOAT, 2, 2030, 2400, 2849)},
    {TIMED("mma_64x128", CLG_MINIFLOAT, 6, 1200, 1400, 2012)},
    {TIMED("mma_64x64", CLG_MINIFLOAT, 4, 700, 900, 3116)},
    {TIMED("mma_128x128", CLG_MMA & ~CLG_MINIFLOAT, 2, 752, 1029, 2849)},
    {TIMED("mma_64x128", CLG_MMA & ~CLG_MINIFLOAT, 6, 460, 670, 2012)},
    {TIMED("mma_64x64", CLG_MMA & ~CLG_MINIFLOAT, 4, 293, 441, 3116)},
    {TIMED("mma_skinny_16x32", CLG_MMA & ~CLG_MINIFLOAT, 4, 86, 107, 764)},
    {TIMED("mma_3xtf32_64x64", CLG_3XTF32, 3, 590, 800, 800)},

    /* After the tensor cores, whose tiles a b has that was prepared for less precision. */
    GEMV_RULES("_packed", CLG_SINGLE),
    {0},
};

const clg_target clg_nvidia_target = {
    .rules = rules,
    .proofs = (const clg_proof[]){{CLG_CAP_PTX, "tiled_32x32x16"},
                                  {CLG_CAP_MMA, "mma_64x64"},
                                  {CLG_CAP_LARGE_LOCAL, "mma_128x128"},
                                  {CLG_CAPS_OF_SM90, "wgmma_128x256"},
                                  {CLG_CAP_TURING, "turing_64x64"},
                                  {0}},
    .prelude = "nvidia/prelude.cl",
    .prelude_needs = CLG_CAP_PTX,
    .register_limit_option = "-cl-nv-maxrregcount=",
    .needs_no_flush = true,
    .understates_group_sizes = true,
    .multiplies_per_ns =
        {[CLG_LONE_ITEMS] = 8, [CLG_WORK_GROUPS] = 64, [CLG_VECTORS] = 1, [CLG_TENSOR_CORES] = 1024},
};
