/* One order across any streams, which is what the pool and the packed weights rely on. Work on another stream
 * than the last first waits for an event there, so a program with one stream pays nothing on the device. */
#include <stdlib.h>

#include "runtime/cuda/gpu.h"

static _Thread_local cu_stream current_streams[CLG_MAX_GPUS];

static cu_stream explicit_stream(cu_stream stream) { return stream ? stream : CU_STREAM_LEGACY; }

void clg_cuda_set_stream(const clg_context *ctx, cu_stream stream)
{
    current_streams[ctx->gpu->ordinal] = stream;
}

clg_cuda_scope clg_cuda_enter(const clg_cuda_gpu *gpu, bool is_unsafe)
{
    clg_cuda_scope scope = {.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    clg_cuda.cuCtxGetCurrent(&scope.outer);
    if (scope.outer != gpu->primary) clg_cuda.cuCtxSetCurrent(gpu->primary);
    scope.is_relaxed = is_unsafe && clg_cuda.cuThreadExchangeStreamCaptureMode(&scope.mode) == CUDA_SUCCESS;
    return scope;
}

clg_status clg_cuda_leave(const clg_cuda_gpu *gpu, clg_cuda_scope scope, clg_status status)
{
    if (scope.is_relaxed) clg_cuda.cuThreadExchangeStreamCaptureMode(&scope.mode);
    if (scope.outer != gpu->primary) clg_cuda.cuCtxSetCurrent(scope.outer);
    return status;
}

clg_status clg_cuda_find_place(const clg_cuda_gpu *gpu, cu_stream stream, clg_cuda_place *place,
                               clg_error *err)
{
    *place = (clg_cuda_place){stream ? stream : explicit_stream(current_streams[gpu->ordinal])};
    if (place->stream == CU_STREAM_LEGACY) return CLG_OK;
    int state;
    CLG_TRY(CLG_CU(err, cuStreamGetCaptureInfo, place->stream, &state, &place->capture, &place->graph, NULL,
                   NULL));
    if (state == CU_STREAM_CAPTURE_STATUS_NONE) place->capture = 0, place->graph = NULL;
    if (state == CU_STREAM_CAPTURE_STATUS_NONE || place->graph) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "the stream's capture was invalidated by an earlier call");
}

clg_status clg_cuda_outside_capture(const clg_cuda_gpu *gpu, const char *action, cu_stream *stream,
                                    clg_error *err)
{
    clg_cuda_place place;
    CLG_TRY(clg_cuda_find_place(gpu, NULL, &place, err));
    *stream = place.stream;
    if (!place.graph) return CLG_OK;
    return clg_fail(
        err, CLG_INVALID,
        "this call %s, so it cannot be captured in a CUDA graph; keep its arrays on the device, and make "
        "one call with the same arguments before the capture",
        action);
}

static clg_status record_done(clg_cuda_gpu *gpu, clg_error *err)
{
    if (!gpu->has_unmarked_work) return CLG_OK;
    /* This says whether a capture elsewhere forbids using the default stream, without spoiling that capture.
     */
    int state;
    const int code = gpu->last == CU_STREAM_LEGACY
                         ? clg_cuda.cuStreamGetCaptureInfo(gpu->last, &state, NULL, NULL, NULL, NULL)
                         : CUDA_SUCCESS;
    if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return clg_check_cuda(code, "cuStreamGetCaptureInfo", err);
    const clg_status status = CLG_CU(err, cuEventRecord, gpu->done, gpu->last);
    if (status != CLG_OK) clg_cuda.cuStreamSynchronize(gpu->last);
    gpu->has_unmarked_work = false;
    return status;
}

/* Each thread has its own stream behind the handle CU_STREAM_PER_THREAD. */
clg_status clg_cuda_follow(clg_cuda_gpu *gpu, cu_stream stream, clg_error *err)
{
    if (stream != gpu->last || stream == CU_STREAM_PER_THREAD) {
        CLG_TRY(record_done(gpu, err));
        CLG_TRY(CLG_CU(err, cuStreamWaitEvent, stream, gpu->done, 0));
    }
    gpu->last = stream, gpu->has_unmarked_work = true;
    return CLG_OK;
}

/* The two streams that are never destroyed can be marked when another follows them. */
clg_status clg_cuda_mark(clg_cuda_gpu *gpu, clg_error *err)
{
    return gpu->last == CU_STREAM_LEGACY || gpu->last == gpu->own ? CLG_OK : record_done(gpu, err);
}

clg_status clg_cuda_visit(clg_cuda_gpu *gpu, cu_stream stream, clg_error *err)
{
    clg_lock(&gpu->lock);
    clg_status status = clg_cuda_follow(gpu, stream, err);
    if (status == CLG_OK) status = clg_cuda_mark(gpu, err);
    clg_unlock(&gpu->lock);
    return status;
}

