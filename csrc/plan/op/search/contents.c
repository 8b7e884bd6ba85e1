/* Getting vectors into a store, from one store to another, and out again. */
#include "plan/op/search/store.h"

static const clg_kernel_source measure_source = {"measure_vectors", "search/measure.cl"};
static const clg_kernel_source move_source = {"move_vectors", "search/move.cl"};
static const clg_kernel_source unpack_source = {"unpack_values", "search/unpack.cl"};

enum { WORD_BYTES = 8, MOST_PARTS = 6 };

static void add_range_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_kernel_source *source,
                               const clg_store *store, int64_t first, int lanes, const clg_slot slots[2])
{
    const int group_size = clg_default_group_size(facts), item_vectors = facts->target->is_serial ? 256 : 1;
    clg_dispatch *dispatch =
        clg_add_dispatch(plan, facts, source,
                         clg_ceil_div(store->count - first, (int64_t)group_size * item_vectors), group_size);
    clg_launch *launch = &dispatch->launch;
    launch->buffers[RANGE_STORE].slot = slots[0];
    launch->buffers[RANGE_DST].slot = slots[1];
    launch->buffers[RANGE_CONSTANTS].slot = CLG_SLOT_CONSTANTS;
    launch->buffer_count = RANGE_BUFFERS;
    launch->params_bytes = sizeof(range_params);
    launch->params.range = (range_params){.store = clg_define_store(plan, dispatch, store, lanes),
                                          .first = (int)first,
                                          .item_vectors = item_vectors};
}

static clg_status pack_codes(clg_plan *plan, const clg_device_facts *facts, const clg_store *store,
                             const clg_quantized *given, clg_error *err)
{
    clg_weights w = store->weights;
    w.n = store->count;
    w.bytes = store->bytes;
    if (store->kind == STORED_AS_BYTES) w.prepared = clg_store_tensor(store, CLG_SLOT_DST).info;
    const int64_t strides[2] = {1, clg_own_scales(store)};
    return clg_plan_pack_weights(plan, facts, &w, given, strides, err);
}

static clg_status plan_fill(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_store_fill_desc *desc = description;
    const clg_store *store = desc->store;
    const clg_tensor_info *values = &desc->values;
    clg_quantized given = {.values = clg_tensor_in(CLG_SLOT_A, values)};
    CLG_TRY(store->kind == STORED_AS_FLOATS
                ? clg_use_tensor(plan, CLG_SLOT_A, values, "vectors", err)
                : clg_use_quantized(plan, values, &store->format, "vectors", &given, err));
    for (int d = 0; d < 2; d++) {
        given.values.info.shape[d] = values->shape[1 - d];
        given.values.info.strides_bytes[d] = values->strides_bytes[1 - d];
    }
    const clg_tensor elements = clg_store_tensor(store, CLG_SLOT_DST);
    CLG_TRY(store->kind == STORED_AS_FLOATS ? clg_plan_tensor_copy(plan, facts, &given.values, &elements, err)
                                            : pack_codes(plan, facts, store, &given, err));
    clg_use_store(plan, CLG_SLOT_DST, store);
    const clg_tensor_info lengths = clg_tensor_dense(clg_score_dtype(store), 1, &store->count);
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_INDICES, &lengths, "the lengths", err));
    add_range_dispatch(plan, facts, &measure_source, store, 0, clg_store_lanes(facts, store, COLUMN_PADDING),
                       (clg_slot[]){CLG_SLOT_DST, CLG_SLOT_INDICES});
    return CLG_OK;
}

/* A matrix within a store, with a column for each vector. */
typedef struct {
    int64_t at_bytes, item_bytes, size_k;
    matrix_layout layout;
    bool is_inner;  /* it lies within the strips of the part before it */
    bool is_shared; /* it has one column, for all vectors */
} part;

static part panels(int64_t at_bytes, int64_t item_bytes, int64_t size_k, int64_t row_bytes)
{
    const int64_t row = row_bytes / item_bytes;
    return (part){.at_bytes = at_bytes,
                  .item_bytes = item_bytes,
                  .size_k = size_k,
                  .layout = {.strip_stride = size_k * row,
                             .mn_stride = 1,
                             .block_stride = row,
                             .width = WEIGHT_PANEL,
                             .depth = 1,
                             .group = 1}};
}

static part array_of(int64_t at_bytes, int64_t item_bytes)
{
    return panels(at_bytes, item_bytes, 1, WEIGHT_PANEL * item_bytes);
}

/* They follow weights.cl. */
static int list_weights_parts(const clg_store *store, part *parts)
{
    const clg_weights *w = &store->weights;
    const weights_layout *layout = &w->layout;
    const int64_t word_bytes = sizeof(uint32_t), scale_bytes = clg_item_bytes(clg_scale_dtype(&w->format));
    const int plane_bits[2] = {w->low_bits, w->high_bits};
    const int64_t field_bytes[3] = {scale_bytes, w->format.has_offsets * scale_bytes,
                                    w->format.has_zero_points * clg_ceil_div(w->code_bits, 8)};
    int count = 0;
    for (int i = 0; i < 2 && plane_bits[i]; i++)
        parts[count++] = panels(i * layout->high_plane_at, word_bytes,
                                layout->words_down * plane_bits[i] / w->code_bits, WEIGHT_PANEL * word_bytes);
    for (int64_t i = 0, at_bytes = layout->group_scales_at; i < 3;
         at_bytes += WEIGHT_PANEL * field_bytes[i++]) {
        if (!field_bytes[i]) continue;
        part *field = &parts[count++];
        *field = panels(at_bytes, field_bytes[i], layout->blocks_down, WEIGHT_PANEL * w->block_bytes);
        field->is_inner = i > 0;
        field->is_shared = clg_shares_parameters(store);
    }
    return count;
}

