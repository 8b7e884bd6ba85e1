/* What exists. Grids, defines, local memory and the tests' shapes all derive from a row. */
#include "plan/select/select.h"

/* clang-format off */
/* A variant that reads b as it is, and its twin that reads b packed. */
#define NATIVE_AND_PACKED(stem, ...) \
    {.name = (stem), .family = CLG_NATIVE, __VA_ARGS__}, \
    {.name = stem "_packed", .family = CLG_RESHAPED_ONLY_RHS, __VA_ARGS__}

#define TENSOR_CORES(kind, m, n, ...) \
    {.name = #kind "_" #m "x" #n, .engine = &clg_##kind##_engine, .family = CLG_RESHAPED_ONLY_RHS, \
     .tile_m = (m), .tile_n = (n), __VA_ARGS__}
/* A lone consumer leaves room for a second work-group. */
#define WGMMA_ROW(title, m, n, warpgroups, steps, ...) \
    {.name = "wgmma_" title #m "x" #n, .engine = &clg_wgmma_engine, .needs = CLG_CAP_WGMMA, .tile_m = (m), \
     .tile_n = (n), .consumers = (warpgroups), .stages = (steps), .groups_per_unit = 2 / (warpgroups), \
     .max_registers = (warpgroups) == 1 ? 128 : 168, __VA_ARGS__}
#define READS_TILES .family = CLG_RESHAPED_ONLY_RHS, .arithmetic = (CLG_WGMMA | CLG_MINIFLOAT)
#define WGMMA(m, n, steps) WGMMA_ROW("", m, n, (m) / 64, steps, READS_TILES)
#define WGMMA_PINGPONG(m, n, steps) WGMMA_ROW("pingpong_", m, n, 2, steps, READS_TILES, .is_pingpong = true)
#define WGMMA_AND_NATIVE(m, n, steps) \
    WGMMA(m, n, steps), \
    WGMMA_ROW("native_", m, n, (m) / 64, steps, .family = CLG_NATIVE, .arithmetic = CLG_HALF)
#define WGMMA_3XTF32(m, n, steps) \
    WGMMA_ROW("3xtf32_", m, n, (m) / 64, steps, .family = CLG_RESHAPED, .arithmetic = CLG_3XTF32)
#define MMA_3XTF32(m, n, ...) \
    {.name = "mma_3xtf32_" #m "x" #n, .engine = &clg_mma_engine, .family = CLG_RESHAPED_ONLY_RHS, \
     .arithmetic = CLG_3XTF32, .needs = CLG_CAP_MMA | CLG_CAP_FAST_TF32, .tile_m = (m), .tile_n = (n), \
     __VA_ARGS__}
#define MMA_FP64(m, n, also_needs, ...) \
    NATIVE_AND_PACKED("mma_fp64_" #m "x" #n, .engine = &clg_mma_fp64_engine, .arithmetic = CLG_DOUBLE, \
                      .needs = CLG_CAP_MMA | (also_needs), .tile_m = (m), .tile_n = (n), __VA_ARGS__)
#define MMA(m, n, also_needs, ...) \
    TENSOR_CORES(mma, m, n, .arithmetic = CLG_MMA, .needs = CLG_CAP_MMA | (also_needs), .items_m = 2, \
                 .items_n = 2, __VA_ARGS__)
#define TURING(m, n, warps_n, ...) \
    TENSOR_CORES(turing, m, n, .arithmetic = CLG_INTEGER_8 | CLG_HALF, .needs = CLG_CAP_TURING, .items_m = 2, \
                 .items_n = (warps_n), __VA_ARGS__)

#define CPU(bits, rows, ...) \
    NATIVE_AND_PACKED("cpu" #bits "_" #rows, .engine = &clg_cpu_engine, .arithmetic = CLG_ORDINARY, \
                      .vector_bytes = (bits) / 8, .tile_m = (rows), __VA_ARGS__)
#define BYTE_DOTS(stem, bits, rows, capability) \
    NATIVE_AND_PACKED(#stem #bits "_" #rows, .engine = &clg_cpu_engine, .arithmetic = CLG_INTEGER_8, \
                      .needs = (capability), .vector_bytes = (bits) / 8, .tile_m = (rows))
#define VNNI(bits, rows) BYTE_DOTS(vnni, bits, rows, CLG_CAP_VNNI_##bits)

#define TILED(m, n, k, types, ...) \
    NATIVE_AND_PACKED("tiled_" #m "x" #n "x" #k, .engine = &clg_tiled_engine, .arithmetic = (types), \
                      .tile_m = (m), .tile_n = (n), .tile_k = (k), __VA_ARGS__)
