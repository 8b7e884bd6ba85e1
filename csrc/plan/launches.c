/* How many of a dispatch's work-groups one launch may take. */
#include <inttypes.h>

#include "plan/builder.h"

/* AMD's launches count work-items in 32 bits, as those of any 32-bit device do. No device gains from more. */
#define MOST_ITEMS UINT32_MAX
/* Half of what Windows allows. Work that cannot be cut to less is refused. */
#define LONGEST_LAUNCH_NS 1e9

/* For a dispatch that only serves another, on a modest GPU. It moves at most all of its buffers. */
static double serving_ns(const clg_plan *plan, const clg_launch *launch)
{
    enum { ITEM_NS = 8, BYTES_PER_NS = 2 };
    double bytes = 0;
    for (int i = 0; i < launch->buffer_count; i++)
        bytes += (double)plan->extents[launch->buffers[i].slot].bytes;
    return (double)launch->groups * launch->group_size * ITEM_NS + bytes / BYTES_PER_NS;
}

static clg_status limit_launch(const clg_plan *plan, const clg_device_facts *facts, clg_launch *launch,
                               clg_error *err)
{
    launch->most_groups =
        launch->is_divisible ? clg_min(MOST_ITEMS / launch->group_size, INT32_MAX) : INT32_MAX;
    if (launch->groups > INT32_MAX)
        return clg_fail(err, CLG_INVALID, "the work needs %" PRId64 " work-groups, but may have at most %d",
                        launch->groups, INT32_MAX);
    if (!launch->is_divisible && launch->groups * launch->group_size > MOST_ITEMS)
        return clg_fail(err, CLG_INVALID,
                        "the work needs %" PRId64 " work-items in one launch, which has at most %" PRIu32,
                        launch->groups * launch->group_size, MOST_ITEMS);
    if (!facts->has_watchdog || launch->groups == 0) return CLG_OK;

    const int units = facts->info.compute_units;
    const double all_ns = launch->rough_ns ? (double)launch->rough_ns * units : serving_ns(plan, launch);
    const double group_ns = all_ns / (double)launch->groups;
    const int64_t least_waves = launch->is_divisible ? 1 : clg_ceil_div(launch->groups, units);
    const double least_ns = group_ns * (double)least_waves;
    if (launch->rough_ns && least_ns > LONGEST_LAUNCH_NS)
        return clg_fail(err, CLG_INVALID,
                        "the work cannot be cut into launches of less than about %.1f s, and the system may "
                        "reset %s after 2 s; pass less at a time",
                        least_ns / 1e9, facts->info.name);
    const int64_t waves = clg_max((int64_t)(CLG_WATCHED_LAUNCH_NS / group_ns), least_waves);
    launch->most_groups = clg_min(launch->most_groups, clg_mul(waves, units));
    return CLG_OK;
}

clg_status clg_limit_launches(clg_plan *plan, const clg_device_facts *facts, clg_error *err)
{
    for (int i = 0; i < plan->dispatch_count; i++)
        CLG_TRY(limit_launch(plan, facts, &plan->dispatches[i].launch, err));
    return CLG_OK;
}
