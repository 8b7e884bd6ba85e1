/* From real numbers to a quantized tensor: their ranges, the chooser's qparams, and the codes. */
#include "ops/qtensor/quantize.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "clgemm/calibrate.h"
#include "format/host_kernels.h"

typedef struct {
    float low, high, peak;
} range;

static int64_t count_groups(const clg_format *format, const clg_tensor_info *info)
{
    const clg_tensor_info scales = clg_scales_of(format, info);
    return clg_element_count(&scales);
}

static clg_status fill_with_zeros(clg_job *job, clg_span span)
{
    clg_job on_host = {NULL, job->err};
    clg_span zeros = span;
    clg_status status = job->ctx ? clg_take_scratch(&on_host, (int64_t)span.size_bytes, &zeros) : CLG_OK;
    if (status == CLG_OK && span.size_bytes) memset(clg_host_address(zeros), 0, span.size_bytes);
    if (status == CLG_OK && job->ctx)
        status = clg_buffer_write(job->ctx, span, clg_host_address(zeros), job->err);
    return clg_end_job(&on_host, status, NULL);
}

/* Groups without values have ranges of zeros. It waits for the device. */
static clg_status find_ranges(clg_job *job, const clg_reals *x, const clg_format *format, clg_span *ranges,
                              range *whole)
{
    const int64_t bytes = RANGE_ARRAYS * count_groups(format, &x->info) * (int64_t)sizeof(float);
    clg_span of_all;
    *whole = (range){0};
    CLG_TRY(clg_take_scratch(job, bytes + (int64_t)sizeof *whole, &of_all));
    *ranges = clg_subspan(of_all, 0, bytes);
    of_all = clg_subspan(of_all, bytes, sizeof *whole);
    if (!x->span.size_bytes) return fill_with_zeros(job, *ranges);
    CLG_TRY(clg_run_step(job, &clg_ranges_planner, &(clg_ranges_desc){x->info, *format},
                         (clg_run_args){.a = x->span, .dst = *ranges, .indices = of_all},
                         (clg_parameters){0}));
    return clg_fetch(job, of_all, whole);
}

static clg_status range_of_floats(clg_job *job, clg_span floats, range *whole)
{
    const clg_reals all = {
        clg_tensor_dense(CLG_FLOAT32, 1, (int64_t[]){(int64_t)(floats.size_bytes / sizeof(float))}), floats};
    clg_span unused;
    return find_ranges(job, &all, &(clg_format){0}, &unused, whole);
}

clg_status clg_find_peak(clg_job *job, const clg_reals *x, float *peak)
{
    const clg_reals flat = {clg_tensor_dense(x->info.dtype, 1, (int64_t[]){clg_element_count(&x->info)}),
                            x->span};
    clg_span unused;
    range whole;
    CLG_TRY(find_ranges(job, &flat, &(clg_format){0}, &unused, &whole));
    *peak = fabsf(whole.peak);
    return CLG_OK;
}

static clg_status refuse_nan(const clg_job *job, const clg_reals *x, const char *name)
{
    const float *values = job->ctx ? NULL : clg_host_address(x->span);
    int64_t first = values ? clg_find_nan(values, clg_element_count(&x->info)) : 0, index[CLG_MAX_RANK];
    for (int d = x->info.rank - 1; d >= 0; first /= x->info.shape[d--]) index[d] = first % x->info.shape[d];
    return clg_fail(job->err, CLG_INVALID,
                    "%s holds NaN%s%s, which no integer stands for; replace it, as with np.nan_to_num", name,
                    values ? " at " : "", values ? clg_format_shape(x->info.rank, index).text : "");
}

/* Up to a size, one thread is done before others have started. */
static clg_status check_for_nan(clg_job *job, const clg_reals *x)
{
    enum { MOST_FOR_ONE_THREAD = 1 << 19 };
    const int64_t count = clg_element_count(&x->info);
    float peak = 0;
    if (job->ctx || count > MOST_FOR_ONE_THREAD)
        CLG_TRY(clg_find_peak(job, x, &peak));
    else if (clg_find_nan(clg_host_address(x->span), count) < count)
        peak = NAN;
    return isnan(peak) ? refuse_nan(job, x, "x") : CLG_OK;
}

static clg_status find_finite_ranges(clg_job *job, const clg_reals *x, const clg_format *format,
                                     const char *name, clg_span *ranges, range *whole)
{
    CLG_TRY(find_ranges(job, x, format, ranges, whole));
    if (isnan(whole->peak)) return refuse_nan(job, x, name);
    if (isfinite(whole->peak)) return CLG_OK;
    return clg_fail(job->err, CLG_INVALID,
                    "%s holds a value that is infinite in float32, so no scale fits; clip it first", name);
}

