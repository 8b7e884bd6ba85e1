/* Packing quantized weights, and unpacking them. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source planes_source = {"pack_weights", "portable/prologue/pack_weights.cl"};
static const clg_kernel_source super_source = {"pack_super_scales", "portable/prologue/pack_weights.cl"};
static const clg_kernel_source columns_source = {"pack_columns", "portable/prologue/pack_columns.cl"};
static const clg_kernel_source unpack_source = {"unpack_weights", "portable/prologue/unpack_weights.cl"};

static int columns_of_an_item(const clg_device_facts *facts)
{
    return facts->target->is_serial ? WEIGHT_PANEL : 1;
}

/* The prepared tensor of W8A8 takes none of weights.cl. */
static void define_packing(clg_plan *plan, clg_dispatch *dispatch, const clg_device_facts *facts,
                           const clg_weights *w)
{
    clg_define_int(dispatch, "COLUMNS", columns_of_an_item(facts));
    clg_define_int(dispatch, "AS_BYTES", w->prepared.dtype != CLG_NO_DTYPE);
    if (!w->prepared.dtype) {
        clg_define_weights(plan, dispatch, w, 1);
        return;
    }
    clg_define_type(dispatch, "VALUE_T", w->format.has_zero_points ? w->format.dtype : CLG_INT8);
    clg_define_type(dispatch, "SCALE_T", clg_scale_dtype(&w->format));
}

static weights_params *add_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                    const clg_kernel_source *source, const clg_weights *w,
                                    const clg_quantized *given, const int64_t scale_strides[2], int64_t rows,
                                    int64_t items_across)
{
    const clg_tensor_info *values = &given->values.info;
    int64_t value_strides[2];
    clg_broadcast_strides(values, 2, values->shape, value_strides);
    clg_dispatch *dispatch = clg_add_quant_dispatch(plan, facts, source, rows * items_across,
                                                    given->values.data, given, (clg_ref){CLG_SLOT_DST, 0});
    define_packing(plan, dispatch, facts, w);
    clg_launch *launch = &dispatch->launch;
    launch->params_bytes = sizeof(weights_params);
    clg_allow_parts(launch, offsetof(weights_params, first_group));
    launch->params.weights =
        (weights_params){.strides = {[QUANT_SRC] = {value_strides[0], value_strides[1]},
                                     [QUANT_SCALES] = {scale_strides[0], scale_strides[1]},
                                     [QUANT_OFFSETS] = {scale_strides[0], scale_strides[1]},
                                     [QUANT_ZEROS] = {scale_strides[0], scale_strides[1]}},
                         .layout = w->layout,
                         .codec = clg_codec_of(&w->format),
                         .given_block_n = w->given_block_n,
                         .column_zeros_at = w->column_zeros_at,
                         .k = (int)w->k,
                         .n = (int)w->n,
                         .items_across = (int)items_across,
                         .largest_level = (float)clg_largest_level(&w->format)};
    return &launch->params.weights;
}

void clg_plan_pack_super_scales(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                                const clg_quantized *given, const int64_t scale_strides[2])
{
    add_dispatch(plan, facts, &super_source, w, given, scale_strides, w->layout.super_blocks_down,
                 w->super.padded_blocks_across)
        ->given_block_n = w->super.given_block_n;
}

clg_status clg_plan_pack_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                                 const clg_quantized *given, const int64_t scale_strides[2], clg_error *err)
{
    const clg_tensor_info bytes = clg_tensor_dense(CLG_UINT8, 1, &w->bytes);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &bytes, &(clg_tensor_info){0}, err));
    plan->extents[CLG_SLOT_DST].alignment_bytes = CLG_SPAN_ALIGNMENT;
    if (!clg_has_work(plan)) return CLG_OK;
    const int64_t plane_rows = w->layout.words_down * (w->low_bits + w->high_bits) / w->code_bits;
    if (w->prepared.dtype)
        CLG_TRY(clg_plan_tensor_copy(plan, facts, &given->values,
                                     &(clg_tensor){w->prepared, {CLG_SLOT_DST, 0}}, err));
    else
        add_dispatch(plan, facts, &planes_source, w, given, scale_strides, plane_rows + w->layout.blocks_down,
                     w->padded_n / columns_of_an_item(facts));
    add_dispatch(plan, facts, &columns_source, w, given, scale_strides, 1, w->padded_n + COLUMN_PADDING);
    return CLG_OK;
}

void clg_plan_unpack_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights *w,
                             unpack_params params, const int64_t *columns, clg_ref dst)
{
    params.layout = w->layout;
    if (w->prepared.dtype) params.bytes = clg_layout_strides(&w->prepared.layout, w->k);
    params.items_across = clg_ceil_div(params.across, columns_of_an_item(facts));
    params.columns_at = clg_copy_to_constants(plan, columns, params.across * (int64_t)sizeof *columns);
    clg_dispatch *dispatch =
        clg_add_quant_dispatch(plan, facts, &unpack_source, params.down * params.items_across,
                               (clg_ref){CLG_SLOT_A, 0}, &(clg_quantized){0}, dst);
    define_packing(plan, dispatch, facts, w);
    dispatch->launch.params.unpack = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_allow_parts(&dispatch->launch, offsetof(unpack_params, first_group));
}
