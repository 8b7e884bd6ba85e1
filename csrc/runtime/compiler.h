/* From a dispatch's source text to a kernel. */
#ifndef CLG_COMPILER_H
#define CLG_COMPILER_H

#include "base/plan.h"
#include "runtime/context.h"

/* The caller releases the kernel. */
clg_status clg_build_kernel(clg_context *ctx, const clg_dispatch *dispatch, cl_kernel *kernel,
                            clg_error *err);

#endif
