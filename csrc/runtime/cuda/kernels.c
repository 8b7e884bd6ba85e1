/* Loading the OpenCL driver's PTX, and launching it on a stream or into a graph. */
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/gpu.h"
#include "runtime/ptx.h"

static clg_status load(const clg_dispatch *dispatch, const char *ptx, clg_cuda_object *loaded,
                       int *max_group_size, clg_error *err)
{
    char log[2048] = "";
    int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA takes numbers so. */
    void *values[] = {log, (void *)(sizeof log - 1), (void *)(uintptr_t)dispatch->max_registers};
    clg_error failure;
    cu_module module;
    const clg_status status =
        CLG_CU(&failure, cuModuleLoadDataEx, &module, ptx, dispatch->max_registers ? 3 : 2, options, values);
    if (status != CLG_OK)
        return clg_fail(err, status, "%.200s for %s:\n%s", failure.message, dispatch->source->entry, log);
    loaded->module = module;
    CLG_TRY(CLG_CU(err, cuModuleGetFunction, &loaded->function, module, dispatch->source->entry));
    if (loaded->bytes)
        CLG_TRY(CLG_CU(err, cuFuncSetAttribute, loaded->function,
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)loaded->bytes));
    return CLG_CU(err, cuFuncGetAttribute, max_group_size, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                  loaded->function);
}

clg_status clg_cuda_build(clg_context *ctx, const clg_dispatch *dispatch, clg_built_kernel *kernel,
                          clg_error *err)
{
    clg_cuda_gpu *gpu = ctx->gpu;
    CLG_TRY(ctx->driver->refuse_in_capture(ctx, "builds a kernel", err));
    clg_cuda_object *loaded = kernel->handle = calloc(1, sizeof *loaded);
    if (!loaded) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a program");
    atomic_init(&loaded->references, 1);
    char *ptx = NULL;
    clg_status status = clg_compile_to_ptx(ctx, dispatch, &ptx, err);
    if (status == CLG_OK) status = clg_adapt_ptx_to_cuda(ptx, &loaded->bytes, err);
    const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
    if (status == CLG_OK) status = load(dispatch, ptx, loaded, &kernel->max_group_size, err);
    free(ptx);
    return clg_cuda_leave(gpu, scope, status);
}

/* CUDA calls this on a thread of its own, which may not call CUDA. */
static void end_hold(void *argument)
{
    clg_cuda_hold *hold = argument;
    hold->next = atomic_load(&hold->gpu->ended);
    while (!atomic_compare_exchange_weak(&hold->gpu->ended, &hold->next, hold)) continue;
}

static void add_to_hold(clg_cuda_hold *hold, clg_cuda_object *object)
{
    atomic_fetch_add(&object->references, 1);
    hold->objects[hold->count++] = object;
}

static clg_status add_graph_memory(clg_context *ctx, clg_cuda_hold *hold, size_t bytes, clg_params *params,
                                   clg_error *err)
{
    cl_mem mem;
    CLG_TRY(clg_cuda_allocate(ctx, bytes, &mem, err));
    const clg_cuda_object *memory = hold->objects[hold->count++] = clg_cuda_buffer(mem);
    params->matmul.graph_memory = (clg_long)memory->address;
    CLG_TRY(CLG_CU(err, cuMemsetD8Async, memory->address, 0, bytes, ctx->gpu->own));
    return CLG_CU(err, cuStreamSynchronize, ctx->gpu->own);
}

static clg_status hold_in_graph(clg_context *ctx, const clg_cuda_place *place, clg_cuda_object *loaded,
                                const clg_launch *launch, const clg_span *spans, clg_params *params,
                                clg_error *err)
{
    clg_cuda_hold *hold = calloc(1, sizeof *hold);
    if (!hold) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for a captured launch");
    hold->gpu = ctx->gpu;
    add_to_hold(hold, loaded);
    clg_lock(&ctx->gpu->lock);
    for (int i = 0; i < launch->buffer_count; i++) {
        clg_cuda_object *buffer = clg_cuda_buffer(spans[launch->buffers[i].slot].mem);
        if (!buffer || buffer == &clg_cuda_foreign_memory) continue;
        add_to_hold(hold, buffer);
        clg_cuda_set_home(buffer, place);
    }
    clg_unlock(&ctx->gpu->lock);
    cu_user_object owner;
    clg_status status =
        launch->graph_bytes ? add_graph_memory(ctx, hold, (size_t)launch->graph_bytes, params, err) : CLG_OK;
    if (status == CLG_OK)
        status =
            CLG_CU(err, cuUserObjectCreate, &owner, hold, end_hold, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != CLG_OK) {
        end_hold(hold);
        return status;
    }
    status = CLG_CU(err, cuGraphRetainUserObject, place->graph, owner, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CLG_OK) clg_cuda.cuUserObjectRelease(owner, 1);
    return status;
}

