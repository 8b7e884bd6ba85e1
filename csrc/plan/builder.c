#include "plan/builder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static clg_status check_limits(const clg_plan *plan, const clg_device_facts *facts, clg_error *err)
{
    int64_t total_bytes = 0;
    for (int slot = 0; slot < CLG_SLOT_COUNT; slot++) {
        const clg_extent *extent = &plan->extents[slot];
        /* An input as large as `a` may be the same memory. */
        const bool may_be_a =
            (slot == CLG_SLOT_B || slot == CLG_SLOT_C) && extent->bytes == plan->extents[CLG_SLOT_A].bytes;
        if (!may_be_a) total_bytes = clg_add(total_bytes, extent->bytes);
        if ((uint64_t)extent->bytes > facts->info.max_buffer_bytes)
            return clg_fail(err, CLG_NO_MEMORY,
                            "%s needs %" PRId64 " bytes, but a buffer on %s holds at most %" PRIu64,
                            extent->name, extent->bytes, facts->info.name, facts->info.max_buffer_bytes);
    }
    /* A device that borrows the host's memory is not bound by what it reports as its own. */
    if (!facts->info.shares_host_memory && facts->info.memory_bytes &&
        (uint64_t)total_bytes > facts->info.memory_bytes)
        return clg_fail(err, CLG_NO_MEMORY, "the work needs %" PRId64 " bytes in all, but %s has %" PRIu64,
                        total_bytes, facts->info.name, facts->info.memory_bytes);
    if (plan->out_of_memory)
        return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for the per-row values");
    return CLG_OK;
}

clg_status clg_plan_create(const clg_planner *planner, const clg_device_facts *facts, const void *desc,
                           clg_plan **out, clg_error *err)
{
    *out = NULL;
    clg_plan *plan = malloc(sizeof *plan);
    if (!plan) return clg_fail(err, CLG_NO_MEMORY, "%s: the host has no memory for a plan", planner->name);
    memset(plan, 0, offsetof(clg_plan, dispatches));
    plan->extents[CLG_SLOT_WORKSPACE] = (clg_extent){"workspace", 0, CLG_SPAN_ALIGNMENT};
    plan->extents[CLG_SLOT_CONSTANTS] = (clg_extent){"the per-row values", 0, CLG_SPAN_ALIGNMENT};
    static const clg_device_facts any_device = {.info.has_float64 = true, .target = &clg_generic_target};
    plan->checks_only = !facts;
    clg_status status = planner->plan(facts ? facts : &any_device, desc, plan, err);
    if (status == CLG_OK && facts) status = check_limits(plan, facts, err);
    if (status == CLG_OK && facts) status = clg_limit_launches(plan, facts, err);
    plan->summary.workspace_bytes = (size_t)plan->extents[CLG_SLOT_WORKSPACE].bytes;
    if (status == CLG_OK)
        *out = plan;
    else
        clg_plan_destroy(plan);
    return clg_in_context(err, status, planner->name);
}

void clg_plan_destroy(clg_plan *plan)
{
    if (plan) free(plan->constants);
    free(plan);
}

clg_dispatch *clg_add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_kernel_source *source,
                               int64_t groups, int group_size)
{
    clg_dispatch *dispatch = &plan->dispatches[plan->dispatch_count++];
    *dispatch = (clg_dispatch){.source = source,
                               .is_compiled = facts->is_host,
                               .launch = {.groups = groups, .group_size = group_size}};
    clg_define_int(dispatch, "GROUP_SIZE", group_size);
    clg_define_int(dispatch, "ALIGNED_ACCESS", !facts->target->is_serial);
    clg_define_int(dispatch, "CALLS_LLVM_PREFETCH", facts->calls_llvm_prefetch);
    clg_define_int(dispatch, "CALLS_INTRINSICS",
                   facts->calls_intrinsics && facts->byte_vector_bytes == facts->vector_bytes);
    if (facts->capabilities & facts->target->prelude_needs) {
        dispatch->preamble[0] = facts->target->prelude;
        clg_define(dispatch, "HAS_PRELUDE", "");
    }
    return dispatch;
}

