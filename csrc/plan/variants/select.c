#include "plan/variants/select.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SPLITS = 64 };

const char *clg_family_name(clg_family family)
{
    static const char *const names[] = {
        [CLG_NATIVE] = "native",      [CLG_RESHAPED_ONLY_RHS] = "reshaped_only_rhs",
        [CLG_RESHAPED] = "reshaped",  [CLG_TOPK_SINGLE] = "single",
        [CLG_TOPK_SELECT] = "select", [CLG_TOPK_RADIX_SORT] = "radix_sort"};
    return (unsigned)family < CLG_COUNT(names) ? names[family] : NULL;
}

unsigned clg_allowed_arithmetic(clg_dtype dtype, clg_precision precision)
{
    if (dtype == CLG_FLOAT32)
        return CLG_SINGLE | (precision >= CLG_HIGH ? CLG_TF32X3 : 0) | (precision == CLG_FAST ? CLG_TF32 : 0);
    return dtype == CLG_FLOAT16 ? CLG_HALF : dtype == CLG_FLOAT64 ? CLG_DOUBLE : CLG_8_BIT;
}

static clg_status check_arithmetic(const clg_device_facts *facts, clg_dtype dtype, clg_precision precision,
                                   clg_error *err)
{
    if ((unsigned)precision > CLG_FAST)
        return clg_fail(err, CLG_INVALID, "precision %d is unknown", (int)precision);
    if (dtype == CLG_FLOAT64 && !facts->info.has_float64)
        return clg_fail(err, CLG_INVALID_TYPE, "%s has no float64; convert the operands to float32",
                        facts->info.name);
    return CLG_OK;
}

static clg_variant fitted(const clg_variant *row, clg_dtype dtype)
{
    clg_variant variant = *row;
    if (variant.engine->fit_tile) variant.engine->fit_tile(&variant, dtype);
    return variant;
}

static const clg_variant *find_variant(const char *name, size_t length)
{
    for (int i = 0; i < clg_variant_count; i++)
        if (strncmp(clg_variants[i].name, name, length) == 0 && !clg_variants[i].name[length])
            return &clg_variants[i];
    return NULL;
}

/* Why the variant cannot run this product, or NULL. */
static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    const clg_dtype dtype = product->operand_dtype;
    const clg_engine *engine = variant->engine;
    if (variant->needs & ~facts->capabilities)
        return "the device lacks its instructions, or they failed the self-check";
    if (!(variant->arithmetic & clg_allowed_arithmetic(dtype, CLG_FAST)))
        return "it does not take this dtype";
    if (!(variant->arithmetic & clg_allowed_arithmetic(dtype, product->precision)))
        return "it is less exact than `precision` allows";
    if (variant->family == CLG_NATIVE && product->b.layout.kind != CLG_PLAIN)
        return "it reads b as it is, but b is packed";
    if (variant->family != CLG_RESHAPED && product->a.layout.kind != CLG_PLAIN)
        return "it reads a as it is, but a is packed";
    if (engine->max_k && product->k > engine->max_k) return "K is too large for it";
    return engine->why_unfit ? engine->why_unfit(variant, facts, dtype) : NULL;
}

/* Splits K into at most `splits` ranges of whole steps. */
static clg_choice with_splits(const clg_variant *variant, int64_t k, int64_t splits)
{
    const int64_t steps = clg_max(clg_ceil_div(k, variant->tile_k), 1),
                  steps_each = clg_ceil_div(steps, splits);
    return (clg_choice){*variant, (int)clg_ceil_div(steps, steps_each), steps_each * variant->tile_k};
}

typedef struct {
    clg_family family;          /* optional */
    const clg_variant *variant; /* optional; then the rules' bounds do not apply */
} rule_filter;

static bool within_bounds(const clg_rule *rule, const clg_product *product)
{
    const int64_t multiplies =
        clg_mul(clg_mul(product->m * product->n, product->k), clg_batch_count(&product->batches));
    return (!rule->max_m || product->m <= rule->max_m) &&
           (!rule->max_multiplies || multiplies <= rule->max_multiplies);
}