/* False if the driver cannot, or refuses a matrix. The kernel then writes the maps, as it does for OpenCL. */
static bool encode_tensor_maps(tma_params *params, const cu_address *addresses)
{
    /* Drivers set it wrongly for a tensor that overlaps itself, as a batch here does. NVIDIA reports faults
     * from that only on Blackwell, so clearing it is a precaution. */
    enum { FAULTY_BIT = 85 };
    if (!clg_cuda.cuTensorMapEncodeTiled) return false;
    for (size_t i = 0; i < TENSOR_MAPS; i++) {
        const boxed_matrix *matrix = &params->matrices[i];
        if (!matrix->rows) continue;
        const cu_address start = addresses[matrix->buffer] + (cu_address)params->matmul.at[matrix->buffer];
        const uint64_t sizes[] = {(uint64_t)matrix->row_bytes, (uint64_t)matrix->rows, INT32_MAX},
                       strides[] = {(uint64_t)matrix->pitch_bytes, TMA_CHUNK_BYTES};
        const unsigned box[] = {(unsigned)matrix->box_bytes, (unsigned)matrix->box_rows, 1},
                       steps[] = {1, 1, 1};
        const int swizzle = matrix->box_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                            : matrix->box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                      : CU_TENSOR_MAP_SWIZZLE_128B;
        _Alignas(TENSOR_MAP_ALIGNMENT) char map[TENSOR_MAP_BYTES];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA takes the address so. */
        void *first_chunk = (void *)(uintptr_t)(start / TMA_CHUNK_BYTES * TMA_CHUNK_BYTES);
        if (clg_cuda.cuTensorMapEncodeTiled(
                map, CU_TENSOR_MAP_DATA_TYPE_UINT8, matrix->is_batch ? 3 : 2, first_chunk, sizes, strides,
                box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
            return false;
        map[FAULTY_BIT / 8] &= (char)~(1 << FAULTY_BIT % 8);
        memcpy(params->maps + i * TENSOR_MAP_BYTES, map, sizeof map);
    }
    return true;
}

static clg_status enqueue(const clg_cuda_object *loaded, const clg_launch *launch, const clg_span *spans,
                          clg_params *params, int64_t groups, cu_stream stream, bool starts_early,
                          clg_error *err)
{
    /* Kernels take a buffer to start on this boundary. */
    enum { BUFFER_ALIGNMENT = 256 };
    cu_address addresses[MATMUL_BUFFERS];
    void *arguments[MATMUL_BUFFERS + 1];
    for (int i = 0; i < launch->buffer_count; i++) {
        const clg_span *span = &spans[launch->buffers[i].slot];
        const size_t skipped = span->offset_bytes / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
        addresses[i] = clg_cuda_address((clg_span){span->mem, skipped});
        params->at[i] -= (clg_long)skipped;
        arguments[i] = &addresses[i];
    }
    if (launch->uses_tma) params->tma.has_maps = encode_tensor_maps(&params->tma, addresses);
    arguments[launch->buffer_count] = params;
    static const cu_launch_attribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                              .value = {1}};
    const cu_launch_config config = {{(unsigned)groups, 1, 1},
                                     {(unsigned)launch->group_size, 1, 1},
                                     (unsigned)loaded->bytes,
                                     stream,
                                     &early,
                                     starts_early};
    return CLG_CU(err, cuLaunchKernelEx, &config, loaded->function, arguments, NULL);
}

static clg_status launch_groups(clg_context *ctx, clg_cuda_object *loaded, const clg_launch *launch,
                                const clg_span *spans, clg_params *params, int64_t groups, clg_error *err)
{
    clg_cuda_gpu *gpu = ctx->gpu;
    clg_cuda_place place;
    CLG_TRY(clg_cuda_find_place(gpu, NULL, &place, err));
    if (place.graph) {
        const clg_cuda_scope scope = clg_cuda_enter(gpu, true);
        CLG_TRY(clg_cuda_leave(gpu, scope, hold_in_graph(ctx, &place, loaded, launch, spans, params, err)));
        return enqueue(loaded, launch, spans, params, groups, place.stream, launch->is_dependent, err);
    }
    clg_lock(&gpu->lock);
    clg_status status = clg_cuda_follow(gpu, place.stream, err);
    if (status == CLG_OK) {
        /* Any other kind of launch may have packed the weights that this one reads early. */
        const bool starts_early = launch->is_dependent && gpu->last_was_dependent;
        status = enqueue(loaded, launch, spans, params, groups, place.stream, starts_early, err);
        gpu->last_was_dependent = launch->is_dependent && status == CLG_OK;
        const clg_status marked = clg_cuda_mark(gpu, status == CLG_OK ? err : NULL);
        if (status == CLG_OK) status = marked;
    }
    clg_unlock(&gpu->lock);
    return status;
}

clg_status clg_cuda_launch(clg_context *ctx, clg_built_kernel *kernel, const clg_launch *launch,
                           const clg_span *spans, clg_params *params, int64_t groups, clg_error *err)
{
    const clg_cuda_scope scope = clg_cuda_enter(ctx->gpu, false);
    return clg_cuda_leave(ctx->gpu, scope,
                          launch_groups(ctx, kernel->handle, launch, spans, params, groups, err));
}
