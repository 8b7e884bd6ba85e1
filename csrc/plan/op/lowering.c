/* The dispatches of a product: activations, row and column sums, packing, the chosen kernel, and the
 * reduction of a split K. */
#include <inttypes.h>

#include "plan/op/products.h"
#include "plan/select/select.h"

static const clg_batches *batches_of_operands(const clg_product *product)
{
    static const clg_batches one_matrix = {0};
    return product->routing ? &one_matrix : &product->batches;
}

/* A segment is a tile. A CPU's blocks have any height, so there it has room for most experts' rows. */
static void sort_by_expert(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                           const clg_variant *variant)
{
    const int64_t wanted = facts->target->is_serial ? clg_min(2 * product->m, product->routing->rows) : 1;
    product->m = clg_round_up(wanted, variant->tile_m);
    clg_plan_sort_by_expert(plan, facts, product->routing, product->m);
}

/* Copies an operand unless the engine can read it where it is. */
static void supply_operand(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                           const clg_variant *variant, clg_matrix *operand)
{
    if (clg_reads_in_place(variant, product, operand)) return;
    const clg_engine *engine = variant->engine;
    const clg_dtype dtype = clg_dtype_read(variant, product, operand);
    const clg_layout wanted =
        operand == &product->a ? variant->lhs : engine->b_layout(variant, product->b_dtype);
    if (wanted.kind != CLG_PLAIN) {
        clg_plan_repack(plan, facts, batches_of_operands(product), operand, dtype, &wanted);
        return;
    }
    clg_layout rows = clg_row_layout(dtype, clg_reads_tf32_pairs(variant));
    if (engine->reads_weights) rows.depth = variant->tile_k;
    clg_plan_padded_rows(plan, facts, batches_of_operands(product), operand, dtype, &rows);
}

/* An engine without a layout of its own takes a plain matrix: floats beside packed weights, and else codes.
 */
static void supply_activations(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                               const clg_variant *variant)
{
    clg_activations_layout layout = {product->b.quantized ? ACTIVATIONS_AS_FLOATS : ACTIVATIONS_AS_CODES};
    if (variant->engine->activations_layout)
        layout = variant->engine->activations_layout(variant, facts, product);
    product->activation_tiles = clg_plan_activations(plan, facts, product->activations, layout,
                                                     batches_of_operands(product), &product->a);
    product->epilogue.scales_rows |= product->a.scales.slot != CLG_SLOT_NONE;
}

/* Each split writes its accumulators to the workspace, and a second kernel adds them and runs the
 * epilogue. */
static void plan_split_product(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    clg_product partial = *product;
    clg_matrix *acc = &partial.dst;
    partial.c = (clg_matrix){0};
    partial.epilogue = (clg_epilogue){.stage = STAGE_PARTIAL};
    acc->dtype = clg_accumulator_dtype(product);
    acc->mn_stride = clg_round_up(product->n, COLUMN_PADDING);
    acc->k_stride = 1;
    int64_t elements = product->m * acc->mn_stride;
    for (int d = product->batches.rank - 1; d >= 0; d--) {
        acc->elements.batch_strides[d] = elements;
        elements = clg_mul(elements, product->batches.shape[d]);
    }
    acc->elements.data =
        clg_reserve_workspace(plan, clg_mul(elements, choice->splits * clg_item_bytes(acc->dtype)));
    partial.epilogue.params.dst_split_stride = elements;
    choice->variant.engine->add_dispatch(plan, facts, &partial, choice);

    clg_product total = *product;
    total.a = *acc;
    total.a.sums = product->a.sums;
    total.a.scales = product->a.scales;
    total.a.zero_points = product->a.zero_points;
    clg_plan_finish(plan, facts, &total, choice->splits, elements);
}

clg_status clg_plan_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                            const clg_kernel *request, clg_error *err)
{
    if (plan->checks_only) return clg_check_request(product, request, err);
    CLG_TRY(clg_check_product_size(product, err));
    const bool is_empty = !clg_has_work(plan);
    if (!is_empty) clg_fold_batches(product);
    clg_choice choice;
    CLG_TRY(clg_choose_variant(facts, product, request, &choice, err));
    const clg_variant *variant = &choice.variant;
    plan->summary.kernel = clg_describe_variant(variant);
    if (is_empty) return CLG_OK;
    /* Only a kernel that takes all of K can sum a convolution's rows. */
    const int64_t least_splits =
        product->im2col && product->epilogue.b_zero_term ? 1 : clg_least_splits(variant, facts, product);
    if (least_splits > choice.splits) clg_split_k(&choice, product, least_splits);
    const int64_t batches = clg_batch_count(&product->batches);
    if (clg_mul(batches, clg_mul(clg_ceil_div(product->m, variant->tile_m), choice.splits)) > INT32_MAX)
        return clg_fail(err, CLG_INVALID, "%" PRId64 " batches are more than one launch can hold", batches);
    if (product->k == 0) {
        product->epilogue.a_zero_term = product->epilogue.b_zero_term = TERM_ABSENT;
        clg_plan_finish(plan, facts, product, 0, 0);
        return CLG_OK;
    }

    const clg_engine *engine = variant->engine;
    plan->capabilities |= variant->needs;
    if (product->routing && product->routing->sorts) sort_by_expert(plan, facts, product, variant);
    if (product->activations) supply_activations(plan, facts, product, variant);
    if (product->epilogue.a_zero_term) clg_plan_missing_sums(plan, facts, &product->batches, &product->b);
    if (product->epilogue.b_zero_term && !product->im2col && !(engine->sums_rows && choice.splits == 1))
        clg_plan_missing_sums(plan, facts, &product->batches, &product->a);

    if (clg_widens(variant, product)) product->a_dtype = product->b_dtype = CLG_FLOAT16;
    if (!engine->activations_layout) supply_operand(plan, facts, product, variant, &product->a);
    if (clg_rounds_weights(variant, facts, product)) clg_normalize_columns(product);
    if (product->b.quantized && !engine->reads_weights && !engine->also_weights)
        clg_dequantize_weights(plan, facts, product);
    if (!product->b.quantized) supply_operand(plan, facts, product, variant, &product->b);
    if (choice.splits > 1 && !engine->most_own_splits)
        plan_split_product(plan, facts, product, &choice);
    else
        engine->add_dispatch(plan, facts, product, &choice);
    return CLG_OK;
}
