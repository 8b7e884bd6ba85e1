/* One step of a search, as a chain: make the queries ready, multiply into the maxima of chunks, list the best
 * chunks, and score their vectors directly. kernels/search/rescore.cl explains it. For a large k, a CPU scans
 * all the vectors instead. */
#include <inttypes.h>
#include <math.h>

#include "plan/op/products.h"
#include "plan/op/search/store.h"
#include "plan/op/topk/topk.h"

static const clg_kernel_source rescore_source = {"rescore", "search/rescore.cl"};
static const clg_kernel_source scan_source = {"scan", "search/scan.cl"};

/* The longest chunks: where no engine joins its lanes' columns, and where one does. */
enum { SHORT_CHUNK = 16, LONG_CHUNK = 32 };
/* How many of a vector's pieces a GPU's work-item loads before it uses the first. */
enum { BURST_PIECES = 8 };
/* The most work-items of an NVIDIA group, and the registers that each can then have. */
enum { LARGEST_GROUP = 1024, REGISTERS = 64 };

typedef struct {
    clg_plan *plan;
    const clg_device_facts *facts;
    const clg_search_step_desc *desc;
    const clg_store *store;
    int64_t rows;
    clg_tensor queries;    /* as they are scored */
    clg_quantized rounded; /* as the product takes them, if that loses digits */
    clg_maxima maxima;
    rescore_params params;
} step;

static clg_tensor converted(const step *self, const clg_tensor *x, clg_dtype dtype)
{
    const clg_tensor copy = clg_reserve_tensor(self->plan, dtype, &x->info);
    const clg_batches none = {0};
    const clg_matrix src = clg_matrix_of(x, false, &none), dst = clg_matrix_of(&copy, false, &none);
    clg_plan_cast(self->plan, self->facts, &none, &src, &dst);
    return copy;
}

/* That of the queries in the product. */
static clg_dtype operand_dtype(const step *self)
{
    const clg_store *store = self->store;
    if (store->kind == STORED_AS_FLOATS) return store->dtype;
    if (store->kind == STORED_AS_BYTES) return CLG_INT8;
    return clg_suits_tensor_cores(self->facts, store) ? CLG_BFLOAT16 : CLG_FLOAT32;
}

/* Queries are read as they are where that takes no further program, and otherwise in the dtype of scores. */
static void prepare_queries(step *self)
{
    const clg_dtype given = self->desc->queries.dtype, operand = operand_dtype(self);
    const bool is_half = clg_traits_of(given)->arithmetic[CLG_HIGHEST] == CLG_HALF;
    const clg_dtype dtype =
        (operand == CLG_INT8 ? is_half : given == operand) ? given : clg_score_dtype(self->store);
    self->queries = clg_tensor_in(CLG_SLOT_A, &self->desc->queries);
    if (given != dtype || !self->desc->queries_are_aligned)
        self->queries = converted(self, &self->queries, dtype);
}

static bool rounds_queries(const step *self) { return self->queries.info.dtype != operand_dtype(self); }

static void round_queries(step *self)
{
    static const clg_format int8 = {.dtype = CLG_INT8, .scale = 1};
    const clg_store *store = self->store;
    if (store->kind != STORED_AS_BYTES) {
        self->rounded.values = converted(self, &self->queries, operand_dtype(self));
        return;
    }
    const clg_activations acts = {
        .x = self->queries, .w = &store->weights, .format = &int8, .block = store->size_k};
    clg_matrix codes = {.dtype = CLG_INT8};
    self->rounded.values.info = clg_tensor_dense(CLG_INT8, 2, acts.x.info.shape);
    self->rounded.values.data =
        clg_plan_activations(self->plan, self->facts, &acts, (clg_activations_layout){ACTIVATIONS_AS_CODES},
                             &(clg_batches){0}, &codes);
    self->rounded.scales = codes.scales;
}

static void dequantize_accumulators(const step *self, clg_product *product)
{
    const clg_weights *w = &self->store->weights;
    clg_epilogue *epilogue = &product->epilogue;
    clg_scale_columns(product, product->b.elements.data, w->layout.column_scales_at);
    epilogue->stage = STAGE_DEQUANTIZE;
    epilogue->scales_rows = true;
    product->a.scales = self->rounded.scales;
    epilogue->params.b_zero_points_at = w->column_zeros_at;
    const clg_format *format = &self->store->format;
    if (format->has_zero_points || format->zero_point) epilogue->b_zero_term = TERM_PER_COLUMN;
}

