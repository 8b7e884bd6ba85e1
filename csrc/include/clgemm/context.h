/* Devices, contexts and device memory. Any thread may call any of these at any time. */
#ifndef CLGEMM_CONTEXT_H
#define CLGEMM_CONTEXT_H

#include "clgemm/tensor.h"

/* What cl_mem and cl_command_queue point to, so that no OpenCL header is needed here. */
struct _cl_mem;           /* NOLINT(bugprone-reserved-identifier) */
struct _cl_command_queue; /* NOLINT(bugprone-reserved-identifier) */

typedef enum { CLG_DEVICE_GPU, CLG_DEVICE_CPU, CLG_DEVICE_OTHER } clg_device_type;

typedef struct {
    char name[128], platform[128], driver_version[64];
    clg_device_type type;
    int compute_units;
    uint64_t memory_bytes, max_buffer_bytes;
    bool has_float64;
    bool shares_host_memory; /* clg_buffer_borrow() costs no copy */
} clg_device_info;

/* Names a vendor's OpenCL library that the system does not list. A file that is missing is passed
 * over. It takes effect only before the first call that looks for devices. */
CLG_API clg_status clg_add_driver(const char *path, clg_error *err);

/* The first call loads OpenCL and fixes the list, which may be empty. */
CLG_API clg_status clg_device_count(int *count, clg_error *err);
CLG_API clg_status clg_device_describe(int index, clg_device_info *info, clg_error *err);
/* A sentence for each driver or device that is installed but left out of the list, or "". It is never freed.
 */
CLG_API clg_status clg_device_omissions(const char **text, clg_error *err);

/* selector: an index in decimal, "gpu", "cpu", or part of a device's or platform's name in either case.
 * NULL reads CLGEMM_DEVICE, and without that takes the strongest GPU, else a CPU. Emulators and devices of
 * the embedded profile come last. */
CLG_API clg_status clg_device_find(const char *selector, int *index, clg_error *err);

/* The host's physical memory, or the limit of the process's container if that is less. A device that shares
 * the host's memory reports no more. */
CLG_API uint64_t clg_host_memory_bytes(void);

/* One device, one in-order queue, and the programs and pools that go with them. */
typedef struct clg_context clg_context;

CLG_API clg_status clg_context_create(int device_index, clg_context **out, clg_error *err);
/* Works on the caller's queue, which must be in-order and is retained. */
CLG_API clg_status clg_context_from_queue(struct _cl_command_queue *queue, clg_context **out, clg_error *err);
/* Waits for the queue. Destroy its operators and free its buffers first. Accepts NULL. */
CLG_API void clg_context_destroy(clg_context *ctx);

CLG_API const clg_device_info *clg_context_device(const clg_context *ctx);
/* Waits for everything enqueued so far. */
CLG_API clg_status clg_context_finish(clg_context *ctx, clg_error *err);

/* Long work asks is_wanted(argument) a few times a second whether to stop, on the calling thread and holding
 * no lock. Zero-initialised, it never stops. */
typedef struct {
    bool (*is_wanted)(void *argument);
    void *argument;
} clg_interrupt;

/* Whether the work that has not been waited for is likely to take a noticeable time. */
CLG_API bool clg_context_is_busy(clg_context *ctx);
/* As clg_context_finish(). After CLG_INTERRUPTED the work itself goes on. */
CLG_API clg_status clg_context_wait(clg_context *ctx, const clg_interrupt *interrupt, clg_error *err);

/* Hands pooled device buffers and staging memory back to the driver. */
CLG_API void clg_context_release_memory(clg_context *ctx);

typedef struct {
    uint64_t programs_built, allocations;
    uint64_t pooled_bytes, used_bytes; /* of device memory: free in the pool, and taken from it */
} clg_counters;
CLG_API clg_counters clg_context_counters(clg_context *ctx);

/* Part of a cl_mem. Every kernel accepts an offset that is a multiple of CLG_SPAN_ALIGNMENT. Most accept
 * any whole number of items in a plain tensor, and a run says so when its kernel does not. */
#define CLG_SPAN_ALIGNMENT 128
typedef struct {
    struct _cl_mem *mem;
    size_t offset_bytes, size_bytes;
} clg_span;

/* Takes device memory from the context's pool. Zero bytes give an empty span. */
CLG_API clg_status clg_buffer_alloc(clg_context *ctx, size_t size_bytes, clg_span *out, clg_error *err);
/* Takes back exactly what clg_buffer_alloc() gave. Enqueued work may still be using it. */
CLG_API void clg_buffer_free(clg_context *ctx, clg_span span);

/* Lets kernels use host memory, which must stay valid until the queue has been waited for. What they
 * write is there after clg_buffer_read() into that same memory. End with clg_buffer_return(). */
CLG_API clg_status clg_buffer_borrow(clg_context *ctx, void *host, size_t size_bytes, bool writable,
                                     clg_span *out, clg_error *err);
CLG_API void clg_buffer_return(clg_context *ctx, clg_span span);

/* These move span.size_bytes, in queue order, and have finished with `host` when they return. */
CLG_API clg_status clg_buffer_write(clg_context *ctx, clg_span span, const void *host, clg_error *err);
CLG_API clg_status clg_buffer_read(clg_context *ctx, clg_span span, void *host, clg_error *err);

#endif
