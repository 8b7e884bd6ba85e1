/* A layer as a chain: make x ready, multiply, and bring the result to its dtype. */
#include "plan/op/linear.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "plan/operand/values.h"
#include "plan/prologue/convert.h"

static clg_status check_block_scaled(const clg_format *format, clg_error *err)
{
    if ((format->chooser != CLG_MICROSCALING && format->chooser != CLG_NVFP4) || !format->scale_dtype ||
        (format->block != 16 && format->block != 32) || format->has_zero_points)
        return clg_fail(err, CLG_INVALID,
                        "quantize_x has blocks, so it must be NVFP4 or an MX format, in blocks of 16 or 32");
    return clg_in_context(err, clg_check_chooser(format, err), "quantize_x");
}

clg_status clg_use_layer_x(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                           clg_quantized *x, clg_error *err)
{
    const clg_tensor_info *info = &desc->x;
    const clg_format *format = &desc->x_format;
    const char *dtype = clg_dtype_name(info->dtype);
    if ((unsigned)desc->x_kind > CLG_QUANTIZE_X_BY_ROWS)
        return clg_fail(err, CLG_INVALID, "x_kind %d is unknown", (int)desc->x_kind);
    if (desc->x_kind == CLG_X_IS_QUANTIZED) {
        CLG_TRY(clg_use_quantized(plan, info, format, "x", x, err));
        if (info->dtype == format->dtype) return CLG_OK;
        return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but its format has %s", dtype,
                        clg_dtype_name(format->dtype));
    }
    *x = (clg_quantized){.values = clg_tensor_in(CLG_SLOT_A, info)};
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, info, "x", err));
    if (!clg_is_float(info->dtype) || info->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE,
                        "x is %s%s, but must be floats or a QuantizedArray; QuantizedArray(x, params) gives "
                        "integers their scale",
                        info->layout.kind == CLG_PLAIN ? "" : "packed ", dtype);
    if (info->dtype == CLG_FLOAT64 && !facts->info.has_float64)
        return clg_fail(err, CLG_INVALID_TYPE, "%s has no float64; convert x to float32", facts->info.name);
    if (desc->x_kind == CLG_X_IS_FLOAT) return CLG_OK;
    CLG_TRY(clg_check_format(format, "quantize_x", err));
    if (desc->x_kind == CLG_QUANTIZE_X_BY_ROWS && format->granularity == CLG_PER_BLOCK)
        return check_block_scaled(format, err);
    if (!clg_is_one_scale(format))
        return clg_fail(err, CLG_INVALID, "quantize_x must have one scale for the whole tensor");
    if (desc->x_kind == CLG_QUANTIZE_X_BY_ROWS &&
        (clg_dtype_kind(format->dtype) == CLG_KIND_UNSIGNED || format->zero_point || format->offset != 0))
        return clg_fail(err, CLG_INVALID,
                        "scales that are made from x need a signed dtype, without a zero point or an offset");
    return CLG_OK;
}

static clg_status check_x_shape(const clg_linear_desc *desc, clg_error *err)
{
    const clg_tensor_info *x = &desc->x;
    if (x->rank == 0)
        return clg_fail(err, CLG_INVALID, "x has no dimensions, but must have shape (..., %" PRId64 ")",
                        clg_inputs_of(desc->w));
    const int64_t columns = x->shape[x->rank - 1];
    if (columns == clg_inputs_of(desc->w)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "x has %" PRId64 " columns but w has %" PRId64 " rows%s", columns,
                    clg_inputs_of(desc->w),
                    columns != clg_outputs_of(desc->w) ? ""
                    : clg_is_stack(desc->w)            ? " (did you mean w.mT?)"
                                                       : " (did you mean w.T?)");
}

