/* A quantized tensor's life, and making one from codes. */
#include "ops/qtensor/storage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static const void *copy_table(float **room, const void *table, int64_t count)
{
    if (!table) return NULL;
    *room += count;
    return memcpy(*room - count, table, (size_t)count * sizeof **room);
}

static clg_status describe(const clg_qtensor_info *info, clg_storage **out, clg_error *err)
{
    const clg_input_transform *transform = &info->transform;
    const int64_t inputs = clg_has_transform(transform) ? info->values.shape[transform->axis] : 0,
                  levels = info->format.codebook ? info->format.codebook_size : 0,
                  entries = levels + inputs * (!!transform->scales + !!transform->order);
    clg_storage *made = *out = calloc(1, sizeof *made + (size_t)entries * sizeof(float));
    if (!made) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a quantized tensor");
    clg_qtensor_info *own = memcpy(&made->described.info, info, sizeof *info);
    float *room = made->tables;
    own->format.codebook = copy_table(&room, info->format.codebook, levels);
    own->transform.scales = copy_table(&room, transform->scales, inputs);
    own->transform.order = copy_table(&room, transform->order, inputs);
    own->bytes = (size_t)(entries - levels) * sizeof(float);
    atomic_init(&made->references, 1);
    clg_mutex_init(&made->lock);
    clg_mutex_init(&made->memory_lock);
    return CLG_OK;
}

/* Those of the numbers that a format holds in itself. */
static size_t scalar_bytes(const clg_format *format)
{
    if (format->granularity != CLG_PER_TENSOR) return format->scale == 1 ? 0 : sizeof(float);
    return clg_dtype_bytes(clg_scale_dtype(format)) * (1 + format->has_offsets);
}

clg_status clg_new_qtensor(clg_job *job, const clg_tensor_info *shape, const clg_format *format,
                           const clg_input_transform *transform, const clg_span *lent_codes,
                           clg_storage **out)
{
    const clg_qtensor_info info = {.values = clg_tensor_dense(format->dtype, shape->rank, shape->shape),
                                   .format = *format,
                                   .transform = *transform,
                                   .ctx = job->ctx};
    CLG_TRY(describe(&info, out, job->err));
    clg_storage *made = *out;
    made->borrows_codes = lent_codes != NULL;
    made->described.info.bytes += scalar_bytes(format);
    for (int part = 0; part < CLG_PARTS; part++) {
        const int64_t bytes = clg_stored_part(made, part).bytes;
        made->described.info.bytes += (size_t)bytes;
        if (part == CLG_CODES && lent_codes)
            made->parts[part] = *lent_codes;
        else
            CLG_TRY(clg_allocate_kept(job, bytes, &made->parts[part]));
    }
    return CLG_OK;
}

clg_status clg_deliver(clg_storage *made, clg_status status, clg_qtensor **out)
{
    if (status != CLG_OK && made) clg_qtensor_release(&made->described);
    *out = status == CLG_OK ? &made->described : NULL;
    return status;
}

void clg_qtensor_release(clg_qtensor *q)
{
    clg_storage *storage = clg_storage_of(q);
    if (!storage || atomic_fetch_sub(&storage->references, 1) > 1) return;
    for (clg_packed_copy *copy = storage->copies, *next; copy; copy = next) {
        next = copy->next;
        clg_free_kept(copy->ctx, copy->span);
        free(copy);
    }
    for (int part = 0; part < CLG_PARTS; part++)
        if (part != CLG_CODES || !storage->borrows_codes) clg_free_kept(q->info.ctx, storage->parts[part]);
    if (storage->base) clg_qtensor_release(&storage->base->described);
    clg_mutex_destroy(&storage->lock);
    clg_mutex_destroy(&storage->memory_lock);
    free(storage->column_memory);
    free(storage);
}

const clg_qtensor_info *clg_qtensor_describe(const clg_qtensor *q) { return &q->info; }

clg_qtensor_info clg_transposed_info(const clg_qtensor_info *given)
{
    clg_qtensor_info info = *given;
    const int last = info.values.rank - 1;
    info.values = clg_transposed(&info.values);
    info.is_transposed = !info.is_transposed;
    if (info.format.granularity != CLG_PER_TENSOR) info.format.axis = last - info.format.axis;
    info.transform.axis = clg_has_transform(&info.transform) ? last - info.transform.axis : 0;
    return info;
}

