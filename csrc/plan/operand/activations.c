#include "plan/operand/activations.h"

int64_t clg_token_count(const clg_activations *acts)
{
    const clg_batches batches = clg_batches_of(&acts->x.info);
    return clg_mul(clg_matrix_shape_of(&acts->x.info, false).size_mn, clg_batch_count(&batches));
}

int64_t clg_scale_group_k(const clg_activations *acts)
{
    return acts->block ? clg_min(acts->block, acts->w->k) : acts->w->k;
}

int64_t clg_scale_group_count(const clg_activations *acts)
{
    return clg_ceil_div(acts->w->k, clg_scale_group_k(acts));
}

bool clg_is_symmetric(const clg_activations *acts)
{
    return acts->block && !clg_is_block_scaled(acts) && clg_byte_arithmetic(acts->format) &&
           clg_number_type_of(acts->format).rounding == ROUNDS_TO_EVEN;
}

bool clg_suits_w4a8(const clg_activations *acts)
{
    if (!clg_is_block_scaled(acts)) return clg_is_symmetric(acts);
    return acts->format->chooser == CLG_MICROSCALING && clg_byte_arithmetic(acts->format) &&
           clg_q8_block_k(acts->w) <= acts->block;
}

bool clg_scales_codes(const clg_product *product)
{
    return product->group_layout == ACTIVATIONS_AS_TILES &&
           product->b.quantized->super.scaled_levels_are_bytes && product->a.dtype == CLG_INT8 &&
           !clg_is_block_scaled(product->activations) && clg_scale_group_count(product->activations) == 1 &&
           product->k <= INT32_MAX / (128 * 128);
}

bool clg_is_plain_matrix(const clg_activations *acts)
{
    return !clg_has_transform(&acts->transform) &&
           (acts->x.info.rank <= 2 || clg_is_row_major(&acts->x.info));
}

/* Floats keep their dtype if a product can be rounded to it. Those that quantized values stand for have more
 * digits than x, so they are rounded to its dtype only where that puts them on tensor cores. */
clg_dtype clg_float_activations_dtype(const clg_device_facts *facts, const clg_activations *acts)
{
    const clg_dtype x = acts->x.info.dtype;
    if (!acts->format) return clg_traits_of(x)->is_result ? x : CLG_FLOAT32;
    const bool keeps_dtype = clg_has_tensor_cores_for(facts, x) && acts->block &&
                             (clg_is_block_scaled(acts) || clg_scale_group_count(acts) <= ROW_BLOCKS);
    return keeps_dtype ? x : CLG_FLOAT32;
}

int clg_q8_block_k(const clg_weights *w)
{
    return (int)clg_min(w->layout.block_k & -w->layout.block_k, CLG_MAX_Q8_BLOCK_K);
}

int64_t clg_q8_row_bytes(int64_t k, int q8_block_k)
{
    return clg_ceil_div(k, q8_block_k) * (q8_block_k + 2 * (int64_t)sizeof(float));
}

int64_t clg_activation_tile_bytes(int tile_m, int scale_groups)
{
    return (int64_t)tile_m * CLG_ACTIVATION_TILE_K +
           clg_round_up(scale_groups * tile_m * (int64_t)sizeof(float), 128);
}
