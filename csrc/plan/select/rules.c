/* Applying a target's rules. */
#include <float.h>
#include <string.h>

#include "plan/select/select.h"

/* Whether a result takes only a few instructions and registers, and at most two bytes. */
static bool has_light_epilogue(const clg_product *product)
{
    const clg_epilogue *epilogue = &product->epilogue;
    /* A search's epilogue takes longer than a second step of K would hide. */
    if (epilogue->maxima)
        return !epilogue->b_zero_term && product->k * clg_item_bytes(product->a_dtype) <= 128;
    const bool has_column_values = epilogue->column_values.slot || product->c.dtype != CLG_NO_DTYPE;
    const bool has_zero_points = epilogue->a_zero_term || epilogue->b_zero_term;
    return (epilogue->stage == STAGE_FLOAT || epilogue->stage == STAGE_EVEN) && !has_column_values &&
           !has_zero_points && (epilogue->activation == CLG_IDENTITY || epilogue->activation == CLG_RELU) &&
           clg_item_bytes(product->dst.dtype) <= 2;
}

static bool within_bounds(const clg_rule *rule, const clg_device_facts *facts, const clg_product *product)
{
    const int64_t multiplies =
        clg_mul(clg_mul(product->m * product->n, product->k), clg_batch_count(&product->batches));
    return (!rule->only_light_epilogue || has_light_epilogue(product)) &&
           (!rule->only_with_gpu_dot4 ||
            (!facts->target->is_serial && facts->capabilities & CLG_CAPS_OF_DOT4)) &&
           (!rule->max_m || product->m <= rule->max_m) && (!rule->max_n || product->n <= rule->max_n) &&
           (!rule->max_multiplies || multiplies <= rule->max_multiplies) &&
           (!rule->max_n_per_unit || product->n <= (int64_t)rule->max_n_per_unit * facts->info.compute_units);
}

static bool have_same_bounds(const clg_rule *a, const clg_rule *b)
{
    return a->max_m == b->max_m && a->max_n == b->max_n && a->max_multiplies == b->max_multiplies &&
           a->max_n_per_unit == b->max_n_per_unit && a->only_im2col == b->only_im2col;
}

static bool copies_operands(const clg_variant *variant, const clg_product *product)
{
    return !clg_reads_in_place(variant, product, &product->a) ||
           !clg_reads_in_place(variant, product, &product->b);
}

static bool apply_table(const clg_rule *rules, const clg_device_facts *facts, const clg_product *product,
                        clg_rule_filter filter, clg_choice *best)
{
    const unsigned arithmetic = clg_product_arithmetic(product, product->precision);
    double best_ns = DBL_MAX;
    const clg_rule *first = NULL;
    *best = (clg_choice){0};
    for (const clg_rule *rule = rules; rule->variant; rule++) {
        if (!(rule->arithmetic & arithmetic) || (rule->only_im2col && !product->im2col)) continue;
        const clg_variant *row = clg_find_variant(rule->variant, strlen(rule->variant));
        if (!row) continue;
        if (filter.variant ? row != filter.variant : !within_bounds(rule, facts, product)) continue;
        if ((filter.family && row->family != filter.family) || clg_why_unfit(row, facts, product)) continue;
        if (filter.in_place && copies_operands(row, product)) continue;
        if (first && (row->family != best->variant.family ||
                      row->engine->reads_weights != best->variant.engine->reads_weights ||
                      rule->step_ns == 0 || !have_same_bounds(rule, first)))
            continue;
        first = first ? first : rule;
        if (rule->step_ns == 0) {
            const int64_t splits = row->engine->usual_splits ? row->engine->usual_splits(product) : 1;
            *best = clg_fit_variant(row, product, clg_clamp(splits, 1, CLG_MAX_SPLITS));
            return true;
        }
        for (int splits = 1; splits <= CLG_MAX_SPLITS; splits += 1 + splits / 8) {
            const clg_choice choice = clg_fit_variant(row, product, splits);
            const double ns = (row->engine->decoding_instructions ? clg_estimate_layer_ns : clg_estimate_ns)(
                rule, &choice, facts, product);
            if (ns < best_ns) *best = choice, best->ns = best_ns = ns;
        }
    }
    return first != NULL;
}

static void take_if_quicker(const clg_device_facts *facts, const clg_product *product, clg_rule_filter filter,
                            clg_choice *choice)
{
    clg_choice rival;
    if (clg_apply_rules(facts, product, filter, &rival) && rival.ns > 0 &&
        clg_whole_call_ns(&rival, facts, product) < clg_whole_call_ns(choice, facts, product))
        *choice = rival;
}

bool clg_apply_rules(const clg_device_facts *facts, const clg_product *product, clg_rule_filter filter,
                     clg_choice *choice)
{
    if (!apply_table(facts->target->rules, facts, product, filter, choice) &&
        !apply_table(clg_generic_target.rules, facts, product, filter, choice))
        return false;
    if (filter.family || filter.variant || filter.in_place || product->b.quantized || product->activations ||
        choice->ns == 0)
        return true;
    /* The rules know nothing of copies, which can take longer than a slower or more exact kernel does. */
    if (!copies_operands(&choice->variant, product)) return true;
    take_if_quicker(facts, product, (clg_rule_filter){.in_place = true}, choice);
    if (product->precision == CLG_HIGHEST) return true;
    clg_product exacter = *product;
    exacter.precision--;
    take_if_quicker(facts, &exacter, filter, choice);
    return true;
}
