/* The stand-in's functions: each that the runtime lists, and the few more that another library needs. */
#include "cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "each.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t process;
static struct CUctx_st {
    char unused;
} primary;
static _Thread_local cu_context current_context;
static _Thread_local int capture_mode;
static _Thread_local bool is_polling;
static cu_stream capturing; /* one at a time, in CUDA's global mode */

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        const int code = (call);                                                                             \
        if (code != CUDA_SUCCESS) return code;                                                               \
    } while (0)

static int spoil_capture(void)
{
    capturing->capture->is_invalid = true;
    return report(CAPTURE_INVALIDATED, "invalidated a capture");
}

static struct CUstream_st legacy;

/* A blocking stream does not follow the legacy one here, but forbids its use while it is captured. */
static bool is_forbidden(cu_stream stream)
{
    return stream == &legacy && capturing && capturing->is_blocking;
}

static int resolve(cu_stream *stream)
{
    static _Thread_local struct CUstream_st per_thread;
    if (!*stream || *stream == CU_STREAM_LEGACY) *stream = &legacy;
    if (*stream == CU_STREAM_PER_THREAD) *stream = &per_thread;
    return (*stream)->is_dead ? report(INVALID_HANDLE, "got a stream that was destroyed") : CUDA_SUCCESS;
}

static int resolve_uncaptured(cu_stream *stream)
{
    TRY(resolve(stream));
    return *stream == capturing || is_forbidden(*stream) ? spoil_capture() : CUDA_SUCCESS;
}

static int check_event(cu_event event)
{
    return event->is_dead ? report(INVALID_HANDLE, "got an event that was destroyed") : CUDA_SUCCESS;
}

static int wait_for(work *last)
{
    shim.waits++;
    run(last);
    return CUDA_SUCCESS;
}

#define UNUSED __attribute__((unused))

static int cuInit(UNUSED unsigned flags) { return process = getpid(), open_opencl(), CUDA_SUCCESS; }

static int cuGetErrorName(int code, const char **name)
{
    *name = code == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == OUT_OF_RESOURCES       ? "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"
                                             : NULL;
    return *name ? CUDA_SUCCESS : INVALID_VALUE;
}

static int cuDeviceGetCount(int *count) { return *count = 1, CUDA_SUCCESS; }
static int cuDeviceGet(int *device, int ordinal)
{
    return *device = 0, ordinal ? INVALID_VALUE : CUDA_SUCCESS;
}
static int cuDeviceGetName(char *name, int bytes, UNUSED int device)
{
    if (shim.cuda_name) return snprintf(name, (size_t)bytes, "%s", shim.cuda_name), CUDA_SUCCESS;
    return cl.clGetDeviceInfo(open_opencl(), CL_DEVICE_NAME, (size_t)bytes, name, NULL);
}
static int cuDeviceGetAttribute(int *value, UNUSED int which, UNUSED int device)
{
    return *value = 0, CUDA_SUCCESS;
}
static int cuDevicePrimaryCtxRetain(cu_context *out, UNUSED int device)
{
    return *out = &primary, CUDA_SUCCESS;
}
static int cuCtxGetCurrent(cu_context *out) { return *out = current_context, CUDA_SUCCESS; }
static int cuCtxSetCurrent(cu_context context) { return current_context = context, CUDA_SUCCESS; }

static int cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *total_bytes = (size_t)shim.cuda_memory_bytes;
    *free_bytes = *total_bytes - (size_t)shim.live_buffer_bytes;
    return CUDA_SUCCESS;
}

static int cuMemAlloc(cu_address *address, size_t bytes)
{
    void *start;
    TRY(allocate(&start, bytes, false));
    return *address = (uintptr_t)start, CUDA_SUCCESS;
}
static int cuMemFree(cu_address address) { return deallocate((void *)address); }
static int cuMemHostAlloc(void **start, size_t bytes, UNUSED unsigned flags)
{
    return allocate(start, bytes, true);
}
static int cuMemFreeHost(void *start) { return deallocate(start); }