clg_status clg_qtensor_transpose(const clg_qtensor *q, clg_qtensor **out, clg_error *err)
{
    const clg_qtensor_info info = clg_transposed_info(&q->info);
    clg_storage *made;
    *out = NULL;
    CLG_TRY(describe(&info, &made, err));
    made->described.info.bytes = info.bytes;
    made->base = clg_base_of(q);
    atomic_fetch_add(&made->base->references, 1);
    *out = &made->described;
    return CLG_OK;
}

static clg_status copy_parts(clg_job *job, const clg_storage *from, clg_storage **to)
{
    const clg_qtensor_info *info = &from->described.info;
    CLG_TRY(clg_new_qtensor(job, &info->values, &info->format, &info->transform, NULL, to));
    for (int part = 0; part < CLG_PARTS; part++) {
        const clg_span src = from->parts[part], dst = (*to)->parts[part];
        CLG_TRY(job->ctx ? clg_buffer_write(job->ctx, dst, clg_host_address(src), job->err)
                         : clg_buffer_read(info->ctx, src, clg_host_address(dst), job->err));
    }
    return CLG_OK;
}

clg_status clg_copy_qtensor(clg_job *job, const clg_qtensor *q, clg_qtensor **out)
{
    clg_storage *made = NULL;
    clg_status status = copy_parts(job, clg_base_of(q), &made);
    if (status != CLG_OK || !q->info.is_transposed) return clg_deliver(made, status, out);
    status = clg_qtensor_transpose(&made->described, out, job->err);
    clg_qtensor_release(&made->described);
    return status;
}

/* Integer scales and offsets are codes themselves, whose scales are those of the super-blocks. */
static clg_span scales_of_part(const clg_span *qparams, int part)
{
    return qparams[part == CLG_OFFSETS ? CLG_SUPER_OFFSETS : CLG_SUPER_SCALES];
}

clg_status clg_store_qparams(clg_job *job, clg_storage *storage, const clg_span *qparams)
{
    for (int part = 0; part < CLG_CODES; part++) {
        const clg_part stored = clg_stored_part(storage, part);
        const clg_tensor_info floats = clg_tensor_dense(CLG_FLOAT32, stored.items.rank, stored.items.shape);
        const clg_span own[CLG_QPARAM_ARRAYS] = {scales_of_part(qparams, part)};
        if (stored.bytes)
            CLG_TRY(clg_encode_reals(job, &floats, qparams[part], &stored.format, own, storage->parts[part]));
    }
    return CLG_OK;
}

clg_status clg_load_qparams(clg_job *job, const clg_storage *storage, const clg_span *parts,
                            clg_span qparams[CLG_QPARAM_ARRAYS])
{
    memset(qparams, 0, CLG_QPARAM_ARRAYS * sizeof *qparams);
    for (int part = CLG_CODES - 1; part >= 0; part--) {
        const clg_part stored = clg_stored_part(storage, part);
        if (!stored.bytes || (stored.items.dtype == CLG_FLOAT32 && stored.format.scale == 1)) {
            qparams[part] = parts[part];
            continue;
        }
        const clg_span own[CLG_QPARAM_ARRAYS] = {scales_of_part(qparams, part)};
        CLG_TRY(clg_take_scratch(job, stored.count * (int64_t)sizeof(float), &qparams[part]));
        CLG_TRY(clg_decode_codes(job, &stored.items, parts[part], &stored.format, own, qparams[part]));
    }
    return CLG_OK;
}

static const char *const array_names[] = {"scales", "zero points", "offsets", "super-blocks' scales",
                                          "super-blocks' offsets"};

clg_status clg_open_qparams(const clg_qparams *given, const clg_format *format, const clg_tensor_info *values,
                            clg_span qparams[CLG_QPARAM_ARRAYS], clg_error *err)
{
    for (int array = 0; array < CLG_QPARAM_ARRAYS; array++) {
        const clg_tensor_info info = clg_qparam_info(format, values, array);
        const size_t bytes = info.dtype ? clg_tensor_extent_bytes(&info) : 0;
        if (bytes && !given->of[array] && array < CLG_CODES)
            return clg_fail(err, CLG_INVALID, "the format has %s, but the qparams lack them",
                            array_names[array]);
        qparams[array] = bytes && given->of[array] ? clg_host_span(given->of[array], bytes) : (clg_span){0};
    }
    return CLG_OK;
}

