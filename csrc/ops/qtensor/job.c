#include "ops/qtensor/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "ops/operators.h"
#include "runtime/context.h"
#include "runtime/host_executor.h"

static clg_status allocate_on_host(int64_t bytes, clg_span *span, clg_error *err)
{
    *span = clg_host_span(bytes ? malloc((size_t)bytes) : NULL, (size_t)bytes);
    return span->mem || !bytes ? CLG_OK
                               : clg_fail(err, CLG_NO_MEMORY, "the host has no %" PRId64 " bytes", bytes);
}

static clg_status check_room(const clg_job *job, int count, int room)
{
    return count < room ? CLG_OK : clg_fail(job->err, CLG_NO_MEMORY, "a job has room for %d buffers", room);
}

clg_status clg_take_scratch(clg_job *job, int64_t bytes, clg_span *span)
{
    CLG_TRY(check_room(job, job->scratch_count, CLG_COUNT(job->scratch)));
    CLG_TRY(job->ctx ? clg_buffer_alloc(job->ctx, (size_t)bytes, span, job->err)
                     : allocate_on_host(bytes, span, job->err));
    job->scratch[job->scratch_count++] = *span;
    return CLG_OK;
}

clg_status clg_take_array(clg_job *job, int64_t count, size_t item_bytes, void **array)
{
    CLG_TRY(check_room(job, job->array_count, CLG_COUNT(job->arrays)));
    *array = calloc((size_t)count + 1, item_bytes);
    if (!*array) return clg_fail(job->err, CLG_NO_MEMORY, "the host has no scratch memory");
    job->arrays[job->array_count++] = *array;
    return CLG_OK;
}

clg_status clg_end_job(clg_job *job, clg_status status, const char *name)
{
    if (job->borrowed.mem) {
        const clg_status finished = clg_context_finish(job->ctx, status == CLG_OK ? job->err : NULL);
        if (status == CLG_OK) status = finished;
        clg_buffer_return(job->ctx, job->borrowed);
        job->borrowed = (clg_span){0};
    }
    while (job->array_count > 0) free(job->arrays[--job->array_count]);
    while (job->scratch_count > 0) {
        const clg_span span = job->scratch[--job->scratch_count];
        if (job->ctx)
            clg_buffer_free(job->ctx, span);
        else
            free(span.mem);
    }
    if (job->lock) clg_unlock(job->lock);
    job->lock = NULL;
    return name ? clg_in_context(job->err, status, name) : status;
}

clg_status clg_allocate_kept(clg_job *job, int64_t bytes, clg_span *span)
{
    return job->ctx ? clg_buffer_alloc_exactly(job->ctx, (size_t)bytes, span, job->err)
                    : allocate_on_host(bytes, span, job->err);
}

void clg_free_kept(clg_context *ctx, clg_span span)
{
    if (ctx)
        clg_buffer_free_exactly(ctx, span);
    else
        free(span.mem);
}

clg_status clg_open_array(const clg_array *array, bool is_column_major, const char *name, clg_span *span,
                          clg_error *err)
{
    CLG_TRY(clg_tensor_check(&array->info, name, err));
    const clg_tensor_info info = is_column_major ? clg_transposed(&array->info) : array->info;
    const size_t bytes = clg_tensor_extent_bytes(&info);
    if (bytes && !clg_is_row_major(&info))
        return clg_fail(err, CLG_INVALID, "%s must be %s-major, without gaps", name,
                        is_column_major ? "column" : "row");
    *span = array->ctx ? array->span : clg_host_span(array->host, bytes);
    if (bytes && (!span->mem || span->size_bytes < bytes))
        return clg_fail(err, CLG_INVALID, "%s has %zu bytes, but needs %zu", name,
                        span->mem ? span->size_bytes : 0, bytes);
    span->size_bytes = bytes;
    return CLG_OK;
}

clg_status clg_open_reals(const clg_array *array, clg_span *span, clg_error *err)
{
    const clg_dtype dtype = array->info.dtype;
    CLG_TRY(clg_open_array(array, false, "x", span, err));
    if (array->ctx
            ? clg_is_float(dtype) && (dtype != CLG_FLOAT64 || clg_context_device(array->ctx)->has_float64)
            : dtype == CLG_FLOAT32)
        return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "x is %s, but must be %s", clg_dtype_name(dtype),
                    array->ctx ? "a float that the device has" : "float32 on the host");
}

clg_status clg_send(clg_job *job, clg_span on_host, clg_span *span)
{
    *span = on_host;
    if (!job->ctx) return CLG_OK;
    CLG_TRY(clg_take_scratch(job, (int64_t)on_host.size_bytes, span));
    return clg_buffer_write(job->ctx, *span, clg_host_address(on_host), job->err);
}

