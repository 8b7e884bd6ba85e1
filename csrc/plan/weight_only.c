/* Packing quantized weights, and multiplying floats by them. kernels/common/weights.cl has the layout. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "plan/epilogue.h"
#include "plan/quantize.h"
#include "plan/select.h"

static const clg_kernel_source pack_source = {
    "pack_weights", {"common/weights.cl", "quant/pack_weights.cl"}, false};
static const clg_kernel_source expand_source = {
    "expand_weights", {"common/weights.cl", "quant/expand_weights.cl"}, false};
static const clg_kernel_source multiply_source = {
    "multiply_weights",
    {CLG_PRODUCT_FILES, "common/prefetch.cl", "common/weights.cl", "quant/weight_only.cl"},
    false};

/* K is padded to the longest step. The shortest is a word of the narrowest weights. */
enum { LONGEST_STEP = 32, SHORTEST_STEP = 8, MAX_STEP_WORDS = 4 };
/* Beyond these many rows, gemm's kernels win back the time that expanding the weights takes. */
enum { MAX_FUSED_ROWS_ON_CPU = 64, MAX_FUSED_ROWS_ON_GPU = 32 };

typedef struct {
    weights_layout layout;
    int bits, word_terms; /* as stored */
    int64_t padded_n, bytes;
    bool words_share_blocks;
} packed_weights;

static clg_status lay_out(const clg_weights_format *format, packed_weights *packed, clg_error *err)
{
    const int64_t k = format->k, n = format->n;
    if (k < 0 || n < 0 || format->block_k < 1 || format->block_n < 1 || format->bits < 2 || format->bits > 16)
        return clg_fail(err, CLG_INVALID,
                        "the weights are (%" PRId64 ", %" PRId64 ") in blocks of (%" PRId64 ", %" PRId64
                        ") with %d bits, but blocks must be at least 1 and bits 2 to 16",
                        k, n, format->block_k, format->block_n, format->bits);
    CLG_TRY(clg_check_dimension(clg_max(k, n), "a side of the weights", err));
    const int64_t padded_k = clg_round_up(k, LONGEST_STEP);
    const int64_t block_k = format->block_k < k ? format->block_k : clg_max(padded_k, LONGEST_STEP);
    packed->bits = 1 << clg_ceil_log2(clg_max(format->bits, 4));
    packed->word_terms = 32 / packed->bits;
    packed->padded_n = clg_round_up(n, WEIGHT_PANEL);
    packed->words_share_blocks = block_k % SHORTEST_STEP == 0;
    const int64_t block_n = packed->words_share_blocks ? 1 : clg_clamp(n, 1, format->block_n);
    const int64_t words_down = padded_k / packed->word_terms, blocks_down = clg_ceil_div(k, block_k);
    const int64_t blocks_across = clg_round_up(clg_ceil_div(n, block_n), WEIGHT_PANEL);
    packed->layout = (weights_layout){.words_down = words_down,
                                      .blocks_down = blocks_down,
                                      .padded_blocks_across = blocks_across,
                                      .records_at = clg_mul(words_down * packed->padded_n, sizeof(uint32_t)),
                                      .block_k = (int)block_k,
                                      .block_n = (int)block_n};
    const int64_t block_bytes = (int64_t)sizeof(float) + clg_ceil_div(packed->bits, 8);
    packed->bytes = clg_add(packed->layout.records_at, clg_mul(blocks_down * blocks_across, block_bytes));
    return CLG_OK;
}

/* A step with a work-item for every `columns` columns of `rows` rows. */
static clg_step *add_weights_step(clg_plan *plan, const clg_device_facts *facts,
                                  const clg_kernel_source *source, const clg_weights_format *format,
                                  const packed_weights *packed, int64_t rows, int columns)
{
    const int64_t items_across = packed->padded_n / columns;
    clg_step *step = clg_add_quantized_step(plan, facts, source, rows * items_across, sizeof(weights_params));
    step->launch.params.weights = (weights_params){.layout = packed->layout,
                                                   .k = (int)format->k,
                                                   .n = (int)format->n,
                                                   .items_across = (int)items_across,
                                                   .given_block_n = clg_min(format->block_n, format->n)};
    clg_define_int(step, "WEIGHT_BITS", packed->bits);
    clg_define_int(step, "COLUMNS", columns);
    return step;
}

