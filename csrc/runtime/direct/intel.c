/* With cl_intel_exec_by_local_thread, a queue runs each command in the thread that enqueues it. Each thread
 * takes such a queue, and names its piece of the launch by a global offset, since all share the arguments. */
#include <stdlib.h>

#include "base/checked.h"
#include "runtime/direct/launch.h"

typedef struct {
    const clg_context *ctx;
    cl_kernel kernel;
    size_t group_size;
    _Atomic(cl_int) failure;
} kernel_call;

clg_status clg_open_thread_queues(clg_context *ctx, clg_error *err)
{
    const clg_device *device = &ctx->device;
    ctx->thread_queues = calloc((size_t)device->facts.info.compute_units + 1, sizeof(cl_command_queue));
    if (!ctx->thread_queues) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a context");
    cl_int code = CL_SUCCESS;
    for (int i = 0; i < device->facts.info.compute_units && code == CL_SUCCESS; i++)
        ctx->thread_queues[i] =
            device->cl.clCreateCommandQueue(ctx->context, device->id, CLG_CL_THREAD_LOCAL_EXEC, &code);
    return clg_check_cl(code, "clCreateCommandQueue", err);
}

void clg_close_thread_queues(clg_context *ctx)
{
    for (cl_command_queue *queue = ctx->thread_queues; queue && *queue; queue++)
        ctx->device.cl.clReleaseCommandQueue(*queue);
    free(ctx->thread_queues);
}

static void run_groups(void *argument, clg_launch_thread thread, int64_t first_group, int64_t groups)
{
    kernel_call *call = argument;
    const size_t offset = (size_t)first_group * call->group_size, items = (size_t)groups * call->group_size;
    const cl_int code =
        call->ctx->device.cl.clEnqueueNDRangeKernel(call->ctx->thread_queues[thread.place], call->kernel, 1,
                                                    &offset, &items, &call->group_size, 0, NULL, NULL);
    if (code != CL_SUCCESS) atomic_store(&call->failure, code);
}

clg_status clg_enqueue_in_threads(const clg_context *ctx, cl_kernel kernel, const clg_launch *launch,
                                  int64_t groups, bool *has_run, clg_error *err)
{
    /* A command costs 2 to 4 microseconds, and rough times are up to ten times too long. Its local arrays lie
     * on the stack. */
    enum { PIECE_NS = 500000, MOST_PIECES_PER_THREAD = 16, STACK_BYTES = 4 << 20 };
    kernel_call call = {ctx, kernel, (size_t)launch->group_size};
    const clg_group_work work = {run_groups, &call, groups,
                                 clg_clamp(launch->rough_ns / PIECE_NS, 1, MOST_PIECES_PER_THREAD),
                                 STACK_BYTES};
    *has_run = (launch->is_divisible || groups == 1) && clg_share_groups(ctx, launch, &work);
    return clg_check_cl(atomic_load(&call.failure), "clEnqueueNDRangeKernel", err);
}
