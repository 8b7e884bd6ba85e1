#include "plan/quant/weights.h"

#include <inttypes.h>
#include <math.h>

#include "plan/product/epilogue.h"
#include "plan/quant/quantize.h"

static const clg_kernel_source pack_source = {
    "pack_weights", {"quant/weights.cl", "quant/pack_weights.cl"}, false};
static const clg_kernel_source expand_source = {
    "expand_weights", {"common/layout.cl", "quant/weights.cl", "quant/expand_weights.cl"}, false};

/* K is padded to a line of a tensor-core tile, which every kernel's step divides. */
enum { K_PADDING = 64, MOST_WORD_TERMS = 8 };

clg_status clg_lay_out_weights(const clg_weights_format *format, clg_packed_weights *packed, clg_error *err)
{
    const int64_t k = format->k, n = format->n;
    if (k < 0 || n < 0 || format->block_k < 1 || format->block_n < 1 || format->bits < 2 || format->bits > 16)
        return clg_fail(err, CLG_INVALID,
                        "the weights are (%" PRId64 ", %" PRId64 ") in blocks of (%" PRId64 ", %" PRId64
                        ") with %d bits, but blocks must be at least 1 and bits 2 to 16",
                        k, n, format->block_k, format->block_n, format->bits);
    CLG_TRY(clg_check_dimension(clg_max(k, n), "a side of the weights", err));
    const int64_t padded_k = clg_round_up(k, K_PADDING);
    const int64_t block_k = format->block_k < k ? format->block_k : clg_max(padded_k, K_PADDING);
    packed->bits = 1 << clg_ceil_log2(clg_max(format->bits, 4));
    packed->word_terms = 32 / packed->bits;
    packed->padded_n = clg_round_up(n, WEIGHT_PANEL);
    packed->words_share_blocks = block_k % MOST_WORD_TERMS == 0;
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

/* A dispatch with a work-item for every `columns` columns of `rows` rows. */
static clg_dispatch *add_weights_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                          const clg_kernel_source *source, const clg_weights_format *format,
                                          const clg_packed_weights *packed, int64_t rows, int columns)
{
    const int64_t items_across = packed->padded_n / columns;
    clg_dispatch *dispatch =
        clg_add_quantized_dispatch(plan, facts, source, rows * items_across, sizeof(weights_params));
    dispatch->launch.params.weights = (weights_params){.layout = packed->layout,
                                                       .k = (int)format->k,
                                                       .n = (int)format->n,
                                                       .items_across = (int)items_across,
                                                       .given_block_n = clg_min(format->block_n, format->n)};
    clg_define_int(dispatch, "WEIGHT_BITS", packed->bits);
    clg_define_int(dispatch, "COLUMNS", columns);
    return dispatch;
}

static clg_status plan_pack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    const clg_pack_weights_desc *desc = description;
    const clg_weights_format *format = &desc->format;
    const clg_dtype dtype = desc->values.dtype;
    clg_packed_weights packed;
    CLG_TRY(clg_lay_out_weights(format, &packed, err));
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

    clg_dispatch *dispatch = add_weights_dispatch(plan, facts, &pack_source, format, &packed,
                                                  packed.layout.words_down + packed.layout.blocks_down,
                                                  facts->target->is_serial ? WEIGHT_PANEL : 1);
    const clg_tensor_info *const inputs[] = {
        [QUANT_SRC] = &desc->values, [QUANT_SCALES] = &desc->scales, [QUANT_ZEROS] = &desc->zero_points};
    for (int i = 0; i < CLG_COUNT(inputs); i++)
        clg_broadcast_strides(inputs[i], 2, inputs[i]->shape, dispatch->launch.params.weights.strides[i]);
    clg_define_type(dispatch, "VALUE_T", dtype);
    return CLG_OK;
}

void clg_expand_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights_format *format,
                        const clg_packed_weights *packed, clg_product *product)
{
    enum { TOP_HALF_EXPONENT = 15 };
    const clg_dtype dtype = product->a_dtype;
    int exponent = TOP_HALF_EXPONENT;
    if (dtype == CLG_FLOAT16 && isnormal((float)format->largest)) frexp(format->largest, &exponent);
    const double boost = ldexp(1, (int)clg_min(TOP_HALF_EXPONENT - exponent, 126));
    const int64_t padded_k = packed->layout.words_down * packed->word_terms;
    const bool to_tiles = dtype == CLG_FLOAT16 && facts->capabilities & CLG_CAP_MMA;
    if (to_tiles) product->b.layout = clg_tile_layout(dtype, false);
    const int64_t elements = to_tiles ? clg_layout_elements(&product->b.layout, format->n, format->k)
                                      : padded_k * packed->padded_n;
    product->b.elements.data = clg_reserve_workspace(plan, clg_mul(elements, clg_item_bytes(dtype)));
    product->b.depth_stride = packed->padded_n;
    product->b.line_stride = 1;
    product->epilogue.params.alpha_bits = clg_real_bits(1 / boost, dtype);

    clg_dispatch *dispatch =
        add_weights_dispatch(plan, facts, &expand_source, format, packed, packed->layout.words_down,
                             facts->target->is_serial ? WEIGHT_PANEL : 8);
    clg_launch *launch = &dispatch->launch;
    launch->buffers[QUANT_SRC].slot = CLG_SLOT_B;
    launch->buffers[QUANT_SCALES].slot = launch->buffers[QUANT_ZEROS].slot = CLG_SLOT_NONE;
    launch->buffers[QUANT_DST] = product->b.elements.data;
    launch->params.weights.strides[QUANT_DST][0] = packed->padded_n;
    launch->params.weights.boost = (float)boost;
    clg_define_type(dispatch, "DST_T", dtype);

    clg_define_int(dispatch, "TO_TILES", to_tiles);
    clg_define_int(dispatch, "WORDS_SHARE_BLOCKS", packed->words_share_blocks);
}

const clg_planner clg_pack_weights_planner = {"pack_weights", plan_pack_weights};
