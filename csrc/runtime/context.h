/* The inside of a context, for the runtime's own files. */
#ifndef CLG_RUNTIME_CONTEXT_H
#define CLG_RUNTIME_CONTEXT_H

#include <stdatomic.h>

#include "runtime/device.h"
#include "runtime/driver.h"

#define CLG_POOL_SLOTS 128

/* Freed buffers, oldest first. The queue is in-order, so one can be handed out again at once. */
typedef struct {
    clg_mutex lock;
    int count;
    struct {
        cl_mem mem;
        size_t bytes;
    } buffers[CLG_POOL_SLOTS];
    size_t bytes;
} clg_pool;

/* Pinned host memory, which a card copies to and from several times faster than any other. */
typedef struct {
    clg_mutex lock;
    cl_mem mem;
    char *host;
} clg_staging;

/* Plans read a table without a lock, so one that is replaced lives on until the context ends. */
typedef struct clg_tuning {
    struct clg_tuning *replaced;
    int count;
    clg_tuned_product products[];
} clg_tuning;

typedef struct clg_program clg_program;

struct clg_context {
    clg_device device;
    const clg_driver *driver;
    cl_context context;
    cl_command_queue queue;          /* NULL where OpenCL only compiles */
    cl_command_queue *thread_queues; /* for direct launches on Intel's runtime, up to a NULL */
    struct clg_cuda_gpu *gpu;        /* for CUDA's driver */
    clg_mutex launch_lock; /* keeps a run's dispatches together, and guards the kernels' arguments */
    clg_mutex build_lock;  /* guards `programs` */
    clg_program *programs; /* most recently used first */
    clg_pool pool;
    clg_staging staging;
    _Atomic(clg_tuning *) tuning;
    atomic_uint proven_capabilities, failed_capabilities;
    atomic_uint_fast64_t programs_built, allocations, used_bytes;
    atomic_int_fast64_t enqueued_ns, finished_ns; /* totals of the dispatches' rough times */
    atomic_int_fast64_t idle_at_ns;               /* the queue is idle once finished_ns has reached this */
    atomic_bool launches_directly;                /* never where the caller can enqueue work of its own */
};

/* A context without a queue, which the caller gives another driver. */
clg_status clg_open_compiler(const clg_device *device, clg_context **out, clg_error *err);

/* The device's facts with its tuning, less the capabilities that failed their check. */
clg_device_facts clg_context_facts(clg_context *ctx);

/* Shorter work is not worth interrupting. */
#define CLG_LONG_WORK_NS 250000000
clg_status clg_ask_to_stop(const clg_interrupt *interrupt, clg_error *err);
/* A blocking call has returned that began when ctx->enqueued_ns had this value. */
void clg_note_finished(clg_context *ctx, int64_t enqueued_ns);

/* Only for speed, so it may do nothing, and reports nothing. */
void clg_pin_workers(const clg_context *ctx);

/* For what is kept long, and so should not be rounded up to a size that others share. */
clg_status clg_buffer_alloc_exactly(clg_context *ctx, size_t size_bytes, clg_span *out, clg_error *err);
void clg_buffer_free_exactly(clg_context *ctx, clg_span span);

void clg_empty_pool(clg_context *ctx);
/* A driver may put off allocating until a buffer's first use, and fail only then. Emptying the pool gives the
 * next attempt its memory. Returns `status`. */
clg_status clg_relieve_shortage(clg_context *ctx, clg_status status);
void clg_release_staging(clg_context *ctx);

#endif
