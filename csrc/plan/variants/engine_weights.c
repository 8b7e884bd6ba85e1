/* Launching the kernels that decode quantized weights in registers. */
#include "plan/quant/weights.h"
#include "plan/variants/variants.h"

#define TENSOR_CORE_FILES CLG_WEIGHTS_FILES, "nvidia/ptx.cl", "nvidia/level_pairs.cl"
static const clg_kernel_source portable_source = {
    "multiply_weights", {CLG_WEIGHTS_FILES, "common/prefetch.cl", "quant/weight_only.cl"}, false};
static const clg_kernel_source mma_source = {
    "multiply_weights_mma", {TENSOR_CORE_FILES, "nvidia/weight_only_mma.cl"}, false};
static const clg_kernel_source wgmma_source = {
    "multiply_weights_wgmma",
    {TENSOR_CORE_FILES, "nvidia/hopper.cl", "nvidia/ring.cl", "nvidia/weight_only_wgmma.cl"},
    true};

enum { STEP_WORDS = 4, WARP = 32, MMA_LANES = 4 };

/* The terms of a step, which lie in one block. */
static int step_terms(const clg_weights *w)
{
    int terms = STEP_WORDS * w->word_terms;
    while (w->layout.block_k % terms) terms /= 2;
    return terms;
}

/* Rows must be contiguous, aligned to words, and whole steps long. */
static bool reads_a(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    const clg_weights *w = product->b.quantized;
    bool is_readable =
        a->depth_stride == 1 && product->k % step_terms(w) == 0 && a->line_stride % w->word_terms == 0;
    for (int d = 0; d < product->batches.rank; d++)
        is_readable &= a->elements.batch_strides[d] % w->word_terms == 0;
    return is_readable;
}

static clg_dispatch *add_weights_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                          const clg_product *product, const clg_choice *choice,
                                          const clg_kernel_source *source, int group_size, int lanes)
{
    const clg_weights *w = product->b.quantized;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, choice, source, group_size, lanes);
    if (!facts->target->is_serial)
        clg_require_alignment(plan, product->a.elements.data,
                              w->word_terms * clg_item_bytes(product->a.dtype));
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, lanes);
    return dispatch;
}

static int lanes_of(const clg_variant *variant) { return variant->vector_bytes / (int)sizeof(float); }

static const char *portable_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                      const clg_product *product)
{
    if (!product->b.quantized->words_share_blocks) return "the weights' blocks are no multiple of 8 along K";
    if (variant->vector_bytes > clg_max(facts->vector_bytes, 16))
        return "its vectors are wider than the device's";
    return variant->items_n > 1 && facts->max_group_size < WARP ? "its work-group is too large for the device"
                                                                : NULL;
}

static void add_portable_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                  const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int lanes = lanes_of(variant), items_across = variant->items_n > 1 ? variant->tile_n / lanes : 1;
    const int64_t item_bytes = clg_item_bytes(clg_sum_dtype(product)) * variant->tile_m * lanes;
    const int64_t fitting = clg_min(facts->max_group_size, facts->local_bytes / item_bytes);
    int group_size = variant->items_n;
    while (group_size > items_across && group_size > fitting) group_size /= 2;
    clg_dispatch *dispatch =
        add_weights_dispatch(plan, facts, product, choice, &portable_source, group_size, lanes);
    clg_define_int(dispatch, "ROWS", variant->tile_m);
    clg_define_int(dispatch, "RUNS", variant->tile_n / lanes / items_across);
    clg_define_int(dispatch, "STEP_WORDS", step_terms(w) / w->word_terms);
    clg_define_int(dispatch, "ITEMS_ACROSS", items_across);
}

#define PORTABLE_ENGINE(multiplier)                                                                          \
    {                                                                                                        \
        .why_unfit = portable_why_unfit, .reads_a = reads_a, .add_dispatch = add_portable_dispatch,          \
        .unit = (multiplier), .reads_weights = true, .decodes_operands = true                                \
    }
const clg_engine clg_weights_engine = PORTABLE_ENGINE(CLG_WORK_GROUPS),
                 clg_lone_weights_engine = PORTABLE_ENGINE(CLG_VECTORS);

static const char *why_no_tensor_cores(const clg_product *product, int least_block)
{
    const clg_weights *w = product->b.quantized;
    const int block = w->layout.block_k;
    if (w->code_bits > 8) return "the weights have more than 8 bits";
    if (w->layout.blocks_down > 1 && (block < least_block || (block & (block - 1))))
        return "the weights' blocks are too short along K, or no power of two";
    return clg_holds_levels(&w->format, product->a_dtype) ? NULL : "x's dtype cannot hold the codebook";
}

