/* The operator that packs a layer's weights. */
#include "plan/op/linear.h"

clg_status clg_lay_out_weights(const clg_device_facts *facts, int64_t k, int64_t n, const clg_format *format,
                               bool as_bytes, clg_weights *w, clg_error *err)
{
    CLG_TRY(clg_lay_out_packed(k, n, format, w, err));
    if (!as_bytes) return CLG_OK;
    if (!clg_byte_arithmetic(format) || w->layout.blocks_down > 1)
        return clg_fail(err, CLG_INVALID,
                        "a product of bytes takes 8-bit integers or FP8, with one scale per column");
    /* The plan that packs and those that multiply must agree, whatever each has found out. */
    const clg_device_facts *lasting = facts->as_listed ? facts->as_listed : facts;
    clg_layout prepared;
    CLG_TRY(clg_choose_prepared_layout(lasting, format->dtype, CLG_FAST, &prepared, err));
    clg_lay_out_bytes(w, &prepared);
    return CLG_OK;
}

static clg_status plan_prepare_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                       clg_error *err)
{
    const clg_prepare_weights_desc *desc = description;
    const clg_tensor_info *values = &desc->values;
    const clg_format *format = &desc->format;
    clg_quantized given;
    clg_weights w;
    CLG_TRY(clg_use_quantized(plan, values, format, "w", &given, err));
    if (values->dtype != format->dtype)
        return clg_fail(err, CLG_INVALID_TYPE, "w is %s, but its format has %s",
                        clg_dtype_name(values->dtype), clg_dtype_name(format->dtype));
    if (values->rank != 2)
        return clg_fail(err, CLG_INVALID, "w has shape %s, but must be a matrix, (K, N)", CLG_SHAPE(values));
    CLG_TRY(clg_lay_out_weights(facts, values->shape[0], values->shape[1], format, desc->as_bytes, &w, err));
    if (desc->for_groups) clg_lay_out_for_groups(&w);
    const int64_t strides[2] = {clg_ceil_div(w.n, w.given_block_n), 1};
    return clg_plan_pack_weights(plan, facts, &w, &given, strides, &desc->dst, err);
}

const clg_planner clg_prepare_weights_planner = {"prepare_weights", plan_prepare_weights};
