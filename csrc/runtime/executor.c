#include "runtime/executor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "clgemm/format.h"
#include "clgemm/views.h"
#include "runtime/program_cache.h"

typedef struct {
    clg_program *program;
    clg_launch launch;
} built_dispatch;

struct clg_operator {
    clg_context *ctx;
    const char *name;
    clg_summary summary;
    clg_extent extents[CLG_SLOT_COUNT];
    char warning[sizeof((clg_plan *)0)->warning];
    clg_span constants;
    clg_kept_span own_b;
    int64_t rough_ns;
    int dispatch_count;
    built_dispatch dispatches[];
};

static clg_status build(clg_operator *op, const clg_plan *plan, int *group_limit, clg_error *err)
{
    for (const clg_dispatch *dispatch = plan->dispatches; dispatch < plan->dispatches + plan->dispatch_count;
         dispatch++) {
        clg_program *program;
        CLG_TRY(clg_acquire_program(op->ctx, dispatch, &program, err));
        op->dispatches[op->dispatch_count++] = (built_dispatch){program, dispatch->launch};
        op->rough_ns += dispatch->launch.rough_ns;
        if (dispatch->launch.group_size <= program->kernel.max_group_size) continue;
        *group_limit = program->kernel.max_group_size;
        return clg_fail(err, CLG_DEVICE_ERROR, "%s needs work-groups of %d, but the device allows it %d",
                        dispatch->source->entry, dispatch->launch.group_size, program->kernel.max_group_size);
    }
    CLG_TRY(clg_buffer_alloc(op->ctx, (size_t)plan->extents[CLG_SLOT_CONSTANTS].bytes, &op->constants, err));
    return clg_buffer_write(op->ctx, op->constants, plan->constants, err);
}

clg_status clg_operator_from_plan(clg_context *ctx, const clg_plan *plan, const char *name,
                                  clg_operator **out, int *group_limit, clg_error *err)
{
    *out = NULL;
    *group_limit = 0;
    CLG_TRY(clg_check_not_forked(err));
    clg_operator *op = calloc(1, sizeof *op + (size_t)plan->dispatch_count * sizeof(built_dispatch));
    if (!op) return clg_fail(err, CLG_NO_MEMORY, "%s: the host has no memory for an operator", name);
    op->ctx = ctx;
    op->name = name;
    op->summary = plan->summary;
    memcpy(op->warning, plan->warning, sizeof op->warning);
    memcpy(op->extents, plan->extents, sizeof op->extents);
    const clg_status status = build(op, plan, group_limit, err);
    if (status == CLG_OK)
        *out = op;
    else
        clg_operator_destroy(op);
    return clg_in_context(err, status, name);
}

void clg_operator_destroy(clg_operator *op)
{
    if (!op) return;
    for (int i = 0; i < op->dispatch_count; i++) clg_release_program(op->dispatches[i].program);
    clg_buffer_free(op->ctx, op->constants);
    if (op->own_b.release) op->own_b.release(op->own_b.owner);
    free(op);
}

void clg_operator_keep_b(clg_operator *op, clg_kept_span b) { op->own_b = b; }

const clg_summary *clg_operator_summary(const clg_operator *op) { return &op->summary; }

const char *clg_operator_warning(const clg_operator *op) { return op->warning[0] ? op->warning : NULL; }

static size_t alignment_of(const clg_operator *op, clg_slot slot)
{
    return op->extents[slot].bytes ? (size_t)op->extents[slot].alignment_bytes : 1;
}

clg_alignments clg_operator_alignments(const clg_operator *op)
{
    return (clg_alignments){alignment_of(op, CLG_SLOT_A), alignment_of(op, CLG_SLOT_B),
                            alignment_of(op, CLG_SLOT_C), alignment_of(op, CLG_SLOT_DST)};
}

