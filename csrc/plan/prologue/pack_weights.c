/* Packing quantized weights. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source planes_source = {"pack_weights", "portable/prologue/pack_weights.cl"};
static const clg_kernel_source columns_source = {"pack_columns", "portable/prologue/pack_columns.cl"};

static clg_dispatch *add_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                  const clg_kernel_source *source, const clg_quantized *given,
                                  const weights_params *params, int64_t rows, int64_t items_across)
{
    clg_dispatch *dispatch = clg_add_quant_dispatch(plan, facts, source, rows * items_across,
                                                    given->values.data, given, (clg_ref){CLG_SLOT_DST, 0});
    dispatch->launch.params_bytes = sizeof *params;
    clg_allow_parts(&dispatch->launch, offsetof(weights_params, first_group));
    dispatch->launch.params.weights = *params;
    dispatch->launch.params.weights.items_across = (int)items_across;
    return dispatch;
}

clg_status clg_plan_pack_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                                 const clg_quantized *given, const int64_t scale_strides[2], clg_error *err)
{
    const clg_tensor_info bytes = clg_tensor_dense(CLG_UINT8, 1, &w->bytes), *values = &given->values.info;
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &bytes, &(clg_tensor_info){0}, err));
    plan->extents[CLG_SLOT_DST].alignment_bytes = CLG_SPAN_ALIGNMENT;
    if (!clg_has_work(plan)) return CLG_OK;

    int64_t value_strides[2];
    clg_broadcast_strides(values, 2, values->shape, value_strides);
    weights_params params = {.strides = {[QUANT_SRC] = {value_strides[0], value_strides[1]},
                                         [QUANT_SCALES] = {scale_strides[0], scale_strides[1]},
                                         [QUANT_OFFSETS] = {scale_strides[0], scale_strides[1]},
                                         [QUANT_ZEROS] = {scale_strides[0], scale_strides[1]}},
                             .layout = w->layout,
                             .codec = clg_codec_of(&w->format),
                             .given_block_n = w->given_block_n,
                             .column_zeros_at = w->column_zeros_at,
                             .k = (int)w->k,
                             .n = (int)w->n,
                             .largest_level = (float)clg_largest_level(&w->format)};
    clg_dispatch *dispatch =
        add_dispatch(plan, facts, &columns_source, given, &params, 1, w->padded_n + COLUMN_PADDING);
    clg_define_type(dispatch, "VALUE_T", w->format.has_zero_points ? w->format.dtype : CLG_INT8);
    clg_define_type(dispatch, "SCALE_T", clg_scale_dtype(&w->format));
    clg_define_int(dispatch, "AS_BYTES", w->prepared.dtype != CLG_NO_DTYPE);
    if (w->prepared.dtype)
        return clg_plan_tensor_copy(plan, facts, &given->values,
                                    &(clg_tensor){w->prepared, {CLG_SLOT_DST, 0}}, err);

    const int columns = facts->target->is_serial ? WEIGHT_PANEL : 1;
    const int64_t plane_rows = w->layout.words_down * (w->low_bits + w->high_bits) / w->code_bits;
    dispatch = add_dispatch(plan, facts, &planes_source, given, &params, plane_rows + w->layout.blocks_down,
                            w->padded_n / columns);
    clg_define_weights(plan, dispatch, w, 1);
    clg_define_int(dispatch, "COLUMNS", columns);
    return CLG_OK;
}
