/* A class of devices. All that differs between classes is in one struct, in one file under targets/. */
#ifndef CLG_TARGET_H
#define CLG_TARGET_H

#include "base/dtype.h"

/* Features beyond the OpenCL standard. Each is checked against known values before its first use. */
enum {
    CLG_CAP_PTX = 1,            /* inline PTX of compute capability 8.0 */
    CLG_CAP_MMA = 2,            /* mma.sync, ldmatrix and cp.async, with PTX 7.5 */
    CLG_CAP_LARGE_LOCAL = 4,    /* 96 KiB of local memory, whatever the device reports */
    CLG_CAP_WGMMA = 8,          /* the sm_90a instructions: wgmma, TMA and setmaxnreg */
    CLG_CAP_VNNI_256 = 16,      /* x86's vpdpbusd through inline assembly: AVX-VNNI */
    CLG_CAP_VNNI_512 = 32,      /* and AVX-512 VNNI */
    CLG_CAP_TURING = 64,        /* the mma.sync and ldmatrix of compute capability 7.5 */
    CLG_CAP_AMX = 4096,         /* x86's tiles of bytes, through inline assembly */
    CLG_CAP_AARCH64 = 1 << 19,  /* 32 registers of 128 bits */
    CLG_CAP_NEON_DOT = 1 << 20, /* AArch64's sdot and udot, through inline assembly */
    CLG_CAP_I8MM = 1 << 21,     /* and its smmla, ummla and usmmla */
    CLG_CAP_BF16_DOT = 1 << 22, /* x86's vdpbf16ps through inline assembly, where it outruns float32 */
    /* The forms of portable/dot4.cl. */
    CLG_CAP_DP4A = 128,
    CLG_CAP_SUDOT4 = 256,
    CLG_CAP_SDOT4 = 512,
    CLG_CAP_KHRONOS_DOT = 1024,
    CLG_CAP_ARM_DOT = 2048,
    CLG_CAPS_OF_DOT4 = CLG_CAP_DP4A | CLG_CAP_SUDOT4 | CLG_CAP_SDOT4 | CLG_CAP_KHRONOS_DOT | CLG_CAP_ARM_DOT,
    /* What else compute capability 9.0 brings. All of it stands or falls with wgmma's check. */
    CLG_CAP_HUGE_LOCAL = 1 << 13, /* 227 KiB of local memory */
    CLG_CAP_TRY_WAIT = 1 << 14,   /* sleeping at an mbarrier */
    CLG_CAP_CVT_E4M3 = 1 << 15,   /* an instruction that rounds floats to FP8 */
    CLG_CAP_FAST_FP64 = 1 << 16,  /* float64 at half of float32's rate, and its mma.sync of 16 rows */
    CLG_CAP_FAST_TF32 = 1 << 17,  /* 3xTF32 outruns float32 */
    CLG_CAP_DEPENDENT_LAUNCH = 1 << 18,
    CLG_CAPS_OF_SM90 = CLG_CAP_DEPENDENT_LAUNCH | CLG_CAP_WGMMA | CLG_CAP_HUGE_LOCAL | CLG_CAP_TRY_WAIT |
                       CLG_CAP_CVT_E4M3 | CLG_CAP_FAST_FP64 | CLG_CAP_FAST_TF32
};

typedef struct {
    unsigned capability; /* or several; 0 ends a list */
    const char
        *variant; /* whose product must come out right: of bytes, or for CLG_CAP_BF16_DOT of bfloat16 */
} clg_proof;

/* The first rule that matches and fits is taken. If it has timings, it competes with the later matching
 * rules of the same family and bounds, on the time that estimate.c gives. A bound of 0 is none.
 * benchmarks/fit_rules.py measures the timings. */
typedef struct {
    const char *variant; /* NULL ends a table */
    int64_t max_m, max_n, max_multiplies;
    int max_n_per_unit;       /* columns for each compute unit */
    bool only_im2col;         /* of a convolution */
    bool only_with_gpu_dot4;  /* a GPU that has an instruction for dot4.cl */
    bool only_light_epilogue; /* unlike the bounds above, this keeps no rule from competing */
    unsigned arithmetic;
    int side_by_side;   /* the tiles that a compute unit works on at once */
    float step_ns;      /* of a compute unit's time, for one tile's step of tile_k */
    float lone_step_ns; /* that a step takes however idle the unit is */
    float tile_ns;      /* to start and to store a tile */
} clg_rule;

#define TIMED(name, types, together, step, lone_step, tile)                                                  \
    .variant = (name), .arithmetic = (types), .side_by_side = (together), .step_ns = (step),                 \
    .lone_step_ns = (lone_step), .tile_ns = (tile)

/* For estimate_layer.c, whose step is one scheduler's fragment, without its decoding. */
#define TIMED_LAYER(name, types, step, tile)                                                                 \
    .variant = (name), .arithmetic = (types), .step_ns = (step), .tile_ns = (tile)

/* What an engine multiplies with. */
typedef enum { CLG_LONE_ITEMS, CLG_WORK_GROUPS, CLG_VECTORS, CLG_TENSOR_CORES, CLG_UNITS } clg_unit;

typedef struct {
    const clg_rule *rules;   /* the generic target's follow them */
    const clg_proof *proofs; /* likewise */

    /* A file that every program starts with while the device has `prelude_needs`. That capability is tried
     * only after a program fails to build. */
    const char *prelude;
    unsigned prelude_needs;
    const char *register_limit_option; /* a build option, up to its number; NULL without one */

    /* A core runs the items of a work-group in turn, so kernels take one item to a group, and vectors, which
     * may lie at any address. */
    bool is_serial;
    bool needs_no_flush;
    bool understates_group_sizes;     /* for a built kernel, which then runs at the size that it requires */
    int multiplies_per_ns[CLG_UNITS]; /* of one compute unit, on a modest device of the class */
} clg_target;

/* W4A16 GEMV, on any GPU. With more than `most_rows`, tiles win by decoding less often. Larger work-groups
 * keep enough loads in flight where each unit has few panels. */
#define CLG_W4A16_GEMV_RULES(most_rows)                                                                      \
    {TIMED("w4a16_gemv_1x512", CLG_ORDINARY, 2, 33, 45, 500), .max_m = 1, .max_n_per_unit = 64},             \
        {TIMED("w4a16_gemv_1x256", CLG_ORDINARY, 4, 33, 78, 300), .max_m = 1},                               \
        {TIMED("w4a16_gemv_4x512", CLG_ORDINARY, 2, 58, 58, 500), .max_m = 4, .max_n_per_unit = 64},         \
        {TIMED("w4a16_gemv_4x256", CLG_ORDINARY, 4, 58, 80, 600), .max_m = 4},                               \
    {                                                                                                        \
        TIMED("w4a16_gemv_8x256", CLG_ORDINARY, 2, 98, 98, 400), .max_m = (most_rows)                        \
    }

extern const clg_target clg_generic_target, clg_cpu_target, clg_nvidia_target, clg_turing_target;

#endif