static int list_parts(const clg_store *store, part parts[MOST_PARTS])
{
    int count = 0;
    if (store->kind == STORED_AS_WEIGHTS)
        count = list_weights_parts(store, parts);
    else
        parts[count++] = (part){.item_bytes = clg_item_bytes(store->dtype),
                                .size_k = clg_round_up(store->size_k, store->layout.depth),
                                .layout = clg_layout_strides(&store->layout, store->size_k)};
    if (store->kind == STORED_AS_BYTES) {
        parts[count++] = array_of(store->weights.layout.column_scales_at, sizeof(float));
        parts[count++] = array_of(store->weights.column_zeros_at, sizeof(int32_t));
    }
    parts[count++] = array_of(store->length_terms_at, clg_item_bytes(clg_score_dtype(store)));
    return count;
}

static void add_move(clg_plan *plan, const clg_device_facts *facts, move_params params, int64_t src_at_bytes,
                     int64_t dst_at_bytes)
{
    const int group_size = clg_default_group_size(facts);
    params.item_k = facts->target->is_serial ? 1 << 14 : 1;
    const int64_t items = params.size_mn * clg_ceil_div(params.size_k, params.item_k);
    clg_launch *launch =
        &clg_add_dispatch(plan, facts, &move_source, clg_ceil_div(items, group_size), group_size)->launch;
    launch->buffers[PACK_SRC] = (clg_ref){CLG_SLOT_A, src_at_bytes};
    launch->buffers[PACK_DST] = (clg_ref){CLG_SLOT_DST, dst_at_bytes};
    launch->buffer_count = PACK_CONSTANTS;
    launch->params_bytes = sizeof params;
    launch->params.move = params;
}

/* Whole strips, with their padding, go as they lie. */
static void move_strips(clg_plan *plan, const clg_device_facts *facts, const part *from, const part *to,
                        int64_t vectors, int64_t first)
{
    const int64_t width = from->layout.width, strip_bytes = from->layout.strip_stride * from->item_bytes;
    const move_params words = {.size_mn = 1,
                               .size_k = (int)(clg_ceil_div(vectors, width) * strip_bytes / WORD_BYTES)};
    if (!from->is_inner)
        add_move(plan, facts, words, from->at_bytes, to->at_bytes + first / width * strip_bytes);
}

static clg_status plan_move(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    (void)err;
    const clg_store_move_desc *desc = description;
    const int64_t vectors = desc->src->count, first = desc->dst->count;
    part from[MOST_PARTS], to[MOST_PARTS];
    const int count = (int)clg_min(list_parts(desc->src, from), list_parts(desc->dst, to));
    clg_use_store(plan, CLG_SLOT_A, desc->src);
    clg_use_store(plan, CLG_SLOT_DST, desc->dst);
    for (int i = 0; i < count; i++) {
        const move_params items = {.src = from[i].layout,
                                   .dst = to[i].layout,
                                   .dst_first = (int)first,
                                   .size_mn = (int)vectors,
                                   .size_k = (int)from[i].size_k,
                                   .item_bytes = (int)from[i].item_bytes};
        if (from[i].is_shared) {
            if (first == 0) move_strips(plan, facts, &from[i], &to[i], 1, 0);
        } else if (first % from[i].layout.width == 0) {
            move_strips(plan, facts, &from[i], &to[i], vectors, first);
        } else {
            add_move(plan, facts, items, from[i].at_bytes, to[i].at_bytes);
        }
    }
    return CLG_OK;
}

static clg_status plan_read(const clg_device_facts *facts, const void *description, clg_plan *plan,
                            clg_error *err)
{
    const clg_store_read_desc *desc = description;
    clg_store store = *desc->store;
    store.count = desc->first + desc->count;
    const clg_tensor_info rows = clg_tensor_dense(store.dtype, 2, (int64_t[]){desc->count, store.size_k});
    clg_use_store(plan, CLG_SLOT_A, &store);
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_DST, &rows, "dst", err));
    if (store.kind == STORED_AS_WEIGHTS) {
        add_range_dispatch(plan, facts, &unpack_source, &store, desc->first, 1,
                           (clg_slot[]){CLG_SLOT_A, CLG_SLOT_DST});
        return CLG_OK;
    }
    const clg_matrix dst = {.mn_stride = store.size_k, .k_stride = 1};
    const move_params items = {.src = clg_layout_strides(&store.layout, store.size_k),
                               .dst = clg_matrix_strides(&dst, 1, 1),
                               .src_first = (int)desc->first,
                               .size_mn = (int)desc->count,
                               .size_k = (int)store.size_k,
                               .item_bytes = (int)clg_item_bytes(store.dtype)};
    add_move(plan, facts, items, 0, 0);
    return CLG_OK;
}

const clg_planner clg_store_fill_planner = {"add", plan_fill}, clg_store_move_planner = {"add", plan_move},
                  clg_store_read_planner = {"read", plan_read};
