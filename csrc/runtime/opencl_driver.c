/* The driver's table for OpenCL. */
#include <stdlib.h>
#include <string.h>

#include "runtime/direct/launch.h"

static clg_status borrow(clg_context *ctx, void *host, size_t bytes, bool writable, cl_mem *mem,
                         clg_error *err)
{
    const cl_ulong flags = CL_MEM_USE_HOST_PTR | (writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY);
    cl_int code;
    *mem = ctx->device.cl.clCreateBuffer(ctx->context, flags, bytes, host, &code);
    return clg_check_cl(code, "clCreateBuffer", err);
}

static void free_block(cl_mem mem, void *block) { (void)mem, free(block); }

static char *round_up_address(char *address, size_t bytes)
{
    return address + (bytes - (uintptr_t)address % bytes) % bytes;
}

/* A CPU runtime would hide the address, and PoCL would abort if it could not allocate at the first use. */
static clg_status allocate_on_host(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err)
{
    char *block = malloc(bytes + CLG_SPAN_ALIGNMENT);
    if (!block)
        return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a buffer of %zu bytes", bytes);
    /* Small pages take almost three times as long to fill. */
    const size_t page_bytes = clg_huge_page_bytes();
    if (page_bytes && bytes >= 2 * page_bytes) {
        char *first = round_up_address(block, page_bytes);
        clg_ask_for_huge_pages(first, (size_t)(block + bytes - first) / page_bytes * page_bytes);
    }
    clg_status status = borrow(ctx, round_up_address(block, CLG_SPAN_ALIGNMENT), bytes, true, mem, err);
    if (status == CLG_OK) {
        status = CLG_CL(&ctx->device.cl, err, clSetMemObjectDestructorCallback, *mem, free_block, block);
        if (status != CLG_OK) ctx->device.cl.clReleaseMemObject(*mem);
    }
    if (status != CLG_OK) free(block);
    return status;
}

