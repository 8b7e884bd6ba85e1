/* Deals a launch's work-groups out to the threads that come. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "runtime/direct/launch.h"

#ifdef __linux__
#include <fenv.h>

#include "base/checked.h"
#include "runtime/thread_pool.h"

typedef struct {
    const clg_group_work *work;
    int threads;
    int64_t piece_groups;
    size_t stack_bytes;
    atomic_int next_place;
    atomic_int_fast64_t next_group;
} shared_groups;

static bool has_stack(size_t needed_bytes)
{
    static _Thread_local void *lowest;
    static _Thread_local size_t bytes;
    pthread_attr_t attributes;
    if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &bytes);
        pthread_attr_destroy(&attributes);
    }
    /* A coroutine's stack lies elsewhere. */
    const size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return left < bytes && left > needed_bytes;
}

static void take_pieces(void *argument, char *scratch)
{
    shared_groups *shared = argument;
    const clg_group_work *work = shared->work;
    if (!has_stack(shared->stack_bytes)) return;
    const clg_launch_thread thread = {atomic_fetch_add(&shared->next_place, 1), scratch};
    /* One that was called for earlier work may come as well. */
    if (thread.place >= shared->threads) return;
    /* The program may round otherwise, flush subnormals, or read the flags. */
    fenv_t programs;
    fegetenv(&programs);
    fesetenv(FE_DFL_ENV);
    for (int64_t first; (first = atomic_fetch_add(&shared->next_group, shared->piece_groups)) < work->groups;)
        work->run(work->argument, thread, first, clg_min(shared->piece_groups, work->groups - first));
    fesetenv(&programs);
}

bool clg_share_groups(const clg_context *ctx, const clg_launch *launch, const clg_group_work *work)
{
    enum { ITEM_STACK_BYTES = 16 << 10 };
    const int threads = (int)clg_clamp(work->groups, 1, ctx->device.facts.info.compute_units);
    shared_groups shared = {work, threads, clg_ceil_div(work->groups, threads * work->pieces_per_thread),
                            work->stack_bytes + (size_t)launch->group_size * ITEM_STACK_BYTES};
    if (!has_stack(shared.stack_bytes)) return false;
    clg_share_work(&(clg_shared_work){take_pieces, &shared, threads});
    return atomic_load(&shared.next_group) > 0;
}
#else
bool clg_share_groups(const clg_context *ctx, const clg_launch *launch, const clg_group_work *work)
{
    return (void)ctx, (void)launch, (void)work, false;
}
#endif