static clg_status check_bias(const clg_linear_desc *desc, clg_linear_route route, clg_error *err)
{
    const clg_values *values = &desc->bias_values;
    clg_tensor_info bias = desc->bias;
    if (bias.dtype && values->data)
        return clg_fail(err, CLG_INVALID, "the bias is given both as a tensor and as values");
    if (values->data) {
        CLG_TRY(clg_check_value_array(values, "bias", err));
        bias = clg_tensor_dense(values->dtype == CLG_INT32 ? CLG_INT32 : CLG_FLOAT32, values->rank,
                                values->shape);
    }
    if (!bias.dtype) return CLG_OK;
    CLG_TRY(clg_tensor_check(&bias, "bias", err));
    if (!clg_is_float(bias.dtype) && (route != CLG_IS_INTEGER_ONLY || bias.dtype != CLG_INT32))
        return clg_fail(err, CLG_INVALID_TYPE,
                        "bias is %s, but must be the float bias; only an integer-only layer also takes one "
                        "that is int32 already",
                        clg_dtype_name(bias.dtype));
    if ((bias.rank == 1 ||
         (bias.rank == 2 && (bias.shape[0] == 1 || bias.shape[0] == clg_experts_of(desc->w)))) &&
        bias.shape[bias.rank - 1] == clg_outputs_of(desc->w))
        return CLG_OK;
    if (clg_is_stack(desc->w))
        return clg_fail(err, CLG_INVALID,
                        "bias has shape %s, but must be (E, N), which is (%" PRId64 ", %" PRId64 ")",
                        CLG_SHAPE(&bias), clg_experts_of(desc->w), clg_outputs_of(desc->w));
    return clg_fail(err, CLG_INVALID,
                    "bias has shape %s, but must have one value per column of w, (%" PRId64 ",)",
                    CLG_SHAPE(&bias), clg_outputs_of(desc->w));
}

clg_status clg_check_layer_options(const clg_linear_desc *desc, clg_linear_route route, clg_error *err)
{
    const clg_format *output = &desc->output.format;
    CLG_TRY(check_bias(desc, route, err));
    CLG_TRY(clg_activation_check(&desc->activation, err));
    if (!output->dtype) return CLG_OK;
    CLG_TRY(clg_check_format(output, "output", err));
    return clg_is_one_scale(output)
               ? CLG_OK
               : clg_fail(err, CLG_INVALID, "output must have one scale for the whole tensor");
}

/* A layer's x and its result have an element for each code. */
static void plan_conversion(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *reals,
                            const clg_quantized *quantized, bool encodes)
{
    const clg_dtype dtype = quantized->format.dtype;
    clg_plan_conversion(
        plan, facts, &(clg_conversion){*reals, *quantized, 8 * (int)clg_item_bytes(dtype), dtype, encodes});
}

clg_quantized clg_decode(clg_plan *plan, const clg_device_facts *facts, clg_quantized x)
{
    if (!clg_is_row_major(&x.values.info)) {
        const clg_tensor strided = x.values;
        x.values = clg_reserve_tensor(plan, strided.info.dtype, &strided.info);
        clg_plan_tensor_copy(plan, facts, &strided, &x.values, NULL);
    }
    const clg_tensor reals = clg_reserve_tensor(plan, CLG_FLOAT32, &x.values.info);
    plan_conversion(plan, facts, &reals, &x, false);
    return (clg_quantized){.values = reals};
}

/* A block-scaled format has its own. Others follow the weights' blocks, unless the scales of those are
 * integers times one for the whole column. */
static int64_t dynamic_scale_group(const clg_linear_desc *desc)
{
    const clg_format w = clg_expert_format(desc->w);
    const int64_t k = clg_inputs_of(desc->w);
    if (desc->x_format.granularity == CLG_PER_BLOCK) return desc->x_format.block;
    if (w.granularity != CLG_PER_BLOCK || w.super_block == CLG_WHOLE_AXIS) return k;
    const int64_t block = clg_block_along_k(&w, k);
    return block > 1 ? block : k;
}

/* Gives the product's a. Where activations are made from x, that waits for the choice of an engine, and this
 * only describes them: as floats on the float route, unless the choice finds a W4A8 engine. */
static clg_quantized prepare_x(const clg_device_facts *facts, const clg_linear_desc *desc,
                               clg_linear_route route, clg_quantized x, clg_activations *acts,
                               clg_product *product)
{
    acts->x = x.values;
    if (desc->x_kind >= CLG_QUANTIZE_X) {
        if (desc->x_kind == CLG_QUANTIZE_X_BY_ROWS) acts->block = dynamic_scale_group(desc);
        acts->format = &desc->x_format;
    }
    if (!acts->format && !clg_has_transform(&acts->transform)) return x;
    product->activations = acts;
    const clg_dtype dtype =
        route == CLG_MULTIPLIES_FLOATS ? clg_float_activations_dtype(facts, acts) : desc->x_format.dtype;
    return (clg_quantized){.values.info = clg_tensor_dense(dtype, x.values.info.rank, x.values.info.shape),
                           .format = desc->x_format};
}

