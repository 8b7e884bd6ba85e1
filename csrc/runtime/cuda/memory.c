/* Buffers in CUDA's memory: their life, when the pool may reuse one, and copies. */
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/cuda/gpu.h"

clg_cuda_object clg_cuda_foreign_memory = {.bytes = SIZE_MAX};

clg_span clg_cuda_span(uint64_t address, size_t size_bytes)
{
    return (clg_span){(cl_mem)&clg_cuda_foreign_memory, (size_t)address, size_bytes};
}

uint64_t clg_cuda_address(clg_span span)
{
    return span.mem ? clg_cuda_buffer(span.mem)->address + span.offset_bytes : 0;
}

void clg_cuda_drop(clg_cuda_gpu *gpu, clg_cuda_object *object)
{
    if (atomic_fetch_sub(&object->references, 1) > 1) return;
    clg_lock(&gpu->lock);
    object->next = gpu->dead;
    gpu->dead = object;
    clg_unlock(&gpu->lock);
}

static void drop_ended_holds(clg_cuda_gpu *gpu)
{
    for (clg_cuda_hold *hold = atomic_exchange(&gpu->ended, NULL), *next; hold; hold = next) {
        next = hold->next;
        for (int i = 0; i < hold->count; i++) clg_cuda_drop(gpu, hold->objects[i]);
        free(hold);
    }
}

/* What cannot be waited for, as during some captures, stays dead until the next time. */
void clg_cuda_sweep(clg_cuda_gpu *gpu)
{
    drop_ended_holds(gpu);
    clg_lock(&gpu->lock);
    clg_cuda_object *dead = gpu->dead;
    gpu->dead = NULL;
    clg_unlock(&gpu->lock);
    if (!dead) return;
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    cu_stream unused;
    const bool is_idle = clg_cuda_outside_capture(gpu, "", &unused, NULL) == CLG_OK &&
                         clg_cuda_wait_for_all(gpu, NULL, NULL) == CLG_OK;
    for (clg_cuda_object *next; dead; dead = next) {
        next = dead->next;
        if (!is_idle) {
            atomic_store(&dead->references, 1);
            clg_cuda_drop(gpu, dead);
            continue;
        }
        if (dead->module) clg_cuda.cuModuleUnload(dead->module);
        if (dead->address) clg_cuda.cuMemFree(dead->address);
        free(dead);
    }
    clg_cuda_leave(gpu, scope, CLG_OK);
}

static clg_status explain_shortage(clg_context *ctx, size_t bytes, clg_error *err)
{
    size_t free_bytes = 0, total_bytes = 0;
    clg_cuda.cuMemGetInfo(&free_bytes, &total_bytes);
    return clg_fail(
        err, CLG_NO_MEMORY,
        "%zu bytes were asked for, but %s has only %zu of %zu free, and clgemm's arrays hold %" PRIu64
        ". Other libraries keep what they have freed: call torch.cuda.empty_cache() or CuPy's "
        "free_all_blocks(), or start JAX with XLA_PYTHON_CLIENT_PREALLOCATE=false",
        bytes, ctx->device.facts.info.name, free_bytes, total_bytes, (uint64_t)atomic_load(&ctx->used_bytes));
}

static clg_status allocate(clg_context *ctx, clg_cuda_object *buffer, clg_error *err)
{
    clg_cuda_place place;
    CLG_TRY(clg_cuda_find_place(ctx->gpu, NULL, &place, err));
    if (place.graph) buffer->home = place;
    const clg_status status = CLG_CU(err, cuMemAlloc, &buffer->address, buffer->bytes);
    return status == CLG_NO_MEMORY ? explain_shortage(ctx, buffer->bytes, err) : status;
}

clg_status clg_cuda_allocate(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err)
{
    clg_cuda_sweep(ctx->gpu);
    clg_cuda_object *buffer = calloc(1, sizeof *buffer);
    if (!buffer) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a buffer");
    atomic_init(&buffer->references, 1);
    buffer->bytes = bytes;
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, true);
    const clg_status status = clg_cuda_leave(ctx->gpu, scope, allocate(ctx, buffer, err));
    if (status == CLG_OK)
        *mem = (cl_mem)buffer;
    else
        free(buffer);
    return status;
}

static bool is_at_home(const clg_cuda_object *buffer, const clg_cuda_place *place)
{
    return buffer->home.stream == place->stream && buffer->home.capture == place->capture &&
           place->stream != CU_STREAM_PER_THREAD;
}

