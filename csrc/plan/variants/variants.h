/* The product kernels that exist, and the rules that choose among them. */
#ifndef CLG_VARIANTS_H
#define CLG_VARIANTS_H

#include "plan/product/product.h"

/* How operands are multiplied. Variants and rules hold sets of these. */
enum {
    CLG_8_BIT = 1,
    CLG_HALF = 2, /* summed in float32 */
    CLG_SINGLE = 4,
    CLG_DOUBLE = 8,
    CLG_TF32 = 16,   /* float32 under CLG_FAST */
    CLG_TF32X3 = 32, /* float32 under CLG_HIGH */
    CLG_ORDINARY = CLG_8_BIT | CLG_HALF | CLG_SINGLE | CLG_DOUBLE,
    CLG_TENSOR_CORE = CLG_8_BIT | CLG_HALF | CLG_TF32
};

typedef struct clg_engine clg_engine;

typedef struct {
    const char *name;
    const clg_engine *engine;
    clg_family family;
    unsigned arithmetic, needs; /* the second of CLG_CAP_* */
    int tile_m, tile_n, tile_k; /* see the engine for any that depend on the dtype */
    int items_m, items_n;       /* the work-items, or warps, that share a tile */
    int ring_depth;             /* the steps of K that local memory holds */
    int groups_per_unit;        /* of a kernel whose work-groups stay resident */
    int max_registers;
    int vector_bytes;
    clg_layout lhs, rhs; /* the block engine's packed operands */
} clg_variant;

typedef struct {
    clg_variant variant;
    int splits; /* of K, into ranges of split_depth */
    int64_t split_depth;
} clg_choice;

/* One kernel file, and how to launch it. The members marked optional may be NULL. */
struct clg_engine {
    /* Optional: why the device cannot run the variant on this dtype, or NULL if it can. */
    const char *(*why_unfit)(const clg_variant *variant, const clg_device_facts *facts, clg_dtype dtype);
    /* Optional: replaces tile sizes that depend on the dtype. */
    void (*fit_tile)(clg_variant *variant, clg_dtype dtype);
    clg_layout (*b_layout)(const clg_variant *variant, clg_dtype dtype);
    /* Optional: whether it can read this plain A in place. */
    bool (*reads_a)(const clg_product *product);
    void (*add_dispatch)(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice);
    bool splits_k;
    bool sums_rows; /* of A as it goes, unless K is split */
    int64_t max_k;  /* 0: no limit of its own */
};

extern const clg_engine clg_block_engine, clg_tiled_engine, clg_cpu_engine, clg_mma_engine,
    clg_few_rows_engine, clg_wgmma_engine;

/* A product dispatch with one work-group for each tile and split. */
clg_dispatch *clg_add_tile_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source, int group_size,
                                    int epilogue_width);

extern const clg_variant clg_variants[];
extern const int clg_variant_count;

/* The first rule that matches and fits is taken. If it has timings, it competes with the later matching
 * rules of the same family and bounds, on the time that estimate.c gives. A bound of 0 is none.
 * benchmarks/fit_rules.py measures the timings. */
typedef struct {
    const char *variant; /* NULL ends a table */
    int64_t max_m, max_multiplies;
    unsigned arithmetic;
    int side_by_side;   /* the tiles that a compute unit works on at once */
    float step_ns;      /* of a compute unit's time, for tile_k terms of one tile */
    float lone_step_ns; /* that a step takes however idle the unit is */
    float tile_ns;      /* to start and to store a tile */
} clg_rule;

#define TIMED(name, types, together, step, lone_step, tile)                                                  \
    .variant = (name), .arithmetic = (types), .side_by_side = (together), .step_ns = (step),                 \
    .lone_step_ns = (lone_step), .tile_ns = (tile)

/* The time that a rule with timings foresees. */
double clg_estimate_ns(const clg_rule *rule, const clg_choice *choice, const clg_device_facts *facts,
                       const clg_product *product);

/* For any variant, and for a launch's rough_ns. */
int64_t clg_rough_ns(const clg_variant *variant, const clg_device_facts *facts, const clg_product *product);

/* The generic rules follow the others, and end in variants that fit any device. */
extern const clg_rule clg_cpu_rules[], clg_nvidia_rules[], clg_generic_rules[];

#endif
