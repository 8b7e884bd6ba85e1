/* An index's vectors. Each piece of them is packed and measured in a store of its own, then appended. */
#include "ops/index.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

enum { PIECE_BYTES = 32 << 20 };

clg_status clg_index_create(clg_context *ctx, clg_metric metric, clg_index **out, clg_error *err)
{
    *out = NULL;
    if ((unsigned)metric > CLG_METRIC_L2)
        return clg_fail(err, CLG_INVALID, "metric %d is unknown", (int)metric);
    if (!(*out = calloc(1, sizeof **out)))
        return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for an index");
    (*out)->ctx = ctx;
    (*out)->metric = metric;
    return CLG_OK;
}

void clg_index_destroy(clg_index *index)
{
    if (!index) return;
    clg_index_truncate(index, 0);
    free(index->segments);
    free(index);
}

static clg_segment *last_segment(const clg_index *index)
{
    return index->segment_count ? &index->segments[index->segment_count - 1] : NULL;
}

void clg_index_truncate(clg_index *index, int64_t count)
{
    clg_forget_searches(index);
    for (clg_segment *last; (last = last_segment(index)); index->segment_count--) {
        const int64_t dropped = clg_clamp(index->count - clg_max(count, 0), 0, last->store.count);
        index->count -= dropped;
        last->store.count -= dropped;
        if (last->store.count) return;
        clg_buffer_free(index->ctx, last->memory);
    }
}

int64_t clg_index_count(const clg_index *index) { return index->count; }

size_t clg_index_bytes(const clg_index *index)
{
    size_t bytes = 0;
    for (int64_t i = 0; i < index->segment_count; i++) bytes += index->segments[i].memory.size_bytes;
    return bytes;
}

static clg_status run_once(clg_context *ctx, const clg_planner *planner, const void *desc, clg_run_args args,
                           clg_parameters parameters, clg_error *err)
{
    clg_operator *op;
    CLG_TRY(clg_configure(planner, ctx, desc, &op, err));
    const clg_status status = clg_operator_run_with(op, &args, &parameters, err);
    clg_operator_destroy(op);
    return status;
}

static clg_status append(clg_context *ctx, const clg_segment *from, clg_segment *to, clg_error *err)
{
    const clg_store *src = &from->store;
    clg_store *dst = &to->store;
    CLG_TRY(run_once(ctx, &clg_store_move_planner, &(clg_store_move_desc){src, dst},
                     (clg_run_args){.a = from->memory, .dst = to->memory}, (clg_parameters){0}, err));
    dst->count += src->count;
    dst->shortest = fmin(dst->shortest, src->shortest);
    dst->longest = fmax(dst->longest, src->longest);
    if (src->kind == STORED_AS_BYTES && (src->format.has_zero_points || src->format.zero_point))
        dst->format.has_zero_points = true;
    return CLG_OK;
}

/* Gives an empty segment for the like of a store's vectors. */
static clg_status open_segment(clg_context *ctx, const clg_store *like, int64_t capacity,
                               clg_segment *segment, clg_error *err)
{
    *segment = (clg_segment){.store = *like};
    segment->store.count = 0;
    clg_set_capacity(&segment->store, capacity);
    const clg_status status = clg_buffer_alloc(ctx, (size_t)segment->store.bytes, &segment->memory, err);
    return clg_in_context(err, status, "add");
}

static clg_status grow(clg_context *ctx, clg_segment *segment, int64_t capacity, clg_error *err)
{
    clg_segment larger;
    CLG_TRY(open_segment(ctx, &segment->store, capacity, &larger, err));
    const clg_status status = append(ctx, segment, &larger, err);
    clg_buffer_free(ctx, status == CLG_OK ? segment->memory : larger.memory);
    if (status == CLG_OK) *segment = larger;
    return status;
}

/* Has the last segment take some of `wanted` vectors. Growing by half keeps the cost of copies in proportion.
 */