static clg_status multiply(step *self, clg_error *err)
{
    const clg_store *store = self->store;
    const clg_dtype real = clg_score_dtype(store);
    const clg_tensor b = clg_store_tensor(store, CLG_SLOT_B);
    if (rounds_queries(self)) round_queries(self);
    const clg_tensor a = rounds_queries(self) ? self->rounded.values : self->queries;
    clg_product product = {
        .a_dtype = a.info.dtype, .b_dtype = store->dtype, .epilogue.maxima = &self->maxima};
    CLG_TRY(clg_product_set_operands(&product, &a, &b, err));
    clg_weights w = store->weights;
    w.n = store->count, w.padded_n = clg_round_up(w.n, WEIGHT_PANEL);
    if (store->kind == STORED_AS_WEIGHTS) clg_multiply_by_weights(&product, self->facts, &w);
    CLG_TRY(clg_set_float_epilogue(&product, 1, 1, &(clg_activation){0}, err));
    if (store->kind == STORED_AS_BYTES) dequantize_accumulators(self, &product);

    product.dst = (clg_matrix){.dtype = real, .size_mn = product.m, .size_k = product.n, .k_stride = 1};
    if (store->metric != CLG_METRIC_DOT) {
        product.c = product.dst;
        product.c.elements.data = (clg_ref){CLG_SLOT_B, store->length_terms_at};
    }
    self->maxima.c_is_factor = store->metric == CLG_METRIC_COSINE;
    return clg_plan_product(self->plan, self->facts, &product, &self->desc->kernel, err);
}

static clg_ref reserve_per_query(const step *self, int64_t count, clg_dtype dtype)
{
    return clg_reserve_workspace(self->plan, clg_mul(self->rows, clg_mul(count, clg_item_bytes(dtype))));
}

static bool reads_tiles(const step *self)
{
    return self->facts->capabilities & CLG_CAP_PTX && self->store->layout.private_flags & LAYOUT_SWIZZLED;
}

/* With a compute unit for each query, latency sets the time, and teams shorten it. They also read long
 * vectors in whole lines, which counts where there are many to score. */
static bool has_teams(const step *self)
{
    enum { LONG_VECTOR_BYTES = 1024, MANY_WINNERS = 512 };
    const clg_store *store = self->store;
    const bool reads_much =
        store->bytes / store->capacity >= LONG_VECTOR_BYTES && self->desc->k >= MANY_WINNERS;
    return reads_tiles(self) && (reads_much || self->rows <= self->facts->info.compute_units) &&
           self->facts->max_group_size >= LARGEST_GROUP;
}

static int scoring_group_size(const step *self)
{
    if (self->facts->mishandles_barrier_loops) return 1;
    return has_teams(self) ? LARGEST_GROUP : clg_default_group_size(self->facts);
}

/* Long chunks save memory traffic for the maxima, and cost it for the vectors that are scored again. With few
 * scores, the time that one work-group takes over those counts for more. For a slower epilogue, runners-up
 * spare all but the chunks that hold two winners, whose number grows with the square of k. */
static void shape_chunks(step *self, int64_t scored)
{
    enum { FEW_SCORES = 1 << 23, FEW_WINNERS = 32, CHUNKS_WITH_TWO = 4 };
    const clg_store *store = self->store;
    const int64_t all_bytes = scored * LONG_CHUNK * clg_max(store->bytes / store->capacity, 4);
    const bool are_cheap = self->rows * store->count > FEW_SCORES && all_bytes <= 2 * store->count;
    clg_maxima *maxima = &self->maxima;
    maxima->has_runners_up = !are_cheap && scored > FEW_WINNERS && scoring_group_size(self) > 1 &&
                             clg_score_dtype(store) == CLG_FLOAT32;
    maxima->wants_long_chunks =
        are_cheap ||
        (maxima->has_runners_up && all_bytes / store->count * scored * CHUNKS_WITH_TWO <= store->count);
}

/* How many chunks the rounding of operands is likely to leave in doubt, for each winner. Only speed depends
 * on it. A bound of e times two lengths is e sqrt(d) standard deviations of random vectors' scores, and in
 * the tail of those, each deviation multiplies their number by about exp(5). */
