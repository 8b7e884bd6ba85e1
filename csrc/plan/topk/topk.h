/* What the top-k planner shares with the dispatches of each algorithm. */
#ifndef CLG_PLAN_TOPK_H
#define CLG_PLAN_TOPK_H

#include "plan/builder.h"

/* Rows of at least one value, of which at least one is wanted. */
typedef struct {
    clg_plan *plan;
    const clg_device_facts *facts;
    clg_dtype dtype;
    bool in_groups;     /* work-items cooperate, as suits a GPU */
    topk_params params; /* as far as they are the same for every dispatch */
} clg_topk_job;

/* The most that a work-group selects from its local memory, and from the workspace. */
int64_t clg_topk_local_capacity(const clg_topk_job *job);
#define CLG_TOPK_MAX_GROUP_K ((int64_t)1 << 22)

/* `spreads` reads the rows with the whole device first, to find their best chunks. */
void clg_plan_heap_selection(clg_topk_job *job, bool spreads);
void clg_plan_threshold_selection(clg_topk_job *job, bool spreads);
void clg_plan_radix_sort(clg_topk_job *job);

#endif