/* Only a buffer that was made for a capture is reused in it, since a replay may come at any time. */
void clg_cuda_set_home(clg_cuda_object *buffer, const clg_cuda_place *place)
{
    if (!buffer->home.stream && !place->graph) buffer->home = *place;
    buffer->is_homeless |= !is_at_home(buffer, place);
}

bool clg_cuda_can_pool(clg_context *ctx, cl_mem mem)
{
    clg_lock(&ctx->gpu->lock);
    const bool is_homeless = clg_cuda_buffer(mem)->is_homeless;
    clg_unlock(&ctx->gpu->lock);
    return !is_homeless;
}

/* Nothing else has a buffer that is in the pool. */
static bool reuse(clg_cuda_gpu *gpu, clg_cuda_object *buffer)
{
    clg_cuda_place place;
    if (clg_cuda_find_place(gpu, NULL, &place, NULL) != CLG_OK) return false;
    if (!buffer->home.stream) return !place.graph;
    if (!is_at_home(buffer, &place)) return false;
    if (place.graph) return true;
    if (clg_cuda_visit(gpu, place.stream, NULL) != CLG_OK) return false;
    buffer->home = (clg_cuda_place){0};
    return true;
}

bool clg_cuda_reuse(clg_context *ctx, cl_mem mem)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, false);
    const bool is_reused = reuse(ctx->gpu, clg_cuda_buffer(mem));
    clg_cuda_leave(ctx->gpu, scope, CLG_OK);
    return is_reused;
}

static clg_status enqueue_copy(clg_span span, void *host, bool is_upload, cu_stream stream, clg_error *err)
{
    const cu_address address = clg_cuda_address(span);
    return is_upload ? CLG_CU(err, cuMemcpyHtoDAsync, address, host, span.size_bytes, stream)
                     : CLG_CU(err, cuMemcpyDtoHAsync, host, address, span.size_bytes, stream);
}

/* CUDA has finished with ordinary memory when an upload returns, but not with memory that it has pinned. */
static clg_status copy(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err)
{
    cu_stream stream;
    CLG_TRY(clg_cuda_outside_capture(ctx->gpu, is_upload ? "copies from the host" : "copies to the host",
                                     &stream, err));
    CLG_TRY(clg_cuda_visit(ctx->gpu, stream, err));
    if (clg_is_worth_staging(span)) return clg_copy_staged(ctx, span, host, is_upload, err);
    unsigned kind;
    const bool waits = !is_upload || clg_cuda.cuPointerGetAttribute(&kind, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                                    (uintptr_t)host) == CUDA_SUCCESS;
    CLG_TRY(enqueue_copy(span, host, is_upload, stream, err));
    const clg_status status =
        waits ? CLG_CU(err, cuStreamSynchronize, stream) : clg_cuda_visit(ctx->gpu, stream, err);
    if (status != CLG_OK) clg_cuda.cuStreamSynchronize(stream);
    return status;
}

clg_status clg_cuda_copy(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, true);
    return clg_cuda_leave(ctx->gpu, scope, copy(ctx, span, host, is_upload, err));
}

static clg_status pin(clg_context *ctx, size_t bytes, clg_error *err)
{
    return ctx->staging.host ? CLG_OK : CLG_CU(err, cuMemHostAlloc, (void **)&ctx->staging.host, bytes, 0);
}

static void unpin(clg_context *ctx)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, true);
    if (ctx->staging.host) clg_cuda.cuMemFreeHost(ctx->staging.host);
    clg_cuda_leave(ctx->gpu, scope, CLG_OK);
}

static clg_status start_copy(clg_context *ctx, clg_span span, void *pinned, bool is_upload, void **event,
                             clg_error *err)
{
    clg_cuda_gpu *gpu = ctx->gpu;
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    cu_event made;
    clg_lock(&gpu->lock);
    clg_status status = clg_cuda_follow(gpu, gpu->own, err);
    if (status == CLG_OK) status = enqueue_copy(span, pinned, is_upload, gpu->own, err);
    if (status == CLG_OK) status = clg_cuda_new_event(gpu, &made, err);
    clg_unlock(&gpu->lock);
    if (status == CLG_OK) *event = made;
    /* There is no event to await, but the copy may have begun. */
    if (status != CLG_OK) clg_cuda.cuStreamSynchronize(gpu->own);
    return clg_cuda_leave(gpu, scope, status);
}

static clg_status await_copy(clg_context *ctx, void *event, clg_error *err)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, true);
    const clg_status status = CLG_CU(err, cuEventSynchronize, event);
    clg_cuda.cuEventDestroy(event);
    return clg_cuda_leave(ctx->gpu, scope, status);
}

const clg_stager clg_cuda_stager = {pin, unpin, start_copy, await_copy};
