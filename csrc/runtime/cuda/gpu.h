/* What the files of the CUDA driver share. */
#ifndef CLG_CUDA_GPU_H
#define CLG_CUDA_GPU_H

#include "clgemm/cuda.h"
#include "runtime/context.h"
#include "runtime/cuda/api.h"

enum { CLG_MAX_GPUS = 64 };

/* Where a thread's work goes: a stream, and the capture that it is in, if any. */
typedef struct {
    cu_stream stream;
    unsigned long long capture;
    cu_graph graph;
} clg_cuda_place;

/* A buffer or a module. The library holds one reference, and each captured launch that uses it another. */
typedef struct clg_cuda_object {
    struct clg_cuda_object *next; /* among the dead */
    atomic_int references;
    cu_address address;
    size_t bytes; /* of a module: its dynamic shared memory */
    cu_module module;
    cu_function function;
    /* Once others can use a buffer out of the library's order, it may be reused only at this place, or
     * nowhere. */
    clg_cuda_place home;
    bool is_homeless;
} clg_cuda_object;

/* What a captured launch keeps until its graph ends. */
typedef struct clg_cuda_hold {
    struct clg_cuda_hold *next; /* among the ended */
    struct clg_cuda_gpu *gpu;
    int count;
    clg_cuda_object *objects[MATMUL_BUFFERS + 2];
} clg_cuda_hold;

typedef struct clg_cuda_fence {
    struct clg_cuda_fence *next;
    cu_event event;
    void (*release)(void *owner);
    void *owner;
} clg_cuda_fence;

/* It lives as long as the process, since a graph may outlive any context. */
typedef struct clg_cuda_gpu {
    cu_context primary;
    cu_stream own; /* for staged copies, and for whatever must stay out of a capture */
    _Atomic(clg_cuda_hold *) ended;
    int ordinal;
    atomic_bool has_fences;

    /* The lock guards these, and the buffers' homes. */
    bool has_unmarked_work;
    bool last_was_dependent; /* of the launches outside any capture */
    clg_mutex lock;
    cu_stream last; /* of the latest work */
    cu_event done;  /* follows all work, unless `last` has had more since */
    clg_cuda_object *dead;
    clg_cuda_fence *fences; /* oldest first */
} clg_cuda_gpu;

/* streams.c. Calls of CUDA lie between these two. A call that is `unsafe` while any thread captures says so.
 */
typedef struct {
    cu_context outer;
    bool is_relaxed;
    int mode;
} clg_cuda_scope;
clg_cuda_scope clg_cuda_enter(const clg_cuda_gpu *gpu, bool is_unsafe);
clg_status clg_cuda_leave(const clg_cuda_gpu *gpu, clg_cuda_scope scope, clg_status status);

/* Without a stream, of the calling thread's. */
clg_status clg_cuda_find_place(const clg_cuda_gpu *gpu, cu_stream stream, clg_cuda_place *place,
                               clg_error *err);
/* Gives the calling thread's stream, or says that `action` cannot be captured. */
clg_status clg_cuda_outside_capture(const clg_cuda_gpu *gpu, const char *action, cu_stream *stream,
                                    clg_error *err);
/* These need the lock. Work on `stream` is preceded by the first, and followed by the second before the
 * caller may destroy that stream. The third gives a new event that follows all work. */
clg_status clg_cuda_follow(clg_cuda_gpu *gpu, cu_stream stream, clg_error *err);
clg_status clg_cuda_mark(clg_cuda_gpu *gpu, clg_error *err);
clg_status clg_cuda_new_event(clg_cuda_gpu *gpu, cu_event *event, clg_error *err);
/* Both of the first two, under the lock. */
clg_status clg_cuda_visit(clg_cuda_gpu *gpu, cu_stream stream, clg_error *err);
clg_status clg_cuda_wait_for_all(clg_cuda_gpu *gpu, const clg_interrupt *interrupt, clg_error *err);

/* memory.c. `mem` is a clg_cuda_object, or this for the caller's memory, whose offsets are addresses. */
extern clg_cuda_object clg_cuda_foreign_memory;
static inline clg_cuda_object *clg_cuda_buffer(cl_mem mem) { return (clg_cuda_object *)mem; }
/* Needs the lock. */
void clg_cuda_set_home(clg_cuda_object *buffer, const clg_cuda_place *place);
/* Drops a reference. */
void clg_cuda_drop(clg_cuda_gpu *gpu, clg_cuda_object *object);
/* Frees what nothing refers to any more, which waits for the device. */
void clg_cuda_sweep(clg_cuda_gpu *gpu);

/* The members of its clg_driver. */
clg_status clg_cuda_allocate(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err);
bool clg_cuda_can_pool(clg_context *ctx, cl_mem mem);
bool clg_cuda_reuse(clg_context *ctx, cl_mem mem);
clg_status clg_cuda_copy(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err);
extern const clg_stager clg_cuda_stager;
clg_status clg_cuda_build(clg_context *ctx, const clg_dispatch *dispatch, clg_built_kernel *kernel,
                          clg_error *err);
clg_status clg_cuda_launch(clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                           const clg_span *spans, clg_params *params, int64_t groups, clg_error *err);

#endif
