/* Packing a layer's weights, and unpacking them. These plans and those that multiply take the layout from one
 * function. */
#include "plan/op/linear.h"

clg_packing clg_packing_for(const clg_linear_desc *layer, bool has_groups)
{
    if (clg_linear_route_of(layer) == CLG_MULTIPLIES_FLOATS) return CLG_PACKS_PLANES;
    return has_groups ? CLG_PACKS_BYTE_ROWS : CLG_PACKS_BYTES;
}

clg_status clg_lay_out_weights(const clg_device_facts *facts, const clg_qtensor *tensor, clg_packing packing,
                               clg_weights *w, clg_error *err)
{
    const clg_format format = clg_expert_format(tensor);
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

/* Gives where the expert's items start. */
static clg_ref use_part(clg_plan *plan, clg_slot slot, const clg_part *part, const clg_stacked_part *stacked,
                        int64_t expert)
{
    if (!part->bytes) return (clg_ref){0};
    const int64_t item_bytes = clg_item_bytes(part->items.dtype);
    plan->extents[slot] = (clg_extent){"w", clg_mul(part->count, item_bytes), item_bytes};
    return (clg_ref){slot, expert * stacked->strides[0] * item_bytes};
}

static clg_status plan_pack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                    clg_error *err)
{
    static const clg_slot slots[CLG_PARTS] = {CLG_SLOT_SCALES, CLG_SLOT_ZERO_POINTS, CLG_SLOT_OFFSETS,
                                              CLG_SLOT_B,      CLG_SLOT_C,           CLG_SLOT_A};
    const clg_pack_weights_desc *desc = description;
    const clg_qtensor_info *info = &desc->w->info;
    clg_weights w;
    CLG_TRY(clg_lay_out_weights(facts, desc->w, desc->packing, &w, err));
    const clg_format format = w.super.dtype ? info->format : clg_operand_format(&info->format);
    clg_stacked_part parts[CLG_PARTS];
    clg_ref refs[CLG_PARTS];
    for (int part = 0; part < CLG_PARTS; part++) {
        const clg_part stored = clg_part_of(&format, &info->values, part);
        parts[part] = clg_as_stack(&stored, info->is_transposed);
        refs[part] = use_part(plan, slots[part], &stored, &parts[part], desc->expert);
    }
    const int64_t *strides = info->values.strides_bytes + clg_is_stack(desc->w);
    const clg_tensor codes = {{info->values.dtype, 2, {w.k, w.n}, {strides[0], strides[1]}}, refs[CLG_CODES]};
    if (refs[CLG_SUPER_SCALES].slot)
        clg_plan_pack_super_scales(plan, facts, &w,
                                   &(clg_quantized){.values = codes,
                                                    .scales = refs[CLG_SUPER_SCALES],
                                                    .offsets = refs[CLG_SUPER_OFFSETS]},
                                   parts[CLG_SUPER_SCALES].strides + 1);
    const clg_quantized given = {.values = codes,
                                 .scales = refs[CLG_SCALES],
                                 .zero_points = refs[CLG_ZERO_POINTS],
                                 .offsets = refs[CLG_OFFSETS]};
    return clg_plan_pack_weights(plan, facts, &w, &given, parts[CLG_SCALES].strides + 1, err);
}

const clg_planner clg_pack_weights_planner = {"packing w", plan_pack_weights};

_Static_assert((int)CLG_CODES == WEIGHTS_CODES && (int)CLG_SUPER_SCALES == WEIGHTS_SUPER_SCALES,
               "the kernel takes the parts' numbers");

clg_part clg_unpacked_part(const clg_unpack_weights_desc *desc)
{
    const clg_qtensor_info *info = &desc->packed.w->info;
    clg_tensor_info values = info->values;
    if (desc->indices) values.shape[!clg_is_stack(desc->packed.w)] = desc->count;
    return clg_part_of(&info->format, &values, desc->part);
}

static clg_status plan_unpack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                      clg_error *err)
{
    const clg_unpack_weights_desc *desc = description;
    const clg_part part = clg_unpacked_part(desc);
    clg_weights w;
    const bool is_stack = clg_is_stack(desc->packed.w);
    const clg_stacked_part stacked = clg_as_stack(&part, desc->packed.w->info.is_transposed);
    CLG_TRY(clg_lay_out_weights(facts, desc->packed.w, desc->packed.packing, &w, err));
    plan->extents[CLG_SLOT_A] = (clg_extent){"w", w.bytes, CLG_SPAN_ALIGNMENT};
    const clg_ref dst = use_part(plan, CLG_SLOT_DST, &part, &stacked, desc->packed.expert);
    const unpack_params params = {.strides = {stacked.strides[1], stacked.strides[2]},
                                  .down = stacked.shape[1],
                                  .across = stacked.shape[2],
                                  .item_k = part.serves[is_stack],
                                  .item_columns = part.serves[is_stack + 1],
                                  .array = desc->part};
    clg_plan_unpack_weights(plan, facts, &w, params, is_stack ? NULL : desc->indices, dst);
    return CLG_OK;
}

const clg_planner clg_unpack_weights_planner = {"unpacking w", plan_unpack_weights};
