/* A search as steps, each of which takes a block of queries over one segment in bounded scratch memory. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/index.h"
#include "runtime/context.h"

struct clg_search {
    clg_search_desc desc;
    bool is_aligned;           /* the first query is */
    int64_t rows, block, rest; /* the queries, those of one step, and those of a shorter last one */
    clg_summary summary;
    int64_t op_count;
    clg_operator *ops[]; /* for each segment: that of a whole block, and that of a shorter last one */
};

static clg_status check(const clg_index *index, const clg_search_desc *desc, clg_error *err)
{
    const clg_tensor_info *queries = &desc->queries;
    const clg_device_facts facts = clg_context_facts(index->ctx);
    if (!index->first.dtype) return clg_fail(err, CLG_INVALID, "clg_index_add() has not been called");
    CLG_TRY(clg_tensor_check(queries, "queries", err));
    if (queries->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "queries cannot be packed");
    if (!clg_is_float(queries->dtype) && !clg_is_integer(queries->dtype))
        return clg_fail(err, CLG_INVALID_TYPE, "queries is %s, but must hold real numbers",
                        clg_dtype_name(queries->dtype));
    CLG_TRY(clg_check_device_has(&facts, queries->dtype, "queries", err));
    if (queries->rank < 1 || queries->rank > 2 || queries->shape[queries->rank - 1] != index->first.size_k)
        return clg_fail(err, CLG_INVALID,
                        "queries has shape %s, but must be (%" PRId64 ",) or (m, %" PRId64 ")",
                        CLG_SHAPE(queries), index->first.size_k, index->first.size_k);
    if (desc->k < 0 || desc->k > index->count)
        return clg_fail(err, CLG_INVALID,
                        "k is %" PRId64 ", but must be from 0 to %" PRId64 ", the number of vectors", desc->k,
                        index->count);
    return CLG_OK;
}

static int64_t query_stride_bytes(const clg_search *search)
{
    return search->desc.queries.rank == 2 ? search->desc.queries.strides_bytes[0] : 0;
}

static clg_search_step_desc describe_step(const clg_search *search, const clg_store *store, int64_t earlier,
                                          int64_t rows)
{
    const clg_tensor_info *queries = &search->desc.queries;
    const int64_t stride_bytes = query_stride_bytes(search);
    const bool stays_aligned =
        search->block == search->rows || search->block * stride_bytes % CLG_SPAN_ALIGNMENT == 0;
    return (clg_search_step_desc){
        .store = store,
        .queries = {.dtype = queries->dtype,
                    .rank = 2,
                    .shape = {rows, store->size_k},
                    .strides_bytes = {stride_bytes, queries->strides_bytes[queries->rank - 1]}},
        .queries_are_aligned = search->is_aligned && stays_aligned,
        .k = search->desc.k,
        .earlier = earlier,
        .kernel = search->desc.kernel};
}

static int64_t step_rows(const clg_search *search, int64_t op)
{
    return op % 2 ? search->rest : search->block;
}

/* Plans every step for the summary, and with `builds` configures it. */
static clg_status plan_steps(const clg_index *index, clg_search *search, bool builds, clg_error *err)
{
    clg_summary *total = &search->summary;
    total->workspace_bytes = 0;
    for (int64_t op = 0, earlier = 0; op < search->op_count; op++) {
        const clg_store *store = &index->segments[op / 2].store;
        const clg_search_step_desc step = describe_step(search, store, earlier, step_rows(search, op));
        if (op % 2) earlier += store->count;
        if (step_rows(search, op) == 0) continue;
        clg_summary summary;
        CLG_TRY(builds ? clg_configure(&clg_search_step_planner, index->ctx, &step, &search->ops[op], err)
                       : clg_validate(&clg_search_step_planner, index->ctx, &step, &summary, err));
        if (builds) summary = *clg_operator_summary(search->ops[op]);
        if (op == 0) total->kernel = summary.kernel;
        if (summary.workspace_bytes > total->workspace_bytes)
            total->workspace_bytes = summary.workspace_bytes;
    }
    return CLG_OK;
}

/* The largest even blocks, in whole tiles, whose steps fit the scratch memory. One query always goes. */
static clg_status choose_block(const clg_index *index, clg_search *search, clg_error *err)
{
    enum {
        MOST_ROWS = 1 << 16,
        TILE_ROWS = 128,
        CPU_SCRATCH_BYTES = 48 << 20,
        GPU_SCRATCH_BYTES = 128 << 20
    };
    const int64_t allowed_bytes =
        clg_context_facts(index->ctx).target->is_serial ? CPU_SCRATCH_BYTES : GPU_SCRATCH_BYTES;
    for (int64_t most = MOST_ROWS;;) {
        const int64_t unit = most >= TILE_ROWS ? TILE_ROWS : 1,
                      blocks = clg_ceil_div(search->rows, most / unit * unit);
        search->block = clg_min(clg_round_up(clg_ceil_div(search->rows, blocks), unit), search->rows);
        search->rest = search->rows % search->block;
        const clg_status status = plan_steps(index, search, false, err);
        const int64_t bytes = status == CLG_OK ? (int64_t)search->summary.workspace_bytes : 2 * allowed_bytes;
        if ((status != CLG_OK && status != CLG_NO_MEMORY) || bytes <= allowed_bytes || search->block == 1)
            return status;
        most = clg_max(search->block * allowed_bytes / bytes, 1);
    }
}

