/* The copy operator behind reshaping, preparing and unpacking. */
#include "plan/operand/matrix.h"

clg_status clg_plan_tensor_copy(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *src,
                                const clg_tensor *dst, clg_error *err)
{
    const bool is_rhs = src->info.layout.kind != CLG_LHS_BLOCKS && dst->info.layout.kind != CLG_LHS_BLOCKS;
    const clg_matrix_shape shape = clg_matrix_shape_of(&src->info, is_rhs);
    CLG_TRY(clg_check_dimension(clg_max(shape.size_mn, shape.size_k), "a side of the matrix", err));
    if (shape.matrices == 0 || shape.size_mn == 0 || shape.size_k == 0) return CLG_OK;

    const clg_batches batches = clg_batches_of(&src->info);
    const clg_matrix source = clg_matrix_of(src, is_rhs, &batches),
                     result = clg_matrix_of(dst, is_rhs, &batches);
    clg_plan_copy(plan, facts, &batches, &source, &result);
    if (result.sums.data.slot) clg_plan_sums(plan, facts, &batches, &source, &result.sums);
    return CLG_OK;
}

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
