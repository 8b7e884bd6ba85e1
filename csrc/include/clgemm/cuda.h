/* Running on CUDA's streams, in the memory of its primary context, which PyTorch, CuPy and JAX share.
 *
 * The OpenCL driver still compiles the kernels, and libcuda is loaded by the first call here. All that the
 * library enqueues on one GPU runs in the order of the calls, whatever their streams.
 *
 * While the stream is being captured, runs join the graph and take no part in that order. The graph then
 * keeps their programs, their scratch memory and every buffer of the library's that they use. A call that
 * would build, copy from or to the host, or wait is CLG_INVALID, and leaves the capture valid. */
#ifndef CLGEMM_CUDA_H
#define CLGEMM_CUDA_H

#include "clgemm/context.h"

/* What CUstream and cudaStream_t point to. NULL is the legacy default stream. */
struct CUstream_st;

/* `ordinal` is CUDA's number for the GPU. The functions below take only such a context. */
CLG_API clg_status clg_context_from_cuda(int ordinal, clg_context **out, clg_error *err);

/* Where the calling thread's later work on the context's GPU goes. It starts as NULL. Set another before you
 * destroy it. */
CLG_API void clg_cuda_set_stream(const clg_context *ctx, struct CUstream_st *stream);
/* Puts what `stream` holds now into the library's order: it follows the work so far, and precedes the rest.
 */
CLG_API clg_status clg_cuda_join(clg_context *ctx, struct CUstream_st *stream, clg_error *err);

/* The caller's memory as a span, and the address of any span of such a context. */
CLG_API clg_span clg_cuda_span(uint64_t address, size_t size_bytes);
CLG_API uint64_t clg_cuda_address(clg_span span);

/* Joins `stream`, on which others will use the span until it is freed. The pool then reuses it only there. */
CLG_API clg_status clg_cuda_lend(clg_context *ctx, clg_span span, struct CUstream_st *stream, clg_error *err);

/* Has a later clg_cuda_collect() call release(owner), once the work so far is done. If that cannot be
 * arranged, it waits and calls it itself. */
CLG_API void clg_cuda_release_later(clg_context *ctx, void (*release)(void *owner), void *owner);
CLG_API void clg_cuda_collect(clg_context *ctx);

#endif