static clg_status plan_pack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    const clg_pack_weights_desc *desc = description;
    const clg_weights_format *format = &desc->format;
    const clg_dtype dtype = desc->values.dtype;
    packed_weights packed;
    CLG_TRY(lay_out(format, &packed, err));
    CLG_TRY(clg_check_quantized(&desc->values, "values", format->bits, err));
    clg_tensor_info expected = clg_tensor_dense(dtype, 2, (int64_t[]){format->k, format->n});
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_A, &desc->values, "values", &expected, err));
    expected.shape[0] = packed.layout.blocks_down;
    expected.shape[1] = clg_ceil_div(format->n, clg_clamp(format->n, 1, format->block_n));
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_C, &desc->zero_points, "zero_points", &expected, err));
    expected.dtype = CLG_FLOAT32;
    CLG_TRY(clg_use_parameter(plan, CLG_SLOT_B, &desc->scales, "scales", &expected, err));
    expected = clg_tensor_dense(CLG_UINT8, 1, &packed.bytes);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, &desc->dst, err));
    CLG_TRY(clg_check_row_major(&plan->summary.dst, "out", err));
    plan->extents[CLG_SLOT_DST].alignment_bytes = CLG_SPAN_ALIGNMENT;
    if (packed.bytes == 0) return CLG_OK;

    clg_step *step = add_weights_step(plan, facts, &pack_source, format, &packed,
                                      packed.layout.words_down + packed.layout.blocks_down,
                                      clg_default_group_size(facts) == 1 ? WEIGHT_PANEL : 1);
    const clg_tensor_info *const inputs[] = {
        [QUANT_SRC] = &desc->values, [QUANT_SCALES] = &desc->scales, [QUANT_ZEROS] = &desc->zero_points};
    for (int i = 0; i < CLG_COUNT(inputs); i++)
        clg_broadcast_strides(inputs[i], 2, inputs[i]->shape, step->launch.params.weights.strides[i]);
    clg_define(step, "VALUE_T", clg_dtype_in_kernels(dtype));
    return CLG_OK;
}

/* Makes b a matrix of dequantized weights in the workspace. */
static void expand(clg_plan *plan, const clg_device_facts *facts, const clg_weights_format *format,
                   const packed_weights *packed, clg_product *product)
{
    enum { TOP_HALF_EXPONENT = 15 };
    const clg_dtype dtype = product->operand_dtype;
    int exponent = TOP_HALF_EXPONENT;
    if (dtype == CLG_FLOAT16 && isnormal((float)format->largest)) frexp(format->largest, &exponent);
    const double boost = ldexp(1, (int)clg_min(TOP_HALF_EXPONENT - exponent, 126));
    const int64_t padded_k = packed->layout.words_down * packed->word_terms;
    product->b.elements.data =
        clg_reserve_workspace(plan, clg_mul(padded_k * packed->padded_n, clg_item_bytes(dtype)));
    product->b.depth_stride = packed->padded_n;
    product->b.line_stride = 1;
    product->epilogue.params.alpha_bits = clg_real_bits(1 / boost, dtype);

    clg_step *step = add_weights_step(plan, facts, &expand_source, format, packed, packed->layout.words_down,
                                      clg_default_group_size(facts) == 1 ? WEIGHT_PANEL : 8);
    clg_launch *launch = &step->launch;
    launch->buffers[QUANT_SRC].slot = CLG_SLOT_B;
    launch->buffers[QUANT_SCALES].slot = launch->buffers[QUANT_ZEROS].slot = CLG_SLOT_NONE;
    launch->buffers[QUANT_DST] = product->b.elements.data;
    launch->params.weights.strides[QUANT_DST][0] = packed->padded_n;
    launch->params.weights.boost = (float)boost;
    clg_define(step, "DST_T", clg_dtype_in_kernels(dtype));
    clg_define_int(step, "DST_IS_HALF", dtype == CLG_FLOAT16);
    clg_define_int(step, "WORDS_SHARE_BLOCKS", packed->words_share_blocks);
}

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
        if (facts->device_class != CLG_CLASS_CPU) plan->extents[CLG_SLOT_A].alignment_bytes *= word_terms;
        return;
    }
    clg_layout rows = clg_row_layout(a->dtype, false);
    rows.depth = LONGEST_STEP;
    clg_plan_padded_rows(plan, facts, &product->batches, a, a->dtype, &rows);
}

