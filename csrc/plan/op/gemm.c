/* The float product: its dtypes, and c. */
#include "plan/op/products.h"

static clg_status check_real(const clg_tensor_info *info, const char *name, clg_error *err)
{
    if (clg_traits_of(info->dtype)->digits) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be float16, float32, float64, bfloat16 or FP8",
                    name, clg_dtype_name(info->dtype));
}

static bool are_minifloats(const clg_traits *a, const clg_traits *b)
{
    return a->arithmetic[CLG_HIGHEST] & b->arithmetic[CLG_HIGHEST] & CLG_MINIFLOAT;
}

clg_status clg_set_float_dtypes(clg_product *product, const clg_gemm_desc *desc, clg_dtype *result,
                                clg_error *err)
{
    const clg_dtype a = desc->a.dtype, b = desc->b.dtype;
    const clg_traits *of_a = clg_traits_of(a), *of_b = clg_traits_of(b);
    CLG_TRY(check_real(&desc->a, "a", err));
    CLG_TRY(check_real(&desc->b, "b", err));
    if (!clg_is_float(a) && !clg_is_float(b))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "a is %s and b is %s; use gemmlowp for 8-bit integers, or convert one to float",
                        of_a->name, of_b->name);
    const bool has_small =
        (of_a->is_small_float || of_b->is_small_float) && a != CLG_FLOAT64 && b != CLG_FLOAT64;
    clg_dtype common = clg_float_holding(a, b);
    if (has_small && common == CLG_FLOAT64) common = CLG_FLOAT32;
    product->a_dtype = are_minifloats(of_a, of_b) ? a : common;
    product->b_dtype = are_minifloats(of_a, of_b) ? b : common;

    const clg_dtype sum = clg_accumulator_dtype(product),
                    usual = !has_small || (a == b && of_a->is_result) ? common : sum;
    *result = desc->dst_dtype ? desc->dst_dtype : usual;
    if (*result == usual || *result == sum) return CLG_OK;
    if (!has_small)
        return clg_fail(err, CLG_INVALID_TYPE, "out_dtype is %s, but %s operands give %s%s",
                        clg_dtype_name(*result), clg_dtype_name(common), clg_dtype_name(common),
                        usual == sum ? "" : " or float32");
    if (clg_traits_of(*result)->is_result && clg_traits_of(*result)->accumulator == sum) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE,
                    "out_dtype is %s, but %s times %s gives bfloat16, float16 or float32",
                    clg_dtype_name(*result), of_a->name, of_b->name);
}

static clg_status view_c(const clg_product *product, const clg_tensor_info *c, const char *name,
                         clg_matrix *view, clg_error *err)
{
    CLG_TRY(clg_tensor_check(c, name, err));
    CLG_TRY(check_real(c, name, err));
    if (c->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "%s cannot be packed", name);
    if (clg_product_view(product, &(clg_tensor){*c, {CLG_SLOT_C, 0}}, view)) return CLG_OK;
    const clg_tensor_info result = clg_product_result(product, c->dtype);
    return clg_fail(err, CLG_INVALID, "%s has shape %s, which does not broadcast to the result's %s", name,
                    CLG_SHAPE(c), CLG_SHAPE(&result));
}

clg_status clg_use_c(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                     const clg_tensor_info *c, const char *name, clg_error *err)
{
    CLG_TRY(view_c(product, c, name, &product->c, err));
    if (c->dtype == CLG_FLOAT64 && !facts->info.has_float64)
        return clg_fail(err, CLG_INVALID_TYPE, "%s is float64, which %s lacks", name, facts->info.name);
    return clg_use_tensor(plan, CLG_SLOT_C, c, name, err);
}

clg_status clg_set_float_epilogue(clg_product *product, double alpha, double beta,
                                  const clg_activation *activation, clg_error *err)
{
    clg_epilogue *epilogue = &product->epilogue;
    epilogue->stage = STAGE_FLOAT;
    epilogue->c_is_real = true;
    epilogue->params.alpha_bits = clg_real_bits(alpha, clg_real_dtype(product));
    epilogue->params.beta_bits = clg_real_bits(beta, clg_real_dtype(product));
    return clg_set_activation(product, activation, err);
}

static clg_status plan_gemm(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_gemm_desc *desc = description;
    const clg_tensor a = clg_tensor_in(CLG_SLOT_A, &desc->a), b = clg_tensor_in(CLG_SLOT_B, &desc->b);
    clg_product product = {.precision = desc->precision};
    clg_dtype result;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->a, "a", err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_B, &desc->b, "b", err));
    CLG_TRY(clg_set_float_dtypes(&product, desc, &result, err));
    CLG_TRY(clg_product_set_operands(&product, &a, &b, err));
    CLG_TRY(clg_product_set_result(&product, plan, result, &desc->dst, err));
    clg_matrix unread;
    if (desc->c.dtype != CLG_NO_DTYPE)
        CLG_TRY(desc->beta == 0 ? view_c(&product, &desc->c, "c", &unread, err)
                                : clg_use_c(plan, facts, &product, &desc->c, "c", err));
    CLG_TRY(clg_set_float_epilogue(&product, desc->alpha, desc->beta, &desc->activation, err));
    return clg_plan_product(plan, facts, &product, &desc->kernel, err);
}

const clg_planner clg_gemm_planner = {"gemm", plan_gemm};