static clg_status run_chooser(clg_job *job, const clg_reals *x, const clg_format *format,
                              const clg_span ranges[2], clg_importances importance, clg_span all,
                              clg_span qparams[CLG_QPARAM_ARRAYS])
{
    const bool searches = format->chooser == CLG_LEAST_SQUARES;
    const int64_t bytes = (int64_t)all.size_bytes / CLG_QPARAM_ARRAYS;
    for (int array = 0; array < CLG_QPARAM_ARRAYS; array++) {
        const clg_tensor_info own = clg_qparam_info(format, &x->info, array);
        const bool is_absent = array >= CLG_MULTIPLIERS && !own.dtype;
        qparams[array] = is_absent ? (clg_span){0}
                                   : clg_subspan(all, array * bytes,
                                                 own.dtype ? (int64_t)clg_tensor_extent_bytes(&own) : bytes);
    }
    return clg_run_step(job, &clg_choose_planner, &(clg_choose_desc){x->info, *format, importance},
                        (clg_run_args){.a = searches ? x->span : ranges[0], .dst = all},
                        (clg_parameters){.scales = ranges[1]});
}

/* Only float16 scales can be too small for all values, or too large for one. */
static clg_status check_reach(clg_job *job, const clg_format *format, const clg_span *qparams,
                              float magnitude)
{
    const clg_traits *scale = clg_traits_of(clg_scale_dtype(format));
    range scales, offsets = {0};
    CLG_TRY(range_of_floats(job, qparams[CLG_SCALES], &scales));
    if (format->has_offsets) CLG_TRY(range_of_floats(job, qparams[CLG_OFFSETS], &offsets));
    const bool all_vanish =
        magnitude > 0 && (magnitude < scale->least / 2 || (scales.peak == 0 && offsets.peak == 0));
    if (isfinite(scales.peak) && isfinite(offsets.peak) && !all_vanish) return CLG_OK;
    return clg_fail(
        job->err, CLG_INVALID,
        "x has a greatest magnitude of %.3g, which the %s scales%s%s cannot express; rescale it, or %s",
        magnitude, scale->name, format->name ? " of " : "", format->name ? format->name : "",
        format->name ? "use bits and block, for float32 scales" : "keep float32 scales");
}

static bool chooses_zero_points(const clg_format *format)
{
    return format->chooser <= CLG_SYMMETRIC && clg_is_integer(format->dtype) && !format->codebook;
}

/* What the qparams that were chosen leave to say about their format. */
static clg_status complete_format(clg_job *job, clg_format *format, const clg_span *qparams, float magnitude)
{
    range found;
    if (clg_dtype_bytes(format->scale_dtype) == 2) CLG_TRY(check_reach(job, format, qparams, magnitude));
    if (format->chooser == CLG_MICROSCALING && clg_is_integer(format->dtype)) {
        CLG_TRY(range_of_floats(job, qparams[CLG_SCALES], &found));
        if (found.low < FLT_MIN / 2 && found.high > 0) format->scale_dtype = CLG_FLOAT32;
    }
    format->has_zero_points = false;
    if (chooses_zero_points(format) && format->chooser == CLG_SYMMETRIC) {
        format->zero_point = (clg_format_min(format) + clg_format_max(format) + 1) >> 1;
    } else if (chooses_zero_points(format)) {
        CLG_TRY(range_of_floats(job, qparams[CLG_ZERO_POINTS], &found));
        format->has_zero_points = found.low != found.high;
        format->zero_point = format->has_zero_points ? 0 : (int32_t)found.low;
    }
    if (format->granularity != CLG_PER_TENSOR) return CLG_OK;
    return clg_fetch(job, qparams[CLG_SCALES], &format->scale);
}

static void set_tensor_scale(clg_format *format, float magnitude)
{
    format->scale = format->chooser == CLG_NVFP4
                        ? clg_nvfp4_tensor_scale(magnitude, (float)clg_farthest_level(format))
                        : 1;
}

static clg_status clip_ranges(clg_job *job, clg_span x, const clg_choose_desc *desc, clg_span whole,
                              clg_span *kept)
{
    *kept = whole;
    if (!desc->clipping || !x.size_bytes || desc->format.chooser == CLG_LEAST_SQUARES) return CLG_OK;
    CLG_TRY(clg_take_scratch(job, (int64_t)whole.size_bytes, kept));
    return clg_run_step(job, &clg_clip_planner, desc, (clg_run_args){.a = x, .dst = *kept},
                        (clg_parameters){.offsets = whole});
}

