/* Which kind of store holds some vectors, and where its parts lie. */
#include "plan/op/search/store.h"

#include <math.h>

_Static_assert(METRIC_DOT == CLG_METRIC_DOT && METRIC_COSINE == CLG_METRIC_COSINE &&
                   METRIC_L2 == CLG_METRIC_L2,
               "kernels take the public numbers");

static clg_status describe_format(const clg_tensor_info *values, clg_store *store, clg_error *err)
{
    clg_format *format = &store->format;
    int axis;
    CLG_TRY(clg_check_format(format, "the format", err));
    CLG_TRY(clg_format_axis(format, values, "vectors", &axis, err));
    if (values->dtype != format->dtype)
        return clg_fail(err, CLG_INVALID_TYPE, "vectors is %s, but its format has %s",
                        clg_dtype_name(values->dtype), clg_dtype_name(format->dtype));
    format->axis = axis;
    if (format->granularity == CLG_PER_BLOCK && axis == 0 && format->block > 1)
        return clg_fail(err, CLG_INVALID, "the format's blocks must run along axis 1, within each vector");
    if (format->granularity == CLG_PER_BLOCK)
        store->block_k = clg_min(format->block, store->size_k);
    else if (axis == 1)
        store->block_k = 1;
    const bool accumulators_fit = store->size_k <= INT32_MAX / (INT8_MAX * UINT8_MAX);
    const bool is_bytes = clg_byte_arithmetic(format) == CLG_INTEGER_8 && clg_format_bits(format) == 8 &&
                          store->block_k == store->size_k && accumulators_fit;
    store->kind = is_bytes ? STORED_AS_BYTES : STORED_AS_WEIGHTS;
    return CLG_OK;
}

clg_status clg_describe_store(const clg_device_facts *facts, clg_metric metric, const clg_vectors *vectors,
                              clg_store *store, clg_error *err)
{
    const clg_tensor_info *values = &vectors->values;
    CLG_TRY(clg_tensor_check(values, "vectors", err));
    if (values->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "vectors cannot be packed");
    if (values->rank != 2 || values->shape[1] == 0)
        return clg_fail(err, CLG_INVALID, "vectors has shape %s, but must be (n, d), with d at least 1",
                        CLG_SHAPE(values));
    CLG_TRY(clg_check_dimension(values->shape[1], "d", err));
    *store = (clg_store){.metric = metric,
                         .dtype = values->dtype,
                         .is_plain = !vectors->format.dtype,
                         .size_k = values->shape[1],
                         .block_k = values->shape[1],
                         .shortest = INFINITY};
    /* Weights are multiplied by wider floats. A query rounded to a minifloat would rule few vectors out. */
    const bool is_minifloat = clg_traits_of(values->dtype)->arithmetic[CLG_HIGHEST] == CLG_MINIFLOAT;
    if (!store->is_plain || is_minifloat) {
        store->format = store->is_plain ? (clg_format){.dtype = values->dtype, .scale = 1} : vectors->format;
        CLG_TRY(describe_format(values, store, err));
    } else if (!clg_is_float(values->dtype)) {
        return clg_fail(
            err, CLG_INVALID_TYPE,
            "vectors is %s, but must be floats or a QuantizedArray; QuantizedArray(vectors, params) "
            "gives integers their scale",
            clg_dtype_name(values->dtype));
    }
    if (store->kind == STORED_AS_WEIGHTS) return CLG_OK;
    CLG_TRY(clg_choose_prepared_layout(facts, store->dtype, CLG_HIGHEST, &store->layout, err));
    /* Queries have no zero point, so nothing reads the vectors' sums. */
    store->layout.private_flags &= ~CLG_LAYOUT_HAS_SUMS;
    return CLG_OK;
}

int64_t clg_own_scales(const clg_store *store)
{
    const clg_format *format = &store->format;
    if (format->granularity == CLG_PER_BLOCK) return clg_ceil_div(store->size_k, store->block_k);
    return format->granularity == CLG_PER_INDEX && format->axis == 0;
}

bool clg_shares_parameters(const clg_store *store)
{
    return store->block_k < store->size_k && store->format.granularity == CLG_PER_INDEX;
}

/* Returns where an array with a value for each vector starts. */
static int64_t append_array(clg_store *store, clg_dtype dtype)
{
    const int64_t at = clg_round_up(store->bytes, CLG_SPAN_ALIGNMENT);
    store->bytes = clg_add(at, (store->capacity + COLUMN_PADDING) * clg_item_bytes(dtype));
    return at;
}

void clg_set_capacity(clg_store *store, int64_t least)
{
    const int64_t capacity = store->capacity = clg_round_up(least, CLG_STORE_UNIT);
    clg_weights *w = &store->weights;
    if (store->kind != STORED_AS_FLOATS)
        clg_lay_out_blocks(store->size_k, capacity, &store->format, store->block_k,
                           clg_shares_parameters(store) ? capacity : 1, w, NULL);
    store->bytes = store->kind == STORED_AS_WEIGHTS
                       ? w->bytes
                       : clg_mul(clg_layout_elements(&store->layout, capacity, store->size_k),
                                 clg_item_bytes(store->dtype));
    if (store->kind == STORED_AS_BYTES) {
        w->layout.column_scales_at = append_array(store, CLG_FLOAT32);
        w->column_zeros_at = append_array(store, CLG_INT32);
    }
    store->length_terms_at = append_array(store, clg_score_dtype(store));
}

