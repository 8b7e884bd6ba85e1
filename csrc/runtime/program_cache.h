/* Built kernels, shared by the operators of a context. */
#ifndef CLG_PROGRAM_CACHE_H
#define CLG_PROGRAM_CACHE_H

#include "runtime/context.h"

struct clg_program {
    clg_program *next;
    const clg_kernel_source *source;
    clg_built_kernel kernel;
    int max_registers;
    atomic_int users;
    char defines[];
};

/* Builds the dispatch's program unless the cache has it. It stays until it is released. */
clg_status clg_acquire_program(clg_context *ctx, const clg_dispatch *dispatch, clg_program **out,
                               clg_error *err);
void clg_release_program(clg_program *program);

void clg_drop_programs(clg_context *ctx);

#endif
