/* Which product a layer is. A scale can be taken out of a sum only if it is the same for every term.
 */
#include <math.h>

#include "plan/op/linear.h"

bool clg_clamp_of(const clg_activation *activation, double bounds[2])
{
    const clg_activation_kind kind = activation->kind;
    bounds[0] = kind == CLG_CLIP ? activation->parameters[0] : kind == CLG_IDENTITY ? -INFINITY : 0;
    bounds[1] = kind == CLG_CLIP ? activation->parameters[1] : kind == CLG_RELU6 ? 6 : INFINITY;
    return kind == CLG_IDENTITY || kind == CLG_RELU || kind == CLG_RELU6 || kind == CLG_CLIP;
}

/* As the epilogue reads them: one scale, or a float32 for each row. */
static bool has_row_scales(const clg_linear_desc *desc)
{
    const clg_format *format = &desc->x_format;
    const int rank = desc->x.rank, axis = format->axis + (format->axis < 0 ? rank : 0);
    if (desc->x_kind != CLG_X_IS_QUANTIZED) return format->granularity != CLG_PER_BLOCK;
    if (clg_has_transform(&desc->w->info.transform)) return false;
    if (clg_is_one_scale(format)) return true;
    if (format->scale_dtype != CLG_FLOAT32 || format->scale != 1) return false;
    if (format->granularity == CLG_PER_INDEX) return rank == 2 && axis == 0;
    return format->granularity == CLG_PER_BLOCK && axis == rank - 1 &&
           format->block >= clg_inputs_of(desc->w);
}

/* How far a value can be from its zero point. */
static int64_t reach_of(const clg_format *format)
{
    const int64_t low = clg_dtype_min(format->dtype), high = clg_dtype_max(format->dtype);
    return format->has_zero_points ? high - low
                                   : clg_max(format->zero_point - low, high - format->zero_point);
}

static bool is_integer_only(const clg_linear_desc *desc)
{
    const clg_format *format = &desc->output.format;
    double bounds[2];
    return desc->x_kind == CLG_X_IS_QUANTIZED && clg_is_one_scale(&desc->x_format) &&
           desc->x_format.scale > 0 && clg_is_integer(format->dtype) && !format->codebook &&
           format->offset == 0 && format->scale > 0 && desc->w->columns.scales.data &&
           clg_clamp_of(&desc->activation, bounds);
}

clg_linear_route clg_linear_route_of(const clg_linear_desc *desc)
{
    const clg_format w_format = clg_operand_format(&desc->w->info.format), *x = &desc->x_format,
                     *w = &w_format;
    const int64_t k = clg_inputs_of(desc->w);
    const unsigned arithmetic =
        desc->x_kind == CLG_X_IS_FLOAT ? 0 : clg_byte_arithmetic(x) & clg_byte_arithmetic(w);
    if (!arithmetic || clg_is_stack(desc->w) || !has_row_scales(desc) || clg_block_along_k(w, k) < k)
        return CLG_MULTIPLIES_FLOATS;
    if (arithmetic == CLG_FP8_CORE) return k ? CLG_MULTIPLIES_BYTES : CLG_MULTIPLIES_FLOATS;
    if (is_integer_only(desc)) return CLG_IS_INTEGER_ONLY;
    const bool can_overflow = clg_mul(k, clg_mul(reach_of(x), reach_of(w))) > INT32_MAX;
    return k == 0 || can_overflow ? CLG_MULTIPLIES_FLOATS : CLG_MULTIPLIES_BYTES;
}
