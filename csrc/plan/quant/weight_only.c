/* The operations of weight_only.h: integer weights, with a float32 scale and a zero point for each block. */
#include <inttypes.h>

#include "plan/quant/weights.h"

/* Zero points are stored as biased as the values are, so a product need not know their dtype. */
static clg_status lay_out(const clg_weights_format *given, clg_dtype dtype, clg_weights *w, clg_error *err)
{
    if (given->block_k < 1 || given->block_n < 1 || given->bits < 2 || given->bits > 16)
        return clg_fail(err, CLG_INVALID,
                        "the weights have blocks of (%" PRId64 ", %" PRId64
                        ") and %d bits, but blocks must be at least 1 and bits 2 to 16",
                        given->block_k, given->block_n, given->bits);
    const clg_format format = {
        .dtype = dtype, .bits = given->bits, .scale_dtype = CLG_FLOAT32, .has_zero_points = true, .scale = 1};
    CLG_TRY(clg_check_format(&format, "values", err));
    return clg_lay_out_blocks(given->k, given->n, &format, given->block_k, given->block_n, w, err);
}

static clg_status plan_pack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    const clg_pack_weights_desc *desc = description;
    clg_weights w;
    CLG_TRY(lay_out(&desc->format, desc->values.dtype, &w, err));
    clg_tensor_info expected = clg_tensor_dense(w.format.dtype, 2, (int64_t[]){w.k, w.n});
    CLG_TRY(clg_use_exactly(plan, CLG_SLOT_A, &desc->values, "values", &expected, err));
    expected.shape[0] = w.layout.blocks_down;
    expected.shape[1] = clg_ceil_div(w.n, w.given_block_n);
    CLG_TRY(clg_use_exactly(plan, CLG_SLOT_C, &desc->zero_points, "zero_points", &expected, err));
    expected.dtype = CLG_FLOAT32;
    CLG_TRY(clg_use_exactly(plan, CLG_SLOT_B, &desc->scales, "scales", &expected, err));
    int64_t scale_strides[2], zero_strides[2];
    clg_broadcast_strides(&desc->scales, 2, expected.shape, scale_strides);
    clg_broadcast_strides(&desc->zero_points, 2, expected.shape, zero_strides);
    const clg_quantized given = {
        clg_tensor_in(CLG_SLOT_A, &desc->values), w.format, {CLG_SLOT_B, 0}, {CLG_SLOT_C, 0}};
    return clg_plan_pack_weights(plan, facts, &w, &given, scale_strides, zero_strides, &desc->dst, err);
}

static clg_status plan_weight_only(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                   clg_error *err)
{
    const clg_weight_only_desc *desc = description;
    const clg_traits *x = clg_traits_of(desc->a.dtype);
    clg_weights w;
    CLG_TRY(lay_out(&desc->format, CLG_UINT16, &w, err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->a, "x", err));
    if (!x->is_result || x->sum != CLG_FLOAT32 || desc->a.layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but must be plain float16 or float32, or bfloat16",
                        x->name);
    const clg_tensor_info bytes = clg_tensor_dense(CLG_UINT8, 1, &w.bytes);
    CLG_TRY(clg_use_exactly(plan, CLG_SLOT_B, &desc->weights, "weights", &bytes, err));
    CLG_TRY(clg_check_row_major(&desc->weights, "weights", err));
    clg_use_weights(plan, &w);

    const clg_tensor a = clg_tensor_in(CLG_SLOT_A, &desc->a),
                     b = {clg_tensor_dense(desc->a.dtype, 2, (int64_t[]){w.k, w.n}), {CLG_SLOT_B, 0}};
    clg_product product = {0};
    CLG_TRY(clg_product_set_operands(&product, &a, &b, err));
    clg_multiply_by_weights(&product, facts, &w);
    CLG_TRY(clg_product_set_result(&product, plan, desc->a.dtype, &desc->dst, err));
    if (desc->bias.dtype) CLG_TRY(clg_use_c(plan, facts, &product, &desc->bias, "bias", err));
    CLG_TRY(clg_set_float_epilogue(&product, 1, 1, &desc->activation, err));
    return clg_plan_product(plan, facts, &product, &(clg_kernel){0}, err);
}

const clg_planner clg_pack_weights_planner = {"pack_weights", plan_pack_weights};
const clg_planner clg_weight_only_planner = {"weight_only", plan_weight_only};
