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

bool clg_reads_broadcasts(const clg_product *product)
{
    const clg_epilogue *epilogue = &product->epilogue;
    return epilogue->a_zero_term || epilogue->scales_rows || epilogue->column_values.slot;
}

void clg_define_epilogue(clg_dispatch *dispatch, const clg_product *product, int width)
{
    const clg_epilogue *epilogue = &product->epilogue;
    const bool has_c = product->c.dtype != CLG_NO_DTYPE, c_varies_by_row = product->c.mn_stride != 0;
    clg_define_int(dispatch, "EPILOGUE_WIDTH", width);
    clg_define_int(dispatch, "STAGE", epilogue->stage);
    clg_define_type(dispatch, "ACC_T", clg_accumulator_dtype(product));
    clg_define_type(dispatch, "REAL_T", clg_real_dtype(product));
    clg_define_type(dispatch, "DST_T", product->dst.dtype);
    clg_define_int(dispatch, "DST_BYTES", clg_item_bytes(product->dst.dtype));
    clg_define_type(dispatch, "C_T", has_c ? product->c.dtype : CLG_INT32);
    clg_define_int(dispatch, "C_TERM",
                   !has_c            ? TERM_ABSENT
                   : c_varies_by_row ? TERM_PER_ELEMENT
                                     : TERM_PER_COLUMN);
    clg_define_int(dispatch, "C_IS_REAL", epilogue->c_is_real);
    clg_define_int(dispatch, "ACC_BYTES", clg_item_bytes(clg_accumulator_dtype(product)));
    clg_define_int(dispatch, "SCALES_ROWS", epilogue->scales_rows);
    clg_define_type(dispatch, "A_ZERO_T", epilogue->a_zero_term ? epilogue->a_zero_dtype : CLG_UINT8);
    clg_define_int(dispatch, "A_ZERO_TERM", epilogue->a_zero_term);
    clg_define_int(dispatch, "B_ZERO_TERM", epilogue->b_zero_term);
    clg_define_int(dispatch, "STAGE_TERM", epilogue->stage_term);
    clg_define_int(dispatch, "HAS_GROUPS", epilogue->has_groups);
    clg_define_int(dispatch, "ROW_SUMS_FUSED", clg_kernel_sums_rows(product));
    clg_define(dispatch, activation_defines[epilogue->activation], "");
}

void clg_place_maxima(clg_plan *plan, clg_dispatch *dispatch, const clg_product *product, int width)
{
    /* The skew keeps the rows in different sets of a CPU's cache. */
    enum { WIDEST_TILE = 256, SKEW = 16 };
    clg_maxima *maxima = product->epilogue.maxima;
    maxima->chunk_columns = width * (int)clg_max(maxima->joined_vectors, 1);
    maxima->row_stride = clg_round_up(product->n, WIDEST_TILE) / maxima->chunk_columns + SKEW;
    maxima->data = clg_reserve_workspace(
        plan, clg_mul(product->m, maxima->row_stride * clg_item_bytes(product->dst.dtype)));
    dispatch->launch.buffers[MATMUL_DST] = maxima->data;
    dispatch->launch.params.matmul.epilogue.dst_row_stride = maxima->row_stride;
    clg_define_int(dispatch, "CHUNK_COLUMNS", maxima->chunk_columns);
    clg_define_int(dispatch, "C_IS_FACTOR", maxima->c_is_factor);
}
