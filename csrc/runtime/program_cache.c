#include "runtime/program_cache.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/direct/launch.h"

/* Beyond this many, the least recently used that no operator holds are dropped. */
enum { MAX_PROGRAMS = 256 };

static clg_status new_program(clg_context *ctx, const clg_dispatch *dispatch, clg_program **out,
                              clg_error *err)
{
    const size_t defines_bytes = strlen(dispatch->defines) + 1;
    clg_program *program = calloc(1, sizeof *program + defines_bytes);
    if (!program) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a program");
    const clg_status status = ctx->driver->build(ctx, dispatch, &program->kernel, err);
    if (status != CLG_OK) {
        if (program->kernel.handle) ctx->driver->discard(ctx, program->kernel.handle);
        free(program);
        return status;
    }
    program->source = dispatch->source;
    program->max_registers = dispatch->max_registers;
    memcpy(program->defines, dispatch->defines, defines_bytes);
    *out = program;
    return CLG_OK;
}

/* Drops the unused programs that follow the first `kept`. */
static void trim(clg_context *ctx, int kept)
{
    for (clg_program **link = &ctx->programs; *link; kept--) {
        clg_program *program = *link;
        if (kept > 0 || atomic_load(&program->users) > 0) {
            link = &program->next;
            continue;
        }
        *link = program->next;
        ctx->driver->discard(ctx, program->kernel.handle);
        clg_forget_pocl_kernel(&program->kernel.direct);
        free(program);
    }
}

static bool is_program_of(const clg_program *program, const clg_dispatch *dispatch)
{
    return program->source == dispatch->source && program->max_registers == dispatch->max_registers &&
           strcmp(program->defines, dispatch->defines) == 0;
}

clg_status clg_acquire_program(clg_context *ctx, const clg_dispatch *dispatch, clg_program **out,
                               clg_error *err)
{
    clg_lock(&ctx->build_lock);
    clg_program **link = &ctx->programs;
    while (*link && !is_program_of(*link, dispatch)) link = &(*link)->next;
    clg_program *program = *link;
    clg_status status = CLG_OK;
    if (program) {
        *link = program->next;
    } else {
        trim(ctx, MAX_PROGRAMS - 1);
        status = new_program(ctx, dispatch, &program, err);
    }
    if (program) {
        atomic_fetch_add(&program->users, 1);
        program->next = ctx->programs;
        ctx->programs = program;
    }
    clg_unlock(&ctx->build_lock);
    *out = program;
    return status;
}

void clg_release_program(clg_program *program) { atomic_fetch_sub(&program->users, 1); }

void clg_drop_programs(clg_context *ctx) { trim(ctx, 0); }