clg_status clg_cuda_new_event(clg_cuda_gpu *gpu, cu_event *event, clg_error *err)
{
    CLG_TRY(clg_cuda_follow(gpu, gpu->own, err));
    CLG_TRY(CLG_CU(err, cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    const clg_status status = CLG_CU(err, cuEventRecord, *event, gpu->own);
    if (status != CLG_OK) clg_cuda.cuEventDestroy(*event);
    return status;
}

static clg_status ask_if_done(void *event, bool *is_done, clg_error *err)
{
    const int code = clg_cuda.cuEventQuery(event);
    *is_done = code != CUDA_ERROR_NOT_READY;
    return clg_check_cuda(*is_done ? code : CUDA_SUCCESS, "cuEventQuery", err);
}

clg_status clg_cuda_wait_for_all(clg_cuda_gpu *gpu, const clg_interrupt *interrupt, clg_error *err)
{
    cu_event event;
    clg_lock(&gpu->lock);
    clg_status status = interrupt ? clg_cuda_new_event(gpu, &event, err) : record_done(gpu, err);
    clg_unlock(&gpu->lock);
    CLG_TRY(status);
    if (!interrupt) return CLG_CU(err, cuEventSynchronize, gpu->done);
    status = clg_poll(ask_if_done, event, interrupt, err);
    clg_cuda.cuEventDestroy(event);
    return status;
}

static clg_status lend(clg_cuda_gpu *gpu, clg_cuda_object *buffer, cu_stream stream, clg_error *err)
{
    clg_cuda_place place;
    CLG_TRY(clg_cuda_find_place(gpu, explicit_stream(stream), &place, err));
    if (buffer && buffer != &clg_cuda_foreign_memory) {
        clg_lock(&gpu->lock);
        clg_cuda_set_home(buffer, &place);
        clg_unlock(&gpu->lock);
    }
    return place.graph ? CLG_OK : clg_cuda_visit(gpu, place.stream, err);
}

clg_status clg_cuda_lend(clg_context *ctx, clg_span span, cu_stream stream, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, false);
    return clg_cuda_leave(ctx->gpu, scope, lend(ctx->gpu, clg_cuda_buffer(span.mem), stream, err));
}

clg_status clg_cuda_join(clg_context *ctx, cu_stream stream, clg_error *err)
{
    return clg_cuda_lend(ctx, (clg_span){0}, stream, err);
}

/* Needs the lock. A capture elsewhere may forbid this for now. */
static bool arm(clg_cuda_gpu *gpu, clg_cuda_fence *fence)
{
    if (!fence->event && clg_cuda_new_event(gpu, &fence->event, NULL) != CLG_OK) fence->event = NULL;
    return fence->event != NULL;
}

void clg_cuda_release_later(clg_context *ctx, void (*release)(void *owner), void *owner)
{
    if (clg_is_forked()) return;
    clg_cuda_gpu *gpu = ctx->gpu;
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    clg_cuda_fence *fence = calloc(1, sizeof *fence), **end = &gpu->fences;
    clg_lock(&gpu->lock);
    const bool is_arranged = fence != NULL;
    if (is_arranged) {
        arm(gpu, fence);
        fence->release = release, fence->owner = owner;
        while (*end) end = &(*end)->next;
        *end = fence;
        atomic_store(&gpu->has_fences, true);
    }
    clg_unlock(&gpu->lock);
    if (!is_arranged) clg_cuda_wait_for_all(gpu, NULL, NULL);
    clg_cuda_leave(gpu, scope, CLG_OK);
    if (!is_arranged) release(owner);
}

static clg_cuda_fence *take_passed_fence(clg_cuda_gpu *gpu)
{
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    clg_lock(&gpu->lock);
    clg_cuda_fence *fence = gpu->fences;
    if (fence && (!arm(gpu, fence) || clg_cuda.cuEventQuery(fence->event) != CUDA_SUCCESS)) fence = NULL;
    if (fence) gpu->fences = fence->next;
    atomic_store(&gpu->has_fences, gpu->fences != NULL);
    clg_unlock(&gpu->lock);
    if (fence) clg_cuda.cuEventDestroy(fence->event);
    clg_cuda_leave(gpu, scope, CLG_OK);
    return fence;
}

void clg_cuda_collect(clg_context *ctx)
{
    for (clg_cuda_fence *fence;
         atomic_load(&ctx->gpu->has_fences) && !clg_is_forked() && (fence = take_passed_fence(ctx->gpu));) {
        fence->release(fence->owner);
        free(fence);
    }
}