static clg_status check_span(const clg_operator *op, const clg_extent *extent, clg_span span, clg_error *err)
{
    if (!span.mem || span.size_bytes < (size_t)extent->bytes)
        return clg_fail(err, CLG_INVALID, "%s has %zu bytes, but needs %" PRId64, extent->name,
                        span.mem ? span.size_bytes : 0, extent->bytes);
    if (span.offset_bytes % (size_t)extent->alignment_bytes)
        return clg_fail(err, CLG_INVALID,
                        "%s starts at byte %zu, but kernel '%s' needs a multiple of %" PRId64, extent->name,
                        span.offset_bytes, op->summary.kernel.name, extent->alignment_bytes);
    size_t buffer_bytes;
    CLG_TRY(op->ctx->driver->measure(op->ctx, span.mem, &buffer_bytes, err));
    if (span.offset_bytes > buffer_bytes || span.size_bytes > buffer_bytes - span.offset_bytes)
        return clg_fail(err, CLG_INVALID, "%s has %zu bytes from byte %zu, but its buffer has only %zu",
                        extent->name, span.size_bytes, span.offset_bytes, buffer_bytes);
    return CLG_OK;
}

/* Checks the caller's spans against the plan, and trims each to what the plan uses. */
static clg_status check_spans(const clg_operator *op, clg_span spans[CLG_SLOT_COUNT], clg_error *err)
{
    for (int slot = CLG_SLOT_A; slot <= CLG_SLOT_WORKSPACE; slot++) {
        const clg_extent *extent = &op->extents[slot];
        clg_span *span = &spans[slot];
        if (extent->bytes == 0 || (slot == CLG_SLOT_WORKSPACE && !span->mem)) {
            *span = (clg_span){0};
            continue;
        }
        CLG_TRY(check_span(op, extent, *span, err));
        span->size_bytes = (size_t)extent->bytes;
        for (int other = CLG_SLOT_A; slot >= CLG_SLOT_DST && other < slot; other++)
            if (spans[other].mem == span->mem &&
                spans[other].offset_bytes < span->offset_bytes + span->size_bytes &&
                span->offset_bytes < spans[other].offset_bytes + spans[other].size_bytes)
                return clg_fail(err, CLG_INVALID, "%s overlaps %s", extent->name, op->extents[other].name);
    }
    return CLG_OK;
}

/* A number that no earlier launch, of any process, has left in memory. The factor sets it apart from data. */
static clg_long new_epoch(void)
{
    static atomic_ullong issued;
    return (clg_long)(((uint64_t)clg_now_ns() + atomic_fetch_add(&issued, 1)) * 0x9E3779B97F4A7C15U);
}

/* Needs the launch lock. */
static clg_status enqueue_groups(clg_context *ctx, const built_dispatch *dispatch, const clg_span *spans,
                                 int64_t first, int64_t count, clg_error *err)
{
    const clg_launch *launch = &dispatch->launch;
    clg_params params = launch->params;
    if (launch->is_divisible)
        memcpy((char *)&params + launch->first_group_at, &(int){(int)first}, sizeof(int));
    if (launch->takes_epoch) params.matmul.epoch = new_epoch();
    for (int i = 0; i < launch->buffer_count; i++)
        params.at[i] =
            (clg_long)spans[launch->buffers[i].slot].offset_bytes + launch->buffers[i].offset_bytes;
    return ctx->driver->launch(ctx, &dispatch->program->kernel, launch, spans, &params, count, err);
}

/* The groups that take about CLG_LONG_WORK_NS, if `count` took `ns`, in whole waves of the compute units. */
static int64_t groups_per_part(const clg_context *ctx, const clg_launch *launch, int64_t count, int64_t ns)
{
    if (!launch->is_divisible) return launch->groups;
    const double groups = (double)count * CLG_LONG_WORK_NS / (double)clg_max(ns, 1);
    const clg_device_facts *facts = &ctx->device.facts;
    const int64_t wave = (int64_t)facts->info.compute_units * (facts->target->is_serial ? 1 : 8);
    return groups >= (double)launch->groups ? launch->groups : clg_round_up((int64_t)groups + 1, wave);
}

/* A watchdog times all that a driver submits together, so each launch that is not brief is flushed. */
static clg_status enqueue_dispatch(clg_context *ctx, const built_dispatch *dispatch, const clg_span *spans,
                                   clg_error *err)
{
    enum { BRIEF_NS = 1000000 };
    const clg_launch *launch = &dispatch->launch;
    const bool flushes = ctx->device.facts.has_watchdog &&
                         (launch->rough_ns > BRIEF_NS || launch->groups > launch->most_groups);
    for (int64_t first = 0; first < launch->groups; first += launch->most_groups) {
        const int64_t count = clg_min(launch->most_groups, launch->groups - first);
        CLG_TRY(enqueue_groups(ctx, dispatch, spans, first, count, err));
        if (flushes) CLG_TRY(ctx->driver->flush(ctx, err));
    }
    return CLG_OK;
}

