/* One piece of work on quantized tensors, in steps that each run on a device or, without a context, on the
 * host. There a span's `mem` is the address of the host's memory. */
#ifndef CLG_QTENSOR_JOB_H
#define CLG_QTENSOR_JOB_H

#include "base/errors.h"
#include "base/tensor_info.h"
#include "format/format.h"
#include "format/qtensor.h"
#include "plan/op/qtensor.h"
#include "runtime/system.h"

/* Zero-initialised but for the first three. */
typedef struct {
    clg_context *ctx;
    clg_error *err;
    clg_interrupt interrupt;
    clg_mutex *lock; /* that it holds until it ends */
    int scratch_count, array_count;
    clg_span scratch[24];
    void *arrays[16];
    clg_span borrowed;
    clg_kernel last_kernel; /* of a step on a device */
} clg_job;

/* A job of its own, for memory that is needed less long. */
static inline clg_job clg_inner_job(const clg_job *job)
{
    return (clg_job){job->ctx, job->err, job->interrupt};
}
/* Frees its scratch memory, and puts `name` before the message of a failure. */
clg_status clg_end_job(clg_job *job, clg_status status, const char *name);
clg_status clg_take_scratch(clg_job *job, int64_t bytes, clg_span *span);
/* Zeroed scratch memory on the host, for `count` of what *array points to. */
#define CLG_TAKE_ARRAY(job, count, array) clg_take_array(job, count, sizeof **(array), (void **)(array))
clg_status clg_take_array(clg_job *job, int64_t count, size_t item_bytes, void **array);

/* Memory that outlives the job, of just its size. */
clg_status clg_allocate_kept(clg_job *job, int64_t bytes, clg_span *span);
void clg_free_kept(clg_context *ctx, clg_span span);

static inline clg_span clg_host_span(const void *host, size_t bytes)
{
    return (clg_span){(struct _cl_mem *)host, 0, bytes};
}
static inline void *clg_host_address(clg_span span)
{
    return span.mem ? (char *)span.mem + span.offset_bytes : NULL;
}
static inline clg_span clg_subspan(clg_span span, int64_t offset_bytes, int64_t bytes)
{
    return (clg_span){span.mem, span.offset_bytes + (size_t)offset_bytes, (size_t)bytes};
}
/* Checks that the array has no gaps, in row-major order or the reverse, and that its memory is there. */
clg_status clg_open_array(const clg_array *array, bool is_column_major, const char *name, clg_span *span,
                          clg_error *err);
/* The same for row-major real numbers. */
clg_status clg_open_reals(const clg_array *array, clg_span *span, clg_error *err);

/* The host's memory where the job works. */
clg_status clg_send(clg_job *job, clg_span on_host, clg_span *span);
/* The same, once in a job, for memory that is only read and that stays as it is. A device may use it in
 * place. */
clg_status clg_lend(clg_job *job, clg_span on_host, clg_span *span);
/* These wait for the device. The second fetches into scratch memory. */
clg_status clg_fetch(clg_job *job, clg_span span, void *host);
clg_status clg_download(clg_job *job, clg_span span, const float **floats);

/* Runs a planner's plan once. Without bytes in `dst` there is nothing to do. */
clg_status clg_run_step(clg_job *job, const clg_planner *planner, const void *desc, clg_run_args args,
                        clg_parameters parameters);

/* `qparams` has a span for each clg_qparam that the format has, and may have the multipliers. */
clg_status clg_encode_reals(clg_job *job, const clg_tensor_info *info, clg_span reals,
                            const clg_format *format, const clg_span *qparams, clg_span codes);
clg_status clg_decode_codes(clg_job *job, const clg_tensor_info *info, clg_span codes,
                            const clg_format *format, const clg_span *qparams, clg_span reals);
/* Copies a part's items from one width to another. */
clg_status clg_repack(clg_job *job, const clg_part *part, clg_span src, int src_bits, clg_span dst,
                      int dst_bits);

#endif
