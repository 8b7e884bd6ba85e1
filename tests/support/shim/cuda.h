/* The stand-in for libcuda. Device memory is the host's, and kernels run on the first OpenCL device.
 *
 * Streams are lazy: work runs only when something that follows it is waited for. So a missing dependency
 * gives a wrong result every time. Handles are never freed, so that any use of a dead one is seen. */
#ifndef SHIM_CUDA_H
#define SHIM_CUDA_H

#include "base/plan.h"
#include "runtime/cuda/api.h"
#include "runtime/opencl.h"
#include "shim.h"

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, OUT_OF_RESOURCES = 701 };
enum { CAPTURE_INVALIDATED = 901 };

/* Memory or a module. */
typedef struct resource {
    struct resource *next;
    int uses; /* by queued work and by graphs */
    char *start;
    size_t bytes;
    bool is_pinned;
    cl_program program;
    cl_command_queue queue;
    cl_kernel kernel;
} resource;

typedef struct {
    resource *module;
    size_t items, group_size;
    cl_uint buffer_count;
    char *addresses[MATMUL_BUFFERS];
    clg_params params;
} kernel_launch;

/* A launch, a copy, a fill or a replay. With none of them, it only joins the two that it follows. */
typedef struct work {
    struct work *follows[2];
    struct work *next; /* in its graph, or among the other library's copies */
    bool is_done;
    resource *used[MATMUL_BUFFERS + 1];
    kernel_launch *launch;
    char *to;
    const char *from;
    char *staged; /* what `from` was when the work was queued */
    size_t bytes;
    unsigned char value;
    cu_graph replayed;
} work;

struct CUstream_st {
    bool is_dead, is_blocking;
    work *last;
    cu_graph capture;
};

struct CUevent_st {
    bool is_dead;
    work *recorded;
};

struct CUuserObject_st {
    cu_user_object next;
    void (*destroy)(void *);
    void *owner;
};

struct CUgraph_st {
    unsigned long long id;
    int references; /* the caller's, and one for each queued replay */
    bool is_invalid;
    work *nodes;
    cu_user_object objects;
};

#pragma GCC visibility push(hidden)
/* cuda_work.c. All of these need the stand-in's lock. */
int report(int code, const char *fault);
extern const char *current_call;
extern clg_opencl cl;
cl_device_id open_opencl(void);

/* The live memory that holds the address, or NULL. */
resource *memory_at(const void *address);
int allocate(void **start, size_t bytes, bool is_pinned);
int deallocate(const void *start);
int load_module(resource **module, const char *ptx);
int unload_module(resource *module);
int describe_launch(work *launch, resource *module, size_t groups, size_t group_size, void **arguments);

/* Queues a copy of it, or adds that to the stream's capture. */
work *submit(cu_stream stream, work given);
void run(work *last);
void release_graph(cu_graph graph);
/* Freeing memory waits for these, as CUDA's own does. */
extern work *foreign_copies;
#pragma GCC visibility pop

#endif
