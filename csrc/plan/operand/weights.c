/* The layout of packed weights, and their place in a product. */
#include "plan/operand/weights.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "plan/operand/epilogue.h"

/* K is padded to a line of a tensor-core tile, which every kernel's step divides. */
enum { K_PADDING = 64, MOST_PACK_FACTOR = 8 };

/* A code is stored as two planes whose widths are powers of two, and three would save too little. */
static void choose_planes(clg_weights *w)
{
    w->bits = clg_format_bits(&w->format);
    w->code_bits = 1 << clg_ceil_log2(clg_max(w->bits, 4));
    w->pack_factor = 32 / w->code_bits;
    w->low_bits = (1 << clg_ceil_log2(w->bits + 1)) / 2;
    w->high_bits = w->bits > w->low_bits ? 1 << clg_ceil_log2(w->bits - w->low_bits) : 0;
    if (w->high_bits == w->low_bits) w->low_bits *= 2, w->high_bits = 0;
}

static int64_t column_array_bytes(const clg_weights *w)
{
    return clg_round_up((w->padded_n + COLUMN_PADDING) * (int64_t)sizeof(float), CLG_SPAN_ALIGNMENT);
}

/* Places what follows the planes. */
static void place_scales(clg_weights *w)
{
    weights_layout *layout = &w->layout;
    const int64_t group_bytes = clg_mul(layout->blocks_down * layout->padded_blocks_across, w->block_bytes),
                  super_bytes = clg_mul(layout->super_blocks_down * w->super.padded_blocks_across,
                                        w->super.block_bytes);
    layout->super_scales_at = clg_round_up(clg_add(layout->group_scales_at, group_bytes), CLG_SPAN_ALIGNMENT);
    layout->column_scales_at =
        clg_round_up(clg_add(layout->super_scales_at, super_bytes), CLG_SPAN_ALIGNMENT);
    w->bytes = w->k && w->n ? clg_add(layout->column_scales_at, column_array_bytes(w)) : 0;
}

clg_status clg_lay_out_blocks(int64_t k, int64_t n, const clg_format *format, int64_t block_k,
                              int64_t block_n, clg_weights *w, clg_error *err)
{
    if (k < 0 || n < 0)
        return clg_fail(err, CLG_INVALID, "the weights are (%" PRId64 ", %" PRId64 "), with a negative size",
                        k, n);
    CLG_TRY(clg_check_dimension(clg_max(k, n), "a side of the weights", err));
    *w = (clg_weights){.k = k,
                       .n = n,
                       .format = *format,
                       .super = {.groups_down = 1, .groups_across = 1},
                       .given_block_n = clg_clamp(n, 1, block_n),
                       .padded_n = clg_round_up(n, WEIGHT_PANEL)};
    choose_planes(w);
    const int64_t padded_k = clg_round_up(k, K_PADDING);
    if (block_k >= k) block_k = clg_max(padded_k, K_PADDING);
    w->words_share_blocks = block_k % MOST_PACK_FACTOR == 0;
    block_n = w->words_share_blocks ? 1 : w->given_block_n;

    const bool is_signed = clg_dtype_kind(format->dtype) == CLG_KIND_SIGNED;
    weights_layout *layout = &w->layout;
    *layout =
        (weights_layout){.words_down = padded_k / w->pack_factor,
                         .blocks_down = clg_ceil_div(k, block_k),
                         .padded_blocks_across = clg_round_up(clg_ceil_div(n, block_n), WEIGHT_PANEL),
                         .high_plane_at = clg_mul(padded_k / 8 * w->padded_n, w->low_bits),
                         .group_scales_at = clg_mul(padded_k / 8 * w->padded_n, w->low_bits + w->high_bits),
                         .block_k = (int)block_k,
                         .block_n = (int)block_n,
                         .tensor_scale = format->scale,
                         .offset = format->offset,
                         .zero_code = format->zero_point + (is_signed << (w->low_bits + w->high_bits)) / 2};
    w->block_bytes = clg_item_bytes(clg_scale_dtype(format)) * (1 + format->has_offsets) +
                     format->has_zero_points * clg_ceil_div(w->code_bits, 8);
    place_scales(w);
    return CLG_OK;
}

