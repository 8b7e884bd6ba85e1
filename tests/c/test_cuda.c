/* clgemm/cuda.h on the shim's stand-in for libcuda. It takes the library's path. */
#include <assert.h>

#include "clgemm/clgemm.h"
#include "shim/shim.h"

typedef struct CUstream_st *stream;
void shim_attach_to_clgemm(const char *path);
int stand_in_cuStreamCreate(stream *, unsigned);
int stand_in_cuMemAlloc(unsigned long long *, size_t);
int stand_in_cuMemcpyHtoDAsync(unsigned long long, const void *, size_t, stream);
int stand_in_cuMemcpyDtoHAsync(void *, unsigned long long, size_t, stream);
int stand_in_cuStreamBeginCapture(stream);
int stand_in_cuStreamEndCapture(stream, void **graph);
int stand_in_cuGraphLaunch(void *graph, stream);
int stand_in_cuGraphDestroy(void *graph);

static void count(void *releases) { ++*(int *)releases; }

int main(int argument_count, char **arguments)
{
    assert(argument_count == 2);
    shim_attach_to_clgemm(arguments[1]);
    shim = (shim_state){
        .device_type = 4, .max_group_size = 16, .cuda = CUDA_STAND_IN, .cuda_memory_bytes = 1 << 20};
    clg_context *ctx;
    assert(clg_context_from_cuda(-1, &ctx, NULL) == CLG_INVALID && !ctx);
    assert(clg_context_from_cuda(0, &ctx, NULL) == CLG_OK);

    stream producer, ours, consumer;
    unsigned long long address;
    float values[] = {1, 2, 3, 4};
    stand_in_cuStreamCreate(&producer, 1), stand_in_cuStreamCreate(&ours, 1),
        stand_in_cuStreamCreate(&consumer, 1);
    stand_in_cuMemAlloc(&address, 1024);
    /* The caller's memory need not start on a buffer's boundary. */
    const clg_span x = clg_cuda_span(address + 272, sizeof values);
    assert(clg_cuda_address(x) == address + 272);
    stand_in_cuMemcpyHtoDAsync(address + 272, values, sizeof values, producer);

    const clg_tensor_info square = clg_tensor_dense(CLG_FLOAT32, 2, (int64_t[]){2, 2});
    clg_operator *op;
    clg_span result, borrowed;
    int releases = 0;
    clg_cuda_set_stream(ctx, ours);
    assert(clg_buffer_borrow(ctx, values, sizeof values, false, &borrowed, NULL) == CLG_INVALID);
    assert(clg_gemm_configure(ctx, &(clg_gemm_desc){.a = square, .b = square, .alpha = 1}, &op, NULL) ==
           CLG_OK);
    assert(clg_buffer_alloc(ctx, sizeof values, &result, NULL) == CLG_OK);
    assert(clg_operator_run(op, &(clg_run_args){.a = x, .b = x, .dst = x}, NULL) == CLG_INVALID);
    assert(clg_cuda_join(ctx, producer, NULL) == CLG_OK);
    assert(clg_operator_run(op, &(clg_run_args){.a = x, .b = x, .dst = result}, NULL) == CLG_OK);
    clg_cuda_release_later(ctx, count, &releases);
    clg_cuda_collect(ctx);
    assert(releases == 0 && shim.waits == 0);

    assert(clg_cuda_lend(ctx, result, consumer, NULL) == CLG_OK);
    stand_in_cuMemcpyDtoHAsync(values, clg_cuda_address(result), sizeof values, consumer);
    assert(values[0] == 7 && values[3] == 22);
    clg_cuda_collect(ctx);
    assert(releases == 1);

    /* A graph outlives the context, and the next one frees what it kept. */
    void *graph;
    stand_in_cuStreamBeginCapture(ours);
    assert(clg_operator_run(op, &(clg_run_args){.a = x, .b = x, .dst = result}, NULL) == CLG_OK);
    assert(clg_operator_run(op, &(clg_run_args){.a = result, .b = result, .dst = x}, NULL) == CLG_OK);
    assert(stand_in_cuStreamEndCapture(ours, &graph) == 0);
    clg_operator_destroy(op);
    clg_buffer_free(ctx, result);
    clg_context_destroy(ctx);
    stand_in_cuGraphLaunch(graph, consumer), stand_in_cuGraphDestroy(graph);
    stand_in_cuMemcpyDtoHAsync(values, address + 272, sizeof values, consumer);
    assert(values[0] == 199 && shim.live_buffer_bytes > 1024);
    assert(clg_context_from_cuda(0, &ctx, NULL) == CLG_OK);
    clg_context_destroy(ctx);
    assert(shim.live_buffer_bytes == 1024 && !shim.misused_call);
    return 0;
}