static clg_status make_room(clg_index *index, const clg_store *like, bool repeats_parameters, int64_t wanted,
                            clg_error *err)
{
    const clg_device_facts facts = clg_context_facts(index->ctx);
    const int64_t most = clg_largest_capacity(&facts, like);
    clg_segment *last = last_segment(index);
    if (last && last->store.count < most && clg_stores_match(&last->store, like) &&
        (repeats_parameters || !clg_shares_parameters(like))) {
        const int64_t needed = clg_min(last->store.count + wanted, most), capacity = last->store.capacity;
        return needed <= capacity ? CLG_OK
                                  : grow(index->ctx, last, clg_clamp(capacity * 3 / 2, needed, most), err);
    }
    clg_segment *segments = realloc(index->segments, (size_t)(index->segment_count + 1) * sizeof *segments);
    if (!segments) return clg_fail(err, CLG_NO_MEMORY, "add: the host has no memory for the list of buffers");
    index->segments = segments;
    CLG_TRY(open_segment(index->ctx, like, clg_min(wanted, most), &segments[index->segment_count], err));
    index->segment_count++;
    return CLG_OK;
}

/* `first` is the number that the store's first vector is to get. */
static clg_status note_lengths(clg_store *store, const void *lengths, int64_t first, clg_error *err)
{
    for (int64_t i = 0; i < store->count; i++) {
        const double length =
            store->dtype == CLG_FLOAT64 ? ((const double *)lengths)[i] : ((const float *)lengths)[i];
        if (!isfinite(length))
            return clg_fail(err, CLG_INVALID,
                            "add: vector %" PRId64
                            " is not finite: it holds NaN or infinity, or its length overflows %s",
                            first + i, clg_dtype_name(clg_score_dtype(store)));
        if (length > store->longest) store->longest = length;
        if (length > 0 && length < store->shortest) store->shortest = length;
    }
    return CLG_OK;
}

static clg_status fill(const clg_index *index, const clg_vectors *vectors, int64_t first, clg_segment *piece,
                       clg_error *err)
{
    clg_store *store = &piece->store;
    clg_store_fill_desc desc = {store, vectors->values};
    desc.values.shape[0] = store->count;
    const int64_t skipped = first * clg_own_scales(store),
                  scale_bytes = clg_item_bytes(clg_scale_dtype(&store->format));
    const clg_parameters *all = &vectors->parameters,
                         parameters = {
                             clg_span_after(all->scales, skipped * scale_bytes),
                             clg_span_after(all->zero_points, skipped * clg_item_bytes(store->dtype)),
                             clg_span_after(all->offsets, skipped * scale_bytes)};
    clg_run_args args = {.a = clg_span_after(vectors->data, first * desc.values.strides_bytes[0]),
                         .dst = piece->memory};
    const size_t bytes = (size_t)store->count * clg_dtype_bytes(clg_score_dtype(store));
    void *lengths = malloc(bytes);
    if (!lengths) return clg_fail(err, CLG_NO_MEMORY, "add: the host has no memory for the vectors' lengths");
    clg_status status = clg_buffer_alloc(index->ctx, bytes, &args.indices, err);
    if (status == CLG_OK)
        status = run_once(index->ctx, &clg_store_fill_planner, &desc, args, parameters, err);
    if (status == CLG_OK) status = clg_buffer_read(index->ctx, args.indices, lengths, err);
    if (status == CLG_OK) status = note_lengths(store, lengths, index->count, err);
    clg_buffer_free(index->ctx, args.indices);
    free(lengths);
    return status;
}

/* A piece that starts within a strip is copied an element at a time, so a long one ends with the unit. */
static int64_t piece_length(const clg_store *target, int64_t left)
{
    const int64_t units = clg_max(PIECE_BYTES / (target->bytes / (target->capacity / CLG_STORE_UNIT)), 1),
                  used = target->count % CLG_STORE_UNIT;
    return clg_min(clg_min(left, target->capacity - target->count),
                   used ? CLG_STORE_UNIT - used : units * CLG_STORE_UNIT);
}

