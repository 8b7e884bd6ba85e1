/* The driver's table for CUDA, and the contexts that use it. */
#include <string.h>

#include "runtime/cuda/gpu.h"

static clg_status borrow(clg_context *ctx, void *host, size_t bytes, bool writable, cl_mem *mem,
                         clg_error *err)
{
    (void)ctx, (void)host, (void)bytes, (void)writable, (void)mem;
    return clg_fail(err, CLG_INVALID,
                    "a CUDA context cannot borrow the host's memory; copy it with clg_buffer_write()");
}

static clg_status measure(const clg_context *ctx, cl_mem mem, size_t *bytes, clg_error *err)
{
    (void)ctx, (void)err;
    *bytes = clg_cuda_buffer(mem)->bytes;
    return CLG_OK;
}

static void sweep(clg_context *ctx) { clg_cuda_sweep(ctx->gpu); }

static void discard(clg_context *ctx, void *handle)
{
    clg_cuda_drop(ctx->gpu, handle);
    sweep(ctx);
}
static void release(clg_context *ctx, cl_mem mem) { discard(ctx, mem); }

static clg_status flush(const clg_context *ctx, clg_error *err)
{
    (void)ctx, (void)err;
    return CLG_OK;
}

static clg_status refuse_in_capture(const clg_context *ctx, const char *action, clg_error *err)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, false);
    cu_stream unused;
    return clg_cuda_leave(ctx->gpu, scope, clg_cuda_outside_capture(ctx->gpu, action, &unused, err));
}

static clg_status wait_for_all(const clg_context *ctx, const clg_interrupt *interrupt, clg_error *err)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, true);
    cu_stream unused;
    clg_status status = clg_cuda_outside_capture(ctx->gpu, "waits for the device", &unused, err);
    if (status == CLG_OK) status = clg_cuda_wait_for_all(ctx->gpu, interrupt, err);
    return clg_cuda_leave(ctx->gpu, scope, status);
}

static const clg_driver driver = {.allocate = clg_cuda_allocate,
                                  .borrow = borrow,
                                  .measure = measure,
                                  .release = release,
                                  .can_pool = clg_cuda_can_pool,
                                  .reuse = clg_cuda_reuse,
                                  .sweep = sweep,
                                  .refuse_in_capture = refuse_in_capture,
                                  .copy = clg_cuda_copy,
                                  .stager = &clg_cuda_stager,
                                  .build = clg_cuda_build,
                                  .discard = discard,
                                  .launch = clg_cuda_launch,
                                  .flush = flush,
                                  .wait = wait_for_all};

/* After a failure, the next call goes on from where this one stopped. */
static clg_status open_gpu(clg_cuda_gpu *gpu, int device, clg_error *err)
{
    if (gpu->last) return CLG_OK;
    if (!gpu->primary) CLG_TRY(CLG_CU(err, cuDevicePrimaryCtxRetain, &gpu->primary, device));
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    clg_status status = gpu->own ? CLG_OK : CLG_CU(err, cuStreamCreate, &gpu->own, CU_STREAM_NON_BLOCKING);
    if (status == CLG_OK) status = CLG_CU(err, cuEventCreate, &gpu->done, CU_EVENT_DISABLE_TIMING);
    CLG_TRY(clg_cuda_leave(gpu, scope, status));
    clg_mutex_init(&gpu->lock);
    gpu->last = gpu->own;
    return CLG_OK;
}

/* Any OpenCL device of the same model compiles the same PTX. */
static clg_status find_compiler(int device, clg_device *found, clg_error *err)
{
    char name[sizeof found->facts.info.name];
    int count, has_watchdog;
    CLG_TRY(CLG_CU(err, cuDeviceGetName, name, (int)sizeof name, device));
    CLG_TRY(
        CLG_CU(err, cuDeviceGetAttribute, &has_watchdog, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, device));
    CLG_TRY(clg_device_count(&count, err));
    for (int index = 0; index < count; index++) {
        const clg_device *listed;
        CLG_TRY(clg_device_at(index, &listed, err));
        if (strcmp(listed->facts.info.name, name) != 0) continue;
        *found = *listed;
        found->facts.has_watchdog = has_watchdog;
        found->facts.info.shares_host_memory = false;
        found->facts.info.max_buffer_bytes = found->facts.info.memory_bytes;
        return CLG_OK;
    }
    return clg_fail(err, CLG_NO_DEVICE,
                    "NVIDIA's OpenCL driver, which compiles the kernels, does not list %s; install "
                    "libnvidia-opencl.so.1, which a container gets with NVIDIA_DRIVER_CAPABILITIES=compute",
                    name);
}

static clg_status find_gpu(int ordinal, clg_cuda_gpu **gpu, clg_device *compiler, clg_error *err)
{
    static clg_cuda_gpu gpus[CLG_MAX_GPUS];
    int count, device;
    CLG_TRY(clg_load_cuda(err));
    CLG_TRY(CLG_CU(err, cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count || ordinal >= CLG_MAX_GPUS)
        return clg_fail(err, CLG_INVALID, "there is no device cuda:%d; CUDA has %d", ordinal, count);
    CLG_TRY(CLG_CU(err, cuDeviceGet, &device, ordinal));
    CLG_TRY(find_compiler(device, compiler, err));
    *gpu = &gpus[ordinal];
    (*gpu)->ordinal = ordinal;
    return open_gpu(*gpu, device, err);
}

clg_status clg_context_from_cuda(int ordinal, clg_context **out, clg_error *err)
{
    static clg_mutex lock = CLG_MUTEX_INIT;
    clg_cuda_gpu *gpu = NULL;
    clg_device compiler;
    *out = NULL;
    CLG_TRY(clg_check_not_forked(err));
    clg_lock(&lock);
    const clg_status status = find_gpu(ordinal, &gpu, &compiler, err);
    clg_unlock(&lock);
    CLG_TRY(status);
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    CLG_TRY(clg_cuda_leave(gpu, scope, clg_open_compiler(&compiler, out, err)));
    (*out)->driver = &driver;
    (*out)->gpu = gpu;
    return CLG_OK;
}