/* Stores them in a tensor on the host, and reads them back. */
static clg_status store_exactly(clg_job *job, clg_storage *storage, const clg_span *qparams)
{
    clg_span stored[CLG_QPARAM_ARRAYS];
    CLG_TRY(clg_store_qparams(job, storage, qparams));
    CLG_TRY(clg_load_qparams(job, storage, storage->parts, stored));
    for (int array = 0; array < CLG_CODES; array++) {
        const float *given = clg_host_address(qparams[array]), *kept = clg_host_address(stored[array]);
        for (size_t i = 0; i < qparams[array].size_bytes / sizeof *given; i++)
            if (given[i] != kept[i] || !isfinite(given[i]))
                return clg_fail(job->err, CLG_INVALID, "the %s hold %.9g, which the format cannot",
                                array_names[array], given[i]);
    }
    return CLG_OK;
}

static clg_status upload_qparams(clg_job *job, const clg_storage *on_host, clg_storage *resident)
{
    for (int part = 0; part < CLG_CODES; part++)
        CLG_TRY(clg_buffer_write(job->ctx, resident->parts[part], clg_host_address(on_host->parts[part]),
                                 job->err));
    return CLG_OK;
}

clg_status clg_new_with_qparams(clg_job *job, const clg_codes_args *args, const clg_span *lent_codes,
                                clg_span *sent, clg_storage **out)
{
    const clg_tensor_info *shape = &args->codes.info;
    clg_span given[CLG_QPARAM_ARRAYS];
    CLG_TRY(clg_open_qparams(&args->qparams, &args->format, shape, given, job->err));
    CLG_TRY(clg_new_qtensor(job, shape, &args->format, &args->transform, lent_codes, out));
    for (int array = 0; sent && array < CLG_QPARAM_ARRAYS; array++)
        CLG_TRY(clg_send(job, given[array], &sent[array]));
    if (args->format.granularity == CLG_PER_TENSOR) return CLG_OK;

    clg_job on_host = {.err = job->err};
    clg_storage *twin = NULL;
    clg_status status = job->ctx ? clg_new_qtensor(&on_host, shape, &args->format, &(clg_input_transform){0},
                                                   &(clg_span){0}, &twin)
                                 : CLG_OK;
    if (status == CLG_OK) status = store_exactly(&on_host, twin ? twin : *out, given);
    if (status == CLG_OK && twin) status = upload_qparams(job, twin, *out);
    if (twin) clg_qtensor_release(&twin->described);
    return clg_end_job(&on_host, status, NULL);
}

static clg_status take_codes(clg_job *job, clg_codes_args args, clg_storage **made)
{
    const clg_tensor_info *info = &args.codes.info;
    clg_span codes;
    CLG_TRY(clg_open_array(&args.codes, false, "values", &codes, job->err));
    CLG_TRY(clg_fit_format(&args.format, info, "values", job->err));
    CLG_TRY(clg_check_transform(&args.transform, info, job->err));
    if (info->dtype != args.format.dtype)
        return clg_fail(job->err, CLG_INVALID_TYPE, "values is %s, but its format has %s",
                        clg_dtype_name(info->dtype), clg_dtype_name(args.format.dtype));
    const int bits = clg_format_bits(&args.format), width = 8 * (int)clg_item_bytes(info->dtype);
    const bool borrows =
        args.lends_codes && bits == width && !clg_may_give_up_parts(job->ctx, info, &args.format);
    CLG_TRY(clg_new_with_qparams(job, &args, borrows ? &codes : NULL, NULL, made));
    const clg_part part = clg_stored_part(*made, CLG_CODES);
    return borrows ? CLG_OK : clg_repack(job, &part, codes, width, (*made)->parts[CLG_CODES], bits);
}

clg_status clg_qtensor_from_codes(const clg_codes_args *args, clg_qtensor **out, clg_error *err)
{
    clg_job job = {args->codes.ctx, err};
    clg_storage *made = NULL;
    const clg_status status = clg_end_job(&job, take_codes(&job, *args, &made), "QuantizedArray");
    return clg_deliver(made, status, out);
}
