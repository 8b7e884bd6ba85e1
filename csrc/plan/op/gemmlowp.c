/* The 8-bit product, and its output stage on its own. */
#include <inttypes.h>
#include <string.h>

#include "plan/engine/engine.h"
#include "plan/op/products.h"
#include "plan/operand/values.h"

static clg_status use_operand(clg_plan *plan, clg_slot slot, const clg_tensor_info *info, const char *name,
                              clg_error *err)
{
    CLG_TRY(clg_use_tensor(plan, slot, info, name, err));
    if (clg_is_integer_8(info->dtype)) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be uint8 or int8%s", name,
                    clg_dtype_name(info->dtype), clg_is_float(info->dtype) ? " (use gemm for floats)" : "");
}

/* Checks the zero points, and finds how far a value of `dtype` can be from one and whether any is not 0. */
static clg_status survey_zero_points(const clg_values *zero_points, const char *name, clg_dtype dtype,
                                     int64_t *reach, bool *any_nonzero, clg_error *err)
{
    const int64_t low = clg_dtype_min(dtype), high = clg_dtype_max(dtype);
    CLG_TRY(clg_check_values(zero_points, name, clg_integers(low, high), err));
    *reach = 1;
    *any_nonzero = false;
    for (int64_t i = 0, count = clg_values_count(zero_points); i < count; i++) {
        const int64_t zero_point = (int64_t)clg_value_at(zero_points, i);
        *reach = clg_max(*reach, clg_max(zero_point - low, high - zero_point));
        *any_nonzero |= zero_point != 0;
    }
    return CLG_OK;
}

static void store_b_zero_points(clg_plan *plan, clg_product *product, const clg_values *of_b,
                                const clg_columns *columns)
{
    epilogue_params *params = &product->epilogue.params;
    product->epilogue.b_zero_term = columns->term;
    params->b_zero_point = (int)clg_value_at(of_b, 0);
    if (columns->term == TERM_UNIFORM) return;
    int32_t *stored = clg_reserve_columns(plan, product, columns->term, &params->b_zero_points_at,
                                          &params->b_zero_batch_bytes);
    for (int64_t batch = 0; stored && batch < clg_column_arrays(product, columns->term); batch++)
        for (int64_t column = 0; column < product->n; column++)
            stored[batch * clg_sums_stride(product->n) + column] =
                (int32_t)clg_value_at(of_b, clg_column_index(product, columns, batch, column));
}

clg_status clg_set_zero_points(clg_plan *plan, clg_product *product, const clg_values *of_a,
                               const clg_values *of_b, bool may_wrap, clg_error *err)
{
    clg_epilogue *epilogue = &product->epilogue;
    clg_columns columns;
    int64_t a_reach, b_reach;
    bool has_a, has_b;
    CLG_TRY(survey_zero_points(of_a, "a_zero_point", product->a_dtype, &a_reach, &has_a, err));
    CLG_TRY(survey_zero_points(of_b, "b_zero_point", product->b_dtype, &b_reach, &has_b, err));
    CLG_TRY(clg_check_per_column(product, of_b, "b_zero_point", &columns, err));
    CLG_TRY(clg_store_per_row(plan, product, of_a, "a_zero_point", product->a_dtype, &product->a.zero_points,
                              err));
    const int64_t safe_k = INT32_MAX / (a_reach * b_reach);
    if (product->k > safe_k && !may_wrap)
        return clg_fail(
            err, CLG_INVALID,
            "K = %" PRId64
            " can overflow int32 with these dtypes and zero points; the largest safe K is %" PRId64
            " (overflow=\"wrap\" sums modulo 2^32)",
            product->k, safe_k);

    epilogue->params.max_safe_bias =
        product->k > safe_k ? 0 : (int)(INT32_MAX - product->k * a_reach * b_reach);
    if (has_a) {
        epilogue->a_zero_term = TERM_UNIFORM;
        epilogue->a_zero_dtype = product->a_dtype;
        epilogue->params.a_zero_point = (int)clg_value_at(of_a, 0);
    }
    if (has_b) store_b_zero_points(plan, product, of_b, &columns);
    return CLG_OK;
}