static clg_status choose(clg_job *job, const clg_reals *x, clg_clipping clipping, clg_importances importance,
                         clg_chosen *chosen)
{
    clg_span ranges[2];
    range whole;
    CLG_TRY(find_finite_ranges(job, x, &chosen->format, "x", &ranges[1], &whole));
    chosen->magnitude = fabsf(whole.peak);
    set_tensor_scale(&chosen->format, chosen->magnitude);
    if (chosen->tensor_scale > 0) chosen->format.scale = chosen->tensor_scale;
    CLG_TRY(clip_ranges(job, x->span, &(clg_choose_desc){x->info, chosen->format, importance, clipping},
                        ranges[1], &ranges[0]));
    CLG_TRY(run_chooser(job, x, &chosen->format, ranges, importance, chosen->all, chosen->arrays));
    return complete_format(job, &chosen->format, chosen->arrays, chosen->magnitude);
}

clg_status clg_choose(clg_job *job, const clg_reals *x, clg_clipping clipping, clg_importances importance,
                      clg_chosen *chosen)
{
    clg_job inner = clg_inner_job(job);
    const int64_t groups = count_groups(&chosen->format, &x->info);
    CLG_TRY(clg_take_scratch(job, CLG_QPARAM_ARRAYS * groups * (int64_t)sizeof(float), &chosen->all));
    return clg_end_job(&inner, choose(&inner, x, clipping, importance, chosen), NULL);
}

clg_status clg_encode_chosen(clg_job *job, const clg_reals *x, const clg_chosen *chosen,
                             const clg_input_transform *transform, clg_storage **made)
{
    CLG_TRY(clg_new_qtensor(job, &x->info, &chosen->format, transform, NULL, made));
    CLG_TRY(clg_store_qparams(job, *made, chosen->arrays));
    return clg_encode_reals(job, &x->info, x->span, &chosen->format, chosen->arrays,
                            (*made)->parts[CLG_CODES]);
}

static clg_status open_x(clg_job *job, const clg_array *array, clg_format *format, clg_reals *x)
{
    x->info = array->info;
    CLG_TRY(clg_open_reals(array, &x->span, job->err));
    return clg_fit_format(format, &x->info, "x", job->err);
}

clg_status clg_apply_transform(clg_job *job, clg_reals *x, const clg_input_transform *transform, clg_span dst)
{
    if (transform->order)
        return clg_fail(job->err, CLG_INVALID, "only codes that were made elsewhere have an order");
    const clg_reals given = *x;
    const bool is_in_place = x->span.mem == dst.mem;
    clg_span unused;
    range whole;
    CLG_TRY(clg_run_step(job, &clg_transform_planner,
                         &(clg_transform_desc){x->info, *transform, .is_in_place = is_in_place},
                         (clg_run_args){.a = x->span, .dst = dst}, (clg_parameters){0}));
    *x = (clg_reals){clg_tensor_dense(CLG_FLOAT32, x->info.rank, x->info.shape), dst};
    if (!transform->rotation) return CLG_OK;
    /* A rotation spreads what is not finite, and makes NaN of infinities. */
    CLG_TRY(range_of_floats(job, dst, &whole));
    if (isfinite(whole.peak)) return CLG_OK;
    if (!is_in_place) CLG_TRY(find_finite_ranges(job, &given, &(clg_format){0}, "x", &unused, &whole));
    return clg_fail(job->err, CLG_INVALID, "x overflows float32 when it is rotated; rescale it");
}

static clg_status quantize(clg_job *job, const clg_quantize_args *args, clg_storage **made)
{
    clg_format format = args->format;
    clg_span all, qparams[CLG_QPARAM_ARRAYS];
    clg_reals x;
    CLG_TRY(open_x(job, &args->x, &format, &x));
    CLG_TRY(clg_check_transform(&args->transform, &x.info, job->err));
    if (clg_has_transform(&args->transform)) {
        CLG_TRY(clg_take_scratch(job, clg_element_count(&x.info) * (int64_t)sizeof(float), &all));
        CLG_TRY(clg_apply_transform(job, &x, &args->transform, all));
    }
    if (!args->qparams) {
        clg_chosen chosen = {format};
        CLG_TRY(clg_check_chooser(&format, job->err));
        CLG_TRY(clg_choose(job, &x, args->clips ? CLG_CLIPS_FINELY : CLG_KEEPS_RANGES, (clg_importances){0},
                           &chosen));
        return clg_encode_chosen(job, &x, &chosen, &args->transform, made);
    }
    CLG_TRY(check_for_nan(job, &x));
    CLG_TRY(clg_new_with_qparams(job, &(clg_codes_args){args->x, format, *args->qparams, args->transform},
                                 NULL, qparams, made));
    return clg_encode_reals(job, &x.info, x.span, &format, qparams, (*made)->parts[CLG_CODES]);
}