static bool apply_table(const clg_rule *rules, const clg_device_facts *facts, const clg_product *product,
                        rule_filter filter, clg_choice *best)
{
    double best_ns = DBL_MAX;
    const clg_rule *first = NULL;
    *best = (clg_choice){0};
    for (const clg_rule *rule = rules; rule->variant; rule++) {
        const clg_variant *row = find_variant(rule->variant, strlen(rule->variant));
        if (!row || !(rule->arithmetic & clg_allowed_arithmetic(product->operand_dtype, product->precision)))
            continue;
        if (filter.variant ? row != filter.variant : !within_bounds(rule, product)) continue;
        if ((filter.family && row->family != filter.family) || why_unfit(row, facts, product)) continue;
        if (first && (row->family != best->variant.family || rule->step_ns == 0 ||
                      rule->max_m != first->max_m || rule->max_multiplies != first->max_multiplies))
            continue;
        first = first ? first : rule;
        const clg_variant variant = fitted(row, product->operand_dtype);
        if (rule->step_ns == 0) {
            *best = with_splits(&variant, product->k, 1);
            return true;
        }
        for (int splits = 1; splits <= (row->engine->splits_k ? MAX_SPLITS : 1); splits += 1 + splits / 8) {
            const clg_choice choice = with_splits(&variant, product->k, splits);
            const double ns = clg_estimate_ns(rule, &choice, facts, product);
            if (ns < best_ns) *best = choice, best_ns = ns;
        }
    }
    return first != NULL;
}

static bool apply_rules(const clg_device_facts *facts, const clg_product *product, rule_filter filter,
                        clg_choice *choice)
{
    if (facts->device_class == CLG_CLASS_CPU && apply_table(clg_cpu_rules, facts, product, filter, choice))
        return true;
    if (facts->device_class == CLG_CLASS_NVIDIA &&
        apply_table(clg_nvidia_rules, facts, product, filter, choice))
        return true;
    return apply_table(clg_generic_rules, facts, product, filter, choice);
}

/* "name/4" also fixes the number of splits, which tests and tuning need. */
static clg_status choose_by_name(const clg_device_facts *facts, const clg_product *product,
                                 const clg_kernel *request, clg_choice *choice, clg_error *err)
{
    char name[sizeof request->name + 1] = {0};
    memcpy(name, request->name, sizeof request->name);
    const size_t length = strcspn(name, "/");
    const clg_variant *row = find_variant(name, length);
    if (!row)
        return clg_fail(err, CLG_INVALID,
                        "kernel '%s' is unknown; use 'native', 'reshaped', 'reshaped_only_rhs' or one that "
                        "kernels() lists",
                        name);
    const char *reason = why_unfit(row, facts, product);
    if (reason) return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: %s", name, reason);
    const clg_variant variant = fitted(row, product->operand_dtype);
    if (name[length] && row->engine->splits_k)
        *choice =
            with_splits(&variant, product->k, clg_clamp(strtol(name + length + 1, NULL, 10), 1, MAX_SPLITS));
    else if (!apply_rules(facts, product, (rule_filter){.variant = row}, choice))
        *choice = with_splits(&variant, product->k, 1);
    return CLG_OK;
}

static bool apply_tuning(const clg_device_facts *facts, const clg_product *product, clg_choice *choice)
{
    const clg_tuned_choice *tuned = clg_nearest_tuned_choice(facts, product);
    if (!tuned) return false;
    clg_kernel request = {0};
    memcpy(request.name, tuned->kernel, sizeof request.name);
    return choose_by_name(facts, product, &request, choice, NULL) == CLG_OK;
}

