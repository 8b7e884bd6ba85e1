/* Waiting for long work in a way that can be interrupted. */
#include "runtime/context.h"

clg_status clg_ask_to_stop(const clg_interrupt *interrupt, clg_error *err)
{
    const bool stops = interrupt->is_wanted && interrupt->is_wanted(interrupt->argument);
    return stops ? clg_fail(err, CLG_INTERRUPTED, "interrupted") : CLG_OK;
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
    CLG_TRY(clg_check_not_forked(err));
    const bool polls = interrupt && interrupt->is_wanted && clg_context_is_busy(ctx);
    const int64_t enqueued_ns = atomic_load(&ctx->enqueued_ns);
    CLG_TRY(ctx->driver->wait(ctx, polls ? interrupt : NULL, err));
    clg_note_finished(ctx, enqueued_ns);
    return CLG_OK;
}

clg_status clg_context_finish(clg_context *ctx, clg_error *err) { return clg_context_wait(ctx, NULL, err); }
