/* The operators that copy a tensor: to another dtype, with axes reversed, or to another layout. */
#include "plan/prologue/prologue.h"

/* Merges the dimensions that continue each other in both, so that a small last one gives no short vectors. */
static void merge_dimensions(clg_tensor_info *src, clg_tensor_info *dst)
{
    int rank = 0;
    for (int d = 0; d < src->rank; d++) {
        int64_t size = src->shape[d];
        if (size == 1) continue;
        if (rank > 0 && src->strides_bytes[rank - 1] == clg_mul(size, src->strides_bytes[d]) &&
            dst->strides_bytes[rank - 1] == clg_mul(size, dst->strides_bytes[d]) &&
            clg_mul(size, src->shape[rank - 1]) <= CLG_MAX_DIMENSION / 2)
            size *= src->shape[--rank];
        src->shape[rank] = dst->shape[rank] = size;
        src->strides_bytes[rank] = src->strides_bytes[d];
        dst->strides_bytes[rank++] = dst->strides_bytes[d];
    }
    src->rank = dst->rank = rank;
}

/* Axis d is read from its far end, stepping backwards, where bit d of `axes` is set. */
static void reverse_axes(clg_tensor *tensor, uint32_t axes)
{
    for (int d = 0; d < tensor->info.rank; d++) {
        if (!(axes >> d & 1)) continue;
        tensor->data.offset_bytes += (tensor->info.shape[d] - 1) * tensor->info.strides_bytes[d];
        tensor->info.strides_bytes[d] *= -1;
    }
}

static clg_status plan_copy(const clg_device_facts *facts, const clg_cast_desc *desc, uint32_t reversed_axes,
                            clg_plan *plan, clg_error *err)
{
    clg_tensor src = clg_tensor_in(CLG_SLOT_A, &desc->src);
    const clg_dtype dtype = desc->dst_dtype   ? desc->dst_dtype
                            : desc->dst.dtype ? desc->dst.dtype
                                              : src.info.dtype;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &src.info, "the array", err));
    const clg_tensor_info expected = clg_tensor_dense(dtype, src.info.rank, src.info.shape);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, &desc->dst, err));
    if (dtype != src.info.dtype) {
        CLG_TRY(clg_check_device_has(facts, src.info.dtype, "the array", err));
        CLG_TRY(clg_check_device_has(facts, dtype, "the result", err));
    }
    if (!clg_has_work(plan)) return CLG_OK;

    clg_tensor dst = clg_tensor_in(CLG_SLOT_DST, &plan->summary.dst);
    reverse_axes(&src, reversed_axes);
    if (src.info.layout.kind == CLG_PLAIN) merge_dimensions(&src.info, &dst.info);
    const bool is_rhs = src.info.layout.kind != CLG_LHS_BLOCKS;
    const clg_batches batches = clg_batches_of(&src.info);
    const clg_matrix from = clg_matrix_of(&src, is_rhs, &batches), to = clg_matrix_of(&dst, is_rhs, &batches);
    CLG_TRY(clg_check_dimension(clg_max(to.size_mn, to.size_k) * (clg_is_complex(dtype) ? 2 : 1),
                                "a side of the matrix", err));
    clg_plan_cast(plan, facts, &batches, &from, &to);
    return CLG_OK;
}

static clg_status plan_cast(const clg_device_facts *facts, const void *desc, clg_plan *plan, clg_error *err)
{
    return plan_copy(facts, desc, 0, plan, err);
}

static clg_status plan_flip(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_flip_desc *desc = description;
    if (desc->axes && desc->src.layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID, "the axes of a packed array cannot be reversed");
    return plan_copy(facts, &(clg_cast_desc){.src = desc->src, .dst = desc->dst}, desc->axes, plan, err);
}

const clg_planner clg_cast_planner = {"cast", plan_cast}, clg_flip_planner = {"copy", plan_flip};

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
