/* Launching sort_by_expert.cl. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source sort_source = {"sort_by_expert", "portable/prologue/sort_by_expert.cl"};
static const clg_kernel_source gather_source = {"gather_rows", "portable/prologue/sort_by_expert.cl"};

static clg_launch *add_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                const clg_kernel_source *source, const clg_routing *routing, int64_t groups,
                                int items)
{
    enum { WIDEST_VECTOR = 16 };
    const int64_t row_bytes = routing->x.info.shape[1] * clg_item_bytes(routing->x.info.dtype),
                  vector_bytes = clg_min(row_bytes & -row_bytes, WIDEST_VECTOR);
    while (items > (facts->target->is_serial ? 1 : facts->max_group_size)) items /= 2;
    clg_dispatch *dispatch = clg_add_dispatch(plan, facts, source, groups, items);
    clg_define_type(dispatch, "ID_T", routing->ids.info.dtype);
    clg_define_int(dispatch, "VECTOR_BYTES", vector_bytes);
    clg_allow_dependent_launch(dispatch, facts);
    if (!facts->target->is_serial) clg_require_alignment(plan, routing->x.data, vector_bytes);
    clg_launch *launch = &dispatch->launch;
    launch->buffers[SORT_ORDER] = routing->order;
    launch->buffer_count = SORT_BUFFERS;
    launch->params_bytes = sizeof(sort_params);
    launch->params.sort = (sort_params){.row_bytes = row_bytes,
                                        .rows = (int)routing->rows,
                                        .experts = routing->params.experts,
                                        .ids_per_row = routing->params.ids_per_row,
                                        .segment_rows = (int)routing->segment_rows,
                                        .segments = (int)routing->segments};
    return launch;
}

void clg_plan_sort_by_expert(clg_plan *plan, const clg_device_facts *facts, clg_routing *routing,
                             int64_t segment_rows)
{
    enum { SORTING_ITEMS = 512, GATHERING_ITEMS = 128 };
    /* Each expert that has rows, and the ids that have no expert, may leave one segment nearly empty. */
    const int64_t bins = clg_min(routing->params.experts + 1, routing->rows);
    routing->segment_rows = segment_rows;
    routing->segments = bins + (routing->rows - bins) / segment_rows;
    routing->table = clg_reserve_workspace(plan, routing->segments * (int64_t)sizeof(segment));
    routing->order = clg_reserve_workspace(plan, routing->rows * (int64_t)sizeof(int32_t));

    clg_launch *sort = add_dispatch(plan, facts, &sort_source, routing, 1, SORTING_ITEMS);
    sort->buffers[SORT_SRC] = routing->ids.data;
    sort->buffers[SORT_DST] = routing->table;
    clg_launch *gather = add_dispatch(plan, facts, &gather_source, routing, routing->rows, GATHERING_ITEMS);
    gather->buffers[SORT_SRC] = routing->x.data;
    gather->buffers[SORT_DST] = routing->sorted_x;
    clg_allow_parts(gather, offsetof(sort_params, first_group));
}
