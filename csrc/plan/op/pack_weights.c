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
    const clg_format *format = &tensor->info.format;
    CLG_TRY(clg_lay_out_packed(clg_inputs_of(tensor), clg_outputs_of(tensor), format, w, err));
    w->statistics = tensor->statistics;
    if (packing == CLG_PACKS_PLANES) return CLG_OK;
    /* The plans must agree, whatever each has found out. */
    const clg_device_facts *lasting = facts->as_listed ? facts->as_listed : facts;
    clg_layout prepared;
    CLG_TRY(clg_choose_prepared_layout(lasting, format->dtype, CLG_FAST, &prepared, err));
    clg_lay_out_bytes(w, &prepared);
    if (packing == CLG_PACKS_BYTE_ROWS) clg_lay_out_for_groups(w);
    return CLG_OK;
}

/* Of a part's items, along K and N. */
static void find_strides(const clg_qtensor *w, const clg_part *part, int64_t strides[2])
{
    strides[0] = w->info.is_transposed ? 1 : part->items.shape[1];
    strides[1] = w->info.is_transposed ? part->items.shape[0] : 1;
}

static clg_ref use_part(clg_plan *plan, clg_slot slot, const clg_part *part)
{
    if (!part->bytes) return (clg_ref){0};
    const int64_t item_bytes = clg_item_bytes(part->items.dtype);
    plan->extents[slot] = (clg_extent){"w", clg_mul(part->count, item_bytes), item_bytes};
    return (clg_ref){slot, 0};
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
    clg_part parts[CLG_PARTS];
    clg_ref refs[CLG_PARTS];
    for (int part = 0; part < CLG_PARTS; part++) {
        parts[part] = clg_part_of(w.super.dtype ? &info->format : &w.format, &info->values, part);
        refs[part] = use_part(plan, slots[part], &parts[part]);
    }
    const clg_tensor codes = {info->values, refs[CLG_CODES]};
    int64_t strides[2];
    if (refs[CLG_SUPER_SCALES].slot) {
        find_strides(desc->w, &parts[CLG_SUPER_SCALES], strides);
        clg_plan_pack_super_scales(plan, facts, &w,
                                   &(clg_quantized){.values = codes,
                                                    .scales = refs[CLG_SUPER_SCALES],
                                                    .offsets = refs[CLG_SUPER_OFFSETS]},
                                   strides);
    }
    find_strides(desc->w, &parts[CLG_SCALES], strides);
    const clg_quantized given = {.values = codes,
                                 .scales = refs[CLG_SCALES],
                                 .zero_points = refs[CLG_ZERO_POINTS],
                                 .offsets = refs[CLG_OFFSETS]};
    return clg_plan_pack_weights(plan, facts, &w, &given, strides, err);
}

const clg_planner clg_pack_weights_planner = {"packing w", plan_pack_weights};

_Static_assert((int)CLG_CODES == WEIGHTS_CODES && (int)CLG_SUPER_SCALES == WEIGHTS_SUPER_SCALES,
               "the kernel takes the parts' numbers");

clg_part clg_unpacked_part(const clg_unpack_weights_desc *desc)
{
    const clg_qtensor_info *info = &desc->packed.w->info;
    clg_tensor_info values = info->values;
    if (desc->columns) values.shape[1] = desc->column_count;
    return clg_part_of(&info->format, &values, desc->part);
}

static clg_status plan_unpack_weights(const clg_device_facts *facts, const void *description, clg_plan *plan,
                                      clg_error *err)
{
    const clg_unpack_weights_desc *desc = description;
    const clg_part part = clg_unpacked_part(desc);
    clg_weights w;
    int64_t strides[2];
    CLG_TRY(clg_lay_out_weights(facts, desc->packed.w, desc->packed.packing, &w, err));
    plan->extents[CLG_SLOT_A] = (clg_extent){"w", w.bytes, CLG_SPAN_ALIGNMENT};
    use_part(plan, CLG_SLOT_DST, &part);
    find_strides(desc->packed.w, &part, strides);
    const unpack_params params = {.strides = {strides[0], strides[1]},
                                  .down = part.items.shape[0],
                                  .across = part.items.shape[1],
                                  .item_k = part.serves[0],
                                  .item_columns = part.serves[1],
                                  .array = desc->part};
    clg_plan_unpack_weights(plan, facts, &w, params, desc->columns);
    return CLG_OK;
}

const clg_planner clg_unpack_weights_planner = {"unpacking w", plan_unpack_weights};