clg_status clg_quantize(const clg_quantize_args *args, clg_qtensor **out, clg_error *err)
{
    clg_job job = {args->x.ctx, err, args->interrupt};
    clg_storage *made = NULL;
    const clg_status status = clg_end_job(&job, quantize(&job, args, &made), "quantize");
    return clg_deliver(made, status, out);
}

static clg_status fetch_ranges(clg_job *job, const clg_array *array, clg_format format, clg_clipping clipping,
                               const char *name, float *dst)
{
    clg_span ranges;
    range whole;
    clg_reals x = {array->info};
    CLG_TRY(clg_open_reals(array, &x.span, job->err));
    CLG_TRY(clg_fit_format(&format, &x.info, name, job->err));
    CLG_TRY(find_finite_ranges(job, &x, &format, name, &ranges, &whole));
    if (clipping) CLG_TRY(clg_check_chooser(&format, job->err));
    CLG_TRY(
        clip_ranges(job, x.span, &(clg_choose_desc){x.info, format, .clipping = clipping}, ranges, &ranges));
    return clg_fetch(job, ranges, dst);
}

clg_status clg_find_ranges(const clg_array *x, const clg_format *format, const char *name, float *ranges,
                           clg_error *err)
{
    clg_job job = {x->ctx, err};
    return clg_end_job(&job, fetch_ranges(&job, x, *format, CLG_KEEPS_RANGES, name, ranges), NULL);
}

clg_status clg_find_clipped_ranges(const clg_array *x, const clg_format *format,
                                   const clg_interrupt *interrupt, float *ranges, clg_error *err)
{
    clg_job job = {x->ctx, err, interrupt ? *interrupt : (clg_interrupt){0}};
    return clg_end_job(&job, fetch_ranges(&job, x, *format, CLG_CLIPS_FINELY, "x", ranges), "calibrate");
}

static clg_status require_host(const clg_array *x, clg_error *err)
{
    return x->ctx ? clg_fail(err, CLG_INVALID, "x must be on the host") : CLG_OK;
}

static clg_status choose_on_host(clg_job *job, const clg_choose_args *args, clg_format *format, float *dst)
{
    clg_reals x = {args->x.info};
    CLG_TRY(require_host(&args->x, job->err));
    CLG_TRY(format->chooser == CLG_LEAST_SQUARES ? clg_open_reals(&args->x, &x.span, job->err)
                                                 : clg_tensor_check(&x.info, "x", job->err));
    CLG_TRY(clg_fit_format(format, &x.info, "x", job->err));
    CLG_TRY(clg_check_chooser(format, job->err));
    const size_t bytes = (size_t)count_groups(format, &x.info) * sizeof(float);
    const clg_span ranges[2] = {clg_host_span(args->ranges, RANGE_ARRAYS * bytes),
                                clg_host_span(args->bounds, RANGE_ARRAYS * bytes)},
                   all = clg_host_span(dst, CLG_QPARAM_ARRAYS * bytes);
    clg_span qparams[CLG_QPARAM_ARRAYS];
    range whole;
    CLG_TRY(range_of_floats(job, ranges[1], &whole));
    set_tensor_scale(format, fabsf(whole.peak));
    CLG_TRY(run_chooser(job, &x, format, ranges, (clg_importances){0}, all, qparams));
    return complete_format(job, format, qparams, fabsf(whole.peak));
}

clg_status clg_choose_qparams(const clg_choose_args *args, clg_format *format, float *qparams, clg_error *err)
{
    clg_job job = {NULL, err, args->interrupt};
    return clg_end_job(&job, choose_on_host(&job, args, format, qparams), "calibrate");
}

static clg_status transform_on_host(clg_job *job, const clg_array *array,
                                    const clg_input_transform *transform, float *dst)
{
    clg_reals x = {array->info};
    CLG_TRY(require_host(array, job->err));
    CLG_TRY(clg_open_reals(array, &x.span, job->err));
    CLG_TRY(clg_check_transform(transform, &x.info, job->err));
    return clg_apply_transform(job, &x, transform, clg_host_span(dst, x.span.size_bytes));
}

clg_status clg_transform_weights(const clg_array *x, const clg_input_transform *transform, float *dst,
                                 clg_error *err)
{
    clg_job job = {NULL, err};
    return clg_end_job(&job, transform_on_host(&job, x, transform, dst), "quantize");
}