void *clg_reserve_bias(clg_plan *plan, clg_product *product, clg_dtype dtype)
{
    product->c = (clg_matrix){
        .dtype = dtype, .size_mn = product->m, .k_stride = 1, .elements.data.slot = CLG_SLOT_CONSTANTS};
    if (!clg_has_work(plan)) return NULL;
    const int64_t rows =
        product->routing && product->routing->params.c_stride ? product->routing->params.experts : 1;
    return clg_reserve_constants(plan, clg_mul(rows * product->n, clg_item_bytes(dtype)),
                                 &product->c.elements.data.offset_bytes);
}

static clg_status set_float_bias(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                 const clg_linear_desc *desc, clg_error *err)
{
    if (desc->bias.dtype) {
        const clg_tensor_info *given = &desc->bias;
        const clg_tensor_info row = {
            given->dtype, 1, {product->n}, {given->strides_bytes[given->rank - 1]}, given->layout};
        CLG_TRY(clg_use_c(plan, facts, product, &row, "bias", err));
        CLG_TRY(clg_use_tensor(plan, CLG_SLOT_C, given, "bias", err));
        if (product->routing && given->rank == 2 && given->shape[0] > 1)
            product->routing->params.c_stride = given->strides_bytes[0] / clg_item_bytes(given->dtype);
        return CLG_OK;
    }
    const clg_values *values = &desc->bias_values;
    if (!values->data) return CLG_OK;
    const int64_t rows = product->routing && values->rank == 2 ? values->shape[0] : 1;
    if (rows > 1) product->routing->params.c_stride = product->n;
    const clg_dtype dtype = clg_real_dtype(product);
    char *stored = clg_reserve_bias(plan, product, dtype);
    for (int64_t column = 0; stored && column < rows * product->n; column++) {
        /* The bits of a float32 are in the low bytes, and every supported host is little-endian. */
        const clg_long bits = clg_real_bits(clg_value_at(values, column), dtype);
        memcpy(stored + column * clg_item_bytes(dtype), &bits, clg_dtype_bytes(dtype));
    }
    return CLG_OK;
}

/* Every scale and zero point that varies is read from the run's memory. */
static clg_status dequantize_accumulators(clg_product *product, const clg_quantized *x, const clg_weights *w,
                                          const clg_activation *activation, clg_error *err)
{
    clg_epilogue *epilogue = &product->epilogue;
    clg_scale_columns(product, product->b.elements.data, w->layout.column_scales_at);
    epilogue->params.row_scale = x->format.scale;
    epilogue->scales_rows = epilogue->c_is_real = true;
    if (clg_is_float(product->a_dtype)) {
        product->precision = CLG_FAST;
        product->promotes_accumulators = true;
        return clg_set_float_epilogue(product, 1, 1, activation, err);
    }
    epilogue->stage = STAGE_DEQUANTIZE;
    epilogue->params.a_zero_point = x->format.zero_point;
    epilogue->params.b_zero_point = w->format.zero_point;
    epilogue->params.b_zero_points_at = w->column_zeros_at;
    epilogue->a_zero_dtype = x->format.dtype;
    if (x->format.has_zero_points || x->format.zero_point) epilogue->a_zero_term = TERM_UNIFORM;
    epilogue->b_zero_term = w->format.has_zero_points ? TERM_PER_COLUMN
                            : w->format.zero_point    ? TERM_UNIFORM
                                                      : TERM_ABSENT;
    return clg_set_activation(product, activation, err);
}

clg_status clg_describe_layer(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                              clg_linear_route route, const clg_quantized *x, const clg_weights *w,
                              clg_product *product, clg_error *err)
{
    const bool is_float = route == CLG_MULTIPLIES_FLOATS;
    const clg_tensor b = {is_float ? clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){w->k, w->n}) : w->prepared,
                          {CLG_SLOT_B, 0}};
    product->a_dtype = product->b_dtype = w->format.dtype;
    CLG_TRY(clg_product_set_operands(product, &x->values, &b, err));
    product->a.scales = x->scales;
    product->epilogue.scales_rows = x->scales.slot != CLG_SLOT_NONE;
    product->a.zero_points = x->zero_points;
    if (is_float)
        clg_multiply_by_weights(product, facts, w);
    else
        product->a_dtype = x->values.info.dtype;
    if (route == CLG_IS_INTEGER_ONLY) return clg_set_integer_only(plan, product, desc, err);
    CLG_TRY(set_float_bias(plan, facts, product, desc, err));
    return is_float ? clg_set_float_epilogue(product, 1, 1, &desc->activation, err)
                    : dequantize_accumulators(product, x, w, &desc->activation, err);
}

