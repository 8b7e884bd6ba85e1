/* Direct launches: a CPU's work-groups run on the calling thread and its pool, since waking the runtime's own
 * workers takes longer than a small layer does. They need the launch lock and an idle queue, and return once
 * the work is done. Linux only. */
#ifndef CLG_DIRECT_LAUNCH_H
#define CLG_DIRECT_LAUNCH_H

#include "runtime/context.h"

/* One of the threads that share a launch. */
typedef struct {
    int place; /* below the device's compute units, and its own */
    char *scratch;
} clg_launch_thread;

typedef struct {
    void (*run)(void *argument, clg_launch_thread thread, int64_t first_group, int64_t groups);
    void *argument;
    int64_t groups, pieces_per_thread;
    size_t stack_bytes; /* that `run` needs */
} clg_group_work;

/* share.c. False if nothing ran, because the caller's stack is small or no thread had the memory. */
bool clg_share_groups(const clg_context *ctx, const clg_launch *launch, const clg_group_work *work);

/* pocl.c. False if the launch must be queued. */
bool clg_call_pocl_kernel(const clg_context *ctx, clg_pocl_kernel *kernel, const clg_launch *launch,
                          void *const *buffers, const clg_params *params, int64_t groups);
void clg_forget_pocl_kernel(clg_pocl_kernel *kernel);

/* intel.c. The kernel has its arguments. Unless *has_run, the launch must be queued. */
clg_status clg_enqueue_in_threads(const clg_context *ctx, cl_kernel kernel, const clg_launch *launch,
                                  int64_t groups, bool *has_run, clg_error *err);
clg_status clg_open_thread_queues(clg_context *ctx, clg_error *err);
void clg_close_thread_queues(clg_context *ctx);

#endif
