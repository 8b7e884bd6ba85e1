/* Multiplying floats by quantized weights. */
#include "plan/quant/quantize.h"
#include "plan/variants/select.h"
#include "plan/quant/weights.h"

#define WEIGHT_ONLY_FILES CLG_PRODUCT_FILES, "quant/weights.cl"
static const clg_kernel_source portable_source = {
    "multiply_weights", {WEIGHT_ONLY_FILES, "common/prefetch.cl", "quant/weight_only.cl"}, false};
static const clg_kernel_source mma_source = {
    "multiply_weights_mma", {WEIGHT_ONLY_FILES, "nvidia/ptx.cl", "nvidia/weight_only_mma.cl"}, false};

enum { STEP_WORDS = 4, LONGEST_STEP = 32 };
/* Beyond these many rows, gemm's kernels win back the time that expanding the weights takes. */
enum { MAX_PORTABLE_ROWS = 64, MAX_MMA_ROWS = 128 };

/* Copies a into padded rows, unless its own are contiguous, aligned to words, and whole steps long. */
static void supply_rows(clg_plan *plan, const clg_device_facts *facts, clg_product *product, int word_terms,
                        int step_terms)
{
    clg_matrix *a = &product->a;
    bool is_readable =
        a->depth_stride == 1 && product->k % step_terms == 0 && a->line_stride % word_terms == 0;
    for (int d = 0; d < product->batches.rank; d++)
        is_readable &= a->elements.batch_strides[d] % word_terms == 0;
    if (is_readable) {
        if (!facts->target->is_serial) plan->extents[CLG_SLOT_A].alignment_bytes *= word_terms;
        return;
    }
    clg_layout rows = clg_row_layout(a->dtype, false);
    rows.depth = LONGEST_STEP;
    clg_plan_padded_rows(plan, facts, &product->batches, a, a->dtype, &rows);
}

/* A dispatch with a work-group for each tile. */
static clg_dispatch *add_fused_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                        const clg_packed_weights *packed, clg_product *product,
                                        clg_variant tile, const clg_kernel_source *source, int group_size,
                                        int lanes)
{
    supply_rows(plan, facts, product, packed->word_terms, tile.tile_k);
    tile.engine = &clg_tiled_engine;
    tile.family = CLG_RESHAPED_ONLY_RHS;
    plan->summary.kernel = clg_describe_variant(&tile);
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, &(clg_choice){tile, 1, product->k},
                                                   source, group_size, lanes);
    dispatch->launch.params.matmul.weights = packed->layout;
    clg_define_int(dispatch, "WEIGHT_BITS", packed->bits);
    return dispatch;
}

/* Larger work-groups keep enough loads in flight where there are few panels to each compute unit. */
static int wanted_group_size(const clg_device_facts *facts, const clg_product *product)
{
    return product->m <= 8 && product->n / WEIGHT_PANEL <= 2L * facts->info.compute_units ? 512 : 256;
}

static void multiply_portably(clg_plan *plan, const clg_device_facts *facts, const clg_packed_weights *packed,
                              clg_product *product)
{
    int step_terms = STEP_WORDS * packed->word_terms;
    while (packed->layout.block_k % step_terms) step_terms /= 2;
    const bool is_alone = clg_default_group_size(facts) < WEIGHT_PANEL;
    const int lanes = facts->target->is_serial ? facts->vector_bytes / 4 : 4;
    const int rows = product->m == 1 ? 1 : is_alone || product->m <= 4 ? 4 : 8;
    const int runs = is_alone ? (int)clg_min(WEIGHT_PANEL / lanes, rows == 1 ? 4 : 2) : 1;
    const int items_across = is_alone ? 1 : WEIGHT_PANEL / lanes;
    const int64_t fitting =
        clg_min(facts->max_group_size, facts->local_bytes / ((int64_t)sizeof(float) * rows * lanes));
    int group_size = is_alone ? 1 : wanted_group_size(facts, product);
    while (group_size > items_across && group_size > fitting) group_size /= 2;

    const clg_variant tile = {
        .name = "weight_only", .tile_m = rows, .tile_n = items_across * runs * lanes, .tile_k = step_terms};
    clg_dispatch *dispatch =
        add_fused_dispatch(plan, facts, packed, product, tile, &portable_source, group_size, lanes);
    clg_define_int(dispatch, "ROWS", rows);
    clg_define_int(dispatch, "RUNS", runs);
    clg_define_int(dispatch, "STEP_WORDS", step_terms / packed->word_terms);
    clg_define_int(dispatch, "ITEMS_ACROSS", items_across);
}

