/* Launching the kernels under kernels/topk/. */
#include "plan/op/topk/topk.h"

static const clg_kernel_source maxima_source = {"chunk_maxima", "topk/maxima.cl"};
static const clg_kernel_source heap_source = {"select_with_heaps", "topk/heap.cl"};
static const clg_kernel_source ranks_source = {"select_by_ranks", "topk/ranks.cl"};
static const clg_kernel_source threshold_source = {"select_by_threshold", "topk/threshold.cl"};
static const clg_kernel_source count_source = {"count_digits", "topk/radix_sort.cl"};
static const clg_kernel_source scan_source = {"scan_counts", "topk/radix_sort.cl"};
static const clg_kernel_source reorder_source = {"reorder", "topk/radix_sort.cl"};

enum { DIGITS = 256, DIGITS_PER_SCAN = 8, TEAM = 8 };

static bool is_serial(const clg_topk_job *job) { return job->facts->target->is_serial; }
/* 32-bit indices keep room for the kernels to step past the end of a row. */
static bool has_wide_entries(const clg_topk_job *job)
{
    return clg_item_bytes(job->dtype) == 8 || job->params.n > INT32_MAX;
}
static int64_t entry_bytes(const clg_topk_job *job) { return has_wide_entries(job) ? 16 : 8; }
static int64_t index_bytes(const clg_topk_job *job) { return entry_bytes(job) / 2; }
static int vector_width(const clg_topk_job *job)
{
    return is_serial(job) && !job->in_groups ? 16 : (int)clg_max(16 / clg_item_bytes(job->dtype), 4);
}
static int64_t power_of_two_from(int64_t x) { return (int64_t)1 << clg_ceil_log2(x); }

/* The largest power of two up to `wanted` that the device allows. */
static int allowed_group_size(const clg_topk_job *job, int64_t wanted)
{
    while (wanted > job->facts->max_group_size) wanted /= 2;
    return (int)wanted;
}

static int64_t reserve_per_row(const clg_topk_job *job, int64_t count, int64_t item_bytes)
{
    return clg_reserve_workspace(job->plan, clg_mul(job->params.rows, clg_mul(count, item_bytes)))
        .offset_bytes;
}

void clg_define_keys(clg_dispatch *dispatch, clg_dtype dtype, bool has_wide_entries, int vector_width)
{
    clg_define(dispatch, "KEY_T", clg_dtype_bits_in_kernels(dtype));
    const clg_traits *traits = clg_traits_of(dtype);
    clg_define_int(dispatch, "IS_SIGNED", traits->kind == CLG_KIND_SIGNED);
    clg_define_int(dispatch, "VALUE_BITS", traits->bits);
    if (traits->kind == CLG_KIND_FLOAT) clg_define_int(dispatch, "LAST_CODE", (int64_t)traits->last_code);
    clg_define_int(dispatch, "WIDE_ENTRIES", has_wide_entries);
    clg_define_int(dispatch, "VECTOR_WIDTH", vector_width);
}

/* For a pass over so many values of each row. */
static int64_t passing_ns(const clg_topk_job *job, int64_t values)
{
    const int64_t least = is_serial(job) ? 0 : 1024; /* that starting a work-group is worth */
    return job->params.rows * clg_max(values, least) / job->facts->info.compute_units /
           (is_serial(job) ? 1 : 4);
}

/* A dispatch that takes the job's parameters as they are now. */
static clg_dispatch *add_dispatch(const clg_topk_job *job, const clg_kernel_source *source, int64_t groups,
                                  int group_size)
{
    clg_dispatch *dispatch = clg_add_dispatch(job->plan, job->facts, source, groups, group_size);
    clg_launch *launch = &dispatch->launch;
    launch->buffers[TOPK_X] = job->x;
    launch->buffers[TOPK_VALUES] = job->values;
    launch->buffers[TOPK_INDICES] = job->indices;
    launch->buffers[TOPK_WORKSPACE].slot = CLG_SLOT_WORKSPACE;
    launch->buffers[TOPK_CONSTANTS].slot = CLG_SLOT_CONSTANTS;
    launch->buffer_count = TOPK_BUFFERS;
    launch->params_bytes = sizeof(topk_params);
    launch->params.topk = job->params;
    clg_allow_parts(launch, offsetof(topk_params, first_group));
    /* As if each dispatch passed over all the values. */
    launch->rough_ns = passing_ns(job, job->params.n);
    clg_define_keys(dispatch, job->dtype, has_wide_entries(job), vector_width(job));
    return dispatch;
}

