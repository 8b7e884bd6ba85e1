#include "plan/engine/fragments.h"

#include <math.h>

#include "plan/operand/epilogue.h"

int clg_slice_group_k(const clg_variant *variant, const clg_weights *w)
{
    if (!w || w->layout.blocks_down == 1) return variant->tile_k;
    return (int)clg_min(w->layout.block_k & -w->layout.block_k, variant->tile_k);
}

static bool adds_offsets(const clg_weights *w) { return w->format.has_offsets || w->format.offset != 0; }

/* The values of x's dtype that a scale takes, or 0 where weights must be dequantized in float32. Beside
 * scales of a byte, the digits of a tensor scale wait for the epilogue. */
static int scale_parts(const clg_weights *w, clg_dtype dtype)
{
    const clg_format *format = &w->format;
    /* Levels that do not span 1 would take the scales out of the range that the weights are brought into. */
    if (w->code_bits > 8 || !clg_holds_levels(format, dtype) || clg_least_level(format) > 1 ||
        clg_largest_level(format) < 1)
        return 0;
    const clg_dtype stored = clg_scale_dtype(format);
    const bool fits = clg_traits_of(stored)->digits <= clg_traits_of(dtype)->digits;
    return fits && (format->scale == 1 || (format->scale > 0 && clg_item_bytes(stored) == 1)) &&
                   format->offset == 0
               ? 1
               : 2;
}

/* These two count a lane's instructions for a fragment. */
static int scaling_on_accumulators(const clg_variant *variant, const clg_weights *w)
{
    return (1 + adds_offsets(w)) * 8 * variant->tile_m / clg_slice_group_k(variant, w);
}

static int scaling_on_weights(const clg_weights *w, clg_dtype dtype)
{
    const int parts = scale_parts(w, dtype);
    return parts == 0 ? 28 : parts == 1 ? 4 : 8 + 4 * adds_offsets(w);
}

/* Accumulators of bfloat16 may overflow before they are scaled, and an offset may cancel an infinity. */
static bool may_need_mending(const clg_product *product)
{
    return !product->group_layout &&
           (!clg_has_short_range(product->a_dtype) || adds_offsets(product->b.quantized));
}

/* wgmma would have to be awaited after each scale group, and only a tile with slices mends an overflow. */
bool clg_scales_accumulators(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    if (!w) return product->promotes_accumulators;
    if (product->group_layout) return !clg_scales_codes(product);
    if (w->code_bits > 8 || !clg_holds_levels(&w->format, product->a_dtype) ||
        variant->tile_m > TALLEST_SUBTILE || (variant->k_slices == 1 && may_need_mending(product)))
        return false;
    /* With few rows, a tie goes to the way that rounds less. */
    const int saving = scaling_on_weights(w, product->a_dtype) - scaling_on_accumulators(variant, w);
    return (!clg_uses_wgmma(variant) && saving + (variant->tile_m <= 16) > 0) ||
           !clg_can_dequantize(w, product->a_dtype);
}

bool clg_rounds_fragments(const clg_variant *variant, const clg_product *product)
{
    return product->b.quantized && !product->group_layout && !clg_scales_accumulators(variant, product);
}

/* See packed_fragments.cl. No scale may overflow, and a column's least weight must stay a normal number. */
static bool codes_are_subnormal(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    const clg_format *format = &w->format;
    const double spread = w->statistics.scale_spread, largest = w->statistics.largest_scale;
    if (!clg_uses_wgmma(variant) || !clg_rounds_fragments(variant, product) ||
        !clg_is_integer_8(format->dtype) || format->codebook || format->has_zero_points ||
        format->scale != 1 || format->offset != 0 || w->bits != w->low_bits + w->high_bits)
        return false;
    if (product->a.dtype == CLG_FLOAT16)
        return scale_parts(w, CLG_FLOAT16) == 1 && !format->has_offsets &&
               2 * w->layout.zero_code == 1 << w->bits && spread > 0 && ldexp(spread, w->bits) <= 0x1p15;
    return (w->super.dtype ? w->super.dtype : format->scale_dtype) == CLG_FLOAT16 &&
           w->layout.zero_code == 0 && largest > 0 && ldexp(largest, w->bits) <= 0x1p10;
}

/* Whether level_pairs.cl decodes integers of a byte. */
static bool decodes_bytes(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    return !product->group_layout && clg_is_integer(w->format.dtype) && !w->format.codebook &&
           w->low_bits == 8 && !w->high_bits && !codes_are_subnormal(variant, product) &&
           (!clg_rounds_fragments(variant, product) || scale_parts(w, product->a.dtype));
}

