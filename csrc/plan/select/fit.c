/* Whether a variant suits a product, and with which tile. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "plan/select/select.h"

static bool is_named(const clg_variant *variant, const char *name, size_t length)
{
    return strncmp(variant->name, name, length) == 0 && !variant->name[length];
}

/* A plan looks up hundreds of names, so each one's row is remembered under its hash. */
const clg_variant *clg_find_variant(const char *name, size_t length)
{
    static atomic_int rows[2039];
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++) hash = hash * 131 + (unsigned char)name[i];
    atomic_int *remembered = &rows[hash % CLG_COUNT(rows)];
    int row = atomic_load(remembered);
    if (is_named(&clg_variants[row], name, length)) return &clg_variants[row];
    for (row = 0; row < clg_variant_count; row++)
        if (is_named(&clg_variants[row], name, length))
            return atomic_store(remembered, row), &clg_variants[row];
    return NULL;
}

/* The W4A8 kernels multiply the sum of up to 128 products, or of all, by the weights' scale before the
 * activations'. */
static bool block_sums_can_overflow(const clg_product *product)
{
    const clg_format *format = &product->b.quantized->format;
    const double of_dtype = format->scale_dtype ? clg_traits_of(format->scale_dtype)->largest : 1;
    const double known = product->b.quantized->statistics.largest_scale;
    const double scale =
        known > 0 ? known : of_dtype * fmaxf(fabsf(format->scale), 1) + fabsf(format->offset);
    const double code = clg_largest_level(&(clg_format){.dtype = product->a.dtype});
    const double terms = clg_scales_codes(product) ? (double)product->k : 128;
    return terms * code * (clg_largest_level(format) + 1) * scale > FLT_MAX;
}

const char *clg_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                          const clg_product *product)
{
    const clg_engine *engine = variant->engine;
    if (variant->needs & ~facts->capabilities)
        return "the device lacks its instructions, or they failed the self-check";
    if (!(variant->arithmetic & clg_product_arithmetic(product, CLG_FAST)))
        return "it does not take this dtype";
    if (!(variant->arithmetic & clg_product_arithmetic(product, product->precision)))
        return "it is less exact than `precision` allows";
    if (variant->family == CLG_NATIVE && product->b.layout.kind != CLG_PLAIN)
        return "it reads b as it is, but b is packed";
    if (variant->family != CLG_RESHAPED && product->a.layout.kind != CLG_PLAIN)
        return "it reads a as it is, but a is packed";
    if (product->im2col && (!engine->reads_im2col || variant->family == CLG_RESHAPED))
        return "it has no im2col, which a convolution needs";
    if (engine->reads_weights && !product->b.quantized)
        return "it takes only the quantized weights of linear";
    if (engine->group_layout != product->group_layout)
        return "only the w4a8 kernels take quantize_x in blocks, and they take nothing else";
    if (product->routing &&
        (!(engine->reads_weights || engine->also_weights) || engine->group_layout == ACTIVATIONS_AS_TILES))
        return "it takes no stack of experts";
    if (product->group_layout && block_sums_can_overflow(product))
        return "the weights' scales may be so large that a block's sum overflows";
    if (product->b.quantized &&
        (!(engine->reads_weights || engine->also_weights) || clg_rounds_weights(variant, facts, product)) &&
        !clg_can_dequantize(product->b.quantized, product->b_dtype))
        return "the weights of a column span more than x's dtype holds";
    if (engine->max_k && product->k > engine->max_k) return "K is too large for it";
    if (facts->has_watchdog && variant->needs & CLG_CAP_WGMMA &&
        clg_rough_ns(variant, facts, product) > CLG_WATCHED_LAUNCH_NS)
        return "its one launch would be too long for the device's watchdog";
    return engine->why_unfit ? engine->why_unfit(variant, facts, product) : NULL;
}

int64_t clg_most_convolution_splits(const clg_product *product)
{
    enum { MOST_PARTIAL_BYTES = 16 << 20 };
    /* Only a kernel that takes all of K can sum the rows. */
    if (product->epilogue.b_zero_term) return 1;
    const int64_t row_bytes =
        clg_round_up(product->n, COLUMN_PADDING) * clg_item_bytes(clg_accumulator_dtype(product));
    const int64_t bytes = clg_mul(clg_mul(clg_batch_count(&product->batches), product->m), row_bytes);
    return clg_max(MOST_PARTIAL_BYTES / clg_max(bytes, 1), 1);
}

void clg_split_k(clg_choice *choice, const clg_product *product, int64_t splits)
{
    const int most = choice->variant.engine->most_own_splits;
    if (most) splits = clg_min(splits, most);
    /* A sorted row's sum must not depend on its tile, and finish.cl does not follow the rows. */
    if (product->routing && (product->routing->sorts || !most)) splits = 1;
    const int64_t steps = clg_max(clg_ceil_div(product->k, choice->variant.tile_k), 1),
                  steps_each = clg_ceil_div(steps, splits);
    choice->splits = (int)clg_ceil_div(steps, steps_each);
    choice->k_per_split = steps_each * choice->variant.tile_k;
}

clg_choice clg_fit_variant(const clg_variant *variant, const clg_product *product, int64_t splits)
{
    clg_choice choice = {.variant = *variant};
    if (variant->engine->fit_tile) variant->engine->fit_tile(&choice.variant, product->a_dtype);
    if (product->im2col) splits = clg_min(splits, clg_most_convolution_splits(product));
    clg_split_k(&choice, product, splits);
    return choice;
}