static bool runs_along(const clg_format *format, int axis)
{
    return format->granularity != CLG_PER_TENSOR && (format->axis == axis || format->axis == axis - 2);
}

static int64_t block_along(const clg_format *format, int axis, int64_t length)
{
    const bool has_blocks = format->granularity == CLG_PER_BLOCK;
    if (runs_along(format, axis)) return has_blocks ? format->block : 1;
    return has_blocks ? 1 : clg_max(length, 1);
}

int64_t clg_block_along_k(const clg_format *format, int64_t k) { return block_along(format, 0, k); }

unsigned clg_byte_arithmetic(const clg_format *format)
{
    if (format->codebook || format->has_offsets || format->offset != 0) return 0;
    return clg_allowed_arithmetic(format->dtype, CLG_FAST) & (CLG_INTEGER_8 | CLG_FP8_CORE);
}

static void add_super_scales(clg_weights *w, const clg_format *format)
{
    /* No place among the groups reaches this, which a kernel's compiler can see. */
    const int64_t all_groups = (int64_t)1 << 32,
                  groups = clg_min(clg_ceil_div(format->super_block, format->block), all_groups);
    const bool is_along_k = runs_along(format, 0), is_signed = format->sub_scales.min < 0,
               shares_bytes = format->has_offsets && !is_signed && format->sub_scales.bits <= 4;
    clg_super_scales *super = &w->super;
    *super = (clg_super_scales){
        .sub_scale_bits = shares_bytes ? 4 : 8,
        .sub_scale_dtype = is_signed ? CLG_INT8 : CLG_UINT8,
        .dtype = format->scale_dtype,
        .has_exact_products =
            format->scale_dtype == CLG_FLOAT16 && clg_is_integer(format->dtype) && !format->codebook &&
            clg_traits_of(CLG_FLOAT16)->digits + format->sub_scales.bits + w->bits <= FLT_MANT_DIG,
        .scaled_levels_are_bytes = is_along_k && format->super_block >= w->k && !is_signed &&
                                   !format->has_zero_points && !format->zero_point &&
                                   clg_dtype_kind(format->dtype) == CLG_KIND_SIGNED &&
                                   (int64_t)format->sub_scales.max << (w->low_bits + w->high_bits) <= 256,
        .groups_down = is_along_k ? groups : 1,
        .groups_across = is_along_k || w->words_share_blocks ? 1 : groups,
        .given_block_n = is_along_k ? 1 : clg_clamp(w->n, 1, format->super_block),
        .block_bytes = clg_item_bytes(format->scale_dtype) * (1 + format->has_offsets)};
    super->padded_blocks_across =
        clg_round_up(clg_ceil_div(w->layout.padded_blocks_across, super->groups_across), WEIGHT_PANEL);
    w->layout.super_blocks_down = clg_ceil_div(w->layout.blocks_down, super->groups_down);
    w->block_bytes = 1 + (format->has_offsets && !shares_bytes);
    place_scales(w);
}

clg_status clg_lay_out_packed(int64_t k, int64_t n, const clg_format *format, clg_weights *w, clg_error *err)
{
    const clg_format whole = clg_operand_format(format);
    CLG_TRY(clg_lay_out_blocks(k, n, &whole, block_along(format, 0, k), block_along(format, 1, n), w, err));
    if (format->super_block) add_super_scales(w, format);
    return CLG_OK;
}

void clg_lay_out_bytes(clg_weights *w, const clg_layout *prepared)
{
    w->prepared = clg_tensor_dense(w->format.dtype, 2, (int64_t[]){w->k, w->n});
    w->prepared.layout = *prepared;
    w->super = (clg_super_scales){0};
    w->layout.column_scales_at =
        clg_round_up((int64_t)clg_tensor_extent_bytes(&w->prepared), CLG_SPAN_ALIGNMENT);
    w->column_zeros_at = w->layout.column_scales_at + column_array_bytes(w);
    w->bytes = w->k && w->n ? w->column_zeros_at + column_array_bytes(w) : 0;
}

void clg_lay_out_for_groups(clg_weights *w)
{
    w->prepared.layout =
        (clg_layout){.kind = CLG_RHS_BLOCKS,
                     .width = (int32_t)clg_max(w->n, 1),
                     .depth = 1,
                     .group = 1,
                     .private_flags = w->prepared.layout.private_flags & CLG_LAYOUT_HAS_SUMS};
}