static clg_dispatch *add_tensor_core_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                              const clg_product *product, const clg_choice *choice,
                                              const clg_kernel_source *source, int warps)
{
    clg_dispatch *dispatch =
        add_weights_dispatch(plan, facts, product, choice, source, WARP * warps, MMA_LANES);
    clg_define_mma(dispatch, product->a_dtype, product->a_dtype);
    clg_define_int(dispatch, "A_DIGITS", clg_traits_of(product->a_dtype)->digits);
    return dispatch;
}

static const char *mma_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                 const clg_product *product)
{
    (void)variant, (void)facts;
    return why_no_tensor_cores(product, STEP_WORDS * product->b.quantized->word_terms);
}

static void add_mma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                             const clg_choice *choice)
{
    clg_dispatch *dispatch =
        add_tensor_core_dispatch(plan, facts, product, choice, &mma_source, choice->variant.items_n);
    clg_define_int(dispatch, "ROW_TILES", choice->variant.tile_m / 8);
}

const clg_engine clg_weights_mma_engine = {.why_unfit = mma_why_unfit,
                                           .reads_a = reads_a,
                                           .add_dispatch = add_mma_dispatch,
                                           .unit = CLG_TENSOR_CORES,
                                           .reads_weights = true};

enum {
    WGMMA_STEP = 64,
    STEP_BYTES = 128,
    RING_BYTES = 224 << 10,
    PAIR_TABLE_BYTES = 32 << 10,
    MOST_BUFFERS = 8
};

static const char *wgmma_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                   const clg_product *product)
{
    (void)variant, (void)facts;
    const clg_format *format = &product->b.quantized->format;
    /* Otherwise the scales would leave the range that the weights are brought into. */
    if (clg_least_level(format) > 1 || clg_largest_level(format) < 1)
        return "the codebook's magnitudes do not span 1";
    return why_no_tensor_cores(product, 16);
}

static void add_wgmma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int panels = variant->tile_n / WEIGHT_PANEL, slices = variant->items_m,
              steps = variant->tile_k / WGMMA_STEP;
    /* Only whole warpgroups can give their registers up. */
    const bool trades_registers = variant->max_registers != 0;
    clg_dispatch *dispatch = add_tensor_core_dispatch(plan, facts, product, choice, &wgmma_source,
                                                      panels * slices * (variant->tile_m > 128 ? 2 : 1) +
                                                          (trades_registers ? 4 : 3));
    clg_map_a(plan, facts, product, dispatch, slices == 1);

    const int64_t block_terms = clg_min(w->layout.block_k, WGMMA_STEP);
    const int64_t column_bytes =
        WGMMA_STEP * (w->low_bits + w->high_bits) / 8 + WGMMA_STEP / block_terms * w->block_bytes;
    const int64_t buffer_bytes =
        clg_round_up(steps * (variant->tile_m * STEP_BYTES + variant->tile_n * column_bytes), 1024);
    const bool looks_up_pairs = w->code_bits == 4 && (w->format.codebook || clg_is_float(w->format.dtype));
    const int scale_digits = clg_traits_of(clg_scale_dtype(&w->format))->digits;
    const bool scales_fit = scale_digits <= clg_traits_of(product->a_dtype)->digits && w->format.scale == 1 &&
                            w->format.offset == 0;
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    clg_define_int(dispatch, "WGMMA_N", variant->tile_m);
    clg_define_int(dispatch, "STEPS", steps);
    clg_define_int(dispatch, "SLICES", slices);
    clg_define_int(dispatch, "TRADES_REGISTERS", trades_registers);
    clg_define_int(dispatch, "BLOCK_TERMS", block_terms);
    clg_define_int(dispatch, "BUFFER_BYTES", buffer_bytes);
    clg_define_int(dispatch, "RING_DEPTH",
                   clg_min((RING_BYTES - looks_up_pairs * PAIR_TABLE_BYTES) / buffer_bytes, MOST_BUFFERS));
    clg_define_int(dispatch, "LOOKS_UP_PAIRS", looks_up_pairs);
    clg_define_int(dispatch, "NORMALIZES", clg_has_short_range(product->a_dtype));
    clg_define_int(dispatch, "SCALE_PARTS", scales_fit ? 1 : 2);
}

const clg_engine clg_weights_wgmma_engine = {.why_unfit = wgmma_why_unfit,
                                             .reads_a = clg_copy_engine_reads_a,
                                             .add_dispatch = add_wgmma_dispatch,
                                             .unit = CLG_TENSOR_CORES,
                                             .reads_weights = true,
                                             .rounds_weights = true,
                                             .max_k = 1 << 27};
