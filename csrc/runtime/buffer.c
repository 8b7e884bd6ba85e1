/* Device memory: the pool, host memory lent to the device, and copies. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "runtime/context.h"

static size_t pool_limit_bytes(const clg_context *ctx)
{
    return (size_t)clg_min((int64_t)ctx->device.facts.info.memory_bytes / 16, (int64_t)4 << 30);
}

/* Sizes come in eight steps to each doubling, so that similar requests share buffers. */
static size_t size_class_bytes(const clg_context *ctx, size_t bytes)
{
    const int64_t step = clg_max(((int64_t)1 << clg_ceil_log2((int64_t)bytes)) / 16, 512);
    return (size_t)clg_min(clg_round_up((int64_t)bytes, step),
                           (int64_t)ctx->device.facts.info.max_buffer_bytes);
}

static cl_mem remove_from_pool(clg_pool *pool, int slot)
{
    cl_mem mem = pool->buffers[slot].mem;
    pool->bytes -= pool->buffers[slot].bytes;
    memmove(&pool->buffers[slot], &pool->buffers[slot + 1],
            (size_t)(--pool->count - slot) * sizeof pool->buffers[0]);
    return mem;
}

clg_status clg_relieve_shortage(clg_context *ctx, clg_status status)
{
    if (status == CLG_NO_MEMORY) clg_empty_pool(ctx);
    return status;
}

void clg_empty_pool(clg_context *ctx)
{
    clg_lock(&ctx->pool.lock);
    while (ctx->pool.count > 0) ctx->driver->release(ctx, remove_from_pool(&ctx->pool, 0));
    clg_unlock(&ctx->pool.lock);
}

static clg_status check_request(const clg_context *ctx, size_t size_bytes, clg_error *err)
{
    const clg_device_info *info = &ctx->device.facts.info;
    CLG_TRY(clg_check_not_forked(err));
    if (size_bytes <= info->max_buffer_bytes) return CLG_OK;
    return clg_fail(err, CLG_NO_MEMORY, "%zu bytes were asked for, but a buffer on %s holds at most %" PRIu64,
                    size_bytes, info->name, info->max_buffer_bytes);
}

static clg_status take_buffer(clg_context *ctx, size_t size_bytes, size_t bytes, clg_span *out,
                              clg_error *err)
{
    *out = (clg_span){0};
    CLG_TRY(check_request(ctx, size_bytes, err));
    if (size_bytes == 0) return CLG_OK;
    atomic_fetch_add(&ctx->allocations, 1);
    clg_pool *pool = &ctx->pool;
    cl_mem mem = NULL;
    clg_lock(&pool->lock);
    for (int slot = pool->count - 1; slot >= 0 && !mem; slot--)
        if (pool->buffers[slot].bytes == bytes &&
            (!ctx->driver->reuse || ctx->driver->reuse(ctx, pool->buffers[slot].mem)))
            mem = remove_from_pool(pool, slot);
    clg_unlock(&pool->lock);

    if (!mem && ctx->driver->allocate(ctx, bytes, &mem, NULL) != CLG_OK) {
        clg_empty_pool(ctx);
        CLG_TRY(ctx->driver->allocate(ctx, bytes, &mem, err));
    }
    *out = (clg_span){mem, 0, size_bytes};
    atomic_fetch_add(&ctx->used_bytes, bytes);
    return CLG_OK;
}

static void give_back(clg_context *ctx, clg_span span, size_t bytes)
{
    if (!span.mem || clg_is_forked()) return;
    atomic_fetch_sub(&ctx->used_bytes, bytes);
    const size_t limit = pool_limit_bytes(ctx);
    if (bytes > limit || (ctx->driver->can_pool && !ctx->driver->can_pool(ctx, span.mem))) {
        ctx->driver->release(ctx, span.mem);
        return;
    }
    clg_pool *pool = &ctx->pool;
    clg_lock(&pool->lock);
    /* A driver that sweeps waits for the device before it frees, so half of a full pool then goes at once. */
    const int parts =
        ctx->driver->sweep && (pool->count == CLG_POOL_SLOTS || pool->bytes + bytes > limit) ? 2 : 1;
    while (pool->count > 0 && (pool->count >= CLG_POOL_SLOTS / parts || pool->bytes + bytes > limit / parts))
        ctx->driver->release(ctx, remove_from_pool(pool, 0));
    pool->buffers[pool->count].mem = span.mem;
    pool->buffers[pool->count++].bytes = bytes;
    pool->bytes += bytes;
    clg_unlock(&pool->lock);
}

clg_status clg_buffer_alloc(clg_context *ctx, size_t size_bytes, clg_span *out, clg_error *err)
{
    return take_buffer(ctx, size_bytes, size_class_bytes(ctx, size_bytes), out, err);
}

void clg_buffer_free(clg_context *ctx, clg_span span)
{
    if (span.mem) give_back(ctx, span, size_class_bytes(ctx, span.size_bytes));
}

clg_status clg_buffer_alloc_exactly(clg_context *ctx, size_t size_bytes, clg_span *out, clg_error *err)
{
    return take_buffer(ctx, size_bytes, size_bytes, out, err);
}

void clg_buffer_free_exactly(clg_context *ctx, clg_span span) { give_back(ctx, span, span.size_bytes); }

clg_status clg_buffer_borrow(clg_context *ctx, void *host, size_t size_bytes, bool writable, clg_span *out,
                             clg_error *err)
{
    *out = (clg_span){0};
    /* Intel's runtime copies memory that does not start on its alignment. No kernel touches the lead. */
    const size_t lead_bytes =
        ctx->device.facts.info.shares_host_memory ? (uintptr_t)host % CLG_SPAN_ALIGNMENT : 0;
    CLG_TRY(check_request(ctx, lead_bytes + size_bytes, err));
    if (size_bytes == 0) return CLG_OK;
    cl_mem mem;
    CLG_TRY(
        ctx->driver->borrow(ctx, (char *)host - lead_bytes, lead_bytes + size_bytes, writable, &mem, err));
    *out = (clg_span){mem, lead_bytes, size_bytes};
    return CLG_OK;
}

void clg_buffer_return(clg_context *ctx, clg_span span)
{
    if (span.mem && !clg_is_forked()) ctx->driver->release(ctx, span.mem);
}

static clg_status transfer(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    if (span.size_bytes == 0) return CLG_OK;
    const int64_t enqueued_ns = atomic_load(&ctx->enqueued_ns);
    CLG_TRY(clg_relieve_shortage(ctx, ctx->driver->copy(ctx, span, host, is_upload, err)));
    /* A write may return as soon as the driver has its own copy. */
    if (!is_upload) clg_note_finished(ctx, enqueued_ns);
    return CLG_OK;
}

clg_status clg_buffer_write(clg_context *ctx, clg_span span, const void *host, clg_error *err)
{
    return transfer(ctx, span, (void *)host, true, err);
}

clg_status clg_buffer_read(clg_context *ctx, clg_span span, void *host, clg_error *err)
{
    return transfer(ctx, span, host, false, err);
}