static int cuPointerGetAttribute(void *kind, UNUSED int which, cu_address address)
{
    const resource *memory = memory_at((void *)address);
    if (memory) *(unsigned *)kind = memory->is_pinned ? 1 : 2;
    return memory ? CUDA_SUCCESS : INVALID_VALUE;
}

static work copy_of(void *to, const void *from, size_t bytes)
{
    return (work){.used = {memory_at(to), memory_at(from)}, .to = to, .from = from, .bytes = bytes};
}

static int check_range(cu_address address, size_t bytes)
{
    const resource *memory = memory_at((void *)address);
    const bool fits = memory && memory == memory_at((char *)address + bytes - 1);
    return fits ? CUDA_SUCCESS : report(INVALID_VALUE, "got a range outside live memory");
}

/* Pageable memory is read at once, and pinned memory when the copy runs. */
static int cuMemcpyHtoDAsync(cu_address to, const void *from, size_t bytes, cu_stream stream)
{
    TRY(resolve_uncaptured(&stream));
    TRY(check_range(to, bytes));
    work copy = copy_of((void *)to, from, bytes);
    if (!copy.used[1]) copy.from = copy.staged = memcpy(malloc(bytes), from, bytes);
    return submit(stream, copy), CUDA_SUCCESS;
}

static int cuMemcpyDtoHAsync(void *to, cu_address from, size_t bytes, cu_stream stream)
{
    TRY(resolve_uncaptured(&stream));
    TRY(check_range(from, bytes));
    work *copy = submit(stream, copy_of(to, (void *)from, bytes));
    return copy->used[0] ? CUDA_SUCCESS : wait_for(copy);
}

static int cuMemsetD8Async(cu_address to, unsigned char value, size_t bytes, cu_stream stream)
{
    TRY(resolve(&stream));
    TRY(check_range(to, bytes));
    submit(stream, copy_of((void *)to, NULL, bytes))->value = value;
    return CUDA_SUCCESS;
}

static int cuStreamCreate(cu_stream *stream, unsigned flags)
{
    *stream = calloc(1, sizeof **stream);
    return (*stream)->is_blocking = flags != CU_STREAM_NON_BLOCKING, shim.live_objects++, CUDA_SUCCESS;
}

static int cuStreamSynchronize(cu_stream stream)
{
    TRY(resolve_uncaptured(&stream));
    return wait_for(stream->last);
}

static int cuStreamWaitEvent(cu_stream stream, cu_event event, UNUSED unsigned flags)
{
    TRY(resolve_uncaptured(&stream));
    TRY(check_event(event));
    return submit(stream, (work){.follows = {NULL, event->recorded}}), CUDA_SUCCESS;
}