void clg_define(clg_dispatch *dispatch, const char *name, const char *value)
{
    if (dispatch->is_compiled) return;
    const size_t length = strlen(dispatch->defines);
    snprintf(dispatch->defines + length, sizeof dispatch->defines - length, "#define %s %s\n", name, value);
}

void clg_define_int(clg_dispatch *dispatch, const char *name, int64_t value)
{
    if (dispatch->is_compiled) return;
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    clg_define(dispatch, name, digits);
}

void clg_define_type(clg_dispatch *dispatch, const char *name, clg_dtype dtype)
{
    const clg_traits *traits = clg_traits_of(dtype);
    clg_define(dispatch, name, traits->in_kernels);
    const char **file = dispatch->preamble;
    while (*file && *file != traits->decoder) file++;
    *file = traits->decoder;
}

void clg_limit_registers(clg_dispatch *dispatch, const clg_device_facts *facts, int registers)
{
    if (!facts->target->register_limit_option || registers == 0) return;
    dispatch->max_registers = registers;
    clg_define(dispatch, "LIMITS_REGISTERS", "");
}

void clg_allow_dependent_launch(clg_dispatch *dispatch, const clg_device_facts *facts)
{
    dispatch->launch.is_dependent = facts->capabilities & CLG_CAP_DEPENDENT_LAUNCH;
    if (dispatch->launch.is_dependent) clg_define(dispatch, "IS_DEPENDENT_LAUNCH", "");
}

int clg_default_group_size(const clg_device_facts *facts)
{
    int size = facts->target->is_serial ? 1 : 256;
    while (size > facts->max_group_size) size /= 2;
    return size;
}

clg_status clg_check_row_major(const clg_tensor_info *info, const char *name, clg_error *err)
{
    return clg_is_row_major(info) ? CLG_OK
                                  : clg_fail(err, CLG_INVALID, "%s must be row-major, without gaps", name);
}

clg_status clg_use_tensor(clg_plan *plan, clg_slot slot, const clg_tensor_info *info, const char *name,
                          clg_error *err)
{
    CLG_TRY(clg_tensor_check(info, name, err));
    const int64_t alignment =
        info->layout.kind == CLG_PREPARED ? CLG_SPAN_ALIGNMENT : clg_item_bytes(info->dtype);
    plan->extents[slot] = (clg_extent){name, (int64_t)clg_tensor_extent_bytes(info), alignment};
    return CLG_OK;
}

/* True if each dimension steps over all that the smaller strides reach, so no two elements coincide. */
static bool elements_are_distinct(const clg_tensor_info *info)
{
    for (int d = 0; d < info->rank; d++) {
        int64_t reach = 0;
        for (int other = 0; other < info->rank; other++)
            if (other != d && info->strides_bytes[other] <= info->strides_bytes[d])
                reach += (info->shape[other] - 1) * info->strides_bytes[other];
        if (info->shape[d] > 1 && info->strides_bytes[d] <= reach) return false;
    }
    return true;
}

clg_status clg_use_result(clg_plan *plan, clg_slot slot, const clg_tensor_info *expected,
                          const clg_tensor_info *described, clg_error *err)
{
    clg_tensor_info *result = slot == CLG_SLOT_DST ? &plan->summary.dst : &plan->summary.indices;
    if (described->dtype == CLG_NO_DTYPE) {
        *result = *expected;
        return clg_use_tensor(plan, slot, expected, "the result", err);
    }
    CLG_TRY(clg_use_tensor(plan, slot, described, "out", err));
    if (described->dtype != expected->dtype)
        return clg_fail(err, CLG_INVALID_TYPE, "out is %s but the result is %s",
                        clg_dtype_name(described->dtype), clg_dtype_name(expected->dtype));
    if (!clg_same_shape(described, expected))
        return clg_fail(err, CLG_INVALID, "out has shape %s but the result has shape %s",
                        CLG_SHAPE(described), CLG_SHAPE(expected));
    if (described->layout.kind != CLG_PLAIN || expected->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID, "out can describe only a plain result");
    if (plan->extents[slot].bytes && !elements_are_distinct(described))
        return clg_fail(err, CLG_INVALID, "out has strides under which its elements overlap");
    *result = *described;
    return CLG_OK;
}