static void multiply_fused(clg_plan *plan, const clg_device_facts *facts, const packed_weights *packed,
                           clg_product *product)
{
    int step_terms = (int)clg_min(LONGEST_STEP, (int64_t)MAX_STEP_WORDS * packed->word_terms);
    while (packed->layout.block_k % step_terms) step_terms /= 2;
    supply_rows(plan, facts, product, packed->word_terms, step_terms);

    const bool is_alone = clg_default_group_size(facts) < WEIGHT_PANEL;
    const int lanes = facts->device_class == CLG_CLASS_CPU ? facts->vector_bytes / 4 : 4;
    const int rows = product->m == 1 ? 1 : is_alone || product->m <= 4 ? 4 : 8;
    const int runs = !is_alone ? 1 : (int)clg_min(WEIGHT_PANEL / lanes, rows == 1 ? 4 : 2),
              items_across = is_alone ? 1 : WEIGHT_PANEL / lanes;
    int group_size = is_alone ? 1 : getenv("GS") ? atoi(getenv("GS")) : 256;
    while (group_size > items_across &&
           (group_size > facts->max_group_size ||
            (int64_t)sizeof(float) * group_size * rows * lanes > facts->local_bytes))
        group_size /= 2;

    const clg_choice choice = {.variant = {.name = "weight_only",
                                           .family = CLG_RESHAPED_ONLY_RHS,
                                           .tile_m = rows,
                                           .tile_n = items_across * runs * lanes,
                                           .tile_k = step_terms},
                               .splits = 1,
                               .split_depth = product->k};
    plan->summary.kernel = clg_describe_variant(&choice.variant);
    clg_step *step = clg_add_tile_step(plan, facts, product, &choice, &multiply_source, group_size, lanes);
    step->launch.params.matmul.weights = packed->layout;
    clg_define_int(step, "WEIGHT_BITS", packed->bits);
    clg_define_int(step, "ROWS", rows);
    clg_define_int(step, "RUNS", runs);
    clg_define_int(step, "STEP_WORDS", step_terms / packed->word_terms);
    clg_define_int(step, "ITEMS_ACROSS", items_across);
}

static clg_status plan_weight_only(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                   clg_error *err)
{
    const clg_weight_only_desc *desc = description;
    const clg_weights_format *format = &desc->format;
    const clg_dtype dtype = desc->a.dtype;
    packed_weights packed;
    CLG_TRY(lay_out(format, &packed, err));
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
    if (packed.words_share_blocks &&
        rows <= (getenv("FR")                           ? atoi(getenv("FR"))
                 : facts->device_class == CLG_CLASS_CPU ? MAX_FUSED_ROWS_ON_CPU
                                                        : MAX_FUSED_ROWS_ON_GPU)) {
        multiply_fused(plan, facts, &packed, &product);
        return CLG_OK;
    }
    expand(plan, facts, format, &packed, &product);
    return clg_plan_product(plan, facts, &product, &gemm.kernel, err);
}

const clg_planner clg_pack_weights_planner = {"pack_weights", plan_pack_weights};
const clg_planner clg_weight_only_planner = {"weight_only", plan_weight_only};