static double chunks_per_winner(const step *self)
{
    enum { TAIL_SLOPE = 5, MOST = 8 };
    const clg_dtype operand = operand_dtype(self);
    const double residual =
        operand == CLG_INT8 ? 1.0 / INT8_MAX : ldexp(0.5, -clg_traits_of(operand)->digits);
    const double error = self->params.vector_error + (rounds_queries(self) ? residual : 0);
    return fmin(exp(TAIL_SLOPE * error * sqrt((double)self->store->size_k)), MOST);
}

static clg_status list_chunks(step *self, int64_t leading, clg_error *err)
{
    enum { DEVIATIONS = 6 };
    const clg_dtype real = clg_score_dtype(self->store);
    const clg_maxima *maxima = &self->maxima;
    rescore_params *params = &self->params;
    const int64_t scored = (int64_t)((double)leading * chunks_per_winner(self));
    /* One query that runs out of spares holds up all the others. */
    const bool is_rounded = rounds_queries(self) || params->vector_error > 0;
    const int64_t margin = is_rounded ? (int64_t)(DEVIATIONS * sqrt((double)scored)) : 0,
                  listed = clg_min(scored + margin, self->store->count / LONG_CHUNK);
    shape_chunks(self, scored);
    CLG_TRY(multiply(self, err));
    clg_tensor whole_chunks = {
        clg_tensor_dense(real, 2, (int64_t[]){self->rows, self->store->count / maxima->chunk_columns}),
        maxima->data};
    whole_chunks.info.strides_bytes[0] = maxima->row_stride * clg_item_bytes(real);
    const clg_ref indices = reserve_per_query(self, listed, CLG_INT64);
    clg_plan_largest(self->plan, self->facts, &whole_chunks, listed, reserve_per_query(self, listed, real),
                     indices);
    params->maxima_at = maxima->data.offset_bytes;
    params->maxima_stride = maxima->row_stride;
    params->listed_at = indices.offset_bytes;
    params->listed = (int)listed, params->leading = (int)leading;
    params->chunk_shift = clg_ceil_log2(maxima->chunk_columns);
    return CLG_OK;
}

static bool has_wide_entries(const step *self)
{
    return clg_score_dtype(self->store) == CLG_FLOAT64 ||
           self->params.earlier + self->store->count > INT32_MAX;
}
static int64_t entry_bytes(const step *self) { return has_wide_entries(self) ? 16 : 8; }

/* Returns the entries that local memory holds, or 0 where they lie in the workspace. */
static int64_t place_entries(step *self, int group_size)
{
    enum { LOCAL_BYTES = 16 << 10, OTHER_LOCAL_BYTES = 4 << 10 };
    rescore_params *params = &self->params;
    params->capacity = 2 * clg_max(params->k, group_size);
    if (group_size > 1 && params->capacity <= LOCAL_BYTES / entry_bytes(self) &&
        self->facts->local_bytes >= LOCAL_BYTES + OTHER_LOCAL_BYTES)
        return params->capacity = LOCAL_BYTES / entry_bytes(self);
    params->entries_at =
        reserve_per_query(self, params->capacity * entry_bytes(self), CLG_UINT8).offset_bytes;
    return 0;
}

static int lanes_of(const step *self)
{
    return clg_store_lanes(self->facts, self->store, 1 << self->params.chunk_shift);
}