static clg_status enqueue_all(const clg_operator *op, const clg_span *spans, clg_error *err)
{
    clg_context *ctx = op->ctx;
    clg_status status = CLG_OK;
    clg_lock(&ctx->launch_lock);
    for (int i = 0; i < op->dispatch_count && status == CLG_OK; i++)
        status = enqueue_dispatch(ctx, &op->dispatches[i], spans, err);
    atomic_fetch_add(&ctx->enqueued_ns, op->rough_ns);
    clg_unlock(&ctx->launch_lock);
    if (status != CLG_OK || ctx->device.facts.target->needs_no_flush) return status;
    return ctx->driver->flush(ctx, err);
}

/* Each part is sized from the time that the one before took. Other runs may come between them. */
static clg_status run_in_parts(clg_context *ctx, const built_dispatch *dispatch, const clg_span *spans,
                               const clg_interrupt *interrupt, clg_error *err)
{
    enum { MOST_GROWTH = 8 };
    const clg_launch *launch = &dispatch->launch;
    int64_t count = groups_per_part(ctx, launch, launch->groups, launch->rough_ns);
    const int64_t most = clg_min(launch->is_uneven ? count : launch->groups, launch->most_groups);
    for (int64_t first = 0; first < launch->groups;) {
        CLG_TRY(clg_ask_to_stop(interrupt, err));
        count = clg_min(clg_min(count, most), launch->groups - first);
        const int64_t start_ns = clg_now_ns();
        clg_lock(&ctx->launch_lock);
        const clg_status status = enqueue_groups(ctx, dispatch, spans, first, count, err);
        clg_unlock(&ctx->launch_lock);
        CLG_TRY(status);
        CLG_TRY(clg_context_finish(ctx, err));
        first += count;
        count = clg_min(groups_per_part(ctx, launch, count, clg_now_ns() - start_ns), MOST_GROWTH * count);
    }
    return CLG_OK;
}

static clg_status run(const clg_operator *op, const clg_run_args *args, const clg_parameters *parameters,
                      clg_error *err)
{
    clg_context *ctx = op->ctx;
    clg_span spans[CLG_SLOT_COUNT] = {[CLG_SLOT_A] = args->a,
                                      [CLG_SLOT_B] = op->own_b.release ? op->own_b.span : args->b,
                                      [CLG_SLOT_C] = args->c,
                                      [CLG_SLOT_SCALES] = parameters->scales,
                                      [CLG_SLOT_ZERO_POINTS] = parameters->zero_points,
                                      [CLG_SLOT_OFFSETS] = parameters->offsets,
                                      [CLG_SLOT_EXPERTS] = args->experts,
                                      [CLG_SLOT_DST] = args->dst,
                                      [CLG_SLOT_INDICES] = args->indices,
                                      [CLG_SLOT_WORKSPACE] = args->workspace,
                                      [CLG_SLOT_CONSTANTS] = op->constants};
    CLG_TRY(clg_check_not_forked(err));
    CLG_TRY(check_spans(op, spans, err));
    const bool goes_in_parts = args->interrupt.is_wanted && op->rough_ns > CLG_LONG_WORK_NS;
    clg_span pooled = {0};
    if (!args->workspace.mem || goes_in_parts) {
        CLG_TRY(clg_buffer_alloc(ctx, op->summary.workspace_bytes, &pooled, err));
        spans[CLG_SLOT_WORKSPACE] = pooled;
    }
    clg_status status = goes_in_parts ? CLG_OK : enqueue_all(op, spans, err);
    for (int i = 0; goes_in_parts && i < op->dispatch_count && status == CLG_OK; i++)
        status = run_in_parts(ctx, &op->dispatches[i], spans, &args->interrupt, err);
    clg_buffer_free(ctx, pooled);
    return clg_relieve_shortage(ctx, status);
}

clg_status clg_operator_run(const clg_operator *op, const clg_run_args *args, clg_error *err)
{
    return clg_operator_run_with(op, args, &(clg_parameters){0}, err);
}

clg_status clg_operator_run_with(const clg_operator *op, const clg_run_args *args,
                                 const clg_parameters *parameters, clg_error *err)
{
    return clg_in_context(err, run(op, args, parameters, err), op->name);
}
