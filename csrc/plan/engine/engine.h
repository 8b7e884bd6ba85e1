/* An engine is a product kernel with the C that launches it, and a variant is an engine with a tile. */
#ifndef CLG_ENGINE_H
#define CLG_ENGINE_H

#include "plan/operand/activations.h"

typedef struct clg_engine clg_engine;

typedef struct {
    const char *name;
    const clg_engine *engine;
    clg_family family;
    unsigned arithmetic, needs; /* the second of CLG_CAP_* */
    int tile_m, tile_n, tile_k; /* see the engine for any that depend on the dtype */
    int items_m, items_n;       /* the work-items, or warps, that share a tile */
    int consumers;              /* wgmma.cl's warpgroups that multiply */
    int k_slices, panel_warps;  /* mixed_input.cl's sets of warps that share K, and its warps to a panel */
    bool is_pingpong;           /* the consumers take whole tiles in turn, and do not cooperate on each */
    int stages;                 /* of the pipeline: the steps of K that local memory holds */
    int groups_per_unit;        /* of a persistent kernel, and those that mixed_input.cl leaves room for */
    int max_registers;
    int vector_bytes;
    clg_layout lhs, rhs; /* the block engine's packed operands */
} clg_variant;

typedef struct {
    clg_variant variant;
    int splits; /* of K, into ranges of k_per_split */
    int64_t k_per_split;
    double ns; /* that its rule foresees; 0 without timings */
} clg_choice;

/* One kernel file, and how to launch it. The members marked optional may be NULL. */
struct clg_engine {
    /* Optional: why the device cannot run the variant on this product, or NULL if it can. */
    const char *(*why_unfit)(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product);
    /* Optional: replaces tile sizes that depend on the dtype. */
    void (*fit_tile)(clg_variant *variant, clg_dtype dtype);
    /* Optional: the splits of K that it would like under a rule without timings. */
    int64_t (*usual_splits)(const clg_product *product);
    /* Unless it reads weights. */
    clg_layout (*b_layout)(const clg_variant *variant, clg_dtype dtype);
    /* Optional: whether it can read this plain A in place. */
    bool (*reads_a)(const clg_product *product);
    /* Optional: the same for b, if that is not just whether it has the layout above. */
    bool (*reads_b)(const clg_variant *variant, const clg_product *product);
    /* Optional: how it takes a layer's quantized activations, if not as a plain matrix. */
    clg_activations_layout (*activations_layout)(const clg_variant *variant, const clg_device_facts *facts,
                                                 const clg_product *product);
    void (*add_dispatch)(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice);
    /* Optional: whether it rounds the weights to x's dtype, as dequantizing them does. */
    bool (*rounds_weights)(const clg_variant *variant, const clg_device_facts *facts,
                           const clg_product *product);
    /* Optional, and for clg_estimate_layer_ns(): the instructions that a lane takes to decode and scale a
     * fragment, and the stages that local memory has room for. */
    double (*decoding_instructions)(const clg_variant *variant, const clg_product *product);
    int64_t (*pipeline_stages)(const clg_variant *variant, const clg_device_facts *facts,
                               const clg_product *product);
    clg_unit unit;
    bool reads_weights;     /* quantized ones, and no other b. Other engines have them dequantized. */
    bool also_weights;      /* it reads those too, as well as any other b */
    int group_layout;       /* the ACTIVATIONS_AS_* with scale groups that a W4A8 engine needs */
    bool decodes_operands;  /* of any small float, as it loads them */
    bool widens_minifloats; /* it multiplies float16 copies of them, unless it may use FP8 tensor cores */
    bool sums_rows;         /* of A as it goes, unless K is split */
    bool reads_im2col;      /* as A, in any dtype, and sums its rows as it goes */
    int most_own_splits;    /* of K, which its kernel adds up itself; 0 leaves that to finish.cl */
    int64_t max_k;          /* 0: no limit of its own */
};