/* With RESCORE_ARGUMENTS, the parameters as they are now, and the defines of scores.cl. */
static clg_dispatch *add_scoring_dispatch(const step *self, const clg_kernel_source *source, int64_t groups,
                                          int group_size)
{
    const clg_store *store = self->store;
    clg_dispatch *dispatch = clg_add_dispatch(self->plan, self->facts, source, groups, group_size);
    clg_define_type(dispatch, "QUERY_T", self->queries.info.dtype);
    if (self->rounded.values.info.dtype)
        clg_define_type(dispatch, "ROUNDED_T", self->rounded.values.info.dtype);
    clg_define_keys(dispatch, clg_score_dtype(store), has_wide_entries(self), 4);

    clg_launch *launch = &dispatch->launch;
    rescore_params *params = &launch->params.rescore;
    const clg_matrix rows = clg_matrix_of(&self->queries, false, &(clg_batches){0});
    *params = self->params;
    params->store = clg_define_store(self->plan, dispatch, store, lanes_of(self));
    params->query_stride = rows.mn_stride, params->element_stride = rows.k_stride;
    params->rounded_at = self->rounded.values.data.offset_bytes;
    params->scales_at = self->rounded.scales.offset_bytes;
    const clg_slot slots[RESCORE_BUFFERS] = {CLG_SLOT_NONE,    CLG_SLOT_B,         CLG_SLOT_DST,
                                             CLG_SLOT_INDICES, CLG_SLOT_WORKSPACE, CLG_SLOT_CONSTANTS};
    for (int i = 0; i < RESCORE_BUFFERS; i++) launch->buffers[i].slot = slots[i];
    launch->buffers[RESCORE_QUERIES] = self->queries.data;
    launch->buffer_count = RESCORE_BUFFERS;
    launch->params_bytes = sizeof *params;
    clg_allow_parts(launch, offsetof(rescore_params, first_group));
    launch->rough_ns = clg_mul(self->rows * store->count, store->size_k) / self->facts->info.compute_units /
                       (self->facts->target->is_serial ? 2 : 16);
    return dispatch;
}

/* On a CPU, scoring a chunk again takes many times its share of the product, since no other query uses what
 * that reads. A scan is as quick as the product for dot products of floats, but not for bytes or distances.
 */
static bool prefers_scan(const step *self)
{
    enum { LEAST_K = 32, MOST_SLOWDOWN = 22, SHARE_IF_AS_QUICK = 16, SHARE_OTHERWISE = 2 };
    const clg_store *store = self->store;
    if (!self->facts->target->is_serial || self->desc->k < LEAST_K) return false;
    const bool is_as_quick = store->kind != STORED_AS_BYTES && store->metric != CLG_METRIC_L2;
    const int64_t rescored = self->desc->k * SHORT_CHUNK * clg_min(2 * self->rows, MOST_SLOWDOWN);
    return rescored * (is_as_quick ? SHARE_IF_AS_QUICK : SHARE_OTHERWISE) >= store->count;
}

/* A block's queries stay in the second-level cache, and are enough to outlast reading the vectors. Where
 * blocks are few, parts of the store occupy the other cores. */
static void scan(step *self)
{
    enum { BLOCK_BYTES = 400 << 10, MOST_QUERIES = 144, FEW_QUERIES = 4, ENOUGH_TILES = 3 };
    enum { VECTORS_PER_WINNER = 16, MOST_SCRATCH_BYTES = 32 << 20, SPEED_UP = 16 };
    const clg_store *store = self->store;
    rescore_params *params = &self->params;
    const int64_t cores = self->facts->info.compute_units;
    const int64_t row_bytes =
        clg_round_up(store->size_k, QUERY_PADDING) * clg_item_bytes(clg_score_dtype(store));
    const int tile = self->rows <= FEW_QUERIES ? FEW_QUERIES : self->facts->vector_bytes == 64 ? 12 : 6;
    const int64_t tiles = clg_ceil_div(self->rows, tile);
    int64_t blocks = clg_ceil_div(tiles, clg_clamp(BLOCK_BYTES / row_bytes / tile, 1, MOST_QUERIES / tile));
    blocks = clg_max(blocks, clg_min(clg_round_up(blocks, cores), tiles / ENOUGH_TILES));
    params->block_rows = (int)clg_ceil_div(tiles, blocks) * tile;
    blocks = clg_ceil_div(self->rows, params->block_rows);
    const int64_t scratch_bytes = (2 * lanes_of(self) + params->block_rows) * row_bytes;
    const int64_t most_parts =
        clg_min(store->count / params->k / VECTORS_PER_WINNER, MOST_SCRATCH_BYTES / scratch_bytes);
    params->parts = (int)clg_max(clg_min(cores / blocks, most_parts), 1);
    params->capacity = 2 * params->k;
    params->parts_at =
        reserve_per_query(self, params->parts * params->capacity * entry_bytes(self), CLG_UINT8).offset_bytes;
    const int64_t groups = blocks * params->parts;
    params->scratch_at = clg_reserve_workspace(self->plan, clg_mul(groups, scratch_bytes)).offset_bytes;
    clg_dispatch *dispatch = add_scoring_dispatch(self, &scan_source, groups, 1);
    clg_define_int(dispatch, "LOCAL_CAPACITY", 0);
    clg_define_int(dispatch, "TILE_QUERIES", tile);
    clg_define_int(dispatch, "MOST_QUERIES", tiles == 1 ? tile : MOST_QUERIES);
    dispatch->launch.rough_ns /= SPEED_UP;
}

