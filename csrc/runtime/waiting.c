/* Waiting for long work in a way that can be interrupted. */
#include "base/checked.h"
#include "runtime/context.h"

clg_status clg_ask_to_stop(const clg_interrupt *interrupt, clg_error *err)
{
    const bool stops = interrupt->is_wanted && interrupt->is_wanted(interrupt->argument);
    return stops ? clg_fail(err, CLG_INTERRUPTED, "interrupted") : CLG_OK;
}

clg_status clg_poll(clg_status (*ask)(void *work, bool *is_done, clg_error *err), void *work,
                    const clg_interrupt *interrupt, clg_error *err)
{
    /* A pause is this share of the time waited so far, which bounds what polling adds to it. */
    enum { PAUSE_DIVISOR = 64, LONGEST_PAUSE_NS = 20000000, ASKING_INTERVAL_NS = 50000000 };
    for (int64_t start_ns = clg_now_ns(), asked_ns = start_ns;;) {
        bool is_done;
        CLG_TRY(ask(work, &is_done, err));
        if (is_done) return CLG_OK;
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
    CLG_TRY(clg_check_not_forked(err));
    const bool polls = interrupt && interrupt->is_wanted && clg_context_is_busy(ctx);
    const int64_t enqueued_ns = atomic_load(&ctx->enqueued_ns);
    CLG_TRY(ctx->driver->wait(ctx, polls ? interrupt : NULL, err));
    clg_note_finished(ctx, enqueued_ns);
    return CLG_OK;
}

clg_status clg_context_finish(clg_context *ctx, clg_error *err) { return clg_context_wait(ctx, NULL, err); }
