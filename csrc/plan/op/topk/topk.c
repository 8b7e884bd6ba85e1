/* Top-k: its checks, its variants, and the rules that choose one. */
#include "plan/op/topk/topk.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name;
    clg_family family;
    bool in_groups;
} topk_variant;

static const topk_variant variants[] = {
    {"single_item", CLG_TOPK_SINGLE, false},         {"single_group", CLG_TOPK_SINGLE, true},
    {"select_item", CLG_TOPK_SELECT, false},         {"select_group", CLG_TOPK_SELECT, true},
    {"radix_sort_item", CLG_TOPK_RADIX_SORT, false}, {"radix_sort_group", CLG_TOPK_RADIX_SORT, true},
};

enum { SMALLEST_GROUP = 32 };

static const char *why_unfit(const topk_variant *variant, const clg_device_facts *facts, int64_t k)
{
    const int needed = variant->in_groups ? SMALLEST_GROUP : variant->family == CLG_TOPK_RADIX_SORT ? 8 : 1;
    if (facts->max_group_size < needed) return "its work-group is too large for the device";
    if (!variant->in_groups || variant->family == CLG_TOPK_RADIX_SORT) return NULL;
    if (facts->mishandles_barrier_loops) return "it is meant for GPUs, and can crash this runtime";
    return k > CLG_TOPK_MAX_GROUP_K ? "k is too large for it" : NULL;
}

static clg_family best_family(const clg_topk_job *job)
{
    const int64_t rows = job->params.rows, n = job->params.n, k = job->params.k;
    if (job->facts->target->is_serial) {
        if (clg_topk_counts_ranks(job)) return CLG_TOPK_SINGLE;
        /* A heap is one thread's work, and is quicker while it stays in the nearest cache. */
        const bool suits_heaps = k <= 4096 && rows >= job->facts->info.compute_units;
        if (k > 256 && k > n / (suits_heaps ? 8 : 32)) return CLG_TOPK_RADIX_SORT;
        return rows >= 4 * (int64_t)job->facts->info.compute_units || n < 1 << 16 ? CLG_TOPK_SINGLE
                                                                                  : CLG_TOPK_SELECT;
    }
    const int64_t capacity = clg_topk_local_capacity(job);
    if (n <= capacity) return CLG_TOPK_SINGLE;
    if (k > capacity / 2 && (k > n / 512 || k > 1 << 16)) return CLG_TOPK_RADIX_SORT;
    return n <= 8192 || k > n / 32 ? CLG_TOPK_SINGLE : CLG_TOPK_SELECT;
}

/* Whether the loops of a work-item could, all together, take more iterations than the device allows. A
 * group's sort never does, since its parts are bounded. */
static bool may_loop_too_long(const topk_variant *variant, const clg_topk_job *job)
{
    const topk_params *params = &job->params;
    if (!job->facts->longest_loop || (variant->in_groups && variant->family == CLG_TOPK_RADIX_SORT))
        return false;
    const int64_t rows = variant->in_groups ? 1 : clg_topk_rows_per_item(job);
    const int turns_per_value = 2 * clg_ceil_log2(clg_max(params->k, 1)) + 6;
    return clg_mul(clg_mul(rows, params->n), turns_per_value) > job->facts->longest_loop;
}

static clg_status choose(const clg_topk_job *job, const clg_kernel *request, const topk_variant **chosen,
                         clg_error *err)
{
    if ((request->family && (request->family < CLG_TOPK_SINGLE || request->family > CLG_TOPK_RADIX_SORT)) ||
        request->lhs.kind || request->rhs.kind)
        return clg_fail(
            err, CLG_INVALID,
            "the kernel must be of the family 'single', 'select' or 'radix_sort', without block sizes");
    const clg_family family = request->family ? request->family : best_family(job);
    const bool rows_are_tiny = family == CLG_TOPK_SINGLE && job->params.n <= 16;
    const bool wants_groups = !job->facts->target->is_serial && !rows_are_tiny;
    *chosen = NULL;
    for (const topk_variant *variant = variants; variant < variants + CLG_COUNT(variants); variant++) {
        const bool matches = request->name[0]
                                 ? strncmp(request->name, variant->name, sizeof request->name) == 0
                                 : variant->family == family &&
                                       (!variant->in_groups ||
                                        (wants_groups && !why_unfit(variant, job->facts, job->params.k)));
        if (matches) *chosen = variant;
    }
    if (!*chosen)
        return clg_fail(
            err, CLG_INVALID,
            "kernel '%.*s' is unknown; use 'single', 'select', 'radix_sort' or one that kernels() lists",
            (int)sizeof request->name, request->name);
    const bool is_forced = request->name[0] || request->family;
    if (may_loop_too_long(*chosen, job) && !is_forced)
        return choose(job, &(clg_kernel){.family = CLG_TOPK_RADIX_SORT}, chosen, err);
    if (may_loop_too_long(*chosen, job))
        return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: %s cuts long loops short",
                        (*chosen)->name, job->facts->info.name);
    const char *reason = job->plan->checks_only ? NULL : why_unfit(*chosen, job->facts, job->params.k);
    if (reason && !is_forced)
        *chosen = &variants[0];
    else if (reason)
        return clg_fail(err, CLG_INVALID, "kernel '%s' does not fit: %s", (*chosen)->name, reason);
    return CLG_OK;
}

static clg_kernel describe(const topk_variant *variant)
{
    clg_kernel kernel = {.family = variant->family};
    snprintf(kernel.name, sizeof kernel.name, "%s", variant->name);
    return kernel;
}