void clg_require_alignment(clg_plan *plan, clg_ref data, int64_t bytes)
{
    clg_extent *extent = &plan->extents[data.slot];
    extent->alignment_bytes = clg_max(extent->alignment_bytes, bytes);
}

static int64_t grow(clg_extent *extent, int64_t bytes)
{
    const int64_t offset_bytes = extent->bytes;
    extent->bytes = clg_add(offset_bytes, clg_round_up(bytes, extent->alignment_bytes));
    return offset_bytes;
}

clg_ref clg_reserve_workspace(clg_plan *plan, int64_t bytes)
{
    return (clg_ref){CLG_SLOT_WORKSPACE, grow(&plan->extents[CLG_SLOT_WORKSPACE], bytes)};
}

clg_tensor clg_reserve_tensor(clg_plan *plan, clg_dtype dtype, const clg_tensor_info *like)
{
    const clg_tensor_info info = clg_tensor_dense(dtype, like->rank, like->shape);
    return (clg_tensor){info, clg_reserve_workspace(plan, (int64_t)clg_tensor_extent_bytes(&info))};
}

void *clg_reserve_constants(clg_plan *plan, int64_t bytes, clg_long *offset_bytes)
{
    if (plan->checks_only) return NULL;
    clg_extent *extent = &plan->extents[CLG_SLOT_CONSTANTS];
    *offset_bytes = grow(extent, bytes);
    char *grown = plan->out_of_memory ? NULL : realloc(plan->constants, (size_t)extent->bytes);
    plan->out_of_memory = !grown;
    if (!grown) return NULL;
    plan->constants = grown;
    return memset(grown + *offset_bytes, 0, (size_t)(extent->bytes - *offset_bytes));
}

clg_long clg_copy_to_constants(clg_plan *plan, const void *data, int64_t bytes)
{
    clg_long at = -1;
    void *room = data ? clg_reserve_constants(plan, bytes, &at) : NULL;
    if (room) memcpy(room, data, (size_t)bytes);
    return at;
}

int64_t clg_batch_count(const clg_batches *batches)
{
    int64_t count = 1;
    for (int d = 0; d < batches->rank; d++) count = clg_mul(count, batches->shape[d]);
    return count;
}

batch_map clg_map_batches(clg_plan *plan, const clg_batches *batches,
                          const int64_t *const strides[BATCH_TENSORS])
{
    struct {
        clg_long strides[BATCH_TENSORS], extent;
    } merged[CLG_MAX_RANK];
    int count = 0;
    for (int d = batches->rank - 1; d >= 0; d--) {
        if (batches->shape[d] == 1) continue;
        bool continues = count > 0;
        for (int t = 0; t < BATCH_TENSORS; t++) {
            merged[count].strides[t] = strides[t] ? strides[t][d] : 0;
            continues = continues && merged[count].strides[t] ==
                                         clg_mul(merged[count - 1].strides[t], merged[count - 1].extent);
        }
        if (continues)
            merged[count - 1].extent *= batches->shape[d];
        else
            merged[count++].extent = batches->shape[d];
    }
    batch_map map = {.inner_rank = clg_max(count - 1, 0)};
    if (count > 0) memcpy(map.outer_strides, merged[count - 1].strides, sizeof map.outer_strides);
    if (count > 1) {
        const size_t bytes = (size_t)map.inner_rank * sizeof merged[0];
        void *table = clg_reserve_constants(plan, (int64_t)bytes, &map.inner_at);
        if (table) memcpy(table, merged, bytes);
    }
    return map;
}

bool clg_broadcast_strides(const clg_tensor_info *info, int rank, const int64_t *shape, int64_t *strides)
{
    if (info->rank > rank) return false;
    for (int d = 0; d < rank; d++) {
        const int own = d - (rank - info->rank);
        const bool repeats = own < 0 || info->shape[own] == 1;
        if (!repeats && info->shape[own] != shape[d]) return false;
        strides[d] = repeats ? 0 : info->strides_bytes[own] / clg_item_bytes(info->dtype);
    }
    return true;
}
