/* What callers may ask about variants: their names, which ones a device runs, and the layout that suits them.
 */
#include <stdio.h>

#include "plan/select/select.h"

const char *clg_family_name(clg_family family)
{
    static const char *const names[] = {
        [CLG_NATIVE] = "native",      [CLG_RESHAPED_ONLY_RHS] = "reshaped_only_rhs",
        [CLG_RESHAPED] = "reshaped",  [CLG_TOPK_SINGLE] = "single",
        [CLG_TOPK_SELECT] = "select", [CLG_TOPK_RADIX_SORT] = "radix_sort"};
    return (unsigned)family < CLG_COUNT(names) ? names[family] : NULL;
}

clg_kernel clg_describe_variant(const clg_variant *variant)
{
    clg_kernel kernel = {.family = variant->family,
                         .tile = {variant->tile_m, variant->tile_n, variant->tile_k}};
    if (variant->name)
        snprintf(kernel.name, sizeof kernel.name, "%s", variant->name);
    else
        snprintf(kernel.name, sizeof kernel.name, "%s_%dx%dx%d", clg_family_name(variant->family),
                 variant->tile_m, variant->tile_n, variant->tile_k);
    if (variant->name) return kernel;
    const clg_layout lhs = {
        .kind = CLG_LHS_BLOCKS, .width = variant->tile_m, .depth = variant->tile_k, .group = 1};
    const clg_layout rhs = {
        .kind = CLG_RHS_BLOCKS, .width = variant->tile_n, .depth = variant->tile_k, .group = 1};
    kernel.lhs = variant->lhs.kind ? variant->lhs : lhs;
    kernel.rhs = variant->rhs.kind ? variant->rhs : rhs;
    return kernel;
}

/* Stores up to `capacity` of the variants that can run the product, and adds all of them to *count. */
static clg_status list_variants(const clg_device_facts *facts, const clg_product *product,
                                clg_kernel *kernels, int capacity, int *count, clg_error *err)
{
    if (product->a_dtype == CLG_FLOAT64 && !facts->info.has_float64) return CLG_OK;
    CLG_TRY(clg_check_arithmetic(facts, product, err));
    for (int i = 0; i < clg_variant_count; i++) {
        if (clg_why_unfit(&clg_variants[i], facts, product)) continue;
        const clg_choice choice = clg_fit_variant(&clg_variants[i], product, 1);
        if (*count < capacity) kernels[*count] = clg_describe_variant(&choice.variant);
        ++*count;
    }
    return CLG_OK;
}

clg_status clg_list_matmul_kernels(const clg_device_facts *facts, clg_operation operation, clg_dtype dtype,
                                   clg_precision precision, clg_kernel *kernels, int capacity, int *count,
                                   clg_error *err)
{
    if (operation == CLG_OP_GEMM ? !clg_is_float(dtype) : !clg_is_integer_8(dtype))
        return clg_fail(err, CLG_INVALID_TYPE, "%s, not %s",
                        operation == CLG_OP_GEMM
                            ? "gemm multiplies float16, float32, float64, bfloat16 or FP8"
                            : "gemmlowp multiplies uint8 or int8",
                        clg_dtype_name(dtype));
    const clg_product product = {.a_dtype = dtype, .b_dtype = dtype, .precision = precision};
    return list_variants(facts, &product, kernels, capacity, count, err);
}

clg_status clg_choose_prepared_layout(const clg_device_facts *facts, clg_dtype dtype, clg_precision precision,
                                      clg_layout *layout, clg_error *err)
{
    if (!clg_is_float(dtype) && !clg_is_integer_8(dtype))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "b is %s, but must be float16, float32, float64, a small float, uint8 or int8",
                        clg_dtype_name(dtype));
    /* The variants that a device's rules pick for one arithmetic share a layout, so any large product tells
     * it. */
    const clg_product large = {.m = 4096,
                               .n = 4096,
                               .k = 4096,
                               .b.layout.kind = CLG_PREPARED,
                               .a_dtype = dtype,
                               .b_dtype = dtype,
                               .precision = precision};
    CLG_TRY(clg_check_arithmetic(facts, &large, err));
    clg_choice choice;
    *layout = clg_panel_layout(8, 1);
    if (clg_apply_rules(facts, &large, (clg_rule_filter){0}, &choice) &&
        choice.variant.engine != &clg_block_engine)
        *layout = choice.variant.engine->b_layout(&choice.variant, dtype);
    if (clg_is_integer_8(dtype)) layout->private_flags |= CLG_LAYOUT_HAS_SUMS;
    return CLG_OK;
}

clg_status clg_list_linear_kernels(const clg_device_facts *facts, clg_dtype dtype, clg_kernel *kernels,
                                   int capacity, int *count, clg_error *err)
{
    if (!clg_is_float(dtype) && dtype != CLG_INT8)
        return clg_fail(err, CLG_INVALID_TYPE,
                        "linear's variants are listed for a float x, or for int8 rows, not %s",
                        clg_dtype_name(dtype));
    const clg_format format = {.dtype = CLG_INT8, .bits = 4};
    clg_product product = {.a.dtype = dtype, .group_layout = dtype == CLG_INT8 ? clg_group_layout(facts) : 0};
    clg_weights w;
    CLG_TRY(clg_lay_out_blocks(4096, 4096, &format, 128, 1, &w, err));
    w.statistics.scale_spread = 1;
    clg_multiply_by_weights(&product, facts, &w);
    return list_variants(facts, &product, kernels, capacity, count, err);
}