static clg_dtype float_result(const clg_linear_desc *desc)
{
    return clg_traits_of(desc->x.dtype)->is_result ? desc->x.dtype : CLG_FLOAT32;
}

clg_dtype clg_layer_dtype(const clg_linear_desc *desc)
{
    return desc->output.format.dtype ? desc->output.format.dtype : float_result(desc);
}

clg_tensor clg_place_layer_result(clg_plan *plan, const clg_linear_desc *desc, clg_linear_route route,
                                  const clg_product *product)
{
    const clg_tensor dst = clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst);
    const clg_dtype floats = float_result(desc), real = clg_real_dtype(product),
                    written = clg_traits_of(floats)->accumulator == real ? floats : real;
    const bool is_direct = route == CLG_IS_INTEGER_ONLY ||
                           (written == dst.info.dtype && (!product->routing || clg_is_row_major(&dst.info)));
    return is_direct ? dst : clg_reserve_tensor(plan, written, &dst.info);
}

clg_status clg_finish_layer(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                            const clg_tensor *written_to, clg_error *err)
{
    const clg_format *output = &desc->output.format;
    const clg_tensor dst = clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst);
    if (written_to->data.slot == CLG_SLOT_DST || !clg_has_work(plan)) return CLG_OK;
    if (!output->dtype) return clg_plan_tensor_copy(plan, facts, written_to, &dst, err);
    CLG_TRY(clg_check_row_major(&dst.info, "out", err));
    plan_conversion(plan, facts, written_to, &(clg_quantized){.values = dst, .format = *output}, true);
    return CLG_OK;
}

static clg_status plan_linear(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    const clg_linear_desc *desc = description;
    const clg_linear_route route = clg_linear_route_of(desc);
    clg_quantized x;
    clg_weights w;
    CLG_TRY(clg_use_layer_x(plan, facts, desc, &x, err));
    CLG_TRY(check_x_shape(desc, err));
    CLG_TRY(clg_lay_out_weights(facts, desc->w, clg_packing_for(desc, false), &w, err));
    CLG_TRY(clg_check_layer_options(desc, route, err));
    clg_use_weights(plan, &w);
    plan->extents[CLG_SLOT_B].bytes = clg_mul(w.bytes, clg_experts_of(desc->w));

    clg_tensor_info result = desc->x;
    if (desc->experts.dtype) CLG_TRY(clg_use_experts(plan, desc, &result, err));
    result.shape[result.rank - 1] = w.n;
    result = clg_tensor_dense(clg_layer_dtype(desc), result.rank, result.shape);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &result, &desc->dst, err));

    clg_product product = {0};
    clg_routing routing;
    clg_activations acts = {.w = &w, .transform = desc->w->info.transform};
    const bool reads_x = clg_has_work(plan) && w.k > 0;
    if (reads_x) {
        CLG_TRY(clg_check_dimension(clg_matrix_shape_of(&desc->x, false).size_mn, "M", err));
        if (desc->x_kind == CLG_X_IS_QUANTIZED && route == CLG_MULTIPLIES_FLOATS)
            x = clg_decode(plan, facts, x);
    } else if (desc->x_kind != CLG_X_IS_FLOAT) {
        /* No term is read, so only its dtype matters. */
        x.format = desc->x_format;
        x.values.info = clg_tensor_dense(route == CLG_MULTIPLIES_FLOATS ? CLG_FLOAT32 : x.format.dtype,
                                         desc->x.rank, desc->x.shape);
        x.scales = (clg_ref){0};
    }
    if (desc->experts.dtype && clg_has_work(plan))
        x.values = clg_route_rows(plan, facts, desc, &w, x.values, product.routing = &routing);
    if (reads_x) x = prepare_x(facts, desc, route, x, &acts, &product);
    CLG_TRY(clg_describe_layer(plan, facts, desc, route, &x, &w, &product, err));

    const clg_tensor written_to = clg_place_layer_result(plan, desc, route, &product);
    if (product.routing)
        clg_route_product(&product, facts, &written_to);
    else
        clg_product_set_dst(&product, &written_to);
    CLG_TRY(clg_plan_product(plan, facts, &product, &desc->kernel, err));
    return clg_finish_layer(plan, facts, desc, &written_to, err);
}

const clg_planner clg_linear_planner = {"linear", plan_linear};
