#include "plan/operand/epilogue.h"

#include <math.h>
#include <string.h>

static const char *const activation_defines[] = {
    [CLG_IDENTITY] = "ACTIVATION_IDENTITY",
    [CLG_LINEAR] = "ACTIVATION_LINEAR",
    [CLG_RELU] = "ACTIVATION_RELU",
    [CLG_RELU6] = "ACTIVATION_RELU6",
    [CLG_CLIP] = "ACTIVATION_CLIP",
    [CLG_LEAKY_RELU] = "ACTIVATION_LEAKY_RELU",
    [CLG_ELU] = "ACTIVATION_ELU",
    [CLG_SIGMOID] = "ACTIVATION_SIGMOID",
    [CLG_TANH] = "ACTIVATION_TANH",
    [CLG_SOFTPLUS] = "ACTIVATION_SOFTPLUS",
    [CLG_HARD_SWISH] = "ACTIVATION_HARD_SWISH",
    [CLG_SILU] = "ACTIVATION_SILU",
    [CLG_GELU] = "ACTIVATION_GELU",
    [CLG_ABS] = "ACTIVATION_ABS",
    [CLG_SQUARE] = "ACTIVATION_SQUARE",
    [CLG_SQRT] = "ACTIVATION_SQRT",
};

clg_long clg_real_bits(double value, clg_dtype dtype)
{
    const float narrow = (float)value;
    int32_t narrow_bits;
    clg_long bits;
    memcpy(&narrow_bits, &narrow, sizeof narrow_bits);
    memcpy(&bits, &value, sizeof bits);
    return dtype == CLG_FLOAT64 ? bits : narrow_bits;
}

clg_status clg_activation_check(const clg_activation *activation, clg_error *err)
{
    const double p = activation->parameters[0], q = activation->parameters[1];
    if ((unsigned)activation->kind >= CLG_COUNT(activation_defines))
        return clg_fail(err, CLG_INVALID, "activation %d is unknown", (int)activation->kind);
    if (isnan(p) || isnan(q)) return clg_fail(err, CLG_INVALID, "a parameter of the activation is NaN");
    if (activation->kind == CLG_CLIP && p > q)
        return clg_fail(err, CLG_INVALID, "clip has min %g above max %g", p, q);
    return CLG_OK;
}

clg_status clg_set_activation(clg_product *product, const clg_activation *activation, clg_error *err)
{
    CLG_TRY(clg_activation_check(activation, err));
    product->epilogue.activation = activation->kind;
    for (int i = 0; i < 2; i++)
        product->epilogue.params.activation_bits[i] =
            clg_real_bits(activation->parameters[i], clg_real_dtype(product));
    return CLG_OK;
}

void clg_scale_columns(clg_product *product, clg_ref memory, int64_t at_bytes)
{
    clg_epilogue *epilogue = &product->epilogue;
    epilogue->stage_term = TERM_PER_COLUMN;
    epilogue->column_values = memory;
    /* The epilogue may load the values that it does not use. */
    for (int v = 0; v < STAGE_VALUES; v++) epilogue->params.stage_values_at[v] = at_bytes;
}

const char *clg_activation_define(clg_activation_kind kind) { return activation_defines[kind]; }
