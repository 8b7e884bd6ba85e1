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
    clg_ref x, values, indices;
} clg_topk_job;

/* The k largest values in each row of a plain matrix, and their indices, into row-major tensors. */
void clg_plan_largest(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *x, int64_t k,
                      clg_ref values, clg_ref indices);

/* The defines of keys.cl. */
void clg_define_keys(clg_dispatch *dispatch, clg_dtype dtype, bool has_wide_entries, int vector_width);

/* The most that a work-group selects from its local memory, and from the workspace. */
int64_t clg_topk_local_capacity(const clg_topk_job *job);
#define CLG_TOPK_MAX_GROUP_K ((int64_t)1 << 22)
/* The rows that one work-item takes, with heaps. */
int64_t clg_topk_rows_per_item(const clg_topk_job *job);

/* `spreads` reads the rows with the whole device first, to find their best chunks. */
void clg_plan_heap_selection(clg_topk_job *job, bool spreads);
void clg_plan_threshold_selection(clg_topk_job *job, bool spreads);
/* Whether a CPU is quickest comparing each value of a row with every other. */
bool clg_topk_counts_ranks(const clg_topk_job *job);
void clg_plan_rank_selection(clg_topk_job *job);
void clg_plan_radix_sort(clg_topk_job *job);

#endif