static clg_status check_dtype(clg_dtype dtype, clg_error *err)
{
    if (clg_is_integer(dtype) || clg_is_float(dtype)) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but must be an integer or float dtype",
                    clg_dtype_name(dtype));
}

static clg_status check(const clg_topk_desc *desc, int axis, clg_error *err)
{
    const clg_tensor_info *x = &desc->x;
    CLG_TRY(check_dtype(x->dtype, err));
    if (x->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "x cannot be packed");
    if (axis < 0 || axis >= x->rank)
        return clg_fail(err, CLG_INVALID, "axis %d is out of range for x of shape %s", desc->axis,
                        CLG_SHAPE(x));
    if (desc->k < 0 || desc->k > x->shape[axis])
        return clg_fail(err, CLG_INVALID,
                        "k is %" PRId64 ", but must be from 0 to %" PRId64 ", the length of axis %d", desc->k,
                        x->shape[axis], desc->axis);
    return CLG_OK;
}

static clg_status use_dense_result(clg_plan *plan, clg_slot slot, clg_dtype dtype, const clg_batches *shape,
                                   const clg_tensor_info *described, clg_error *err)
{
    const clg_tensor_info dense = clg_tensor_dense(dtype, shape->rank, shape->shape);
    CLG_TRY(clg_use_result(plan, slot, &dense, described, err));
    return described->dtype ? clg_check_row_major(described, "out", err) : CLG_OK;
}

static void add_dispatches(clg_topk_job *job, const topk_variant *variant)
{
    job->in_groups = variant->in_groups;
    if (variant->family == CLG_TOPK_RADIX_SORT)
        clg_plan_radix_sort(job);
    else if (variant->in_groups)
        clg_plan_threshold_selection(job, variant->family == CLG_TOPK_SELECT);
    else if (variant->family == CLG_TOPK_SINGLE && clg_topk_counts_ranks(job))
        clg_plan_rank_selection(job);
    else
        clg_plan_heap_selection(job, variant->family == CLG_TOPK_SELECT);
}

void clg_plan_largest(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *x, int64_t k,
                      clg_ref values, clg_ref indices)
{
    const clg_tensor_info *info = &x->info;
    const int64_t item_bytes = clg_item_bytes(info->dtype);
    const topk_params params = {
        .batch.outer_strides = {[TOPK_X] = info->strides_bytes[0] / item_bytes, [TOPK_VALUES] = k},
        .rows = info->shape[0],
        .n = info->shape[1],
        .k = k,
        .x_stride = info->strides_bytes[1] / item_bytes,
        .result_stride = 1,
        .level_length = {info->shape[1]}};
    clg_topk_job job = {plan, facts, info->dtype, false, params, x->data, values, indices};
    const topk_variant *variant;
    if (choose(&job, &(clg_kernel){0}, &variant, NULL) == CLG_OK) add_dispatches(&job, variant);
}

static clg_status plan_topk(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_topk_desc *desc = description;
    const clg_tensor_info *x = &desc->x;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, x, "x", err));
    const int axis = desc->axis < 0 ? desc->axis + x->rank : desc->axis;
    CLG_TRY(check(desc, axis, err));

    clg_summary *summary = &plan->summary;
    clg_batches rows = {.rank = x->rank};
    memcpy(rows.shape, x->shape, sizeof rows.shape);
    rows.shape[axis] = desc->k;
    CLG_TRY(use_dense_result(plan, CLG_SLOT_DST, x->dtype, &rows, &desc->dst, err));
    CLG_TRY(use_dense_result(plan, CLG_SLOT_INDICES, CLG_INT64, &rows, &desc->indices, err));
    int64_t x_strides[CLG_MAX_RANK], result_strides[CLG_MAX_RANK];
    clg_broadcast_strides(x, x->rank, x->shape, x_strides);
    clg_broadcast_strides(&summary->dst, x->rank, rows.shape, result_strides);
    rows.shape[axis] = 1;

    clg_topk_job job = {plan,
                        facts,
                        x->dtype,
                        false,
                        {.rows = clg_batch_count(&rows),
                         .n = x->shape[axis],
                         .k = desc->k,
                         .x_stride = x_strides[axis],
                         .result_stride = result_strides[axis],
                         .key_flip = desc->smallest ? -1 : 0,
                         .level_length = {x->shape[axis]}},
                        {CLG_SLOT_A, 0},
                        {CLG_SLOT_DST, 0},
                        {CLG_SLOT_INDICES, 0}};
    const topk_variant *variant;
    CLG_TRY(choose(&job, &desc->kernel, &variant, err));
    summary->kernel = describe(variant);
    if (!clg_has_work(plan)) return CLG_OK;
    const int64_t *const strides[BATCH_TENSORS] = {[TOPK_X] = x_strides, [TOPK_VALUES] = result_strides};
    job.params.batch = clg_map_batches(plan, &rows, strides);
    add_dispatches(&job, variant);
    return CLG_OK;
}

const clg_planner clg_topk_planner = {"topk", plan_topk};

clg_status clg_list_topk_kernels(const clg_device_facts *facts, clg_dtype dtype, clg_kernel *kernels,
                                 int capacity, int *count, clg_error *err)
{
    CLG_TRY(check_dtype(dtype, err));
    for (int i = 0; i < CLG_COUNT(variants); i++) {
        if (why_unfit(&variants[i], facts, 1)) continue;
        if (*count < capacity) kernels[*count] = describe(&variants[i]);
        ++*count;
    }
    return CLG_OK;
}
