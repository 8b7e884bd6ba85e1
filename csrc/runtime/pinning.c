/* Gives each of PoCL's worker threads, and each of the pool's, a processor of its own. They sleep between
 * commands, and Linux tends to wake them all on one, so that work of under a millisecond would take as long
 * as on one thread.
 *
 * PoCL's own switch is a variable, which other processes would inherit, and it ignores the process's mask. */
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/thread_pool.h"

enum { PATIENCE_NS = 100000000, PAUSE_NS = 50000 };

static atomic_flag was_tried = ATOMIC_FLAG_INIT;
static atomic_int arrived;
static int workers;
static int64_t deadline_ns;

/* None leaves before all have come, so each runs on another thread. */
static void meet_and_pin(void *unused)
{
    (void)unused;
    const int turn = atomic_fetch_add(&arrived, 1);
    for (; clg_now_ns() < deadline_ns; clg_sleep_ns(PAUSE_NS))
        if (atomic_load(&arrived) == workers) {
            clg_pin_thread(turn);
            return;
        }
}

void clg_pin_workers(const clg_context *ctx)
{
    const clg_device *device = &ctx->device;
    const clg_device_info *info = &device->facts.info;
    /* With fewer workers than processors, several processes would all take the first ones. */
    if (!info->shares_host_memory || getenv("POCL_AFFINITY") ||
        info->compute_units != clg_pinnable_processors())
        return;
    clg_pin_pool();
    if (strcmp(info->platform, CLG_POCL) != 0 || atomic_flag_test_and_set(&was_tried)) return;
    const clg_opencl *cl = &device->cl;
    cl_int code;
    cl_command_queue queue =
        cl->clCreateCommandQueue(ctx->context, device->id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &code);
    if (code != CL_SUCCESS) return;
    workers = info->compute_units;
    deadline_ns = clg_now_ns() + PATIENCE_NS;
    for (int i = 0; i < workers && code == CL_SUCCESS; i++)
        code = cl->clEnqueueNativeKernel(queue, meet_and_pin, NULL, 0, 0, NULL, NULL, 0, NULL, NULL);
    cl->clFinish(queue);
    cl->clReleaseCommandQueue(queue);
}
