/* From a dispatch's source text to an OpenCL kernel, or to PTX. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/ptx.h"

enum { MAX_CONTEXT_DEVICES = 64 };

/* Any `name` replaces the kernel's own. */
static clg_status compile(clg_context *ctx, cl_program program, const clg_dispatch *dispatch,
                          const char *name, clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    /* Without -w, some compilers print a count of warnings. */
    char options[256] = "-cl-std=CL1.2 -w";
    if (name)
        snprintf(options + strlen(options), sizeof options - strlen(options), " -D%s=%s",
                 dispatch->source->entry, name);
    if (ctx->thread_queues)
        snprintf(options + strlen(options), sizeof options - strlen(options), " -DHAS_GLOBAL_OFFSET");
    if (dispatch->max_registers)
        snprintf(options + strlen(options), sizeof options - strlen(options), " %s%d",
                 ctx->device.facts.target->register_limit_option, dispatch->max_registers);
    clg_error failure;
    const clg_status status =
        CLG_CL(cl, &failure, clBuildProgram, program, 1, &ctx->device.id, options, NULL, NULL);
    if (status == CLG_OK) return CLG_OK;
    size_t bytes = 0;
    cl->clGetProgramBuildInfo(program, ctx->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log) cl->clGetProgramBuildInfo(program, ctx->device.id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    clg_set_message(err, "%s for %s:\n%s", failure.message, dispatch->source->entry, log ? log : "");
    free(log);
    return status;
}

/* NVIDIA's program binary is PTX text. The caller frees it, also after a failure. */
static clg_status fetch_ptx(clg_context *ctx, cl_program program, const clg_dispatch *dispatch, char **ptx,
                            clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    /* There is an entry for each device of the context, and only ours was built for. */
    size_t sizes[MAX_CONTEXT_DEVICES] = {0};
    char *binaries[MAX_CONTEXT_DEVICES] = {0};
    size_t list_bytes;
    CLG_TRY(CLG_CL(cl, err, clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes,
                   &list_bytes));
    int ours = 0;
    while (ours + 1 < MAX_CONTEXT_DEVICES && sizes[ours] == 0) ours++;
    *ptx = binaries[ours] = calloc(sizes[ours] + CLG_PTX_SPARE_BYTES, 1);
    if (!*ptx) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a program");
    CLG_TRY(CLG_CL(cl, err, clGetProgramInfo, program, CL_PROGRAM_BINARIES, list_bytes, binaries, NULL));
    if (!dispatch->source->needs_sm90a || clg_reveal_sm90a(*ptx)) return CLG_OK;
    return clg_fail(err, CLG_DEVICE_ERROR, "the driver's binary of %s is not PTX for sm_90",
                    dispatch->source->entry);
}

/* Replaces *program by one that is loaded from its edited PTX. */
static clg_status retarget(clg_context *ctx, cl_program *program, const clg_dispatch *dispatch,
                           clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    char *ptx = NULL;
    clg_status status = fetch_ptx(ctx, *program, dispatch, &ptx, err);
    if (status == CLG_OK) {
        const unsigned char *binary = (const unsigned char *)ptx;
        cl_int code;
        const size_t bytes = strlen(ptx) + 1;
        cl->clReleaseProgram(*program);
        *program =
            cl->clCreateProgramWithBinary(ctx->context, 1, &ctx->device.id, &bytes, &binary, NULL, &code);
        status = clg_check_cl(code, "clCreateProgramWithBinary", err);
    }
    free(ptx);
    return status == CLG_OK ? compile(ctx, *program, dispatch, NULL, err) : status;
}

/* PoCL reports a damaged or unwritable cache as a fault of the program. */
static void mention_cache(const clg_context *ctx, clg_error *err)
{
    if (!err || strcmp(ctx->device.facts.info.platform, CLG_POCL) != 0) return;
    const clg_error failure = *err;
    clg_set_message(
        err,
        "%.3600s\nPoCL's cache may be damaged, full or read-only. Empty it (it is ~/.cache/pocl by "
        "default), or set POCL_CACHE_DIR to another folder.",
        failure.message);
}

/* The name ends in the FNV-1a hash of the program. */
static void name_uniquely(clg_pocl_kernel *kernel, const char *entry, const char *text)
{
    uint64_t hash = 0xCBF29CE484222325U;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001B3U;
    snprintf(kernel->name, sizeof kernel->name, "%s_%016" PRIx64, entry, hash);
}

/* The caller releases any program, also after a failure. */
static clg_status compile_source(clg_context *ctx, const clg_dispatch *dispatch, clg_pocl_kernel *direct,
                                 cl_program *program, clg_error *err)
{
    char *text = clg_program_text(dispatch->source, dispatch->defines, dispatch->preamble);
    if (!text) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a program");
    if (direct) name_uniquely(direct, dispatch->source->entry, text);
    cl_int code;
    *program = ctx->device.cl.clCreateProgramWithSource(ctx->context, 1, (const char **)&text, NULL, &code);
    free(text);
    CLG_TRY(clg_check_cl(code, "clCreateProgramWithSource", err));
    atomic_fetch_add(&ctx->programs_built, 1);
    return compile(ctx, *program, dispatch, direct ? direct->name : NULL, err);
}

clg_status clg_compile_to_ptx(clg_context *ctx, const clg_dispatch *dispatch, char **ptx, clg_error *err)
{
    cl_program program = NULL;
    clg_status status = compile_source(ctx, dispatch, NULL, &program, err);
    if (status == CLG_OK) status = fetch_ptx(ctx, program, dispatch, ptx, err);
    if (program) ctx->device.cl.clReleaseProgram(program);
    return status;
}

clg_status clg_opencl_build(clg_context *ctx, const clg_dispatch *dispatch, clg_built_kernel *kernel,
                            clg_error *err)
{
    const clg_opencl *cl = &ctx->device.cl;
    cl_program program = NULL;
    cl_int code;
    clg_pocl_kernel *direct = ctx->device.direct_launches == CLG_POCL_FUNCTIONS ? &kernel->direct : NULL;
    clg_status status = compile_source(ctx, dispatch, direct, &program, err);
    if (status == CLG_OK && dispatch->source->needs_sm90a) status = retarget(ctx, &program, dispatch, err);
    if (status == CLG_OK) {
        kernel->handle = cl->clCreateKernel(program, direct ? direct->name : dispatch->source->entry, &code);
        status = clg_check_cl(code, "clCreateKernel", err);
    }
    if (status == CLG_DEVICE_ERROR && program) mention_cache(ctx, err);
    /* The kernel keeps its program alive. */
    if (program) cl->clReleaseProgram(program);
    size_t size = (size_t)ctx->device.facts.max_group_size;
    if (status == CLG_OK && !ctx->device.facts.target->understates_group_sizes)
        status = CLG_CL(cl, err, clGetKernelWorkGroupInfo, kernel->handle, ctx->device.id,
                        CL_KERNEL_WORK_GROUP_SIZE, sizeof size, &size, NULL);
    kernel->max_group_size = (int)size;
    return status;
}