/* The scales grow instead, and must not overflow. */
static bool shrinks_levels(const clg_variant *variant, const clg_product *product)
{
    const double largest = product->b.quantized->statistics.largest_scale;
    return product->a.dtype == CLG_BFLOAT16 && decodes_bytes(variant, product) && largest > 0 &&
           largest <= 0x1p100;
}

/* Counted in the assembly, and rounded. */
double clg_decoding_instructions(const clg_variant *variant, const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    if (!w) return 0;
    const bool on_accumulators = clg_scales_accumulators(variant, product);
    const double group_k = clg_slice_group_k(variant, w), planes = w->high_bits ? 8 : 0;
    if (product->group_layout) return 14 + planes + on_accumulators * 48 * variant->tile_m / group_k;
    const int levels = clg_looks_up_pairs(w)                                                      ? 14
                       : codes_are_subnormal(variant, product) || decodes_bytes(variant, product) ? 8
                       : w->low_bits + w->high_bits < clg_traits_of(product->a_dtype)->digits     ? 12
                                                                                                  : 16;
    const int scales = 3 + 3 * w->format.has_offsets + (w->super.dtype ? 2 : 0);
    return levels + planes + scales * 16 / group_k +
           (on_accumulators ? scaling_on_accumulators(variant, w) : scaling_on_weights(w, product->a_dtype));
}

static void define_packed_weights(clg_plan *plan, clg_dispatch *dispatch, const clg_variant *variant,
                                  const clg_product *product)
{
    enum { COLUMNS_OF_A_LANE = 4 };
    const clg_weights *w = product->b.quantized;
    const clg_dtype x = product->a.dtype;
    const bool rounds = clg_rounds_fragments(variant, product),
               is_subnormal = codes_are_subnormal(variant, product);
    const int parts = rounds ? scale_parts(w, x) : 0;
    matmul_params *params = &dispatch->launch.params.matmul;
    params->weights = clg_define_weights(plan, dispatch, w, COLUMNS_OF_A_LANE);
    if (parts == 1) params->weights.tensor_scale = scalbnf(1, ilogbf(w->format.scale));
    if (parts == 1 || is_subnormal) {
        const double alpha = !is_subnormal      ? w->format.scale / params->weights.tensor_scale
                             : x == CLG_FLOAT16 ? 0x1p13
                                                : 0x1p8;
        params->epilogue.alpha_bits = clg_real_bits(alpha, CLG_FLOAT32);
    }
    clg_define_int(dispatch, "A_DIGITS", clg_traits_of(x)->digits);
    clg_define_int(dispatch, "BLOCK_SCALE_GROUPS",
                   w->layout.blocks_down == 1 ? 0 : w->layout.block_k / clg_slice_group_k(variant, w));
    clg_define_int(dispatch, "NORMALIZES", rounds && clg_has_short_range(x));
    clg_define_int(dispatch, "SUPER_SCALES_ARE_HALVES", w->super.dtype == CLG_FLOAT16);
    clg_define_int(dispatch, "SCALES_ARE_MINIFLOATS", w->format.scale_dtype == CLG_FLOAT8_E4M3FN);
    clg_define_int(dispatch, "SCALE_PARTS", parts);
    clg_define_int(dispatch, "CODES_ARE_SUBNORMAL", is_subnormal);
    clg_define_int(dispatch, "SHRINKS_LEVELS", shrinks_levels(variant, product));
}

void clg_define_fragments(clg_plan *plan, clg_dispatch *dispatch, const clg_variant *variant,
                          const clg_product *product)
{
    const clg_weights *w = product->b.quantized;
    const bool scales = clg_scales_accumulators(variant, product);
    if (w) define_packed_weights(plan, dispatch, variant, product);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    clg_define_int(dispatch, "SCALE_GROUP_K", clg_slice_group_k(variant, w));
    clg_define_int(dispatch, "SCALES_ACCUMULATORS", scales);
    clg_define_int(dispatch, "SCALES_CODES", product->group_layout && !scales);
    clg_define_int(dispatch, "MENDS_OVERFLOW", w && scales && may_need_mending(product));
    /* With W4A8, two subtiles are in registers at once. */
    const int subtile =
        clg_uses_wgmma(variant) && product->group_layout ? TALLEST_SUBTILE / 2 : TALLEST_SUBTILE;
    clg_define_int(dispatch, "WGMMA_N", scales ? clg_min(variant->tile_m, subtile) : variant->tile_m);
}