static void rescore(step *self)
{
    const clg_store *store = self->store;
    const int group_size = scoring_group_size(self);
    const int64_t local_capacity = place_entries(self, group_size);
    self->params.elements_at =
        reserve_per_query(self, clg_round_up(store->size_k, QUERY_PADDING), clg_score_dtype(store))
            .offset_bytes;
    clg_dispatch *dispatch = add_scoring_dispatch(self, &rescore_source, self->rows, group_size);
    clg_define_int(dispatch, "LOCAL_CAPACITY", local_capacity);
    clg_define_int(dispatch, "BURST", group_size == 1 ? 1 : BURST_PIECES);
    clg_define_int(dispatch, "TEAM", has_teams(self) ? BURST_PIECES : 1);
    clg_define_int(dispatch, "HAS_RUNNERS_UP", self->maxima.has_runners_up);
    if (reads_tiles(self)) dispatch->max_registers = REGISTERS;
    /* Any query may turn out to need a sweep over every vector, unless a scan has left only the ranking. */
    enum { RANKING_NS = 32 };
    dispatch->launch.is_uneven = !self->params.parts;
    if (self->params.parts) dispatch->launch.rough_ns = self->rows * self->params.k * RANKING_NS;
}

static clg_status use_tensors(const step *self, clg_error *err)
{
    const int64_t shape[2] = {self->rows, self->desc->k};
    const clg_tensor_info values = clg_tensor_dense(clg_score_dtype(self->store), 2, shape),
                          indices = clg_tensor_dense(CLG_INT64, 2, shape), dense = {0};
    clg_use_store(self->plan, CLG_SLOT_B, self->store);
    CLG_TRY(clg_use_tensor(self->plan, CLG_SLOT_A, &self->desc->queries, "queries", err));
    CLG_TRY(clg_use_result(self->plan, CLG_SLOT_DST, &values, &dense, err));
    return clg_use_result(self->plan, CLG_SLOT_INDICES, &indices, &dense, err);
}

static clg_status plan_step(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    /* A weight is rounded to bfloat16, and so may a level and a scale be before that. */
    enum { ROUNDINGS = 3, EXTRA_CHUNKS = 2, ROUNDINGS_BESIDE_SUMS = 8 };
    const clg_search_step_desc *desc = description;
    const clg_store *store = desc->store;
    const clg_dtype real = clg_score_dtype(store);
    const bool rounds = clg_suits_tensor_cores(facts, store) && !store->is_plain;
    step self = {.plan = plan, .facts = facts, .desc = desc, .store = store, .rows = desc->queries.shape[0]};
    self.params = (rescore_params){
        .k = desc->k,
        .earlier = desc->earlier,
        .rows = (int)self.rows,
        .shortest_bits = clg_real_bits(store->shortest, real),
        .longest_bits = clg_real_bits(store->longest, real),
        .chunk_shift = clg_ceil_log2(SHORT_CHUNK),
        .sum_error = ldexpf((float)(store->size_k + ROUNDINGS_BESIDE_SUMS), -clg_traits_of(real)->digits),
        .vector_error = rounds ? ldexpf(ROUNDINGS, -clg_traits_of(CLG_BFLOAT16)->digits) : 0};
    const int64_t most = facts->longest_loop / 32;
    if (most && clg_max(desc->k, store->size_k) > most)
        return clg_fail(err, CLG_INVALID,
                        "%s cuts long loops short, and takes a k and a d of at most %" PRId64,
                        facts->info.name, most);
    CLG_TRY(use_tensors(&self, err));
    prepare_queries(&self);
    /* A product pays only if it rules most vectors out. */
    const int64_t leading = desc->k + EXTRA_CHUNKS;
    if (prefers_scan(&self))
        scan(&self);
    else if (2 * leading * SHORT_CHUNK <= store->count)
        CLG_TRY(list_chunks(&self, leading, err));
    rescore(&self);
    return CLG_OK;
}

const clg_planner clg_search_step_planner = {"search", plan_step};
