/* All that the executor, the pool and the program cache ask of the API that drives a device. Work runs in the
 * order in which it is given. Buffers and kernels are the driver's own handles. */
#ifndef CLG_DRIVER_H
#define CLG_DRIVER_H

#include "base/plan.h"
#include "runtime/opencl.h"

/* For direct/pocl.c. */
typedef struct {
    char name[96]; /* that no other program's kernel has; empty if it is always queued */
    void *library;
    int group_size; /* that run_group was compiled for; 0 until it is found */
    void (*run_group)(void **arguments, void *grid, size_t x, size_t y, size_t z);
} clg_pocl_kernel;

typedef struct {
    void *handle;
    int max_group_size;    /* which may be less than the device's */
    unsigned null_buffers; /* the driver's: a bit for each argument that is known to be set to NULL */
    clg_pocl_kernel direct;
} clg_built_kernel;

/* What transfer.c needs to copy through the context's pinned memory. */
typedef struct {
    clg_status (*pin)(clg_context *ctx, size_t bytes, clg_error *err); /* unless that has been done */
    void (*unpin)(clg_context *ctx);
    /* An event that it gives is awaited, even after a failure, and ends with that. */
    clg_status (*start_copy)(clg_context *ctx, clg_span span, void *pinned, bool is_upload, void **event,
                             clg_error *err);
    clg_status (*await_copy)(clg_context *ctx, void *event, clg_error *err);
} clg_stager;

typedef struct {
    clg_status (*allocate)(clg_context *ctx, size_t bytes, cl_mem *mem, clg_error *err);
    clg_status (*borrow)(clg_context *ctx, void *host, size_t bytes, bool writable, cl_mem *mem,
                         clg_error *err);
    clg_status (*measure)(const clg_context *ctx, cl_mem mem, size_t *bytes, clg_error *err);
    void (*release)(clg_context *ctx, cl_mem mem);
    /* Optional: whether a freed buffer may ever be reused; and whether the calling thread may, which it then
     * does. */
    bool (*can_pool)(clg_context *ctx, cl_mem mem);
    bool (*reuse)(clg_context *ctx, cl_mem mem);
    /* Optional: frees what had to outlive its release. */
    void (*sweep)(clg_context *ctx);
    /* Optional: refuses `action` where work is only being recorded, to run later or never. */
    clg_status (*refuse_in_capture)(const clg_context *ctx, const char *action, clg_error *err);
    /* Returns once `host` holds the bytes, or may be reused. */
    clg_status (*copy)(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err);
    const clg_stager *stager;

    /* Even after a failure, the caller discards any handle that it gave. */
    clg_status (*build)(clg_context *ctx, const clg_dispatch *dispatch, clg_built_kernel *kernel,
                        clg_error *err);
    void (*discard)(clg_context *ctx, void *handle);
    /* Under the launch lock: `groups` work-groups, with the launch's buffers among `spans`, and then
     * `params`, which it may change. */
    clg_status (*launch)(clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                         const clg_span *spans, clg_params *params, int64_t groups, clg_error *err);

    clg_status (*flush)(const clg_context *ctx, clg_error *err);
    /* For all work so far. With an interrupt, it polls. */
    clg_status (*wait)(const clg_context *ctx, const clg_interrupt *interrupt, clg_error *err);
} clg_driver;

extern const clg_driver clg_opencl_driver;

/* compiler.c */
clg_status clg_opencl_build(clg_context *ctx, const clg_dispatch *dispatch, clg_built_kernel *kernel,
                            clg_error *err);
/* For NVIDIA's driver. The text has room for the edits of ptx.h. The caller frees it, also after a failure.
 */
clg_status clg_compile_to_ptx(clg_context *ctx, const clg_dispatch *dispatch, char **ptx, clg_error *err);

/* transfer.c */
bool clg_is_worth_staging(clg_span span);
clg_status clg_copy_staged(clg_context *ctx, clg_span span, void *host, bool is_upload, clg_error *err);

/* waiting.c. Asks until the answer is yes, or the interrupt is wanted. */
clg_status clg_poll(clg_status (*ask)(void *work, bool *is_done, clg_error *err), void *work,
                    const clg_interrupt *interrupt, clg_error *err);

#endif