bool clg_suits_tensor_cores(const clg_device_facts *facts, const clg_store *store)
{
    enum { MMA_K = 16 };
    return store->kind == STORED_AS_WEIGHTS && clg_has_tensor_cores_for(facts, CLG_BFLOAT16) &&
           (store->block_k == store->size_k || store->block_k % MMA_K == 0);
}

/* A step's scratch memory grows with the store, and must leave room for enough queries to keep the device
 * busy. On a GPU, weights may have to be dequantized into it too. */
int64_t clg_largest_capacity(const clg_device_facts *facts, const clg_store *store)
{
    enum { ON_A_CPU = 1 << 18, ON_A_GPU = 1 << 20, EXPANDED_BYTES = 64 << 20 };
    int64_t most = facts->target->is_serial ? ON_A_CPU : ON_A_GPU;
    if (store->kind == STORED_AS_WEIGHTS && !facts->target->is_serial &&
        !clg_suits_tensor_cores(facts, store))
        most = clg_min(most, EXPANDED_BYTES / (clg_round_up(store->size_k, 64) * (int64_t)sizeof(float)));
    /* A work-item may have to score and sort its share of all the vectors. How small its group is
     * shows only once the kernel is built. */
    enum { SORTING_TURNS = 128, FEWEST_ITEMS = 16 };
    if (facts->longest_loop) most = facts->longest_loop / (store->size_k + SORTING_TURNS) * FEWEST_ITEMS;
    clg_store unit = *store;
    clg_set_capacity(&unit, CLG_STORE_UNIT);
    const int64_t room_bytes = clg_min((int64_t)facts->info.max_buffer_bytes, (int64_t)8 << 30);
    return clg_max(clg_min(most / CLG_STORE_UNIT, room_bytes / unit.bytes), 1) * CLG_STORE_UNIT;
}

bool clg_stores_match(const clg_store *a, const clg_store *b)
{
    const clg_format *x = &a->format, *y = &b->format;
    if (a->kind != b->kind) return false;
    if (a->kind != STORED_AS_WEIGHTS) return clg_layouts_match(&a->layout, &b->layout);
    return clg_shares_parameters(a) == clg_shares_parameters(b) && x->scale_dtype == y->scale_dtype &&
           (!x->scale_dtype || x->scale == y->scale) && x->has_zero_points == y->has_zero_points &&
           x->zero_point == y->zero_point && x->has_offsets == y->has_offsets && x->offset == y->offset;
}

clg_tensor clg_store_tensor(const clg_store *store, clg_slot slot)
{
    clg_tensor_info info = clg_tensor_dense(store->dtype, 2, (int64_t[]){store->size_k, store->count});
    info.layout = store->layout;
    return clg_tensor_in(slot, &info);
}

void clg_use_store(clg_plan *plan, clg_slot slot, const clg_store *store)
{
    plan->extents[slot] = (clg_extent){"the vectors", store->bytes, CLG_SPAN_ALIGNMENT};
}

int clg_store_lanes(const clg_device_facts *facts, const clg_store *store, int most)
{
    if (!facts->target->is_serial) return 1;
    const int64_t lanes = clg_min(most, facts->vector_bytes / clg_item_bytes(clg_score_dtype(store)));
    return (int)(store->kind == STORED_AS_WEIGHTS ? lanes : clg_min(lanes, store->layout.width));
}

store_layout clg_define_store(clg_plan *plan, clg_dispatch *dispatch, const clg_store *store, int lanes)
{
    const clg_weights *w = &store->weights;
    store_layout layout = {.weights = w->layout,
                           .zero_points_at = w->column_zeros_at,
                           .length_terms_at = store->length_terms_at,
                           .count = (int)store->count,
                           .size_k = (int)store->size_k,
                           .metric = (int)store->metric};
    clg_define_int(dispatch, "STORED_AS", store->kind);
    clg_define_type(dispatch, "REAL_T", clg_score_dtype(store));
    clg_define_int(dispatch, "REAL_IS_DOUBLE", clg_score_dtype(store) == CLG_FLOAT64);
    clg_define_int(dispatch, "LANES", lanes);
    if (store->kind == STORED_AS_WEIGHTS) {
        layout.weights = clg_define_weights(plan, dispatch, w, lanes);
        clg_define_int(dispatch, "PIECE_K", w->pack_factor);
        return layout;
    }
    enum { SWIZZLED_BYTES = 16 };
    layout.elements = clg_layout_strides(&store->layout, store->size_k);
    const int64_t piece_k = clg_min(layout.elements.depth, SWIZZLED_BYTES / clg_item_bytes(store->dtype));
    clg_define_int(dispatch, "PIECE_K", piece_k);
    clg_define_type(dispatch, "ELEMENT_T", store->dtype);
    clg_define(dispatch, "WORD_T", piece_k == 2 ? "ushort" : "uint");
    clg_define_int(dispatch, "LAYOUT_WIDTH", layout.elements.width);
    clg_define_int(dispatch, "LAYOUT_DEPTH", layout.elements.depth);
    clg_define_int(dispatch, "LAYOUT_FLAGS", layout.elements.flags);
    return layout;
}