static int cuStreamGetCaptureInfo(cu_stream stream, int *state, unsigned long long *id, cu_graph *graph,
                                  UNUSED void *nodes, UNUSED size_t *node_count)
{
    TRY(resolve(&stream));
    if (is_forbidden(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *state = !stream->capture ? CU_STREAM_CAPTURE_STATUS_NONE : stream->capture->is_invalid ? 2 : 1;
    if (*state == 1 && id) *id = stream->capture->id;
    if (*state == 1 && graph) *graph = stream->capture;
    return CUDA_SUCCESS;
}

static int cuThreadExchangeStreamCaptureMode(int *mode)
{
    const int before = capture_mode;
    return capture_mode = *mode, *mode = before, CUDA_SUCCESS;
}

static int cuEventCreate(cu_event *event, UNUSED unsigned flags)
{
    return *event = calloc(1, sizeof **event), shim.live_objects++, CUDA_SUCCESS;
}

static int cuEventRecord(cu_event event, cu_stream stream)
{
    TRY(resolve_uncaptured(&stream));
    TRY(check_event(event));
    return event->recorded = stream->last, CUDA_SUCCESS;
}

/* Asking twice in a row is waiting. */
static int cuEventQuery(cu_event event)
{
    TRY(check_event(event));
    if (is_polling) wait_for(event->recorded);
    return !event->recorded || event->recorded->is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static int cuEventSynchronize(cu_event event)
{
    TRY(check_event(event));
    return wait_for(event->recorded);
}

static int cuEventDestroy(cu_event event)
{
    TRY(check_event(event));
    return event->is_dead = true, shim.live_objects--, CUDA_SUCCESS;
}

static int cuModuleLoadDataEx(cu_module *module, const void *ptx, UNUSED unsigned count, UNUSED int *options,
                              UNUSED void **values)
{
    resource *loaded;
    TRY(load_module(&loaded, ptx));
    return *module = (cu_module)loaded, CUDA_SUCCESS;
}

/* A module has one function, which shares its handle. */
static int cuModuleGetFunction(cu_function *function, cu_module module, const char *name)
{
    resource *loaded = (resource *)module;
    loaded->kernel = cl.clCreateKernel(loaded->program, name, NULL);
    *function = (cu_function)module;
    return loaded->kernel ? CUDA_SUCCESS : INVALID_VALUE;
}

static int cuModuleUnload(cu_module module) { return unload_module((resource *)module); }

static int cuFuncGetAttribute(int *value, UNUSED int which, UNUSED cu_function function)
{
    return *value = 1024, CUDA_SUCCESS;
}
static int cuFuncSetAttribute(UNUSED cu_function function, UNUSED int which, UNUSED int value)
{
    return CUDA_SUCCESS;
}

static int cuLaunchKernelEx(const cu_launch_config *config, cu_function function, void **arguments,
                            void **extra)
{
    const unsigned *grid = config->grid, *block = config->block;
    if (!grid[0] || grid[1] * grid[2] * block[1] * block[2] != 1 || config->shared_bytes ||
        config->attribute_count || extra)
        return report(INVALID_VALUE, "got a grid that is empty, or that the stand-in does not know");
    work launch = {0};
    cu_stream stream = config->stream;
    TRY(resolve(&stream));
    TRY(describe_launch(&launch, (resource *)function, grid[0], block[0], arguments));
    return submit(stream, launch), shim.launches++, CUDA_SUCCESS;
}

/* It has one reference, which the caller releases or moves to a graph. */
static int cuUserObjectCreate(cu_user_object *object, void *owner, void (*destroy)(void *),
                              UNUSED unsigned references, UNUSED unsigned flags)
{
    *object = malloc(sizeof **object);
    **object = (struct CUuserObject_st){NULL, destroy, owner};
    return shim.live_objects++, CUDA_SUCCESS;
}

static int cuUserObjectRelease(cu_user_object object, UNUSED unsigned references)
{
    return object->destroy(object->owner), shim.live_objects--, CUDA_SUCCESS;
}

static int cuGraphRetainUserObject(cu_graph graph, cu_user_object object, UNUSED unsigned references,
                                   UNUSED unsigned flags)
{
    return object->next = graph->objects, graph->objects = object, CUDA_SUCCESS;
}

/* Only the other library calls these. */
#define MORE_FUNCTIONS(X)                                                                                    \
    X(cuStreamDestroy, "", cu_stream)                                                                        \
    X(cuMemcpyAsync, "", void *, const void *, size_t, cu_stream)                                            \
    X(cuStreamBeginCapture, "", cu_stream)                                                                   \
    X(cuStreamEndCapture, "", cu_stream, cu_graph *)                                                         \
    X(cuGraphLaunch, "", cu_graph, cu_stream)                                                                \
    X(cuGraphDestroy, "", cu_graph)

static int cuStreamDestroy(cu_stream stream)
{
    return stream->is_dead = true, shim.live_objects--, CUDA_SUCCESS;
}

static int cuMemcpyAsync(void *to, const void *from, size_t bytes, cu_stream stream)
{
    TRY(resolve(&stream));
    work *copy = submit(stream, copy_of(to, from, bytes));
    if (!stream->capture) copy->next = foreign_copies, foreign_copies = copy;
    return CUDA_SUCCESS;
}

static int cuStreamBeginCapture(cu_stream stream)
{
    static unsigned long long captures;
    if (capturing) return INVALID_VALUE;
    stream->capture = malloc(sizeof *stream->capture);
    *stream->capture = (struct CUgraph_st){.id = ++captures, .references = 1};
    return capturing = stream, CUDA_SUCCESS;
}

static int cuStreamEndCapture(cu_stream stream, cu_graph *graph)
{
    *graph = stream->capture;
    stream->capture = NULL, capturing = NULL;
    return (*graph)->is_invalid ? CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static int cuGraphLaunch(cu_graph graph, cu_stream stream)
{
    TRY(resolve_uncaptured(&stream));
    return graph->references++, submit(stream, (work){.replayed = graph}), CUDA_SUCCESS;
}

static int cuGraphDestroy(cu_graph graph) { return release_graph(graph), CUDA_SUCCESS; }

static bool is_among(const char *const *starts)
{
    while (*starts && strncmp(current_call, *starts, strlen(*starts)) != 0) starts++;
    return *starts != NULL;
}
#define IS_AMONG(...) is_among((const char *[]){__VA_ARGS__, NULL})

/* The rules that hold for a call whatever its arguments. */
static int check_call(void)
{
    if (process && process != getpid()) return report(INVALID_CONTEXT, "was called after a fork");
    if (current_context != &primary && !IS_AMONG("cuInit", "cuGetError", "cuDevice", "cuCtx", "cuThread"))
        return report(INVALID_CONTEXT, "was called without a current context");
    const bool is_unsafe =
        IS_AMONG("cuMemAlloc", "cuMemHostAlloc", "cuMemFree", "cuModuleLoad", "cuModuleUnload",
                 "cuStreamSynchronize", "cuEventSynchronize", "cuEventQuery");
    return capturing && is_unsafe && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED ? spoil_capture()
                                                                                    : CUDA_SUCCESS;
}

/* Returns whether the call takes effect. As with OpenCL, a release or a wait does even if it fails. What only
 * reads or sets the thread's own state cannot fail. */
static bool begin(const char *name, int *code)
{
    pthread_mutex_lock(&lock);
    current_call = name;
    is_polling &= IS_AMONG("cuEventQuery");
    if ((*code = check_call()) != CUDA_SUCCESS) return false;
    if (IS_AMONG("cuGetError", "cuCtx", "cuThread") || !shim_fails(name)) return true;
    *code = shim.error_code == CL_OUT_OF_HOST_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY : OUT_OF_RESOURCES;
    return IS_AMONG("cuMemFree", "cuEventDestroy", "cuModuleUnload", "cuUserObjectRelease",
                    "cuStreamSynchronize", "cuEventSynchronize");
}

static int end(int code)
{
    is_polling = IS_AMONG("cuEventQuery");
    pthread_mutex_unlock(&lock);
    return code;
}

/* clang-format off */
#define DEFINE_WRAPPER(name, suffix, ...) \
    static int wrapped_##name(EACH(DECLARE, __VA_ARGS__)) \
    { \
        int failure; \
        const int code = begin(#name, &failure) ? name(EACH(PASS, __VA_ARGS__)) : CUDA_SUCCESS; \
        return end(failure ? failure : code); \
    }
CLG_CUDA_FUNCTIONS(DEFINE_WRAPPER)

/* fake_cuda.py calls these, which never fail on purpose and need no context. */
#define DEFINE_EXPORT(name, suffix, ...) \
    int stand_in_##name(EACH(DECLARE, __VA_ARGS__)) \
    { \
        pthread_mutex_lock(&lock); \
        current_call = "the other library's " #name; \
        return end(name(EACH(PASS, __VA_ARGS__))); \
    }
CLG_CUDA_FUNCTIONS(DEFINE_EXPORT)
MORE_FUNCTIONS(DEFINE_EXPORT)
/* clang-format on */

void *shim_cuda_function(const char *symbol)
{
    /* It came with CUDA 11.8. */
    if (shim.cuda == CUDA_TOO_OLD && strcmp(symbol, "cuLaunchKernelEx") == 0) return NULL;
#define GIVE_IF_NAMED(name, suffix, ...)                                                                     \
    if (strcmp(symbol, #name suffix) == 0) return wrapped_##name;
    CLG_CUDA_FUNCTIONS(GIVE_IF_NAMED)
    return NULL;
}