clg_status clg_choose_variant(const clg_device_facts *facts, const clg_product *product,
                              const clg_kernel *request, clg_choice *choice, clg_error *err)
{
    CLG_TRY(check_arithmetic(facts, product->operand_dtype, product->precision, err));
    const clg_family family = request->family;
    if ((unsigned)family > CLG_RESHAPED)
        return clg_fail(err, CLG_INVALID,
                        "the kernel's family must be 'native', 'reshaped' or 'reshaped_only_rhs'");
    const bool has_sizes = request->lhs.kind || request->rhs.kind;
    if (request->name[0] && !has_sizes) return choose_by_name(facts, product, request, choice, err);

    if (has_sizes || product->a.layout.kind == CLG_LHS_BLOCKS || product->b.layout.kind == CLG_RHS_BLOCKS) {
        clg_variant variant;
        const clg_status status = clg_make_block_variant(product, request, &variant, err);
        const char *reason = status == CLG_OK ? why_unfit(&variant, facts, product) : NULL;
        if (reason)
            return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: %s", clg_family_name(variant.family),
                            reason);
        if (status == CLG_OK) *choice = with_splits(&variant, product->k, 1);
        /* Blocks that no kernel reads in place are packed again, unless a kernel was asked for. */
        if (status == CLG_OK || has_sizes || family) return status;
    }
    if (!family && apply_tuning(facts, product, choice)) return CLG_OK;
    if (apply_rules(facts, product, (rule_filter){.family = family}, choice)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: it reads b as it is, but b is packed",
                    clg_family_name(family));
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

clg_status clg_list_matmul_kernels(const clg_device_facts *facts, clg_operation operation, clg_dtype dtype,
                                   clg_precision precision, clg_kernel *kernels, int capacity, int *count,
                                   clg_error *err)
{
    if (operation == CLG_OP_GEMM ? !clg_is_float(dtype) : !clg_is_8_bit(dtype))
        return clg_fail(err, CLG_INVALID_TYPE, "%s, not %s",
                        operation == CLG_OP_GEMM ? "gemm multiplies float16, float32 or float64"
                                                 : "gemmlowp multiplies uint8 or int8",
                        clg_dtype_name(dtype));
    const clg_product product = {.operand_dtype = operation == CLG_OP_GEMM ? dtype : CLG_INT8,
                                 .precision = precision};
    if (dtype == CLG_FLOAT64 && !facts->info.has_float64) return CLG_OK;
    CLG_TRY(check_arithmetic(facts, dtype, precision, err));
    for (int i = 0; i < clg_variant_count; i++) {
        if (why_unfit(&clg_variants[i], facts, &product)) continue;
        const clg_variant variant = fitted(&clg_variants[i], product.operand_dtype);
        if (*count < capacity) kernels[*count] = clg_describe_variant(&variant);
        ++*count;
    }
    return CLG_OK;
}

clg_status clg_choose_prepared_layout(const clg_device_facts *facts, clg_dtype dtype, clg_precision precision,
                                      clg_layout *layout, clg_error *err)
{
    if (!clg_is_float(dtype) && !clg_is_8_bit(dtype))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "b is %s, but must be float16, float32, float64, uint8 or int8",
                        clg_dtype_name(dtype));
    CLG_TRY(check_arithmetic(facts, dtype, precision, err));
    /* The variants that a device's rules pick for one arithmetic share a layout, so any large product tells
     * it. */
    const clg_product large = {.m = 4096,
                               .n = 4096,
                               .k = 4096,
                               .b.layout.kind = CLG_PREPARED,
                               .operand_dtype = clg_is_float(dtype) ? dtype : CLG_INT8,
                               .precision = precision};
    clg_choice choice;
    *layout = clg_panel_layout(8, 1);
    if (apply_rules(facts, &large, (rule_filter){0}, &choice) && choice.variant.engine != &clg_block_engine)
        *layout = choice.variant.engine->b_layout(&choice.variant, large.operand_dtype);
    if (clg_is_8_bit(dtype)) layout->private_flags |= CLG_LAYOUT_HAS_SUMS;
    return CLG_OK;
}