/* For a kernel that spends up to `ns` on each value. */
static void weigh(clg_dispatch *dispatch, int ns) { dispatch->launch.rough_ns *= ns; }

/* Adds a level of maxima, one for every 2^shift entries of the top level. */
static void add_level(clg_topk_job *job, int shift)
{
    topk_params *params = &job->params;
    const int level = ++params->top_level, group_size = clg_default_group_size(job->facts);
    const int64_t chunks = clg_ceil_div(params->level_length[level - 1], (int64_t)1 << shift);
    params->chunk_shift[level - 1] = shift;
    params->level_length[level] = chunks;
    params->level_at[level] = reserve_per_row(job, chunks, clg_item_bytes(job->dtype));
    const int team = group_size >= TEAM ? TEAM : 1;
    params->part_length = team == 1 ? clg_max((1 << 16) >> shift, 1) : group_size / team;
    params->parts = clg_ceil_div(chunks, params->part_length);
    clg_define_int(add_dispatch(job, &maxima_source, clg_mul(params->rows, params->parts), group_size),
                   "TEAM", team);
}

int64_t clg_topk_rows_per_item(const clg_topk_job *job)
{
    const int64_t groups_wanted = job->facts->info.compute_units * (is_serial(job) ? 8L : 64L);
    const int64_t rows_worth_a_group = is_serial(job) ? clg_ceil_div(1 << 14, job->params.n) : 1;
    return clg_max(clg_ceil_div(job->params.rows, groups_wanted), rows_worth_a_group);
}

enum { LONGEST_RANKED_ROW = 1024 };

bool clg_topk_counts_ranks(const clg_topk_job *job)
{
    const int64_t n = job->params.n, k = job->params.k, lane_bytes = clg_max(clg_item_bytes(job->dtype), 4);
    if (!is_serial(job) || n > LONGEST_RANKED_ROW ||
        job->facts->local_bytes < LONGEST_RANKED_ROW * (lane_bytes + 8))
        return false;
    /* Nanoseconds for a row, as fitted on one processor. */
    const int64_t vectors = clg_ceil_div(n * lane_bytes, clg_max(job->facts->vector_bytes, 16));
    return vectors * (n + 96) / 7 <= 7 * k * clg_ceil_log2(2 * k) + 10;
}

void clg_plan_rank_selection(clg_topk_job *job)
{
    topk_params *params = &job->params;
    params->rows_per_group = (int)clg_min(clg_topk_rows_per_item(job), INT32_MAX);
    clg_dispatch *dispatch =
        add_dispatch(job, &ranks_source, clg_ceil_div(params->rows, params->rows_per_group), 1);
    clg_define_int(dispatch, "LONGEST_ROW", LONGEST_RANKED_ROW);
    weigh(dispatch, 1 + (int)params->n / 64);
}

void clg_plan_heap_selection(clg_topk_job *job, bool spreads)
{
    topk_params *params = &job->params;
    /* Chunks of about 4 * sqrt(n / k) values balance the work of the two heaps. */
    const int shift = (int)clg_clamp(clg_ceil_log2(params->n / params->k) / 2 + 2, 4, 12);
    params->chunk_shift[0] = shift;
    params->level_length[1] = clg_ceil_div(params->n, (int64_t)1 << shift);
    if (spreads) add_level(job, shift);
    const int64_t rows_per_group = clg_topk_rows_per_item(job);
    const int64_t groups = clg_ceil_div(params->rows, rows_per_group);
    params->rows_per_group = (int)clg_min(rows_per_group, INT32_MAX);
    /* Whole cache lines, and one between neighbours, so that cores do not contend for their heaps. */
    params->part_length = clg_round_up(params->k + clg_min(params->k, params->level_length[1]), 16) + 16;
    params->entries_at =
        clg_reserve_workspace(job->plan, clg_mul(groups, clg_mul(params->part_length, entry_bytes(job))))
            .offset_bytes;
    weigh(add_dispatch(job, &heap_source, groups, 1), params->k > params->n / 1024 ? 32 : 1);
}

/* An entry, and half an index for the list of chunks. */
static int64_t bytes_per_place(const clg_topk_job *job) { return entry_bytes(job) + index_bytes(job) / 2; }

int64_t clg_topk_local_capacity(const clg_topk_job *job)
{
    int64_t capacity = 4096;
    while (capacity > 0 && capacity * bytes_per_place(job) + 64 > job->facts->local_bytes) capacity /= 2;
    return capacity;
}