static void destroy_search(clg_search *search)
{
    for (int64_t op = 0; search && op < search->op_count; op++) clg_operator_destroy(search->ops[op]);
    free(search);
}

void clg_forget_searches(clg_index *index)
{
    for (int i = 0; i < CLG_SEARCHES_KEPT; i++) destroy_search(index->searches[i]), index->searches[i] = NULL;
}

static clg_status create_search(const clg_index *index, const clg_search_desc *desc, bool is_aligned,
                                clg_search **out, clg_error *err)
{
    CLG_TRY(clg_in_context(err, check(index, desc, err), "search"));
    const int rank = desc->queries.rank;
    const int64_t rows = rank == 2 ? desc->queries.shape[0] : 1, shape[2] = {rows, desc->k};
    const int64_t op_count = rows && desc->k ? 2 * index->segment_count : 0;
    clg_search *search = calloc(1, sizeof *search + (size_t)op_count * sizeof(clg_operator *));
    if (!search) return clg_fail(err, CLG_NO_MEMORY, "search: the host has no memory for its steps");
    search->desc = *desc;
    search->is_aligned = is_aligned;
    search->rows = rows;
    search->op_count = op_count;
    search->summary.dst = clg_tensor_dense(clg_score_dtype(&index->first), rank, shape + 2 - rank);
    search->summary.indices = clg_tensor_dense(CLG_INT64, rank, shape + 2 - rank);
    const clg_status status = op_count ? choose_block(index, search, err) : CLG_OK;
    if (status == CLG_OK)
        *out = search;
    else
        free(search);
    return status;
}

static bool is_search_for(const clg_search *search, const clg_search_desc *desc, bool is_aligned)
{
    const clg_search_desc *own = &search->desc;
    const clg_tensor_info *a = &own->queries, *b = &desc->queries;
    return search->is_aligned == is_aligned && own->k == desc->k && a->dtype == b->dtype &&
           clg_same_shape(a, b) && b->layout.kind == CLG_PLAIN &&
           memcmp(a->strides_bytes, b->strides_bytes, (size_t)a->rank * sizeof a->strides_bytes[0]) == 0 &&
           own->kernel.family == desc->kernel.family &&
           strncmp(own->kernel.name, desc->kernel.name, sizeof own->kernel.name) == 0;
}

/* Makes the search for a description the index's first. */
static clg_status recall(clg_index *index, const clg_search_desc *desc, bool is_aligned, clg_error *err)
{
    clg_search **kept = index->searches, *search = NULL;
    int place = 0;
    while (place + 1 < CLG_SEARCHES_KEPT && kept[place] && !is_search_for(kept[place], desc, is_aligned))
        place++;
    if (kept[place] && is_search_for(kept[place], desc, is_aligned)) {
        search = kept[place];
    } else {
        CLG_TRY(create_search(index, desc, is_aligned, &search, err));
        destroy_search(kept[place]);
    }
    memmove(kept + 1, kept, (size_t)place * sizeof(clg_search *));
    kept[0] = search;
    return CLG_OK;
}

clg_status clg_search_validate(clg_index *index, const clg_search_desc *desc, clg_summary *summary,
                               clg_error *err)
{
    CLG_TRY(recall(index, desc, true, err));
    if (summary) *summary = index->searches[0]->summary;
    return CLG_OK;
}

static clg_status build_steps(const clg_index *index, clg_search *search, clg_error *err)
{
    const clg_status status = plan_steps(index, search, true, err);
    for (int64_t op = 0; status != CLG_OK && op < search->op_count; op++)
        clg_operator_destroy(search->ops[op]), search->ops[op] = NULL;
    return status;
}

static clg_status run_steps(const clg_index *index, const clg_search *search, const clg_run_args *all,
                            clg_span workspace, clg_error *err)
{
    const int64_t k = search->desc.k, value_bytes = clg_item_bytes(search->summary.dst.dtype);
    for (int64_t row = 0; row < search->rows; row += search->block) {
        clg_run_args args = {.a = clg_span_after(all->a, row * query_stride_bytes(search)),
                             .dst = clg_span_after(all->dst, row * k * value_bytes),
                             .indices = clg_span_after(all->indices, row * k * (int64_t)sizeof(int64_t)),
                             .workspace = workspace,
                             .interrupt = all->interrupt};
        const bool is_short = row + search->block > search->rows;
        for (int64_t i = 0; i < index->segment_count; i++) {
            if (args.interrupt.is_wanted && clg_context_is_busy(index->ctx))
                CLG_TRY(clg_context_wait(index->ctx, &args.interrupt, err));
            args.b = index->segments[i].memory;
            CLG_TRY(clg_operator_run(search->ops[2 * i + is_short], &args, err));
        }
    }
    return CLG_OK;
}

clg_status clg_search_run(clg_index *index, const clg_search_desc *desc, const clg_run_args *args,
                          clg_error *err)
{
    CLG_TRY(recall(index, desc, args->a.offset_bytes % CLG_SPAN_ALIGNMENT == 0, err));
    clg_search *search = index->searches[0];
    if (!search->op_count) return CLG_OK;
    if (!search->ops[0]) CLG_TRY(build_steps(index, search, err));
    clg_span workspace;
    CLG_TRY(clg_in_context(
        err, clg_buffer_alloc(index->ctx, search->summary.workspace_bytes, &workspace, err), "search"));
    const clg_status status = run_steps(index, search, args, workspace, err);
    clg_buffer_free(index->ctx, workspace);
    return status;
}