#define FLOAT_GEMV(m, n, k) \
    NATIVE_AND_PACKED("gemv_" #m "x" #n "x" #k, .engine = &clg_float_gemv_engine, \
                      .arithmetic = CLG_SINGLE | CLG_DOUBLE, .tile_m = (m), .tile_n = (n), .tile_k = (k))
#define UP_TO_32_BITS (CLG_ORDINARY & ~CLG_DOUBLE & ~CLG_INTEGER_64)

#define BLOCKS(m0, n0, k0, suffix, ...) \
    {.name = "blocks_" #m0 "x" #n0 "x" #k0 suffix, .engine = &clg_block_engine, .arithmetic = CLG_ORDINARY, \
     .tile_m = (m0), .tile_n = (n0), .tile_k = (k0), __VA_ARGS__}
#define RHS(n0, k0) .rhs = {.kind = CLG_RHS_BLOCKS, .width = (n0), .depth = (k0), .group = 1}
#define BLOCK_FAMILIES(m0, n0, k0) \
    BLOCKS(m0, n0, k0, "", .family = CLG_NATIVE), \
    BLOCKS(m0, n0, k0, "_packed", .family = CLG_RESHAPED_ONLY_RHS, RHS(n0, k0)), \
    BLOCKS(m0, n0, k0, "_both_packed", .family = CLG_RESHAPED, RHS(n0, k0), \
           .lhs = {.kind = CLG_LHS_BLOCKS, .width = (m0), .depth = (k0), .group = 1, .transpose = true})

/* The longest step of K of the kernels that read activations from global memory. */
#define WEIGHTS_STEP 32
#define FLOATS (CLG_ORDINARY & ~CLG_INTEGER_8)
#define W4A16(title, kind, rows, columns, ...) \
    {.name = "w4a16_" title, .engine = &clg_##kind##_engine, .family = CLG_RESHAPED_ONLY_RHS, .tile_m = (rows), \
     .tile_n = (columns), .tile_k = WEIGHTS_STEP, __VA_ARGS__}
#define MIXED_INPUT(stem, kind, types, capability, rows, columns, depth, slices, warps, groups) \
    {.name = stem "_" #rows "x" #columns, .engine = &clg_##kind##_mixed_input_engine, \
     .family = CLG_RESHAPED_ONLY_RHS, .arithmetic = (types), .needs = (capability), .tile_m = (rows), \
     .tile_n = (columns), .tile_k = (depth), .k_slices = (slices), .panel_warps = (warps), \
     .groups_per_unit = (groups)}
#define W4A16_WGMMA(...) MIXED_INPUT("w4a16_wgmma", w4a16, CLG_HALF, CLG_CAP_WGMMA, __VA_ARGS__)
#define W4A16_MMA(...) MIXED_INPUT("w4a16_mma", w4a16, CLG_HALF, CLG_CAP_MMA, __VA_ARGS__)
#define W4A8_WGMMA(...) MIXED_INPUT("w4a8_wgmma", w4a8, CLG_SINGLE, CLG_CAP_WGMMA, __VA_ARGS__)
#define W4A8_MMA(...) MIXED_INPUT("w4a8_mma", w4a8, CLG_SINGLE, CLG_CAP_MMA, __VA_ARGS__)
#define W8A8_WGMMA(...) MIXED_INPUT("w8a8_wgmma", w8a8, CLG_INTEGER_8 | CLG_FP8_CORE, CLG_CAP_WGMMA, __VA_ARGS__)
#define W4A16_GEMV(rows, items) \
    W4A16("gemv_" #rows "x" #items, w4a16_gemv, rows, WEIGHT_PANEL, .arithmetic = FLOATS, .vector_bytes = 16, \
          .items_n = (items))
#define W4A16_VECTOR_GEMV(bits, rows, columns) \
    W4A16("gemv" #bits "_" #rows, w4a16_vector_gemv, rows, columns, .arithmetic = FLOATS, \
          .vector_bytes = (bits) / 8, .items_n = 1)
#define W4A8_CPU(stem, bits, rows, ...) \
    {.name = stem #bits "_" #rows, .engine = &clg_w4a8_cpu_engine, .family = CLG_RESHAPED_ONLY_RHS, \
     .arithmetic = CLG_SINGLE, .vector_bytes = (bits) / 8, .tile_m = (rows), .tile_n = WEIGHT_PANEL, \
     .tile_k = CLG_MAX_Q8_BLOCK_K, __VA_ARGS__}
#define W4A8_PORTABLE(title, kind, rows, columns, ...) \
    {.name = "w4a8_" title, .engine = &clg_w4a8_##kind##_engine, .family = CLG_RESHAPED_ONLY_RHS, \
     .arithmetic = CLG_SINGLE, .tile_m = (rows), .tile_n = (columns), .tile_k = WEIGHTS_STEP, __VA_ARGS__}
