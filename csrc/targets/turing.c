/* NVIDIA's GPUs of compute capability 7.5 that have tensor cores. The timings are not measured: they stand to
 * the generic ones as a T4's rate on tensor cores stands to its rate in float32. */
#include "base/target.h"

#define TYPES (CLG_INTEGER_8 | CLG_HALF)

static const clg_rule rules[] = {
    CLG_W4A16_GEMV_RULES(8),
    {TIMED("turing_128x128", TYPES, 2, 1200, 1600, 2800)},
    {TIMED("turing_64x64", TYPES, 4, 450, 800, 1200)},
    {TIMED("turing_32x64", TYPES, 4, 300, 700, 800)},
    {0},
};

const clg_target clg_turing_target = {
    .rules = rules,
    .proofs = (const clg_proof[]){{CLG_CAP_TURING, "turing_64x64"}, {0}},
    .register_limit_option = "-cl-nv-maxrregcount=",
    .needs_no_flush = true,
    .understates_group_sizes = true,
    .multiplies_per_ns =
        {[CLG_LONE_ITEMS] = 8, [CLG_WORK_GROUPS] = 32, [CLG_VECTORS] = 1, [CLG_TENSOR_CORES] = 256},
};
