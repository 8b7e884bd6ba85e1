/* What all operations share once they are configured.
 *
 * Each operation has a description, a validate function and a configure function. Validate makes the
 * checks that configure makes, without compiling or touching device memory; `summary` may be NULL. With a
 * NULL context it makes only the checks that hold on every device, and describes only the results.
 * Configure copies what it needs, so the description may go once it returns.
 *
 * In every description, a `dst` without a dtype stands for a dense result. A described one is checked. */
#ifndef CLGEMM_OPERATOR_H
#define CLGEMM_OPERATOR_H

#include "clgemm/kernel.h"

typedef struct clg_operator clg_operator;

typedef struct {
    clg_tensor_info dst;
    clg_tensor_info indices; /* top-k only */
    clg_kernel kernel;
    size_t workspace_bytes;
} clg_summary;

/* All borrowed. Leave out what the operation lacks. What a run writes may overlap nothing else here. */
typedef struct {
    clg_span a;       /* the left operand, or the only one */
    clg_span b;       /* the right operand */
    clg_span c;       /* gemm's c, or the integer bias */
    clg_span dst;     /* the result */
    clg_span indices; /* top-k's second result */
    /* Scratch memory that operators of one context may share. Without it, the context's pool is used. */
    clg_span workspace;
    /* With this, a long product is enqueued a part at a time: the run waits for each, and takes its scratch
     * memory from the pool. After CLG_INTERRUPTED nothing of it is left in the queue, and dst is partly
     * written. */
    clg_interrupt interrupt;
    clg_span experts; /* a layer's ids */
} clg_run_args;

CLG_API const clg_summary *clg_operator_summary(const clg_operator *op);
/* What the caller should know of a description that was accepted, or NULL. It lasts as long as `op`. */
CLG_API const char *clg_operator_warning(const clg_operator *op);
/* Enqueues and returns; on a CPU it may do short work at once. Given a workspace, it neither allocates nor
 * compiles. Threads may share `op`. */
CLG_API clg_status clg_operator_run(const clg_operator *op, const clg_run_args *args, clg_error *err);
/* Accepts NULL. Runs that are already enqueued complete. */
CLG_API void clg_operator_destroy(clg_operator *op);

#endif
