/* Packing a layer's weights. Its plan and those that multiply take the layout from one function. */
#include "plan/op/linear.h"

clg_packing clg_packing_for(const clg_linear_desc *layer, bool has_groups)
{
    if (clg_linear_route_of(layer) == CLG_MULTIPLIES_FLOATS) return CLG_PACKS_PLANES;
    return has_groups ? CLG_PACKS_BYTE_ROWS : CLG_PACKS_BYTES;
}

clg_status clg_lay_out_weights(const clg_device_facts *facts, const clg_qtensor *tensor, clg_packing packing,
                               clg_weights *w, clg_error *err)
{
    const clg_format format = clg_operand_format(&tensor->info.format);
    CLG_TRY(clg_lay_out_packed(clg_inputs_of(tensor), clg_outputs_of(tensor), &format, w, err));
    w->statistics = tensor->statistics;
    if (packing == CLG_PACKS_PLANES) return CLG_OK;
    /* The plans must agree, whatever each has found out. */
    const clg_device_facts *lasting = facts->as_listed ? facts->as_listed : facts;
    clg_layout prepared;
    CLG_TRY(clg_choose_prepared_layout(lasting, format.dtype, CLG_FAST, &prepared, err));
    clg_lay_out_bytes(w, &prepared);
    if (packing == CLG_PACKS_BYTE_ROWS) clg_lay_out_for_groups(w);
    return CLG_OK;
}

static clg_status plan_pack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    const clg_pack_weights_desc *desc = description;
    const clg_qtensor_info *info = &desc->w->info;
    clg_quantized given;
    clg_weights w;
    CLG_TRY(clg_lay_out_weights(facts, desc->w, desc->packing, &w, err));
    CLG_TRY(clg_use_quantized(plan, &info->values, &w.format, "w", &given, err));
    const int64_t across = clg_ceil_div(w.n, w.given_block_n),
                  strides[2] = {info->is_transposed ? 1 : across,
                                info->is_transposed ? w.layout.blocks_down : 1};
    return clg_plan_pack_weights(plan, facts, &w, &given, strides, err);
}

const clg_planner clg_pack_weights_planner = {"packing w", plan_pack_weights};
