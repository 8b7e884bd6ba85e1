/* The life cycle of the operations that take a quantized tensor as their weights. */
#include "base/errors.h"
#include "ops/operators.h"
#include "ops/qtensor/packing.h"

static clg_status check_stack(const clg_qtensor_info *w, clg_error *err)
{
    if (w->values.rank != 3)
        return clg_fail(err, CLG_INVALID, "w has shape %s, but with experts must be a stack, (E, K, N)",
                        CLG_SHAPE(&w->values));
    if (w->values.shape[0] == 0 || w->values.shape[0] > INT32_MAX)
        return clg_fail(err, CLG_INVALID,
                        "w has shape %s, but must have at least 1 expert, and fewer than 2^31",
                        CLG_SHAPE(&w->values));
    if (w->format.granularity == CLG_PER_BLOCK && w->format.axis == 0)
        return clg_fail(err, CLG_INVALID, "w's blocks run across its experts; quantize a stack with axis=1");
    if (clg_has_transform(&w->transform) && w->transform.axis != 1)
        return clg_fail(err, CLG_INVALID, "w's inputs run along axis %d, but a stack's are axis 1; pass w.mT",
                        w->transform.axis);
    return CLG_OK;
}

static clg_status check_matrix(const clg_qtensor_info *w, clg_error *err)
{
    if (w->values.rank != 2)
        return clg_fail(err, CLG_INVALID, "w has shape %s, but must be a matrix, (K, N)%s",
                        CLG_SHAPE(&w->values),
                        w->values.rank == 3 ? "; linear takes a stack with experts=ids" : "");
    if (w->transform.axis != 0)
        return clg_fail(err, CLG_INVALID, "w's inputs run along axis 1, as in a checkpoint; pass w.T");
    return CLG_OK;
}

static clg_status open_weights(const clg_planner *planner, clg_context *ctx, const clg_linear_desc *layer,
                               clg_error *err)
{
    const clg_qtensor *w = layer->w;
    if (!w) return clg_fail(err, CLG_INVALID, "%s: there is no w", planner->name);
    if (layer->experts.dtype && planner != &clg_linear_planner)
        return clg_fail(err, CLG_INVALID, "%s: only linear takes experts", planner->name);
    CLG_TRY(clg_in_context(err, (layer->experts.dtype ? check_stack : check_matrix)(&w->info, err),
                           planner->name));
    if (ctx && w->info.ctx && w->info.ctx != ctx)
        return clg_fail(err, CLG_INVALID, "%s: w is on another device, or in another context", planner->name);
    const bool may_be_integer_only =
        layer->x_kind == CLG_X_IS_QUANTIZED && layer->output.format.dtype && !clg_is_stack(w);
    return clg_in_context(err, clg_learn_weights(w, may_be_integer_only, err), planner->name);
}

/* `layer` starts the planner's description. */
static clg_status configure(const clg_planner *planner, clg_context *ctx, const clg_linear_desc *layer,
                            bool has_groups, clg_operator **out, clg_error *err)
{
    *out = NULL;
    CLG_TRY(open_weights(planner, ctx, layer, err));
    CLG_TRY(clg_configure(planner, ctx, layer, out, err));
    const clg_status status = clg_bind_weights(*out, ctx, layer->w, clg_packing_for(layer, has_groups), err);
    if (status == CLG_OK) return CLG_OK;
    clg_operator_destroy(*out);
    *out = NULL;
    return clg_in_context(err, status, planner->name);
}

clg_status clg_linear_is_integer_only(const clg_linear_desc *desc, bool *answer, clg_error *err)
{
    *answer = false;
    if (!desc->output.format.dtype) return CLG_OK;
    CLG_TRY(open_weights(&clg_linear_planner, NULL, desc, err));
    *answer = clg_linear_route_of(desc) == CLG_IS_INTEGER_ONLY;
    return CLG_OK;
}

clg_status clg_linear_validate(clg_context *ctx, const clg_linear_desc *desc, clg_summary *summary,
                               clg_error *err)
{
    CLG_TRY(open_weights(&clg_linear_planner, ctx, desc, err));
    return clg_validate(&clg_linear_planner, ctx, desc, summary, err);
}

clg_status clg_linear_configure(clg_context *ctx, const clg_linear_desc *desc, clg_operator **out,
                                clg_error *err)
{
    return configure(&clg_linear_planner, ctx, desc, false, out, err);
}

clg_status clg_quant_conv2d_validate(clg_context *ctx, const clg_quant_conv2d_desc *desc,
                                     clg_summary *summary, clg_error *err)
{
    CLG_TRY(open_weights(&clg_quant_conv2d_planner, ctx, &desc->layer, err));
    return clg_validate(&clg_quant_conv2d_planner, ctx, desc, summary, err);
}

clg_status clg_quant_conv2d_configure(clg_context *ctx, const clg_quant_conv2d_desc *desc, clg_operator **out,
                                      clg_error *err)
{
    return configure(&clg_quant_conv2d_planner, ctx, &desc->layer, desc->window.groups > 1, out, err);
}
