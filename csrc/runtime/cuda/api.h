/* The part of CUDA's driver API, as of 11.8, that the runtime uses, so that building needs no toolkit. */
#ifndef CLG_CUDA_API_H
#define CLG_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#include "base/errors.h"

typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUuserObject_st *cu_user_object;

typedef struct {
    int id, padding;
    int value[16];
} cu_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    cu_stream stream;
    const cu_launch_attribute *attributes;
    unsigned attribute_count;
} cu_launch_config;

/* clang-format off */
#define CLG_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) X(CUDA_ERROR_OUT_OF_MEMORY, 2) X(CUDA_ERROR_NOT_READY, 600) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
    X(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17) X(CU_STREAM_NON_BLOCKING, 1) X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(CU_JIT_MAX_REGISTERS, 0) X(CU_JIT_ERROR_LOG_BUFFER, 5) X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1) X(CU_GRAPH_USER_OBJECT_MOVE, 1) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) X(CU_TENSOR_MAP_SWIZZLE_32B, 1) \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2) X(CU_TENSOR_MAP_SWIZZLE_128B, 3) X(CU_TENSOR_MAP_L2_PROMOTION_NONE, 0) \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

/* A function's name, the suffix of its symbol, and its parameters. */
#define CLG_CUDA_FUNCTIONS(X) \
    X(cuInit, "", unsigned) \
    X(cuGetErrorName, "", int, const char **) \
    X(cuDeviceGetCount, "", int *) \
    X(cuDeviceGet, "", int *, int) \
    X(cuDeviceGetName, "", char *, int, int) \
    X(cuDeviceGetAttribute, "", int *, int, int) \
    X(cuDevicePrimaryCtxRetain, "", cu_context *, int) \
    X(cuCtxGetCurrent, "", cu_context *) \
    X(cuCtxSetCurrent, "", cu_context) \
    X(cuMemGetInfo, "_v2", size_t *, size_t *) \
    X(cuMemAlloc, "_v2", cu_address *, size_t) \
    X(cuMemFree, "_v2", cu_address) \
    X(cuMemHostAlloc, "", void **, size_t, unsigned) \
    X(cuMemFreeHost, "", void *) \
    X(cuPointerGetAttribute, "", void *, int, cu_address) \
    X(cuMemcpyHtoDAsync, "_v2", cu_address, const void *, size_t, cu_stream) \
    X(cuMemcpyDtoHAsync, "_v2", void *, cu_address, size_t, cu_stream) \
    X(cuMemsetD8Async, "", cu_address, unsigned char, size_t, cu_stream) \
    X(cuStreamCreate, "", cu_stream *, unsigned) \
    X(cuStreamSynchronize, "", cu_stream) \
    X(cuStreamWaitEvent, "", cu_stream, cu_event, unsigned) \
    X(cuStreamGetCaptureInfo, "_v2", cu_stream, int *, unsigned long long *, cu_graph *, void *, size_t *) \
    X(cuThreadExchangeStreamCaptureMode, "", int *) \
    X(cuEventCreate, "", cu_event *, unsigned) \
    X(cuEventRecord, "", cu_event, cu_stream) \
    X(cuEventQuery, "", cu_event) \
    X(cuEventSynchronize, "", cu_event) \
    X(cuEventDestroy, "_v2", cu_event) \
    X(cuModuleLoadDataEx, "", cu_module *, const void *, unsigned, int *, void **) \
    X(cuModuleGetFunction, "", cu_function *, cu_module, const char *) \
    X(cuModuleUnload, "", cu_module) \
    X(cuFuncGetAttribute, "", int *, int, cu_function) \
    X(cuFuncSetAttribute, "", cu_function, int, int) \
    X(cuLaunchKernelEx, "", const cu_launch_config *, cu_function, void **, void **) \
    X(cuUserObjectCreate, "", cu_user_object *, void *, void (*)(void *), unsigned, unsigned) \
    X(cuUserObjectRelease, "", cu_user_object, unsigned) \
    X(cuGraphRetainUserObject, "", cu_graph, cu_user_object, unsigned, unsigned)

/* Those of CUDA 12.0, which are NULL where the driver is older. */
#define CLG_NEWER_CUDA_FUNCTIONS(X) \
    X(cuTensorMapEncodeTiled, "", void *, int, unsigned, void *, const uint64_t *, const uint64_t *, \
      const unsigned *, const unsigned *, int, int, int, int)
/* clang-format on */

#define CLG_CUDA_ENUMERATOR(name, value) name = (value),
enum { CLG_CUDA_CONSTANTS(CLG_CUDA_ENUMERATOR) };
#define CU_STREAM_LEGACY ((cu_stream)1)
#define CU_STREAM_PER_THREAD ((cu_stream)2)

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define CLG_CUDA_MEMBER(name, suffix, ...) int (*name)(__VA_ARGS__);
typedef struct {
    CLG_CUDA_FUNCTIONS(CLG_CUDA_MEMBER)
    CLG_NEWER_CUDA_FUNCTIONS(CLG_CUDA_MEMBER)
} clg_cuda_api;

/* It is filled in once clg_load_cuda() has succeeded, which one thread at a time may call. */
extern clg_cuda_api clg_cuda;
clg_status clg_load_cuda(clg_error *err);

clg_status clg_check_cuda(int code, const char *call, clg_error *err);
#define CLG_CU(err, function, ...) clg_check_cuda(clg_cuda.function(__VA_ARGS__), #function, err)

#endif
