/* The copy operator behind reshaping, preparing and unpacking. */
#include <string.h>

#include "plan/matrix.h"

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

    const bool is_rhs = from != CLG_LHS_BLOCKS && to != CLG_LHS_BLOCKS;
    const clg_matrix_shape shape = clg_matrix_shape_of(src, is_rhs);
    if (plan->checks_only) return CLG_OK;
    CLG_TRY(clg_check_dimension(clg_max(shape.lines, shape.depth), "a side of the matrix", err));
    if (shape.matrices == 0 || shape.lines == 0 || shape.depth == 0) return CLG_OK;

    clg_batches batches = {.rank = shape.batch_rank};
    memcpy(batches.shape, src->shape, sizeof batches.shape);
    const clg_matrix source = clg_matrix_of(src, CLG_SLOT_A, is_rhs, &batches);
    const clg_matrix result = clg_matrix_of(&plan->summary.dst, CLG_SLOT_DST, is_rhs, &batches);
    clg_plan_copy(plan, facts, &batches, &source, &result);
    if (result.sums.data.slot) clg_plan_sums(plan, facts, &batches, &source, &result.sums);
    return CLG_OK;
}

const clg_planner clg_pack_planner = {"pack", plan_pack};