bool clg_can_dequantize(const clg_weights *w, clg_dtype dtype)
{
    if (!clg_has_short_range(dtype)) return true;
    const clg_traits *traits = clg_traits_of(dtype);
    const double spread = w->layout.blocks_down == 1 && !w->format.has_offsets && w->format.offset == 0
                              ? 1
                              : w->statistics.scale_spread;
    const double span = spread * clg_largest_level(&w->format) / clg_least_level(&w->format);
    /* A column's largest weight may lie as low as a quarter of the dtype's. */
    return spread > 0 && span <= traits->largest / 4 / ldexp(traits->least, traits->digits - 1);
}

bool clg_normalize_columns(clg_product *product)
{
    const bool normalizes = clg_has_short_range(product->b_dtype);
    if (normalizes)
        clg_scale_columns(product, product->b.elements.data, product->b.quantized->layout.column_scales_at);
    return normalizes;
}

void clg_use_weights(clg_plan *plan, const clg_weights *w)
{
    plan->extents[CLG_SLOT_B] = (clg_extent){"w", w->bytes, CLG_SPAN_ALIGNMENT};
}

void clg_multiply_by_weights(clg_product *product, const clg_device_facts *facts, const clg_weights *w)
{
    const clg_traits *x = clg_traits_of(product->a.dtype);
    const bool keeps_dtype =
        x->is_result && (w->words_share_blocks || clg_can_dequantize(w, product->a.dtype));
    const clg_dtype dtype = product->group_layout ? CLG_FLOAT32
                            : keeps_dtype         ? product->a.dtype
                                                  : x->accumulator;
    product->a_dtype = product->b_dtype = product->b.dtype = dtype;
    product->b.quantized = w;
    product->b.mn_stride = 1;
    product->b.k_stride = w->padded_n;
    product->b.layout =
        clg_has_tensor_cores_for(facts, dtype) ? clg_tile_layout(dtype, false) : (clg_layout){0};
}

/* Whether bfloat16, the upper half of a float32, holds all that a codebook lists. */
static bool has_short_levels(const clg_format *format)
{
    uint32_t any_bits = 0, bits;
    for (int i = 0; format->codebook && i < format->codebook_size; i++) {
        memcpy(&bits, &format->codebook[i], sizeof bits);
        any_bits |= bits;
    }
    return (uint16_t)any_bits == 0;
}

weights_layout clg_define_weights(clg_plan *plan, clg_dispatch *dispatch, const clg_weights *w, int lanes)
{
    const clg_format *format = &w->format;
    weights_layout layout = w->layout;
    layout.codebook_at = clg_define_levels(plan, dispatch, format, lanes);
    clg_define_int(dispatch, "CODE_BITS", w->code_bits);
    clg_define_int(dispatch, "LOW_BITS", w->low_bits);
    clg_define_int(dispatch, "HIGH_BITS", w->high_bits);
    clg_define_int(dispatch, "WORDS_SHARE_BLOCKS", w->words_share_blocks);
    clg_define_type(dispatch, "SCALE_T", w->super.dtype ? w->super.dtype : clg_scale_dtype(format));
    clg_define_int(dispatch, "SUB_SCALE_BITS", w->super.sub_scale_bits);
    if (w->super.dtype) clg_define_type(dispatch, "SUB_SCALE_T", w->super.sub_scale_dtype);
    clg_define_int(dispatch, "HAS_SHORT_LEVELS", has_short_levels(format));
    clg_define_int(dispatch, "HAS_EXACT_PRODUCTS", w->super.has_exact_products);
    clg_define_int(dispatch, "SUPER_DOWN", w->super.groups_down);
    clg_define_int(dispatch, "SUPER_ACROSS", w->super.groups_across);
    clg_define_int(dispatch, "HAS_TENSOR_SCALE", format->scale_dtype && format->scale != 1);
    clg_define_int(dispatch, "STORES_ZEROS", format->has_zero_points);
    clg_define_int(dispatch, "STORES_OFFSETS", format->has_offsets);
    clg_define_int(dispatch, "ADDS_OFFSETS", format->has_offsets || format->offset != 0);
    return layout;
}
