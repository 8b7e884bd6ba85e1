#include "runtime/host_executor.h"

#include <fenv.h>
#include <stdlib.h>

#include "base/checked.h"
#include "format/host_kernels.h"
#include "runtime/context.h"
#include "runtime/thread_pool.h"

const clg_device_facts clg_host_facts = {.info = {.name = "the host",
                                                  .compute_units = 1,
                                                  .max_buffer_bytes = CLG_TOO_LARGE - 1,
                                                  .shares_host_memory = true},
                                         .target = &clg_cpu_target,
                                         .is_host = true,
                                         .max_group_size = 1};

/* An item takes about ten microseconds. */
enum { MOST_THREADS = 32, ITEMS_PER_THREAD = 4 };

typedef struct {
    clg_host_kernel *kernel;
    char *buffers[QUANT_BUFFERS];
    const void *params;
    int64_t items;
    atomic_int_fast64_t next;
} host_launch;

/* Returns whether items may be left. The program may round otherwise, or flush subnormals. */
static bool run_until(host_launch *launch, int64_t end_ns)
{
    fenv_t programs;
    fegetenv(&programs);
    fesetenv(FE_DFL_ENV);
    int64_t item;
    while ((item = atomic_fetch_add(&launch->next, 1)) < launch->items) {
        launch->kernel(launch->buffers, launch->params, item);
        if (clg_now_ns() > end_ns) break;
    }
    fesetenv(&programs);
    return item < launch->items;
}

static void run_items(void *launch) { run_until(launch, INT64_MAX); }
static void take_items(void *launch, char *scratch) { (void)scratch, run_items(launch); }

static int count_threads(int64_t items)
{
    if (items < 2L * ITEMS_PER_THREAD) return 1;
    const int allowed = clg_pinnable_processors();
    return (int)clg_min(clg_min(items / ITEMS_PER_THREAD, MOST_THREADS),
                        allowed ? allowed : clg_processor_count());
}

/* Long work starts threads of its own, since it would keep the pool from other callers, the interrupt's
 * handler among them. Threads that cannot be started leave their items to the others. */
static clg_status run_launch(host_launch *launch, bool is_long, const clg_interrupt *interrupt,
                             clg_error *err)
{
    clg_thread helpers[MOST_THREADS];
    int wanted = count_threads(launch->items), started = 0;
    if (wanted > 1 && !is_long && clg_try_sharing_work(&(clg_shared_work){take_items, launch, wanted}))
        wanted = 1;
    for (; started + 1 < wanted; started++) {
        helpers[started] = (clg_thread){.function = run_items, .argument = launch};
        if (!clg_start_thread(&helpers[started])) break;
    }
    clg_status status = CLG_OK;
    while (status == CLG_OK && run_until(launch, clg_now_ns() + CLG_LONG_WORK_NS))
        status = clg_ask_to_stop(interrupt, err);
    atomic_store(&launch->next, launch->items);
    while (started > 0) clg_join_thread(&helpers[--started]);
    return status;
}

clg_status clg_run_on_host(const clg_plan *plan, char *const memory[CLG_SLOT_COUNT],
                           const clg_interrupt *interrupt, clg_error *err)
{
    /* Kernels form addresses in buffers that they do not read. */
    static char nothing;
    char *workspace = malloc(plan->summary.workspace_bytes + 1);
    if (!workspace) return clg_fail(err, CLG_NO_MEMORY, "the host has no scratch memory");
    clg_status status = CLG_OK;
    for (int i = 0; i < plan->dispatch_count && status == CLG_OK; i++) {
        const clg_launch *planned = &plan->dispatches[i].launch;
        host_launch launch = {.kernel = clg_find_host_kernel(plan->dispatches[i].source->entry),
                              .params = &planned->params,
                              .items = planned->groups};
        for (int b = 0; b < QUANT_BUFFERS; b++) {
            const clg_slot slot = planned->buffers[b].slot;
            char *start = slot == CLG_SLOT_WORKSPACE   ? workspace
                          : slot == CLG_SLOT_CONSTANTS ? plan->constants
                                                       : memory[slot];
            launch.buffers[b] = start ? start + planned->buffers[b].offset_bytes : &nothing;
        }
        status = run_launch(&launch, planned->rough_ns > CLG_LONG_WORK_NS, interrupt, err);
    }
    free(workspace);
    return status;
}
