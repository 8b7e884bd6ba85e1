/* The copy operator behind reshaping, preparing and unpacking. */
#include "plan/prologue/prologue.h"

static clg_status plan_pack(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_pack_desc *desc = description;
    const clg_tensor_info *src = &desc->src;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, src, "the matrix", err));
    const clg_layout_kind from = src->layout.kind, to = desc->layout.kind;
    if (to != CLG_PLAIN && src->rank == 0) return clg_fail(err, CLG_INVALID, "a scalar cannot be packed");
    if (from != CLG_PLAIN && to != CLG_PLAIN && (from == CLG_LHS_BLOCKS) != (to == CLG_LHS_BLOCKS))
        return clg_fail(err, CLG_INVALID, "the matrix is packed as the other operand of a product");
    clg_tensor_info expected = clg_tensor_dense(src->dtype, src->rank, src->shape);
    expected.layout = desc->layout;
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, &desc->dst, err));
    if (plan->checks_only) return CLG_OK;
    const clg_tensor source = clg_tensor_in(CLG_SLOT_A, src),
                     result = clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst);
    return clg_plan_tensor_copy(plan, facts, &source, &result, err);
}

const clg_planner clg_pack_planner = {"pack", plan_pack};