static bool suits_mma(const clg_device_facts *facts, const clg_packed_weights *packed,
                      const clg_product *product)
{
    const int block = packed->layout.block_k;
    const bool is_power_of_two_steps = block >= STEP_WORDS * packed->word_terms && (block & (block - 1)) == 0;
    return facts->capabilities & CLG_CAP_MMA && product->a_dtype == CLG_FLOAT16 && packed->bits <= 8 &&
           (is_power_of_two_steps || packed->layout.blocks_down == 1);
}

static void multiply_with_mma(clg_plan *plan, const clg_device_facts *facts, const clg_packed_weights *packed,
                              clg_product *product)
{
    const int row_tiles = product->m <= 8 ? 1 : product->m <= 16 ? 2 : 4;
    const clg_variant tile = {.name = "weight_only_mma",
                              .tile_m = 8 * row_tiles,
                              .tile_n = WEIGHT_PANEL,
                              .tile_k = STEP_WORDS * packed->word_terms};
    plan->capabilities = CLG_CAP_MMA;
    clg_dispatch *dispatch = add_fused_dispatch(plan, facts, packed, product, tile, &mma_source,
                                                wanted_group_size(facts, product), 4);
    clg_define_mma(dispatch, CLG_FLOAT16, CLG_FLOAT16);
    /* One tile of rows fits these, and 1024 work-items then share a compute unit. */
    clg_limit_registers(dispatch, facts, row_tiles == 1 ? 64 : 0);
    clg_define_int(dispatch, "ROW_TILES", row_tiles);
}

static clg_status plan_weight_only(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                   clg_error *err)
{
    const clg_weight_only_desc *desc = description;
    const clg_weights_format *format = &desc->format;
    const clg_dtype dtype = desc->a.dtype;
    clg_packed_weights packed;
    CLG_TRY(clg_lay_out_weights(format, &packed, err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->a, "x", err));
    if ((dtype != CLG_FLOAT16 && dtype != CLG_FLOAT32) || desc->a.layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but must be plain float16 or float32",
                        clg_dtype_name(dtype));
    const clg_tensor_info bytes = clg_tensor_dense(CLG_UINT8, 1, &packed.bytes);
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_B, &desc->weights, "weights", &bytes, err));
    CLG_TRY(clg_check_row_major(&desc->weights, "weights", err));
    plan->extents[CLG_SLOT_B].alignment_bytes = CLG_SPAN_ALIGNMENT;

    const clg_gemm_desc gemm = {.a = desc->a,
                                .b = clg_tensor_dense(dtype, 2, (int64_t[]){format->k, format->n}),
                                .c = desc->bias,
                                .dst = desc->dst,
                                .alpha = 1,
                                .beta = 1,
                                .activation = desc->activation};
    clg_product product;
    CLG_TRY(clg_describe_gemm(plan, facts, &gemm, &product, err));
    if (plan->extents[CLG_SLOT_DST].bytes == 0 || product.k == 0)
        return clg_plan_product(plan, facts, &product, &gemm.kernel, err);
    clg_fold_batches(&product);
    const int64_t rows = clg_mul(product.m, clg_batch_count(&product.batches));
    if (suits_mma(facts, &packed, &product) && rows <= MAX_MMA_ROWS) {
        multiply_with_mma(plan, facts, &packed, &product);
    } else if (packed.words_share_blocks && rows <= MAX_PORTABLE_ROWS) {
        multiply_portably(plan, facts, &packed, &product);
    } else {
        clg_expand_weights(plan, facts, format, &packed, &product);
        return clg_plan_product(plan, facts, &product, &gemm.kernel, err);
    }
    return CLG_OK;
}

const clg_planner clg_weight_only_planner = {"weight_only", plan_weight_only};
