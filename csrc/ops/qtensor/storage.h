/* What a quantized tensor owns. */
#ifndef CLG_QTENSOR_STORAGE_H
#define CLG_QTENSOR_STORAGE_H

#include <stdatomic.h>

#include "ops/qtensor/job.h"
#include "runtime/system.h"

/* The tensor as a device's kernels read it. */
typedef struct clg_packed_copy {
    struct clg_packed_copy *next;
    clg_context *ctx;
    clg_packing packing;
    bool is_transposed;
    clg_span span;
} clg_packed_copy;

/* A stack's experts are packed one after another. */
static inline clg_span clg_packed_expert(const clg_qtensor *w, const clg_packed_copy *copy, int64_t expert)
{
    const int64_t bytes = (int64_t)copy->span.size_bytes / clg_experts_of(w);
    return clg_subspan(copy->span, expert * bytes, bytes);
}

typedef struct clg_storage {
    clg_qtensor described;
    atomic_int references;
    struct clg_storage *base; /* whose parts a transpose reads */
    bool borrows_codes;

    /* Guards the copies, those of transposes too, and where the tensor may give up its parts, the rest. */
    clg_mutex memory_lock;
    clg_packed_copy *copies;
    clg_span parts[CLG_PARTS];
    const clg_packed_copy *holders[CLG_PARTS]; /* of the parts that it has given up */
    int views;                                 /* of its codes */

    clg_mutex lock; /* guards what follows, which is made on first use; it is taken before the other */
    atomic_bool has_statistics, has_columns;
    void *column_memory;

    float tables[]; /* the codebook and the transform's arrays */
} clg_storage;

static inline clg_storage *clg_storage_of(const clg_qtensor *q) { return (clg_storage *)q; }
/* The row-major tensor that holds the parts. */
static inline clg_storage *clg_base_of(const clg_qtensor *q)
{
    return clg_storage_of(q)->base ? clg_storage_of(q)->base : clg_storage_of(q);
}
static inline clg_part clg_stored_part(const clg_storage *storage, int part)
{
    return clg_part_of(&storage->described.info.format, &storage->described.info.values, part);
}

clg_qtensor_info clg_transposed_info(const clg_qtensor_info *given);

/* parts.c. Weights on a device are not held there twice: once a layer has packed them, they give up the parts
 * that the packed copy holds. This says which do. */
bool clg_may_give_up_parts(const clg_context *ctx, const clg_tensor_info *values, const clg_format *format);
/* For the rest of the job, which reads no other tensor. */
void clg_lock_memory(clg_job *job, const clg_qtensor *q);
/* Needs that lock. */
void clg_give_up_parts(clg_storage *base);
/* Gives the streams of a range of parts, in the base's order, for the rest of the job. */
clg_status clg_open_parts(clg_job *job, const clg_qtensor *q, int first, int end, clg_span parts[CLG_PARTS]);
/* The axis of `q` that is the columns, or the experts, of the packed copy that holds a part; -1 if the tensor
 * has it still. */
int clg_packed_axis(clg_job *job, const clg_qtensor *q, int part);
/* Gives the stream of a part, or with `indices` what it would be of only those indices along that axis. */
clg_status clg_open_part(clg_job *job, const clg_qtensor *q, int part, const int64_t *indices, int64_t count,
                         clg_span *stream);

/* A tensor where the job works, for checked arguments, with room for its parts. `lent_codes` is optional. */
clg_status clg_new_qtensor(clg_job *job, const clg_tensor_info *shape, const clg_format *format,
                           const clg_input_transform *transform, const clg_span *lent_codes,
                           clg_storage **out);
/* From the host to the job's device or, for a job on the host, from a device whose layers have not used it.
 */
clg_status clg_copy_qtensor(clg_job *job, const clg_qtensor *q, clg_qtensor **out);
/* Hands over a tensor that a job has filled, or releases it after a failure. */
clg_status clg_deliver(clg_storage *made, clg_status status, clg_qtensor **out);

/* Between the parts and float32 arrays where the job works. The second puts those in scratch memory. */
clg_status clg_store_qparams(clg_job *job, clg_storage *storage, const clg_span *qparams);
clg_status clg_load_qparams(clg_job *job, const clg_storage *storage, const clg_span *parts,
                            clg_span qparams[CLG_QPARAM_ARRAYS]);
/* Makes a tensor with a caller's qparams, and gives those where the job works if `sent` asks for them. */
clg_status clg_new_with_qparams(clg_job *job, const clg_codes_args *args, const clg_span *lent_codes,
                                clg_span *sent, clg_storage **out);
/* Checks that the format has its arrays among the caller's. */
clg_status clg_open_qparams(const clg_qparams *given, const clg_format *format, const clg_tensor_info *values,
                            clg_span qparams[CLG_QPARAM_ARRAYS], clg_error *err);

#endif
