/* The convolution with quantized weights: a layer, as linear.c plans it, whose rows are patches. */
#include "plan/op/linear.h"
#include "plan/operand/values.h"

static clg_status check_x_is_read_in_place(const clg_linear_desc *layer, clg_error *err)
{
    if (layer->x_kind > CLG_X_IS_QUANTIZED || clg_has_transform(&layer->w->info.transform))
        return clg_fail(err, CLG_INVALID, "a convolution cannot quantize or transform x");
    if (layer->x_kind == CLG_X_IS_QUANTIZED && !clg_is_one_scale(&layer->x_format))
        return clg_fail(err, CLG_INVALID, "a quantized x must have one scale for the whole tensor");
    return CLG_OK;
}

static clg_status check_gives_sums(const clg_linear_desc *layer, clg_linear_route route, clg_error *err)
{
    if (layer->bias.dtype || layer->bias_values.data || layer->activation.kind || layer->output.format.dtype)
        return clg_fail(err, CLG_INVALID,
                        "output='int32' gives the sums alone, without a bias or an activation");
    if (route == CLG_MULTIPLIES_BYTES && clg_is_integer_8(layer->x.dtype)) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "output='int32' needs x and w of 8-bit integers, one scale for x, and filters that have "
                    "terms but too few to overflow int32");
}

static clg_status fit_layer(const clg_quant_conv2d_desc *desc, clg_convolution *conv, clg_error *err)
{
    const clg_linear_desc *layer = &desc->layer;
    const clg_values *values = &layer->bias_values;
    if (values->data) CLG_TRY(clg_check_value_array(values, "bias", err));
    if (layer->bias.dtype) CLG_TRY(clg_tensor_check(&layer->bias, "bias", err));
    if (!desc->window.size[0] && !desc->window.size[1])
        return clg_fail(err, CLG_INVALID, "the filters have no height or width");
    const clg_tensor_info w = clg_tensor_dense(layer->w->info.values.dtype, 2, layer->w->info.values.shape),
                          bias = values->data ? clg_tensor_dense(CLG_FLOAT32, values->rank, values->shape)
                                              : layer->bias;
    return clg_fit_convolution(&desc->window, &layer->x, &w, &bias, conv, err);
}

/* For bytes that were prepared for groups, or weights that will be dequantized. */
static void see_as_rows(clg_matrix *b)
{
    b->layout = (clg_layout){0};
    if (!b->quantized) b->mn_stride = 1, b->k_stride = b->size_mn;
}

static clg_status plan_quant_conv2d(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    const clg_quant_conv2d_desc *desc = description;
    const clg_linear_desc *layer = &desc->layer;
    const clg_linear_route route = clg_linear_route_of(layer);
    clg_quantized x;
    clg_weights w;
    clg_convolution conv;
    CLG_TRY(clg_use_layer_x(plan, facts, layer, &x, err));
    CLG_TRY(check_x_is_read_in_place(layer, err));
    CLG_TRY(clg_lay_out_weights(facts, layer->w, clg_packing_for(layer, desc->window.groups > 1), &w, err));
    CLG_TRY(fit_layer(desc, &conv, err));
    CLG_TRY(clg_check_layer_options(layer, route, err));
    if (desc->gives_sums) CLG_TRY(check_gives_sums(layer, route, err));
    clg_use_weights(plan, &w);

    const clg_tensor_info result =
        clg_convolution_result(&conv, desc->gives_sums ? CLG_INT32 : clg_layer_dtype(layer));
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &result, &layer->dst, err));
    if (route == CLG_MULTIPLIES_FLOATS && x.format.dtype) {
        if (clg_has_work(plan) && plan->extents[CLG_SLOT_A].bytes)
            x = clg_decode(plan, facts, x);
        else /* No term is read, so only its dtype matters. */
            x.values.info = clg_tensor_dense(CLG_FLOAT32, 4, layer->x.shape);
    }

    clg_quantized one_row = x;
    one_row.values = clg_one_im2col_row(&conv, &x.values);
    clg_product product = {0};
    CLG_TRY(clg_describe_layer(plan, facts, layer, route, &one_row, &w, &product, err));
    /* Most engines that read patches have the weights dequantized, so they must fit the dtype that is
     * multiplied. */
    if (product.b.quantized && !clg_can_dequantize(&w, product.b_dtype)) {
        product.a_dtype = product.b_dtype = product.b.dtype = CLG_FLOAT32;
        see_as_rows(&product.b);
    }
    if (conv.window.groups > 1) see_as_rows(&product.b);
    if (desc->gives_sums) product.epilogue.stage = STAGE_RAW;
    const clg_tensor written_to = desc->gives_sums ? clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst)
                                                   : clg_place_layer_result(plan, layer, route, &product);
    CLG_TRY(clg_plan_convolution(plan, facts, &conv, &x.values, &written_to, &product, &layer->kernel, err));
    return clg_finish_layer(plan, facts, layer, &written_to, err);
}

const clg_planner clg_quant_conv2d_planner = {"quant.conv2d", plan_quant_conv2d};
