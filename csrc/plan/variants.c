/* What exists. Grids, defines, local memory and the tests' shapes all derive from a row. */
#include "plan/variants.h"

/* A variant that reads b as it is, and its twin that reads b packed. */
#define NATIVE_AND_PACKED(stem, ...)                                                                         \
    {.name = stem, .family = CLG_NATIVE, __VA_ARGS__},                                                       \
    {.name = stem "_packed", .family = CLG_RESHAPED_ONLY_RHS, __VA_ARGS__}

#define CPU(bits, rows)                                                                                      \
    NATIVE_AND_PACKED("cpu" #bits "_" #rows, .engine = &clg_cpu_engine, .arithmetic = CLG_ORDINARY,          \
                      .vector_bytes = (bits) / 8, .tile_m = (rows))

#define TILED(m, n, k, types, ...)                                                                           \
    NATIVE_AND_PACKED("tiled_" #m "x" #n "x" #k, .engine = &clg_tiled_engine, .arithmetic = (types),         \
                      .tile_m = (m), .tile_n = (n), .tile_k = (k), __VA_ARGS__)
#define UP_TO_32_BITS (CLG_ORDINARY & ~CLG_DOUBLE)

#define TENSOR_CORES(kind, m, n, ...)                                                                        \
    {.name = #kind "_" #m "x" #n, .engine = &clg_##kind##_engine, .family = CLG_RESHAPED_ONLY_RHS,           \
     .arithmetic = CLG_TENSOR_CORE, .tile_m = (m), .tile_n = (n), __VA_ARGS__}
#define LARGE_MMA (CLG_CAP_MMA | CLG_CAP_LARGE_LOCAL)

#define BLOCKS(m0, n0, k0) .engine = &clg_block_engine, .arithmetic = CLG_ORDINARY, .tile_m = (m0), .tile_n = (n0), .tile_k = (k0)

const clg_variant clg_variants[] = {
    TENSOR_CORES(wgmma, 128, 256, .needs = CLG_CAP_WGMMA, .stages = 4, .groups_per_unit = 1, .max_registers = 168),
    TENSOR_CORES(wgmma, 128, 128, .needs = CLG_CAP_WGMMA, .stages = 6, .groups_per_unit = 1),
    TENSOR_CORES(wgmma, 64, 128, .needs = CLG_CAP_WGMMA, .stages = 4, .groups_per_unit = 2, .max_registers = 168),
    TENSOR_CORES(wgmma, 64, 64, .needs = CLG_CAP_WGMMA, .stages = 5, .groups_per_unit = 2, .max_registers = 168),
    {.name = "wgmma_split_128x128", .engine = &clg_wgmma_engine, .family = CLG_RESHAPED, .arithmetic = CLG_SPLIT_TF32,
     .needs = CLG_CAP_WGMMA, .tile_m = 128, .tile_n = 128, .stages = 3, .groups_per_unit = 1},
    {.name = "wgmma_split_64x64", .engine = &clg_wgmma_engine, .family = CLG_RESHAPED, .arithmetic = CLG_SPLIT_TF32,
     .needs = CLG_CAP_WGMMA, .tile_m = 64, .tile_n = 64, .stages = 3, .groups_per_unit = 2, .max_registers = 168},

    TENSOR_CORES(mma, 128, 128, .needs = LARGE_MMA, .items_m = 2, .items_n = 2, .stages = 3, .groups_per_unit = 2),
    TENSOR_CORES(mma, 64, 128, .needs = LARGE_MMA, .items_m = 2, .items_n = 2, .stages = 3, .groups_per_unit = 3, .max_registers = 168),
    TENSOR_CORES(mma, 64, 64, .needs = CLG_CAP_MMA, .items_m = 2, .items_n = 2, .stages = 2, .groups_per_unit = 4, .max_registers = 128),
    TENSOR_CORES(few_rows, 16, 32, .needs = CLG_CAP_MMA, .items_m = 1, .items_n = 8, .groups_per_unit = 2, .max_registers = 128),

    CPU(512, 12),
    CPU(512, 1),
    CPU(256, 6),
    CPU(256, 1),
    CPU(128, 6),
    CPU(128, 1),

    TILED(256, 128, 8, UP_TO_32_BITS, .items_m = 16, .items_n = 16, .groups_per_unit = 1),
    TILED(128, 64, 16, UP_TO_32_BITS, .items_m = 16, .items_n = 8, .groups_per_unit = 3, .max_registers = 168),
    TILED(64, 64, 16, CLG_ORDINARY, .items_m = 16, .items_n = 8, .groups_per_unit = 4),
    TILED(32, 32, 16, CLG_ORDINARY, .items_m = 8, .items_n = 8, .groups_per_unit = 8),
    TILED(16, 128, 16, CLG_ORDINARY, .items_m = 4, .items_n = 32, .groups_per_unit = 6),

    {.name = "blocks_4x8x4", .family = CLG_NATIVE, BLOCKS(4, 8, 4)},
    {.name = "blocks_4x8x4_packed", .family = CLG_RESHAPED_ONLY_RHS, BLOCKS(4, 8, 4),
     .rhs = {.kind = CLG_RHS_BLOCKS, .width = 8, .depth = 4, .group = 1}},
    {.name = "blocks_4x8x4_both_packed", .family = CLG_RESHAPED, BLOCKS(4, 8, 4),
     .lhs = {.kind = CLG_LHS_BLOCKS, .width = 4, .depth = 4, .group = 1, .transpose = true},
     .rhs = {.kind = CLG_RHS_BLOCKS, .width = 8, .depth = 4, .group = 1}},
};
const int clg_variant_count = CLG_COUNT(clg_variants);

const char *clg_variant_proving(unsigned capability)
{
    return capability == CLG_CAP_MMA ? "mma_64x64" : capability == CLG_CAP_LARGE_LOCAL ? "mma_128x128" : "wgmma_128x256";
}
