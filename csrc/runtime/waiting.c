/* Waiting for long work in a way that can be interrupted, which no blocking call of OpenCL can. */
#include "base/checked.h"
#include "runtime/context.h"

/* A pause is this share of the time waited so far, which bounds what polling adds to it. */
enum { PAUSE_DIVISOR = 64, LONGEST_PAUSE_NS = 20000000, ASKING_INTERVAL_NS = 50000000 };

clg_status clg_ask_to_stop(const clg_interrupt *interrupt, clg_error *err)
{
    return interrupt->is_wanted(interrupt->argument) ? clg_fail(err, CLG_INTERRUPTED, "interrupted") : CLG_OK;
}

static clg_status poll(const clg_context *ctx, cl_event event, const clg_interrupt *interrupt, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    CLG_TRY(CLG_CL(cl, err, clFlush, ctx->queue));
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

void clg_note_finished(clg_context *ctx, int64_t enqueued_ns)
{
    int_fast64_t known = atomic_load(&ctx->finished_ns);
    while (known < enqueued_ns && !atomic_compare_exchange_weak(&ctx->finished_ns, &known, enqueued_ns)) {
    }
}

bool clg_context_is_busy(clg_context *ctx)
{
    return atomic_load(&ctx->enqueued_ns) - atomic_load(&ctx->finished_ns) > CLG_LONG_WORK_NS;
}

clg_status clg_context_wait(clg_context *ctx, const clg_interrupt *interrupt, clg_error *err)
{
    if (!interrupt || !interrupt->is_wanted || !clg_context_is_busy(ctx)) return clg_context_finish(ctx, err);
    CLG_TRY(clg_check_not_forked(err));
    const int64_t enqueued_ns = atomic_load(&ctx->enqueued_ns);
    cl_event marker;
    CLG_TRY(CLG_CL(&ctx->device.cl, err, clEnqueueMarkerWithWaitList, ctx->queue, 0, NULL, &marker));
    const clg_status status = poll(ctx, marker, interrupt, err);
    ctx->device.cl.clReleaseEvent(marker);
    if (status == CLG_OK) clg_note_finished(ctx, enqueued_ns);
    return status;
}

clg_status clg_context_finish(clg_context *ctx, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    const int64_t enqueued_ns = atomic_load(&ctx->enqueued_ns);
    CLG_TRY(CLG_CL(&ctx->device.cl, err, clFinish, ctx->queue));
    clg_note_finished(ctx, enqueued_ns);
    return CLG_OK;
}
