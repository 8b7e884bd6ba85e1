#include "runtime/host_executor.h"

#include <stdlib.h>

#include "base/checked.h"
#include "format/host_kernels.h"
#include "runtime/context.h"

const clg_device_facts clg_host_facts = {.info = {.name = "the host",
                                                  .compute_units = 1,
                                                  .max_buffer_bytes = CLG_TOO_LARGE - 1,
                                                  .shares_host_memory = true},
                                         .target = &clg_cpu_target,
                                         .max_group_size = 1};

/* An item takes tens of microseconds, as starting a thread does. */
enum { MOST_THREADS = 32, ITEMS_PER_THREAD = 8 };

typedef struct {
    clg_host_kernel *kernel;
    char *buffers[QUANT_BUFFERS];
    const void *params;
    int64_t items;
    atomic_int_fast64_t next;
} host_launch;

static bool run_an_item(host_launch *launch)
{
    const int64_t item = atomic_fetch_add(&launch->next, 1);
    if (item < launch->items) launch->kernel(launch->buffers, launch->params, item);
    return item < launch->items;
}

static void run_items(void *launch)
{
    while (run_an_item(launch)) continue;
}

/* Threads that cannot be started leave their items to the others. */
static clg_status run_launch(host_launch *launch, const clg_interrupt *interrupt, clg_error *err)
{
    clg_thread helpers[MOST_THREADS];
    int64_t wanted = clg_min(launch->items / ITEMS_PER_THREAD, MOST_THREADS), started = 0;
    if (wanted > 1) wanted = clg_min(wanted, clg_processor_count());
    for (; started + 1 < wanted; started++) {
        helpers[started] = (clg_thread){.function = run_items, .argument = launch};
        if (!clg_start_thread(&helpers[started])) break;
    }
    clg_status status = CLG_OK;
    for (int64_t asked_ns = clg_now_ns(); status == CLG_OK && run_an_item(launch);) {
        if (clg_now_ns() - asked_ns < CLG_LONG_WORK_NS) continue;
        status = clg_ask_to_stop(interrupt, err);
        asked_ns = clg_now_ns();
    }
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
        status = run_launch(&launch, interrupt, err);
    }
    free(workspace);
    return status;
}
