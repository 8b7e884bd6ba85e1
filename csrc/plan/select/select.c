#include "plan/select/select.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static clg_status check_precision(clg_precision precision, clg_error *err)
{
    if ((unsigned)precision <= CLG_FAST) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "precision %d is unknown", (int)precision);
}

clg_status clg_check_arithmetic(const clg_device_facts *facts, const clg_product *product, clg_error *err)
{
    CLG_TRY(check_precision(product->precision, err));
    if (product->a_dtype == CLG_FLOAT64 && !facts->info.has_float64)
        return clg_fail(err, CLG_INVALID_TYPE, "%s has no float64; convert the operands to float32",
                        facts->info.name);
    if (facts->longest_loop && product->k > facts->longest_loop)
        return clg_fail(err, CLG_INVALID,
                        "K is %" PRId64 ", but %s cuts long loops short, and takes at most %" PRId64,
                        product->k, facts->info.name, facts->longest_loop);
    if (!clg_product_arithmetic(product, product->precision))
        return clg_fail(err, CLG_INVALID_TYPE, "no kernel multiplies %s by %s",
                        clg_dtype_name(product->a_dtype), clg_dtype_name(product->b_dtype));
    return CLG_OK;
}

/* "name/4" also fixes the number of splits, which tests and tuning need. It is 0 for a name alone. */
static clg_status parse_name(const clg_kernel *request, const clg_variant **row, int64_t *splits,
                             clg_error *err)
{
    char name[sizeof request->name + 1] = {0};
    memcpy(name, request->name, sizeof request->name);
    const size_t length = strcspn(name, "/");
    *row = clg_find_variant(name, length);
    if (!*row)
        return clg_fail(err, CLG_INVALID,
                        "kernel '%s' is unknown; use 'native', 'reshaped', 'reshaped_only_rhs' or one that "
                        "kernels() lists",
                        name);
    char *end = name + length;
    *splits = *end ? clg_min(strtoll(end + 1, &end, 10), CLG_MAX_SPLITS) : 0;
    if (!name[length] || (!*end && *splits > 0)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "kernel '%s' must have a positive number of splits after its slash",
                    name);
}

static bool has_sizes(const clg_kernel *request) { return request->lhs.kind || request->rhs.kind; }

clg_status clg_check_request(const clg_product *product, const clg_kernel *request, clg_error *err)
{
    CLG_TRY(check_precision(product->precision, err));
    if ((unsigned)request->family > CLG_RESHAPED)
        return clg_fail(err, CLG_INVALID,
                        "the kernel's family must be 'native', 'reshaped' or 'reshaped_only_rhs'");
    clg_variant sized;
    if (has_sizes(request)) return clg_make_block_variant(product, request, &sized, err);
    const clg_variant *row;
    int64_t splits;
    return request->name[0] ? parse_name(request, &row, &splits, err) : CLG_OK;
}

static clg_status choose_by_name(const clg_device_facts *facts, const clg_product *product,
                                 const clg_kernel *request, clg_choice *choice, clg_error *err)
{
    const clg_variant *row;
    int64_t splits;
    CLG_TRY(parse_name(request, &row, &splits, err));
    const char *reason = clg_why_unfit(row, facts, product);
    if (reason)
        return clg_fail(err, CLG_INVALID, "kernel '%.*s' does not fit: %s", (int)sizeof request->name,
                        request->name, reason);
    if (splits || !clg_apply_rules(facts, product, (clg_rule_filter){.variant = row}, choice))
        *choice = clg_fit_variant(row, product, clg_max(splits, 1));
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

static clg_status choose_for_layout(const clg_device_facts *facts, const clg_product *product,
                                    const clg_kernel *request, clg_choice *choice, clg_error *err)
{
    CLG_TRY(clg_check_arithmetic(facts, product, err));
    CLG_TRY(clg_check_request(product, request, err));
    const clg_family family = request->family;
    if (request->name[0] && !has_sizes(request)) return choose_by_name(facts, product, request, choice, err);

    if (has_sizes(request) || product->a.layout.kind == CLG_LHS_BLOCKS ||
        product->b.layout.kind == CLG_RHS_BLOCKS) {
        clg_variant variant;
        const clg_status status = clg_make_block_variant(product, request, &variant, err);
        const char *reason = status == CLG_OK ? clg_why_unfit(&variant, facts, product) : NULL;
        if (reason)
            return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: %s", clg_family_name(variant.family),
                            reason);
        if (status == CLG_OK) *choice = clg_fit_variant(&variant, product, 1);
        /* Blocks that no kernel reads in place are packed again, unless a kernel was asked for. */
        if (status == CLG_OK || has_sizes(request) || family) return status;
    }
    if (!family && apply_tuning(facts, product, choice)) return CLG_OK;
    if (clg_apply_rules(facts, product, (clg_rule_filter){.family = family}, choice)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: it reads b as it is, but b is packed",
                    clg_family_name(family));
}

/* The layout in which activations with dynamic scales may stay codes, beside packed weights; or 0. */
static int group_layout_for(const clg_device_facts *facts, const clg_product *product,
                            const clg_variant *named)
{
    /* For many tokens, scaling the accumulators of short groups takes longer than W4A16 on tensor cores. */
    enum { LONG_GROUP = 64, FEW_TOKENS = 64 };
    const clg_activations *acts = product->activations;
    if (!acts || !product->b.quantized || !clg_suits_w4a8(acts)) return 0;
    if (!named && acts->block % LONG_GROUP && acts->block < product->k &&
        clg_token_count(acts) > FEW_TOKENS && clg_has_tensor_cores_for(facts, acts->x.info.dtype))
        return 0;
    const int layout = named ? named->engine->group_layout : clg_group_layout(facts);
    return layout == ACTIVATIONS_AS_Q8_BLOCKS && acts->format->dtype != CLG_INT8 ? 0 : layout;
}

clg_status clg_choose_variant(const clg_device_facts *facts, clg_product *product, const clg_kernel *request,
                              clg_choice *choice, clg_error *err)
{
    const clg_variant *named = NULL;
    if (request->name[0]) parse_name(request, &named, &(int64_t){0}, NULL);
    const int layout = group_layout_for(facts, product, named);
    if (layout) {
        clg_product w4a8 = *product;
        w4a8.group_layout = layout;
        w4a8.a.dtype = product->activations->format->dtype;
        clg_multiply_by_weights(&w4a8, facts, product->b.quantized);
        const clg_status status = choose_for_layout(facts, &w4a8, request, choice, named ? err : NULL);
        if (status == CLG_OK) *product = w4a8;
        if (status == CLG_OK || named) return status;
    }
    return choose_for_layout(facts, product, request, choice, err);
}
