/* The float product: its dtypes, and c. */
#include "plan/product/epilogue.h"

/* The narrowest float that numpy.result_type pairs with `dtype`. */
static clg_dtype float_holding(clg_dtype dtype)
{
    if (clg_is_float(dtype)) return dtype;
    const size_t bytes = clg_dtype_bytes(dtype);
    return bytes == 1 ? CLG_FLOAT16 : bytes == 2 ? CLG_FLOAT32 : CLG_FLOAT64;
}

static clg_status check_real(const clg_tensor_info *info, const char *name, clg_error *err)
{
    if (clg_dtype_kind(info->dtype) != CLG_KIND_COMPLEX) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be float16, float32 or float64", name,
                    clg_dtype_name(info->dtype));
}

static clg_status set_operand_dtype(clg_product *product, const clg_gemm_desc *desc, clg_error *err)
{
    const clg_dtype a = desc->a.dtype, b = desc->b.dtype;
    CLG_TRY(check_real(&desc->a, "a", err));
    CLG_TRY(check_real(&desc->b, "b", err));
    if (!clg_is_float(a) && !clg_is_float(b))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "a is %s and b is %s; use gemmlowp for 8-bit integers, or convert one to float",
                        clg_dtype_name(a), clg_dtype_name(b));
    const bool b_is_wider = clg_dtype_bytes(float_holding(b)) > clg_dtype_bytes(float_holding(a));
    const clg_dtype dtype = product->operand_dtype = float_holding(b_is_wider ? b : a);
    if (desc->dst_dtype && desc->dst_dtype != dtype && desc->dst_dtype != clg_sum_dtype(product))
        return clg_fail(err, CLG_INVALID_TYPE, "out_dtype is %s, but %s operands give %s%s",
                        clg_dtype_name(desc->dst_dtype), clg_dtype_name(dtype), clg_dtype_name(dtype),
                        dtype == CLG_FLOAT16 ? " or float32" : "");
    return CLG_OK;
}

static clg_status set_c(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                        const clg_gemm_desc *desc, clg_error *err)
{
    const clg_tensor_info *c = &desc->c, *result = &plan->summary.dst;
    clg_matrix view;
    CLG_TRY(clg_tensor_check(c, "c", err));
    CLG_TRY(check_real(c, "c", err));
    if (c->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "c cannot be packed");
    if (!clg_product_view(product, c, CLG_SLOT_C, result, &view))
        return clg_fail(err, CLG_INVALID, "c has shape %s, which does not broadcast to the result's %s",
                        CLG_SHAPE(c), CLG_SHAPE(result));
    if (desc->beta == 0) return CLG_OK;
    if (c->dtype == CLG_FLOAT64 && !facts->info.has_float64)
        return clg_fail(err, CLG_INVALID_TYPE, "c is float64, which %s lacks", facts->info.name);
    product->c = view;
    return clg_use_tensor(plan, CLG_SLOT_C, c, "c", err);
}

clg_status clg_describe_gemm(clg_plan *plan, const clg_device_facts *facts, const clg_gemm_desc *desc,
                             clg_product *product, clg_error *err)
{
    *product = (clg_product){.precision = desc->precision, .epilogue.stage = STAGE_FLOAT};
    CLG_TRY(set_operand_dtype(product, desc, err));
    CLG_TRY(clg_product_set_operands(product, &desc->a, &desc->b, err));
    CLG_TRY(clg_product_set_result(product, plan, desc->dst_dtype ? desc->dst_dtype : product->operand_dtype,
                                   &desc->dst, err));
    if (desc->c.dtype != CLG_NO_DTYPE) CLG_TRY(set_c(plan, facts, product, desc, err));
    product->epilogue.params.alpha_bits = clg_real_bits(desc->alpha, product->operand_dtype);
    product->epilogue.params.beta_bits = clg_real_bits(desc->beta, product->operand_dtype);
    return clg_set_activation(product, &desc->activation, err);
}

static clg_status plan_gemm(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_gemm_desc *desc = description;
    clg_product product;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->a, "a", err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_B, &desc->b, "b", err));
    CLG_TRY(clg_describe_gemm(plan, facts, desc, &product, err));
    return clg_plan_product(plan, facts, &product, &desc->kernel, err);
}

const clg_planner clg_gemm_planner = {"gemm", plan_gemm};