#define W4A8_GEMV(rows) \
    W4A8_PORTABLE("gemv_" #rows "x256", gemv, rows, WEIGHT_PANEL, .vector_bytes = 16, .items_n = 256)
#define W4A8_TILED(rows) W4A8_PORTABLE("tiled_" #rows "x64", tiled, rows, 64, .items_m = 16, .items_n = 8)
#define W4A8_X86(bits, rows) \
    W4A8_CPU("w4a8_vnni", bits, rows, .needs = CLG_CAP_VNNI_##bits), W4A8_CPU("w4a8_cpu", bits, rows, )

const clg_variant clg_variants[] = {
    /* The tile's rows, columns and K; its slices; its warps to a panel; the work-groups to a compute unit. */
    W4A16_WGMMA(256, 128, 64, 1, 2, 1), W4A16_WGMMA(224, 128, 64, 1, 2, 1),
    W4A16_WGMMA(192, 128, 128, 1, 2, 1), W4A16_WGMMA(160, 192, 128, 1, 2, 1),
    W4A16_WGMMA(160, 128, 128, 1, 2, 1), W4A16_WGMMA(128, 192, 128, 1, 2, 1),
    W4A16_WGMMA(128, 128, 128, 1, 2, 1), W4A16_WGMMA(128, 64, 128, 2, 2, 1),
    W4A16_WGMMA(112, 128, 128, 1, 2, 1), W4A16_WGMMA(112, 64, 128, 2, 2, 1),
    W4A16_WGMMA(96, 128, 128, 1, 2, 1), W4A16_WGMMA(96, 64, 128, 2, 2, 1),
    W4A16_WGMMA(80, 192, 128, 1, 2, 1), W4A16_WGMMA(80, 128, 128, 2, 2, 1), W4A16_WGMMA(80, 64, 128, 2, 2, 1),
    W4A16_WGMMA(64, 128, 128, 2, 2, 1), W4A16_WGMMA(64, 64, 128, 2, 2, 1),
    W4A16_WGMMA(48, 192, 128, 1, 2, 1), W4A16_WGMMA(48, 128, 128, 2, 2, 1), W4A16_WGMMA(48, 64, 128, 2, 2, 1),
    W4A16_WGMMA(32, 256, 128, 1, 2, 1), W4A16_WGMMA(32, 64, 128, 2, 2, 2),
    W4A16_MMA(64, 256, 64, 1, 1, 1), W4A16_MMA(32, 128, 128, 2, 1, 2),
    W4A16_MMA(32, 32, 64, 8, 1, 2), W4A16_MMA(16, 128, 128, 2, 1, 2),
    W4A16_MMA(16, 64, 128, 4, 1, 2), W4A16_MMA(16, 32, 64, 8, 1, 2),
    W4A16_MMA(8, 128, 128, 2, 1, 2), W4A16_MMA(8, 64, 128, 4, 1, 2),
    W4A16_MMA(8, 32, 64, 8, 1, 2),
    W4A8_WGMMA(256, 128, 128, 1, 2, 1), W4A8_WGMMA(128, 128, 128, 1, 2, 1),
    W4A8_WGMMA(64, 128, 128, 2, 1, 1), W4A8_WGMMA(64, 64, 128, 2, 2, 1),
    W4A8_WGMMA(32, 128, 128, 2, 1, 1), W4A8_WGMMA(32, 64, 128, 2, 2, 2),
    W4A8_WGMMA(16, 128, 128, 2, 1, 2), W4A8_WGMMA(16, 64, 128, 2, 2, 2),
    W4A8_MMA(64, 256, 128, 1, 1, 1), W4A8_MMA(16, 128, 128, 2, 1, 2),
    W8A8_WGMMA(128, 128, 128, 1, 2, 1), W8A8_WGMMA(64, 128, 128, 1, 2, 1),
    W8A8_WGMMA(64, 64, 128, 2, 2, 1), W8A8_WGMMA(32, 64, 128, 2, 2, 1),
    W8A8_WGMMA(16, 64, 128, 2, 2, 2),

    W4A16_GEMV(1, 512), W4A16_GEMV(1, 256), W4A16_GEMV(4, 512), W4A16_GEMV(4, 256),
    W4A16_GEMV(8, 256),
    W4A16_VECTOR_GEMV(512, 1, 32), W4A16_VECTOR_GEMV(512, 2, 32), W4A16_VECTOR_GEMV(512, 4, 32),
    W4A16_VECTOR_GEMV(512, 8, 32),
    W4A16_VECTOR_GEMV(256, 1, 32), W4A16_VECTOR_GEMV(256, 2, 32), W4A16_VECTOR_GEMV(256, 4, 32),
    W4A16_VECTOR_GEMV(128, 1, 16), W4A16_VECTOR_GEMV(128, 4, 8),
    W4A8_X86(512, 1), W4A8_X86(512, 4), W4A8_X86(256, 1), W4A8_X86(256, 4),
    W4A8_CPU("w4a8_sdot", 128, 1, .needs = CLG_CAP_NEON_DOT), W4A8_CPU("w4a8_sdot", 128, 4, .needs = CLG_CAP_NEON_DOT),
    W4A8_CPU("w4a8_i8mm", 128, 4, .needs = CLG_CAP_NEON_DOT | CLG_CAP_I8MM),
    W4A8_GEMV(1), W4A8_GEMV(4), W4A8_GEMV(8), W4A8_TILED(128), W4A8_TILED(64),

    WGMMA_AND_NATIVE(128, 256, 4), WGMMA(128, 224, 4), WGMMA_AND_NATIVE(128, 192, 5), WGMMA_AND_NATIVE(128, 160, 5),
    WGMMA_AND_NATIVE(128, 128, 6), WGMMA_AND_NATIVE(64, 128, 4), WGMMA_AND_NATIVE(64, 64, 6),
    WGMMA_PINGPONG(128, 192, 5),
    WGMMA(128, 96, 7),
    WGMMA_3XTF32(128, 128, 3), WGMMA_3XTF32(64, 64, 3),

    MMA(128, 128, CLG_CAP_LARGE_LOCAL, .stages = 3),
    MMA(64, 128, CLG_CAP_LARGE_LOCAL, .stages = 3, .max_registers = 168),
    MMA(64, 64, 0, .stages = 2, .max_registers = 128),
    TENSOR_CORES(mma_skinny, 16, 32, .arithmetic = CLG_MMA, .needs = CLG_CAP_MMA, .items_m = 1, .items_n = 8,
                 .max_registers = 128),
    MMA_3XTF32(64, 64, .items_m = 2, .items_n = 2, .stages = 3),
    MMA_3XTF32(16, 128, .items_m = 1, .items_n = 4, .stages = 4),
    MMA_FP64(128, 64, CLG_CAP_LARGE_LOCAL, .items_m = 2, .items_n = 2, .stages = 3),
    MMA_FP64(64, 64, CLG_CAP_LARGE_LOCAL, .items_m = 2, .items_n = 2, .stages = 3, .max_registers = 168),
    MMA_FP64(32, 32, 0, .items_m = 2, .items_n = 1, .stages = 4, .max_registers = 128),
    TURING(128, 128, 4, ), TURING(64, 64, 2, .max_registers = 128), TURING(32, 64, 2, .max_registers = 128),

    NATIVE_AND_PACKED("amx512_32", .engine = &clg_cpu_engine, .arithmetic = CLG_INTEGER_8,
                      .needs = CLG_CAP_AMX | CLG_CAP_VNNI_512, .vector_bytes = 64, .tile_m = 32),
    VNNI(512, 12), VNNI(512, 1), VNNI(256, 6), VNNI(256, 1),
    BYTE_DOTS(i8mm, 128, 12, CLG_CAP_NEON_DOT | CLG_CAP_I8MM),
    BYTE_DOTS(sdot, 128, 12, CLG_CAP_NEON_DOT), BYTE_DOTS(sdot, 128, 1, CLG_CAP_NEON_DOT),
    CPU(512, 12, ), CPU(512, 1, ),
    CPU(256, 6, ), CPU(256, 1, ),
    CPU(128, 12, .needs = CLG_CAP_AARCH64), CPU(128, 6, ), CPU(128, 1, ),

    TILED(256, 128, 8, UP_TO_32_BITS, .items_m = 16, .items_n = 16),
    TILED(128, 128, 8, UP_TO_32_BITS, .items_m = 16, .items_n = 16),
    TILED(128, 64, 16, UP_TO_32_BITS, .items_m = 16, .items_n = 8, .max_registers = 168),
    TILED(64, 64, 16, CLG_ORDINARY, .items_m = 16, .items_n = 8),
    TILED(32, 32, 16, CLG_ORDINARY, .items_m = 8, .items_n = 8),
    TILED(16, 128, 16, CLG_ORDINARY, .items_m = 4, .items_n = 32),

    FLOAT_GEMV(1, 32, 256), FLOAT_GEMV(1, 64, 64), FLOAT_GEMV(1, 8, 1024), FLOAT_GEMV(4, 16, 256),

    BLOCK_FAMILIES(8, 4, 4),
    BLOCK_FAMILIES(1, 4, 8),
    BLOCK_FAMILIES(4, 8, 4),
};
/* clang-format on */
const int clg_variant_count = CLG_COUNT(clg_variants);
