/* Reading a quantized tensor's codes, its qparams and its real numbers. */
#include "ops/qtensor/storage.h"

static clg_status open_result(const clg_qtensor *q, const clg_array *dst, clg_dtype dtype, clg_span *span,
                              clg_error *err)
{
    CLG_TRY(clg_open_array(dst, q->info.is_transposed, "dst", span, err));
    if (dst->ctx != q->info.ctx) return clg_fail(err, CLG_INVALID, "dst must lie where the tensor does");
    if (dst->info.dtype == dtype && clg_same_shape(&dst->info, &q->info.values)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "dst must be %s of shape %s", clg_dtype_name(dtype),
                    CLG_SHAPE(&q->info.values));
}

static clg_status dequantize(clg_job *job, const clg_qtensor *q, const clg_array *dst)
{
    const clg_storage *base = clg_base_of(q);
    const clg_qtensor_info *info = &base->described.info;
    clg_span result, parts[CLG_PARTS], qparams[CLG_QPARAM_ARRAYS];
    CLG_TRY(open_result(q, dst, CLG_FLOAT32, &result, job->err));
    CLG_TRY(clg_open_parts(job, q, 0, CLG_PARTS, parts));
    CLG_TRY(clg_load_qparams(job, base, parts, qparams));
    clg_span decoded = result;
    if (clg_has_transform(&info->transform))
        CLG_TRY(clg_take_scratch(job, (int64_t)result.size_bytes, &decoded));
    CLG_TRY(clg_decode_codes(job, &info->values, parts[CLG_CODES], &info->format, qparams, decoded));
    if (!clg_has_transform(&info->transform)) return CLG_OK;
    const clg_transform_desc desc = {clg_tensor_dense(CLG_FLOAT32, info->values.rank, info->values.shape),
                                     info->transform, true};
    return clg_run_step(job, &clg_transform_planner, &desc, (clg_run_args){.a = decoded, .dst = result},
                        (clg_parameters){0});
}

clg_status clg_dequantize(const clg_qtensor *q, const clg_array *dst, clg_error *err)
{
    clg_job job = {q->info.ctx, err};
    return clg_end_job(&job, dequantize(&job, q, dst), "dequantize");
}

static clg_status read_codes(clg_job *job, const clg_qtensor *q, const clg_array *dst)
{
    const clg_storage *base = clg_base_of(q);
    const clg_part codes = clg_stored_part(base, CLG_CODES);
    clg_span result, parts[CLG_PARTS];
    CLG_TRY(open_result(q, dst, codes.items.dtype, &result, job->err));
    CLG_TRY(clg_open_parts(job, q, CLG_CODES, CLG_PARTS, parts));
    return clg_repack(job, &codes, parts[CLG_CODES], clg_format_bits(&codes.format), result,
                      8 * (int)clg_item_bytes(codes.items.dtype));
}

clg_status clg_qtensor_read_codes(const clg_qtensor *q, const clg_array *dst, clg_error *err)
{
    clg_job job = {q->info.ctx, err};
    return clg_end_job(&job, read_codes(&job, q, dst), "values");
}

static clg_status read_qparams(clg_job *job, const clg_storage *base, const clg_qparams *dst)
{
    clg_span parts[CLG_PARTS], qparams[CLG_QPARAM_ARRAYS];
    CLG_TRY(clg_open_parts(job, &base->described, 0, CLG_CODES, parts));
    CLG_TRY(clg_load_qparams(job, base, parts, qparams));
    for (int array = 0; array < CLG_CODES; array++)
        if (dst->of[array]) CLG_TRY(clg_fetch(job, qparams[array], dst->of[array]));
    return CLG_OK;
}

clg_status clg_qtensor_read_qparams(const clg_qtensor *q, const clg_qparams *dst, clg_error *err)
{
    clg_job job = {q->info.ctx, err};
    return clg_end_job(&job, read_qparams(&job, clg_base_of(q), dst), "params");
}
