/* The public life cycle of every operation. Validate and configure make the same plan. */
#include "ops/operators.h"

#include "ops/self_check.h"
#include "plan/planners.h"
#include "runtime/context.h"
#include "runtime/executor.h"

clg_status clg_validate(const clg_planner *planner, clg_context *ctx, const void *desc, clg_summary *summary,
                        clg_error *err)
{
    const clg_device_facts facts = ctx ? clg_context_facts(ctx) : (clg_device_facts){0};
    clg_plan *plan;
    CLG_TRY(clg_plan_create(planner, ctx ? &facts : NULL, desc, &plan, err));
    if (summary) *summary = plan->summary;
    clg_plan_destroy(plan);
    return CLG_OK;
}

/* Two things show only now: a capability that fails its check, and a built kernel that allows smaller
 * work-groups than the device does. Either makes the facts poorer, and the plan is made again from those. */
clg_status clg_configure(const clg_planner *planner, clg_context *ctx, const void *desc, clg_operator **out,
                         clg_error *err)
{
    *out = NULL;
    for (clg_device_facts facts = clg_context_facts(ctx);;) {
        clg_plan *plan;
        CLG_TRY(clg_plan_create(planner, &facts, desc, &plan, err));
        clg_status status = clg_try_capabilities(ctx, plan->capabilities, err);
        int group_limit = 0;
        if (status == CLG_OK && clg_context_facts(ctx).capabilities == facts.capabilities)
            status = clg_operator_from_plan(ctx, plan, planner->name, out, &group_limit, err);
        clg_plan_destroy(plan);
        if (*out) return status;
        /* Even the portable kernels start with the prelude, which may be what failed. */
        if (status == CLG_DEVICE_ERROR && !group_limit)
            CLG_TRY(clg_try_capabilities(ctx, facts.capabilities & facts.target->prelude_needs, err));
        const unsigned capabilities = clg_context_facts(ctx).capabilities;
        if (group_limit > 0 && group_limit < facts.max_group_size)
            facts.max_group_size = group_limit;
        else if (capabilities == facts.capabilities)
            return status;
        facts.capabilities = capabilities;
    }
}

#define DEFINE_OPERATION(name)                                                                               \
    clg_status clg_##name##_validate(clg_context *ctx, const clg_##name##_desc *desc, clg_summary *summary,  \
                                     clg_error *err)                                                         \
    {                                                                                                        \
        return clg_validate(&clg_##name##_planner, ctx, desc, summary, err);                                 \
    }                                                                                                        \
    clg_status clg_##name##_configure(clg_context *ctx, const clg_##name##_desc *desc, clg_operator **out,   \
                                      clg_error *err)                                                        \
    {                                                                                                        \
        return clg_configure(&clg_##name##_planner, ctx, desc, out, err);                                    \
    }
DEFINE_OPERATION(gemm)
DEFINE_OPERATION(gemmlowp)
DEFINE_OPERATION(requantize)
DEFINE_OPERATION(pack)
DEFINE_OPERATION(flip)
DEFINE_OPERATION(topk)
DEFINE_OPERATION(matmul)
DEFINE_OPERATION(cast)
DEFINE_OPERATION(conv2d)

clg_status clg_prepared_layout(clg_context *ctx, clg_dtype dtype, clg_precision precision, clg_layout *layout,
                               clg_error *err)
{
    const clg_device_facts facts = clg_context_facts(ctx);
    return clg_in_context(err, clg_choose_prepared_layout(&facts, dtype, precision, layout, err), "prepare");
}

clg_status clg_kernel_list(clg_context *ctx, clg_operation operation, clg_dtype dtype,
                           clg_precision precision, clg_kernel *kernels, int capacity, int *count,
                           clg_error *err)
{
    const clg_device_facts facts = clg_context_facts(ctx);
    *count = 0;
    if ((unsigned)operation > CLG_OP_LINEAR)
        return clg_fail(err, CLG_INVALID, "kernels: operation %d is unknown", (int)operation);
    const clg_status status =
        operation == CLG_OP_TOPK ? clg_list_topk_kernels(&facts, dtype, kernels, capacity, count, err)
        : operation == CLG_OP_LINEAR
            ? clg_list_linear_kernels(&facts, dtype, kernels, capacity, count, err)
            : clg_list_matmul_kernels(&facts, operation, dtype, precision, kernels, capacity, count, err);
    return clg_in_context(err, status, "kernels");
}
