/* Processors. The rules were measured on an AMD EPYC with AVX2, and give each the widest vectors that it has.
 */
#include "base/target.h"

/* clang-format off */
#define GEMV(name) {.variant = (name), .arithmetic = CLG_ORDINARY, .max_m = 1}
#define FEW_ROWS(name) \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_m = 4}, \
    {.variant = name "_packed", .arithmetic = CLG_ORDINARY, .max_m = 4}
/* Packing b pays once several blocks of rows will read it, unless it is narrow. */
#define MANY_ROWS(name) \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_m = 1024}, \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_multiplies = 1 << 23}, \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_n = 48}, \
    {.variant = name "_packed", .arithmetic = CLG_ORDINARY}, \
    {.variant = (name), .arithmetic = CLG_ORDINARY}
#define W4A16(bits, rows) {.variant = "w4a16_gemv" #bits "_" #rows, .arithmetic = CLG_ORDINARY, .max_m = (rows)}
#define W4A8(stem) GEMV(stem "_1"), {.variant = stem "_4", .arithmetic = CLG_SINGLE}

static const clg_rule rules[] = {
    W4A8("w4a8_vnni512"), W4A8("w4a8_cpu512"), W4A8("w4a8_vnni256"), W4A8("w4a8_cpu256"),
    GEMV("w4a8_sdot128_1"), {.variant = "w4a8_i8mm128_4", .arithmetic = CLG_SINGLE},
    {.variant = "w4a8_sdot128_4", .arithmetic = CLG_SINGLE},
    /* With more rows, the ordinary kernels win, since they decode quantized weights once for a whole block. */
    W4A16(512, 1), W4A16(512, 2), W4A16(512, 4), W4A16(512, 8),
    W4A16(256, 1), W4A16(256, 2), W4A16(256, 4), W4A16(128, 1), W4A16(128, 4),
    GEMV("cpu512_1"), GEMV("vnni512_1_packed"), GEMV("cpu512_1_packed"),
    FEW_ROWS("vnni512_12"), MANY_ROWS("amx512_32"), MANY_ROWS("vnni512_12"), MANY_ROWS("cpu512_12"),
    GEMV("cpu256_1"), GEMV("vnni256_1_packed"), GEMV("cpu256_1_packed"),
    MANY_ROWS("vnni256_6"), MANY_ROWS("cpu256_6"),
    GEMV("cpu128_1"), GEMV("sdot128_1_packed"), GEMV("cpu128_1_packed"),
    MANY_ROWS("i8mm128_12"), MANY_ROWS("sdot128_12"), MANY_ROWS("cpu128_12"), MANY_ROWS("cpu128_6"),
    {0},
};
/* clang-format on */

const clg_target clg_cpu_target = {
    .rules = rules,
    .proofs = (const clg_proof[]){{CLG_CAP_VNNI_256, "vnni256_6"},
                                  {CLG_CAP_VNNI_512, "vnni512_12"},
                                  {CLG_CAP_AMX, "amx512_32"},
                                  {CLG_CAP_BF16_DOT, "cpu512_12"},
                                  {CLG_CAP_NEON_DOT, "sdot128_12"},
                                  {CLG_CAP_I8MM, "i8mm128_12"},
                                  {0}},
    .is_serial = true,
    .multiplies_per_ns = {[CLG_LONE_ITEMS] = 1, [CLG_WORK_GROUPS] = 1, [CLG_VECTORS] = 16},
};