static clg_status add_pieces(clg_index *index, const clg_vectors *vectors, const clg_store *like,
                             clg_error *err)
{
    const int64_t count = vectors->values.shape[0],
                  later = clg_clamp(vectors->more_to_come, 0, CLG_TOO_LARGE);
    for (int64_t first = 0; first < count;) {
        CLG_TRY(make_room(index, like, first > 0 || vectors->repeats_parameters, count - first + later, err));
        clg_segment *last = last_segment(index), piece;
        const int64_t length = piece_length(&last->store, count - first);
        CLG_TRY(open_segment(index->ctx, like, length, &piece, err));
        piece.store.count = length;
        clg_status status = fill(index, vectors, first, &piece, err);
        if (status == CLG_OK) status = append(index->ctx, &piece, last, err);
        clg_buffer_free(index->ctx, piece.memory);
        CLG_TRY(status);
        first += length, index->count += length;
    }
    return CLG_OK;
}

static clg_status check_alike(const clg_store *held, const clg_store *added, clg_error *err)
{
    const clg_format *a = &held->format, *b = &added->format;
    if (added->size_k != held->size_k)
        return clg_fail(err, CLG_INVALID, "vectors has %" PRId64 " columns, but the index has %" PRId64,
                        added->size_k, held->size_k);
    if (added->dtype != held->dtype || added->is_plain != held->is_plain)
        return clg_fail(err, CLG_INVALID_TYPE,
                        "vectors is %s%s, but the index holds %s%s; convert them first",
                        added->is_plain ? "" : "quantized ", clg_dtype_name(added->dtype),
                        held->is_plain ? "" : "quantized ", clg_dtype_name(held->dtype));
    if (held->is_plain) return CLG_OK;
    if (clg_format_bits(a) != clg_format_bits(b) || held->block_k != added->block_k)
        return clg_fail(err, CLG_INVALID,
                        "vectors has %d bits and a scale for every %" PRId64
                        " elements, but the index has %d bits and a scale for every %" PRId64,
                        clg_format_bits(b), added->block_k, clg_format_bits(a), held->block_k);
    if (!a->codebook != !b->codebook ||
        (a->codebook && (a->codebook_size != b->codebook_size ||
                         memcmp(a->codebook, b->codebook, (size_t)a->codebook_size * sizeof(float)) != 0)))
        return clg_fail(err, CLG_INVALID, "vectors has another codebook than the index");
    return CLG_OK;
}

static clg_status describe(clg_index *index, const clg_vectors *vectors, clg_store *like, clg_error *err)
{
    const clg_device_facts facts = clg_context_facts(index->ctx);
    CLG_TRY(clg_describe_store(&facts, index->metric, vectors, like, err));
    if (index->first.dtype) CLG_TRY(check_alike(&index->first, like, err));
    clg_format *format = &like->format;
    if (format->codebook)
        format->codebook =
            memcpy(index->codebook, format->codebook, (size_t)format->codebook_size * sizeof(float));
    return CLG_OK;
}

clg_status clg_index_add(clg_index *index, const clg_vectors *vectors, clg_error *err)
{
    const int64_t before = index->count;
    clg_store like;
    CLG_TRY(clg_in_context(err, describe(index, vectors, &like, err), "add"));
    clg_forget_searches(index);
    const clg_status status = add_pieces(index, vectors, &like, err);
    if (status != CLG_OK)
        clg_index_truncate(index, before);
    else if (!index->first.dtype)
        index->first = like;
    return status;
}

clg_status clg_index_read(const clg_index *index, int64_t first, int64_t count, clg_span dst, clg_error *err)
{
    if (first < 0 || count < 0 || count > index->count - first)
        return clg_fail(err, CLG_INVALID,
                        "read: %" PRId64 " vectors from %" PRId64
                        " on were asked for, but the index has %" PRId64,
                        count, first, index->count);
    for (const clg_segment *segment = index->segments; count > 0; segment++) {
        const clg_store *store = &segment->store;
        const clg_store_read_desc desc = {store, first, clg_clamp(store->count - first, 0, count)};
        if (desc.count)
            CLG_TRY(run_once(index->ctx, &clg_store_read_planner, &desc,
                             (clg_run_args){.a = segment->memory, .dst = dst}, (clg_parameters){0}, err));
        dst = clg_span_after(dst, desc.count * store->size_k * clg_item_bytes(store->dtype));
        first = clg_max(first - store->count, 0), count -= desc.count;
    }
    return CLG_OK;
}