clg_status clg_use_integer_bias(clg_plan *plan, clg_product *product, const clg_tensor_info *bias,
                                clg_error *err)
{
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_C, bias, "bias", err));
    if (bias->dtype != CLG_INT32 || bias->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "bias is %s, but must be plain int32%s",
                        clg_dtype_name(bias->dtype),
                        clg_is_float(bias->dtype) ? " (Dequantize takes a float bias)" : "");
    clg_columns columns;
    if (bias->rank < 1 || bias->shape[bias->rank - 1] != product->n ||
        !clg_follow_columns(product, bias, &columns))
        return clg_fail(err, CLG_INVALID,
                        "bias has shape %s, but must have one value per column, (%" PRId64
                        ",) or (..., 1, %" PRId64 ")",
                        CLG_SHAPE(bias), product->n, product->n);
    product->c = (clg_matrix){.dtype = CLG_INT32,
                              .size_mn = product->m,
                              .k_stride = product->n > 1 ? columns.stride : 1,
                              .elements.data = {CLG_SLOT_C, 0}};
    memcpy(product->c.elements.batch_strides, columns.batch_strides, sizeof columns.batch_strides);
    return CLG_OK;
}

/* Everything that happens to the accumulators. */
static clg_status set_output(clg_plan *plan, clg_product *product, const clg_tensor_info *bias,
                             const clg_output_stage *stage, const clg_tensor_info *dst, clg_error *err)
{
    CLG_TRY(clg_output_stage_check(stage, err));
    CLG_TRY(clg_product_set_result(product, plan, stage->kind == CLG_STAGE_NONE ? CLG_INT32 : stage->dtype,
                                   dst, err));
    if (bias->dtype != CLG_NO_DTYPE) CLG_TRY(clg_use_integer_bias(plan, product, bias, err));
    return clg_set_output_stage(plan, product, stage, err);
}

static clg_status plan_gemmlowp(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                clg_error *err)
{
    const clg_gemmlowp_desc *desc = description;
    clg_product product = {.a_dtype = desc->a.dtype, .b_dtype = desc->b.dtype};
    CLG_TRY(use_operand(plan, CLG_SLOT_A, &desc->a, "a", err));
    CLG_TRY(use_operand(plan, CLG_SLOT_B, &desc->b, "b", err));
    const clg_tensor a = clg_tensor_in(CLG_SLOT_A, &desc->a), b = clg_tensor_in(CLG_SLOT_B, &desc->b);
    CLG_TRY(clg_product_set_operands(&product, &a, &b, err));
    CLG_TRY(set_output(plan, &product, &desc->bias, &desc->output, &desc->dst, err));
    CLG_TRY(clg_set_zero_points(plan, &product, &desc->a_zero_point, &desc->b_zero_point,
                                desc->wrap_on_overflow, err));
    return clg_plan_product(plan, facts, &product, &desc->kernel, err);
}

static clg_status plan_requantize(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                  clg_error *err)
{
    const clg_requantize_desc *desc = description;
    const clg_tensor_info *acc = &desc->acc;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, acc, "acc", err));
    if (acc->dtype != CLG_INT32 || acc->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "acc is %s, but must be plain int32",
                        clg_dtype_name(acc->dtype));
    const clg_matrix_shape shape = clg_matrix_shape_of(acc, false);

    clg_product product = {.batches = clg_batches_of(acc),
                           .m = shape.size_mn,
                           .n = shape.size_k,
                           .has_row_axis = acc->rank > 1,
                           .has_column_axis = acc->rank > 0,
                           .a_dtype = CLG_INT8,
                           .b_dtype = CLG_INT8};
    product.a = clg_matrix_of(&(clg_tensor){*acc, {CLG_SLOT_A, 0}}, false, &product.batches);
    CLG_TRY(set_output(plan, &product, &desc->bias, &desc->output, &desc->dst, err));
    if (plan->checks_only) return CLG_OK;
    CLG_TRY(clg_check_dimension(clg_max(shape.size_mn, shape.size_k), "a side of acc", err));
    CLG_TRY(clg_check_dimension(shape.matrices, "the number of batches", err));
    if (clg_has_work(plan)) clg_plan_finish(plan, facts, &product, 1, 0);
    return CLG_OK;
}

const clg_planner clg_gemmlowp_planner = {"gemmlowp", plan_gemmlowp};
const clg_planner clg_requantize_planner = {"requantize", plan_requantize};
