/* Launching sort_by_expert.cl. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source sort_source = {"sort_by_expert", "portable/prologue/sort_by_expert.cl"};

void clg_plan_sort_by_expert(clg_plan *plan, const clg_device_facts *facts, clg_routing *routing,
                             int64_t segment_rows)
{
    enum { MOST_ITEMS = 512, WIDEST_VECTOR = 16 };
    /* Each expert that has rows, and the ids that have no expert, may leave one segment nearly empty. */
    const int64_t bins = clg_min(routing->params.experts + 1, routing->rows);
    routing->segment_rows = segment_rows;
    routing->segments = bins + (routing->rows - bins) / segment_rows;
    routing->table = clg_reserve_workspace(plan, routing->segments * (int64_t)sizeof(segment));
    routing->order = clg_reserve_workspace(plan, routing->rows * (int64_t)sizeof(int32_t));

    const int64_t row_bytes = routing->x.info.shape[1] * clg_item_bytes(routing->x.info.dtype),
                  vector_bytes = clg_min(row_bytes & -row_bytes, WIDEST_VECTOR);
    int64_t group_rows = clg_ceil_div(routing->rows, facts->info.compute_units);
    if (facts->longest_loop)
        group_rows = clg_clamp(facts->longest_loop / (row_bytes / vector_bytes + 1), 1, group_rows);
    const int items = facts->capabilities & CLG_CAP_PTX ? MOST_ITEMS : clg_default_group_size(facts);
    clg_dispatch *dispatch =
        clg_add_dispatch(plan, facts, &sort_source, clg_ceil_div(routing->rows, group_rows), items);
    clg_define_type(dispatch, "ID_T", routing->ids.info.dtype);
    clg_define_int(dispatch, "VECTOR_BYTES", vector_bytes);
    clg_allow_dependent_launch(dispatch, facts);
    if (!facts->target->is_serial) clg_require_alignment(plan, routing->x.data, vector_bytes);
    clg_launch *launch = &dispatch->launch;
    const clg_ref buffers[SORT_BUFFERS] = {routing->ids.data, routing->x.data, routing->table, routing->order,
                                           routing->sorted_x};
    for (int i = 0; i < SORT_BUFFERS; i++) launch->buffers[i] = buffers[i];
    launch->buffer_count = SORT_BUFFERS;
    launch->params_bytes = sizeof(sort_params);
    launch->params.sort = (sort_params){.row_bytes = row_bytes,
                                        .rows = (int)routing->rows,
                                        .experts = routing->params.experts,
                                        .ids_per_row = routing->params.ids_per_row,
                                        .group_rows = (int)group_rows,
                                        .segment_rows = (int)routing->segment_rows,
                                        .segments = (int)routing->segments};
    clg_allow_parts(launch, offsetof(sort_params, first_group));
}