extern const clg_engine clg_block_engine, clg_tiled_engine, clg_cpu_engine, clg_mma_engine,
    clg_mma_fp64_engine, clg_mma_skinny_engine, clg_wgmma_engine, clg_w4a16_gemv_engine,
    clg_w4a16_vector_gemv_engine, clg_w4a16_mixed_input_engine, clg_w4a8_mixed_input_engine,
    clg_w8a8_mixed_input_engine, clg_w4a8_cpu_engine, clg_w4a8_gemv_engine, clg_w4a8_tiled_engine,
    clg_turing_engine, clg_float_gemv_engine;
clg_layout clg_tiled_b_layout(const clg_variant *variant, clg_dtype dtype);

static inline bool clg_uses_byte_dots(const clg_variant *variant)
{
    return variant->needs & (CLG_CAP_VNNI_256 | CLG_CAP_VNNI_512 | CLG_CAP_NEON_DOT);
}

static inline bool clg_rounds_weights(const clg_variant *variant, const clg_device_facts *facts,
                                      const clg_product *product)
{
    return variant->engine->rounds_weights && variant->engine->rounds_weights(variant, facts, product);
}

/* Of an engine's own splits: those of the last wave. If they would fill more than a wave, all are split. */
static inline int64_t clg_split_tiles(const clg_choice *choice, const clg_device_facts *facts, int64_t tiles)
{
    const int64_t units = facts->info.compute_units, last = tiles % units;
    return choice->splits == 1                                                        ? 0
           : last && last * choice->splits <= units * choice->variant.groups_per_unit ? last
                                                                                      : tiles;
}

/* Whether both operands are packed as TF32 values and remainders. */
static inline bool clg_reads_tf32_pairs(const clg_variant *variant)
{
    return variant->arithmetic == CLG_3XTF32 && variant->family == CLG_RESHAPED;
}

/* Whether the operands are minifloats that FP8's tensor cores may not multiply. */
static inline bool clg_takes_as_halves(const clg_variant *variant, const clg_product *product)
{
    return (variant->arithmetic & clg_product_arithmetic(product, product->precision)) == CLG_MINIFLOAT;
}

/* Whether it multiplies float16 copies of the operands, which hold them exactly. */
static inline bool clg_widens(const clg_variant *variant, const clg_product *product)
{
    return variant->engine->widens_minifloats && clg_takes_as_halves(variant, product);
}

/* `operand` is the product's own a or b, and holds no quantized weights. */
clg_dtype clg_dtype_read(const clg_variant *variant, const clg_product *product, const clg_matrix *operand);
bool clg_reads_in_place(const clg_variant *variant, const clg_product *product, const clg_matrix *operand);

/* The most work-items in a group of the block engine, each of which has a tile. */
#define CLG_BLOCK_ITEMS 64

/* A dispatch with the arguments of MATMUL_ARGUMENTS and the defines of epilogue.cl. */
clg_dispatch *clg_add_product_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                       const clg_product *product, const clg_kernel_source *source,
                                       int64_t groups, int group_size, int epilogue_width);
/* A product dispatch with one work-group for each tile and split. */
clg_dispatch *clg_add_tile_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source, int group_size,
                                    int epilogue_width);
/* The same with one work-item for each, and the defines of im2col.cl. */
clg_dispatch *clg_add_item_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source,
                                    int epilogue_width);
/* Sets the defines and the parameters of im2col.cl, for any product. */
void clg_define_im2col(clg_dispatch *dispatch, const clg_product *product);

/* The epilogue alone, on the total of `parts` matrices of accumulators. The first is product->a. */
void clg_plan_finish(clg_plan *plan, const clg_device_facts *facts, const clg_product *product, int parts,
                     int64_t part_stride);
/* For im2col of one channel, with the filters of all groups as the product's columns. Returns its variant. */
clg_variant clg_plan_depthwise(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_window *window);

/* For any variant, and for a launch's rough_ns. */
int64_t clg_rough_ns(const clg_variant *variant, const clg_device_facts *facts, const clg_product *product);
/* The splits of K that keep each work-group short enough for the device's watchdog. */
int64_t clg_least_splits(const clg_variant *variant, const clg_device_facts *facts,
                         const clg_product *product);

#endif