/* Adds levels until one work-group can read the top one quickly. Each keeps at least 2k chunks. */
static void add_levels(clg_topk_job *job)
{
    enum { CHUNK_BYTES = 512, TOP_LENGTH = 8192 };
    topk_params *params = &job->params;
    const int least_shift = clg_ceil_log2(vector_width(job));
    const int full_shift = clg_ceil_log2(CHUNK_BYTES / clg_item_bytes(job->dtype));
    do {
        const int64_t length = params->level_length[params->top_level];
        int shift = params->top_level == 0
                        ? full_shift
                        : (int)clg_clamp(clg_ceil_log2(length / TOP_LENGTH), full_shift - 2, full_shift);
        while (shift >= least_shift && length >> shift < 2 * params->k) shift--;
        if (shift < least_shift) return;
        add_level(job, shift);
    } while (params->top_level + 1 < TOPK_MAX_LEVELS &&
             params->level_length[params->top_level] > clg_max(TOP_LENGTH, 16 * params->k));
}

void clg_plan_threshold_selection(clg_topk_job *job, bool spreads)
{
    topk_params *params = &job->params;
    if (spreads) add_levels(job);
    /* Three sizes of work-group, each a program. Small ones suit many rows, unless k needs more room. */
    const int64_t units = job->facts->info.compute_units, room = clg_min(params->n, 8 * params->k);
    const int64_t to_read = params->top_level ? params->k << params->chunk_shift[0] : params->n;
    const bool is_small = room <= 128 && (to_read <= 512 || (to_read <= 4096 && params->rows >= 8 * units));
    const bool is_medium = room <= 1024 && (to_read <= 8192 || params->rows >= 2 * units);
    const int group_size = allowed_group_size(job, is_small ? 32 : is_medium ? 256 : 1024);
    int64_t local_capacity = clg_min(is_small ? 128 : is_medium ? 1024 : 4096, clg_topk_local_capacity(job));
    params->capacity = (int)local_capacity;
    if (local_capacity < clg_max(clg_min(params->n, 2 * params->k), clg_max(group_size, 32))) {
        local_capacity = 0;
        params->capacity = (int)clg_max(power_of_two_from(clg_min(params->n, 4 * params->k)), 1024);
        params->part_length = params->capacity * bytes_per_place(job) / entry_bytes(job);
        params->entries_at = reserve_per_row(job, params->part_length, entry_bytes(job));
    }
    clg_dispatch *dispatch = add_dispatch(job, &threshold_source, params->rows, group_size);
    clg_define_int(dispatch, "LOCAL_CAPACITY", local_capacity);
    dispatch->launch.rough_ns = passing_ns(job, clg_min(to_read, params->n));
}

void clg_plan_radix_sort(clg_topk_job *job)
{
    topk_params *params = &job->params;
    const int group_size = job->in_groups ? 32 : 1, passes = (int)clg_item_bytes(job->dtype);
    const int64_t parts_wanted =
        clg_ceil_div(job->facts->info.compute_units * (is_serial(job) ? 4L : 32L), params->rows);
    /* Ctrl-C waits for a part. */
    const int64_t longest_part = job->facts->longest_loop ? job->facts->longest_loop : 1 << 20;
    params->part_length =
        clg_clamp(clg_round_up(clg_ceil_div(params->n, parts_wanted), 256), 1024, longest_part);
    params->parts = clg_ceil_div(params->n, params->part_length);
    params->counts_at = reserve_per_row(job, params->parts * DIGITS, index_bytes(job));
    params->totals_at = reserve_per_row(job, DIGITS, index_bytes(job));
    if (passes > 1) params->sorted_at = reserve_per_row(job, params->n, entry_bytes(job));
    if (passes > 2) params->entries_at = reserve_per_row(job, params->n, entry_bytes(job));
    const int64_t groups = clg_mul(params->rows, params->parts);
    for (int pass = 0; pass < passes; pass++) {
        params->digit_shift = 8 * pass;
        weigh(add_dispatch(job, &count_source, groups, group_size), 2);
        clg_dispatch *scan =
            add_dispatch(job, &scan_source, clg_mul(params->rows, DIGITS / DIGITS_PER_SCAN),
                         is_serial(job) && !job->in_groups ? DIGITS_PER_SCAN : allowed_group_size(job, 256));
        scan->launch.rough_ns = passing_ns(job, params->parts * DIGITS);
        weigh(add_dispatch(job, &reorder_source, groups, group_size), 32);
        const clg_long written = params->sorted_at;
        params->sorted_at = params->entries_at;
        params->entries_at = written;
    }
}
