/* The driver's table for OpenCL. */
#include "base/checked.h"
#include "runtime/context.h"

/* A CPU runtime's buffer is ordinary memory, which takes almost three times as long to fill in small pages.
 * Mapping it, without waiting, only tells where it is. */
static clg_status use_huge_pages(const clg_context *ctx, cl_mem mem, size_t bytes, clg_error *err)
{
    const size_t page_bytes = clg_huge_page_bytes();
    const clg_opencl *cl = &ctx->device.cl;
    if (!ctx->device.facts.info.shares_host_memory || !page_bytes || bytes < 2 * page_bytes) return CLG_OK;
    cl_int code;
    char *host = cl->clEnqueueMapBuffer(ctx->queue, mem, false, CL_MAP_READ, 0, bytes, 0, NULL, NULL, &code);
    CLG_TRY(clg_check_cl(code, "clEnqueueMapBuffer", err));
    const size_t lead_bytes = (page_bytes - (uintptr_t)host % page_bytes) % page_bytes;
    clg_ask_for_huge_pages(host + lead_bytes, (bytes - lead_bytes) / page_bytes * page_bytes);
    return CLG_CL(cl, err, clEnqueueUnmapMemObject, ctx->queue, mem, host, 0, NULL, NULL);
}

static clg_status allocate(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err)
{
    /* Otherwise PoCL allocates at the buffer's first use, and aborts if it cannot. */
    const cl_ulong at_once = ctx->device.facts.info.shares_host_memory ? CL_MEM_ALLOC_HOST_PTR : 0;
    cl_int code;
    *mem = ctx->device.cl.clCreateBuffer(ctx->context, CL_MEM_READ_WRITE | at_once, bytes, NULL, &code);
    CLG_TRY(clg_check_cl(code, "clCreateBuffer", err));
    const clg_status status = use_huge_pages(ctx, *mem, bytes, err);
    if (status != CLG_OK) ctx->device.cl.clReleaseMemObject(*mem);
    return status;
}

static clg_status borrow(clg_context *ctx, void *host, size_t bytes, bool writable, cl_mem *mem,
                         clg_error *err)
{
    const cl_ulong flags = CL_MEM_USE_HOST_PTR | (writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY);
    cl_int code;
    *mem = ctx->device.cl.clCreateBuffer(ctx->context, flags, bytes, host, &code);
    return clg_check_cl(code, "clCreateBuffer", err);
}

static clg_status measure(const clg_context *ctx, cl_mem mem, size_t *bytes, clg_error *err)
{
    return CLG_CL(&ctx->device.cl, err, clGetMemObjectInfo, mem, CL_MEM_SIZE, sizeof *bytes, bytes, NULL);
}

static void release(clg_context *ctx, cl_mem mem) { ctx->device.cl.clReleaseMemObject(mem); }
static void discard(clg_context *ctx, void *handle) { ctx->device.cl.clReleaseKernel(handle); }

static clg_status launch_groups(const clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                                const clg_span *spans, const clg_params *params, int64_t groups,
                                clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    for (int i = 0; i < launch->buffer_count; i++) {
        cl_mem mem = spans[launch->buffers[i].slot].mem;
        if (!mem && kernel->null_buffers >> i & 1) continue;
        kernel->null_buffers &= ~(1u << i);
        CLG_TRY(CLG_CL(cl, err, clSetKernelArg, kernel->handle, (cl_uint)i, sizeof(cl_mem), &mem));
        kernel->null_buffers |= (unsigned)!mem << i;
    }
    CLG_TRY(CLG_CL(cl, err, clSetKernelArg, kernel->handle, (cl_uint)launch->buffer_count,
                   launch->params_bytes, params));
    const size_t group_size = (size_t)launch->group_size, items = (size_t)groups * group_size;
    return CLG_CL(cl, err, clEnqueueNDRangeKernel, ctx->queue, kernel->handle, 1, NULL, &items, &group_size,
                  0, NULL, NULL);
}

static clg_status flush(const clg_context *ctx, clg_error *err)
{
    return CLG_CL(&ctx->device.cl, err, clFlush, ctx->queue);
}

/* A pause is this share of the time waited so far, which bounds what polling adds to it. */
enum { PAUSE_DIVISOR = 64, LONGEST_PAUSE_NS = 20000000, ASKING_INTERVAL_NS = 50000000 };

static clg_status poll(const clg_context *ctx, cl_event event, const clg_interrupt *interrupt, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    CLG_TRY(flush(ctx, err));
    for (int64_t start_ns = clg_now_ns(), asked_ns = start_ns;;) {
        cl_int state;
        CLG_TRY(CLG_CL(cl, err, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
                       &state, NULL));
        if (state <= CL_COMPLETE) return clg_check_cl(state, "an enqueued command", err);
        const int64_t now_ns = clg_now_ns();
        if (now_ns - asked_ns > ASKING_INTERVAL_NS) {
            CLG_TRY(clg_ask_to_stop(interrupt, err));
            asked_ns = now_ns;
        }
        clg_sleep_ns(clg_min((now_ns - start_ns) / PAUSE_DIVISOR, LONGEST_PAUSE_NS));
    }
}

/* No blocking call of OpenCL can be interrupted. */
static clg_status wait_for_queue(const clg_context *ctx, const clg_interrupt *interrupt, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    if (!interrupt) return CLG_CL(cl, err, clFinish, ctx->queue);
    cl_event marker;
    CLG_TRY(CLG_CL(cl, err, clEnqueueMarkerWithWaitList, ctx->queue, 0, NULL, &marker));
    const clg_status status = poll(ctx, marker, interrupt, err);
    cl->clReleaseEvent(marker);
    return status;
}

const clg_driver clg_opencl_driver = {allocate,         borrow,  measure,       release, clg_opencl_copy,
                                      clg_opencl_build, discard, launch_groups, flush,   wait_for_queue};
