#include "runtime/context.h"

#include <stdlib.h>

#include "clgemm/views.h"
#include "runtime/direct/launch.h"
#include "runtime/program_cache.h"

static clg_status new_context(const clg_device *device, clg_context **out, clg_error *err)
{
    clg_context *ctx = *out = calloc(1, sizeof *ctx);
    if (!ctx) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a context");
    ctx->device = *device;
    ctx->driver = &clg_opencl_driver;
    clg_mutex_init(&ctx->launch_lock);
    clg_mutex_init(&ctx->build_lock);
    clg_mutex_init(&ctx->pool.lock);
    clg_mutex_init(&ctx->staging.lock);
    return CLG_OK;
}

static clg_status open_opencl(clg_context *ctx, clg_error *err)
{
    const clg_device *device = &ctx->device;
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)device->platform, 0};
    cl_int code;
    ctx->context = device->cl.clCreateContext(properties, 1, &device->id, NULL, NULL, &code);
    return clg_check_cl(code, "clCreateContext", err);
}

static clg_status open_queue(clg_context *ctx, clg_error *err)
{
    const clg_device *device = &ctx->device;
    cl_int code;
    CLG_TRY(open_opencl(ctx, err));
    ctx->queue = device->cl.clCreateCommandQueue(ctx->context, device->id, 0, &code);
    CLG_TRY(clg_check_cl(code, "clCreateCommandQueue", err));
    clg_pin_workers(ctx);
    ctx->launches_directly = device->direct_launches != CLG_NO_DIRECT_LAUNCHES;
    return device->direct_launches == CLG_THREAD_QUEUES ? clg_open_thread_queues(ctx, err) : CLG_OK;
}

static clg_status share_queue(clg_context *ctx, cl_context context, cl_command_queue queue, clg_error *err)
{
    CLG_TRY(CLG_CL(&ctx->device.cl, err, clRetainContext, context));
    ctx->context = context;
    CLG_TRY(CLG_CL(&ctx->device.cl, err, clRetainCommandQueue, queue));
    ctx->queue = queue;
    return CLG_OK;
}

static clg_status hand_over(clg_context *ctx, clg_status status, clg_context **out)
{
    if (status == CLG_OK)
        *out = ctx;
    else
        clg_context_destroy(ctx);
    return status;
}

clg_status clg_context_create(int device_index, clg_context **out, clg_error *err)
{
    *out = NULL;
    const clg_device *device;
    clg_context *ctx;
    CLG_TRY(clg_device_at(device_index, &device, err));
    CLG_TRY(new_context(device, &ctx, err));
    return hand_over(ctx, open_queue(ctx, err), out);
}

clg_status clg_open_compiler(const clg_device *device, clg_context **out, clg_error *err)
{
    clg_context *ctx;
    CLG_TRY(new_context(device, &ctx, err));
    return hand_over(ctx, open_opencl(ctx, err), out);
}

clg_status clg_context_from_queue(cl_command_queue queue, clg_context **out, clg_error *err)
{
    *out = NULL;
    CLG_TRY(clg_check_not_forked(err));
    if (!queue) return clg_fail(err, CLG_INVALID, "the queue is NULL");
    clg_opencl cl;
    CLG_TRY(clg_opencl_for(queue, &cl, err));
    cl_context context;
    cl_device_id id;
    cl_ulong properties;
    CLG_TRY(
        CLG_CL(&cl, err, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL));
    CLG_TRY(CLG_CL(&cl, err, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    CLG_TRY(CLG_CL(&cl, err, clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties,
                   &properties, NULL));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return clg_fail(
            err, CLG_INVALID,
            "the queue runs commands out of order, but an operator's dispatches depend on one another");
    clg_device device;
    clg_context *ctx;
    CLG_TRY(clg_inspect_device(&cl, id, &device, err));
    if (device.defect) return clg_fail(err, CLG_INVALID, "%s %s", device.facts.info.name, device.defect);
    CLG_TRY(new_context(&device, &ctx, err));
    return hand_over(ctx, share_queue(ctx, context, queue, err), out);
}

void clg_context_destroy(clg_context *ctx)
{
    if (!ctx || clg_is_forked()) return;
    const clg_opencl *cl = &ctx->device.cl;
    clg_context_release_memory(ctx);
    if (ctx->queue || ctx->gpu) ctx->driver->wait(ctx, NULL, NULL);
    clg_drop_programs(ctx);
    clg_close_thread_queues(ctx);
    if (ctx->queue) cl->clReleaseCommandQueue(ctx->queue);
    if (ctx->context) cl->clReleaseContext(ctx->context);
    for (clg_tuning *tuning = atomic_load(&ctx->tuning), *next; tuning; tuning = next) {
        next = tuning->replaced;
        free(tuning);
    }
    clg_mutex_destroy(&ctx->launch_lock);
    clg_mutex_destroy(&ctx->build_lock);
    clg_mutex_destroy(&ctx->pool.lock);
    clg_mutex_destroy(&ctx->staging.lock);
    free(ctx);
}

const clg_device_info *clg_context_device(const clg_context *ctx) { return &ctx->device.facts.info; }

cl_command_queue clg_context_queue(const clg_context *ctx)
{
    atomic_store(&((clg_context *)ctx)->launches_directly, false);
    return ctx->queue;
}

clg_device_facts clg_context_facts(clg_context *ctx)
{
    clg_device_facts facts = ctx->device.facts;
    facts.as_listed = &ctx->device.facts;
    facts.capabilities &= ~atomic_load(&ctx->failed_capabilities);
    const clg_tuning *tuning = atomic_load(&ctx->tuning);
    if (tuning) facts.tuned = tuning->products, facts.tuned_count = tuning->count;
    return facts;
}

clg_status clg_context_set_tuned_products(clg_context *ctx, const clg_tuned_product *products, int count,
                                          clg_error *err)
{
    if (count < 0) return clg_fail(err, CLG_INVALID, "the count of tuned choices is %d", count);
    if (count && !products) return clg_fail(err, CLG_INVALID, "the tuned choices are NULL");
    clg_tuning *tuning = malloc(sizeof *tuning + (size_t)count * sizeof *products);
    if (!tuning) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for the tuned choices");
    tuning->count = count;
    for (int i = 0; i < count; i++) tuning->products[i] = products[i];
    tuning->replaced = atomic_exchange(&ctx->tuning, tuning);
    return CLG_OK;
}

void clg_context_release_memory(clg_context *ctx)
{
    if (clg_is_forked()) return;
    clg_empty_pool(ctx);
    clg_release_staging(ctx);
    if (ctx->driver->sweep) ctx->driver->sweep(ctx);
}

clg_counters clg_context_counters(clg_context *ctx)
{
    clg_counters counters = {atomic_load(&ctx->programs_built), atomic_load(&ctx->allocations), 0};
    if (clg_is_forked()) return counters;
    clg_lock(&ctx->pool.lock);
    counters.used_bytes = atomic_load(&ctx->used_bytes);
    counters.pooled_bytes = ctx->pool.bytes;
    clg_unlock(&ctx->pool.lock);
    return counters;
}