static clg_status allocate(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err)
{
    if (ctx->device.facts.info.shares_host_memory) return allocate_on_host(ctx, bytes, mem, err);
    cl_int code;
    *mem = ctx->device.cl.clCreateBuffer(ctx->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    return clg_check_cl(code, "clCreateBuffer", err);
}

/* NULL unless the buffer was made over the host's memory. */
static clg_status find_host_memory(const clg_context *ctx, cl_mem mem, void **host, clg_error *err)
{
    return CLG_CL(&ctx->device.cl, err, clGetMemObjectInfo, mem, CL_MEM_HOST_PTR, sizeof *host, host, NULL);
}

static bool can_bypass_queue(clg_context *ctx)
{
    return atomic_load(&ctx->launches_directly) &&
           atomic_load(&ctx->finished_ns) >= atomic_load(&ctx->idle_at_ns);
}

static clg_status measure(const clg_context *ctx, cl_mem mem, size_t *bytes, clg_error *err)
{
    return CLG_CL(&ctx->device.cl, err, clGetMemObjectInfo, mem, CL_MEM_SIZE, sizeof *bytes, bytes, NULL);
}

static void release(clg_context *ctx, cl_mem mem) { ctx->device.cl.clReleaseMemObject(mem); }
static void discard(clg_context *ctx, void *handle) { ctx->device.cl.clReleaseKernel(handle); }

static clg_status enqueue_copy(const clg_context *ctx, clg_span span, void *host, bool is_upload,
                               cl_event *event, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    if (is_upload)
        return CLG_CL(cl, err, clEnqueueWriteBuffer, ctx->queue, span.mem, !event, span.offset_bytes,
                      span.size_bytes, host, 0, NULL, event);
    return CLG_CL(cl, err, clEnqueueReadBuffer, ctx->queue, span.mem, !event, span.offset_bytes,
                  span.size_bytes, host, 0, NULL, event);
}

static clg_status copy(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err)
{
    void *borrowed = NULL;
    if (can_bypass_queue(ctx)) {
        size_t bytes;
        CLG_TRY(measure(ctx, span.mem, &bytes, err));
        CLG_TRY(find_host_memory(ctx, span.mem, &borrowed, err));
        /* The queue reports what is amiss. */
        if (host && borrowed && span.offset_bytes <= bytes && span.size_bytes <= bytes - span.offset_bytes) {
            char *own = (char *)borrowed + span.offset_bytes;
            if (own != host) memmove(is_upload ? own : host, is_upload ? host : own, span.size_bytes);
            return CLG_OK;
        }
    } else if (clg_is_worth_staging(span) && !ctx->device.facts.info.shares_host_memory) {
        /* Borrowed memory is read into itself, which faulting its pages in would ruin. */
        CLG_TRY(find_host_memory(ctx, span.mem, &borrowed, err));
        if (!borrowed) return clg_copy_staged(ctx, span, host, is_upload, err);
    }
    return enqueue_copy(ctx, span, host, is_upload, NULL, err);
}

static clg_status pin(clg_context *ctx, size_t bytes, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    clg_staging *staging = &ctx->staging;
    cl_int code = CL_SUCCESS;
    if (!staging->mem)
        staging->mem =
            cl->clCreateBuffer(ctx->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    CLG_TRY(clg_check_cl(code, "clCreateBuffer", err));
    if (!staging->host)
        staging->host = cl->clEnqueueMapBuffer(ctx->queue, staging->mem, true, CL_MAP_READ | CL_MAP_WRITE, 0,
                                               bytes, 0, NULL, NULL, &code);
    return clg_check_cl(code, "clEnqueueMapBuffer", err);
}

static void unpin(clg_context *ctx)
{
    const clg_staging *staging = &ctx->staging;
    if (staging->host)
        ctx->device.cl.clEnqueueUnmapMemObject(ctx->queue, staging->mem, staging->host, 0, NULL, NULL);
    if (staging->mem) ctx->device.cl.clReleaseMemObject(staging->mem);
}

static clg_status start_copy(clg_context *ctx, clg_span span, void *pinned, bool is_upload, void **event,
                             clg_error *err)
{
    cl_event made = NULL;
    CLG_TRY(enqueue_copy(ctx, span, pinned, is_upload, &made, err));
    *event = made;
    return CLG_CL(&ctx->device.cl, err, clFlush, ctx->queue);
}

static clg_status await_copy(clg_context *ctx, void *event, clg_error *err)
{
    const clg_status status = CLG_CL(&ctx->device.cl, err, clWaitForEvents, 1, &(cl_event){event});
    ctx->device.cl.clReleaseEvent(event);
    return status;
}

static clg_status set_arguments(const clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                                const clg_span *spans, const clg_params *params, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    for (int i = 0; i < launch->buffer_count; i++) {
        cl_mem mem = spans[launch->buffers[i].slot].mem;
        if (!mem && kernel->null_buffers >> i & 1) continue;
        kernel->null_buffers &= ~(1u << i);
        CLG_TRY(CLG_CL(cl, err, clSetKernelArg, kernel->handle, (cl_uint)i, sizeof(cl_mem), &mem));
        kernel->null_buffers |= (unsigned)!mem << i;
    }
    return CLG_CL(cl, err, clSetKernelArg, kernel->handle, (cl_uint)launch->buffer_count,
                  launch->params_bytes, params);
}

static clg_status call_on_pocl(const clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                               const clg_span *spans, const clg_params *params, int64_t groups, bool *has_run,
                               clg_error *err)
{
    void *buffers[MATMUL_BUFFERS] = {0};
    for (int i = 0; i < launch->buffer_count; i++) {
        cl_mem mem = spans[launch->buffers[i].slot].mem;
        if (mem) CLG_TRY(find_host_memory(ctx, mem, &buffers[i], err));
        if (mem && !buffers[i]) return CLG_OK;
    }
    *has_run = clg_call_pocl_kernel(ctx, &kernel->direct, launch, buffers, params, groups);
    return CLG_OK;
}

static clg_status launch_groups(clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                                const clg_span *spans, clg_params *params, int64_t groups, clg_error *err)
{
    const clg_direct_launches way = launch->rough_ns <= CLG_LONG_WORK_NS && can_bypass_queue(ctx)
                                        ? ctx->device.direct_launches
                                        : CLG_NO_DIRECT_LAUNCHES;
    bool has_run = false;
    if (way == CLG_POCL_FUNCTIONS)
        CLG_TRY(call_on_pocl(ctx, kernel, launch, spans, params, groups, &has_run, err));
    if (has_run) return CLG_OK;
    CLG_TRY(set_arguments(ctx, kernel, launch, spans, params, err));
    if (way == CLG_THREAD_QUEUES)
        CLG_TRY(clg_enqueue_in_threads(ctx, kernel->handle, launch, groups, &has_run, err));
    if (has_run) return CLG_OK;
    const size_t group_size = (size_t)launch->group_size, items = (size_t)groups * group_size;
    const clg_status status = CLG_CL(&ctx->device.cl, err, clEnqueueNDRangeKernel, ctx->queue, kernel->handle,
                                     1, NULL, &items, &group_size, 0, NULL, NULL);
    atomic_store(&ctx->idle_at_ns, atomic_fetch_add(&ctx->enqueued_ns, 1) + 1);
    return status;
}

static clg_status flush(const clg_context *ctx, clg_error *err)
{
    return CLG_CL(&ctx->device.cl, err, clFlush, ctx->queue);
}

typedef struct {
    const clg_opencl *cl;
    cl_event event;
} marked_work;

static clg_status ask_if_done(void *argument, bool *is_done, clg_error *err)
{
    const marked_work *work = argument;
    cl_int state;
    CLG_TRY(CLG_CL(work->cl, err, clGetEventInfo, work->event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                   sizeof state, &state, NULL));
    *is_done = state <= CL_COMPLETE;
    return *is_done ? clg_check_cl(state, "an enqueued command", err) : CLG_OK;
}

/* No blocking call of OpenCL can be interrupted. */
static clg_status wait_for_queue(const clg_context *ctx, const clg_interrupt *interrupt, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    if (!interrupt) return CLG_CL(cl, err, clFinish, ctx->queue);
    cl_event marker;
    CLG_TRY(CLG_CL(cl, err, clEnqueueMarkerWithWaitList, ctx->queue, 0, NULL, &marker));
    clg_status status = flush(ctx, err);
    if (status == CLG_OK) status = clg_poll(ask_if_done, &(marked_work){cl, marker}, interrupt, err);
    cl->clReleaseEvent(marker);
    return status;
}

static const clg_stager stager = {pin, unpin, start_copy, await_copy};
const clg_driver clg_opencl_driver = {.allocate = allocate,
                                      .borrow = borrow,
                                      .measure = measure,
                                      .release = release,
                                      .copy = copy,
                                      .stager = &stager,
                                      .build = clg_opencl_build,
                                      .discard = discard,
                                      .launch = launch_groups,
                                      .flush = flush,
                                      .wait = wait_for_queue};