clg_status clg_lend(clg_job *job, clg_span on_host, clg_span *span)
{
    if (!clg_context_device(job->ctx)->shares_host_memory) return clg_send(job, on_host, span);
    CLG_TRY(clg_buffer_borrow(job->ctx, clg_host_address(on_host), on_host.size_bytes, false, &job->borrowed,
                              job->err));
    *span = job->borrowed;
    return CLG_OK;
}

clg_status clg_fetch(clg_job *job, clg_span span, void *host)
{
    if (!span.size_bytes) return CLG_OK;
    if (!job->ctx) {
        memcpy(host, clg_host_address(span), span.size_bytes);
        return CLG_OK;
    }
    if (job->interrupt.is_wanted && clg_context_is_busy(job->ctx))
        CLG_TRY(clg_context_wait(job->ctx, &job->interrupt, job->err));
    return clg_buffer_read(job->ctx, span, host, job->err);
}

clg_status clg_download(clg_job *job, clg_span span, const float **floats)
{
    float *own;
    CLG_TRY(CLG_TAKE_ARRAY(job, (int64_t)(span.size_bytes / sizeof *own), &own));
    *floats = own;
    return clg_fetch(job, span, own);
}

clg_status clg_run_step(clg_job *job, const clg_planner *planner, const void *desc, clg_run_args args,
                        clg_parameters parameters)
{
    if (!args.dst.size_bytes) return CLG_OK;
    if (job->ctx) {
        clg_operator *op;
        args.interrupt = job->interrupt;
        CLG_TRY(clg_configure(planner, job->ctx, desc, &op, job->err));
        const clg_status status = clg_operator_run_with(op, &args, &parameters, job->err);
        job->last_kernel = clg_operator_summary(op)->kernel;
        clg_operator_destroy(op);
        return status;
    }
    char *const memory[CLG_SLOT_COUNT] = {[CLG_SLOT_A] = clg_host_address(args.a),
                                          [CLG_SLOT_SCALES] = clg_host_address(parameters.scales),
                                          [CLG_SLOT_ZERO_POINTS] = clg_host_address(parameters.zero_points),
                                          [CLG_SLOT_OFFSETS] = clg_host_address(parameters.offsets),
                                          [CLG_SLOT_DST] = clg_host_address(args.dst),
                                          [CLG_SLOT_INDICES] = clg_host_address(args.indices)};
    clg_plan *plan;
    CLG_TRY(clg_plan_create(planner, &clg_host_facts, desc, &plan, job->err));
    const clg_status status = clg_run_on_host(plan, memory, &job->interrupt, job->err);
    clg_plan_destroy(plan);
    return status;
}

/* The arrays of scales are whole, and the format's own is that of a tensor with one. */
static clg_convert_desc conversion_of(const clg_tensor_info *reals, const clg_format *format)
{
    clg_convert_desc desc = {*reals, clg_operand_format(format)};
    if (format->granularity != CLG_PER_TENSOR) desc.format.scale_dtype = CLG_FLOAT32, desc.format.scale = 1;
    return desc;
}

clg_status clg_encode_reals(clg_job *job, const clg_tensor_info *info, clg_span reals,
                            const clg_format *format, const clg_span *qparams, clg_span codes)
{
    clg_convert_desc desc = conversion_of(info, format);
    desc.encodes = true;
    desc.multiplies = qparams[CLG_MULTIPLIERS].mem != NULL;
    const clg_parameters parameters = {
        qparams[desc.multiplies ? CLG_MULTIPLIERS : CLG_SCALES], qparams[CLG_ZERO_POINTS],
        qparams[qparams[CLG_ENCODER_OFFSETS].mem ? CLG_ENCODER_OFFSETS : CLG_OFFSETS]};
    return clg_run_step(job, &clg_convert_planner, &desc, (clg_run_args){.a = reals, .dst = codes},
                        parameters);
}

clg_status clg_decode_codes(clg_job *job, const clg_tensor_info *info, clg_span codes,
                            const clg_format *format, const clg_span *qparams, clg_span reals)
{
    const clg_tensor_info floats = clg_tensor_dense(CLG_FLOAT32, info->rank, info->shape);
    const clg_convert_desc desc = conversion_of(&floats, format);
    return clg_run_step(
        job, &clg_convert_planner, &desc, (clg_run_args){.a = codes, .dst = reals},
        (clg_parameters){qparams[CLG_SCALES], qparams[CLG_ZERO_POINTS], qparams[CLG_OFFSETS]});
}

clg_status clg_repack(clg_job *job, const clg_part *part, clg_span src, int src_bits, clg_span dst,
                      int dst_bits)
{
    const clg_gather_desc desc = {
        .selection = {.rank = 1,
                      .lengths = {part->count},
                      .strides = {1},
                      .src_bits = src_bits,
                      .dst_bits = dst_bits,
                      .is_signed = clg_dtype_kind(part->items.dtype) == CLG_KIND_SIGNED},
        .src_count = part->count};
    return clg_run_step(job, &clg_gather_planner, &desc, (clg_run_args){.a = src, .dst = dst},
                        (clg_parameters){0});
}
