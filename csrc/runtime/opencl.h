/* The part of OpenCL 1.2 that the runtime uses, so that building needs no OpenCL headers.
 * tests/c/check_opencl_header.c holds every line to the Khronos headers. */
#ifndef CLG_OPENCL_H
#define CLG_OPENCL_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

/* clang-format off */
#define CLG_CL_ERRORS(X) \
    X(CL_SUCCESS, 0) X(CL_DEVICE_NOT_FOUND, -1) X(CL_DEVICE_NOT_AVAILABLE, -2) X(CL_COMPILER_NOT_AVAILABLE, -3) \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) X(CL_OUT_OF_RESOURCES, -5) X(CL_OUT_OF_HOST_MEMORY, -6) \
    X(CL_BUILD_PROGRAM_FAILURE, -11) X(CL_MAP_FAILURE, -12) X(CL_MISALIGNED_SUB_BUFFER_OFFSET, -13) \
    X(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14) X(CL_INVALID_VALUE, -30) X(CL_INVALID_PLATFORM, -32) \
    X(CL_INVALID_DEVICE, -33) X(CL_INVALID_CONTEXT, -34) X(CL_INVALID_COMMAND_QUEUE, -36) \
    X(CL_INVALID_HOST_PTR, -37) X(CL_INVALID_MEM_OBJECT, -38) X(CL_INVALID_BINARY, -42) \
    X(CL_INVALID_BUILD_OPTIONS, -43) X(CL_INVALID_PROGRAM, -44) X(CL_INVALID_PROGRAM_EXECUTABLE, -45) \
    X(CL_INVALID_KERNEL_NAME, -46) X(CL_INVALID_KERNEL, -48) X(CL_INVALID_ARG_INDEX, -49) \
    X(CL_INVALID_ARG_VALUE, -50) X(CL_INVALID_ARG_SIZE, -51) X(CL_INVALID_KERNEL_ARGS, -52) \
    X(CL_INVALID_WORK_GROUP_SIZE, -54) X(CL_INVALID_WORK_ITEM_SIZE, -55) X(CL_INVALID_EVENT, -58) \
    X(CL_INVALID_OPERATION, -59) X(CL_INVALID_BUFFER_SIZE, -61) X(CL_INVALID_GLOBAL_WORK_SIZE, -63)

#define CLG_CL_CONSTANTS(X) \
    X(CL_PLATFORM_NAME, 0x0902) X(CL_DEVICE_TYPE_CPU, 2) X(CL_DEVICE_TYPE_GPU, 4) X(CL_DEVICE_TYPE_ACCELERATOR, 8) \
    X(CL_DEVICE_TYPE, 0x1000) X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002) X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004) \
    X(CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C) X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023) X(CL_DEVICE_AVAILABLE, 0x1027) \
    X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028) X(CL_DEVICE_NAME, 0x102B) X(CL_DRIVER_VERSION, 0x102D) \
    X(CL_DEVICE_EXTENSIONS, 0x1030) X(CL_DEVICE_MEM_BASE_ADDR_ALIGN, 0x1019) \
    X(CL_DEVICE_PLATFORM, 0x1031) X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032) X(CL_DEVICE_HOST_UNIFIED_MEMORY, 0x1035) \
    X(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, 0x103A) X(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 0x4000) \
    X(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV, 0x4001) X(CL_QUEUE_CONTEXT, 0x1090) X(CL_QUEUE_DEVICE, 0x1091) \
    X(CL_QUEUE_PROPERTIES, 0x1093) X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) X(CL_CONTEXT_PLATFORM, 0x1084) \
    X(CL_MEM_READ_WRITE, 1) X(CL_MEM_READ_ONLY, 4) X(CL_MEM_USE_HOST_PTR, 8) X(CL_MEM_ALLOC_HOST_PTR, 16) \
    X(CL_MEM_SIZE, 0x1102) X(CL_MEM_HOST_PTR, 0x1103) X(CL_MAP_READ, 1) X(CL_MAP_WRITE, 2) \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165) X(CL_PROGRAM_BINARIES, 0x1166) X(CL_PROGRAM_BUILD_LOG, 0x1183) \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0) X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005) X(CL_DEVICE_ENDIAN_LITTLE, 0x1026) \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) X(CL_COMPLETE, 0) X(CL_DEVICE_PROFILE, 0x102E) \
    X(CL_DEVICE_VERSION, 0x102F) X(CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV, 0x4005) X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)

/* Each function, its place in a driver's ICD dispatch table, its result and its parameters. */
#define CLG_CL_FUNCTIONS(X) \
    X(clGetPlatformIDs, 0, cl_int, cl_uint, cl_platform_id *, cl_uint *) \
    X(clGetPlatformInfo, 1, cl_int, cl_platform_id, cl_uint, size_t, void *, size_t *) \
    X(clGetDeviceIDs, 2, cl_int, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *) \
    X(clGetDeviceInfo, 3, cl_int, cl_device_id, cl_uint, size_t, void *, size_t *) \
    X(clCreateContext, 4, cl_context, const intptr_t *, cl_uint, const cl_device_id *, \
      void (*)(const char *, const void *, size_t, void *), void *, cl_int *) \
    X(clRetainContext, 6, cl_int, cl_context) \
    X(clReleaseContext, 7, cl_int, cl_context) \
    X(clCreateCommandQueue, 9, cl_command_queue, cl_context, cl_device_id, cl_ulong, cl_int *) \
    X(clRetainCommandQueue, 10, cl_int, cl_command_queue) \
    X(clReleaseCommandQueue, 11, cl_int, cl_command_queue) \
    X(clGetCommandQueueInfo, 12, cl_int, cl_command_queue, cl_uint, size_t, void *, size_t *) \
    X(clCreateBuffer, 14, cl_mem, cl_context, cl_ulong, size_t, void *, cl_int *) \
    X(clReleaseMemObject, 18, cl_int, cl_mem) \
    X(clGetMemObjectInfo, 20, cl_int, cl_mem, cl_uint, size_t, void *, size_t *) \
    X(clCreateProgramWithSource, 26, cl_program, cl_context, cl_uint, const char **, const size_t *, cl_int *) \
    X(clCreateProgramWithBinary, 27, cl_program, cl_context, cl_uint, const cl_device_id *, const size_t *, \
      const unsigned char **, cl_int *, cl_int *) \
    X(clReleaseProgram, 29, cl_int, cl_program) \
    X(clBuildProgram, 30, cl_int, cl_program, cl_uint, const cl_device_id *, const char *, \
      void (*)(cl_program, void *), void *) \
    X(clGetProgramInfo, 32, cl_int, cl_program, cl_uint, size_t, void *, size_t *) \
    X(clGetProgramBuildInfo, 33, cl_int, cl_program, cl_device_id, cl_uint, size_t, void *, size_t *) \
    X(clCreateKernel, 34, cl_kernel, cl_program, const char *, cl_int *) \
    X(clReleaseKernel, 37, cl_int, cl_kernel) \
    X(clSetKernelArg, 38, cl_int, cl_kernel, cl_uint, size_t, const void *) \
    X(clGetKernelWorkGroupInfo, 40, cl_int, cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *) \
    X(clWaitForEvents, 41, cl_int, cl_uint, const cl_event *) \
    X(clGetEventInfo, 42, cl_int, cl_event, cl_uint, size_t, void *, size_t *) \
    X(clReleaseEvent, 44, cl_int, cl_event) \
    X(clFlush, 46, cl_int, cl_command_queue) \
    X(clFinish, 47, cl_int, cl_command_queue) \
    X(clEnqueueReadBuffer, 48, cl_int, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, \
      const cl_event *, cl_event *) \
    X(clEnqueueWriteBuffer, 49, cl_int, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint, \
      const cl_event *, cl_event *) \
    X(clEnqueueMapBuffer, 56, void *, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, cl_uint, \
      const cl_event *, cl_event *, cl_int *) \
    X(clEnqueueUnmapMemObject, 58, cl_int, cl_command_queue, cl_mem, void *, cl_uint, const cl_event *, cl_event *) \
    X(clEnqueueNDRangeKernel, 59, cl_int, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, \
      const size_t *, cl_uint, const cl_event *, cl_event *) \
    X(clEnqueueNativeKernel, 61, cl_int, cl_command_queue, void (*)(void *), void *, size_t, cl_uint, const cl_mem *, \
      const void **, cl_uint, const cl_event *, cl_event *) \
    X(clSetMemObjectDestructorCallback, 83, cl_int, cl_mem, void (*)(cl_mem, void *), void *) \
    X(clEnqueueMarkerWithWaitList, 105, cl_int, cl_command_queue, cl_uint, const cl_event *, cl_event *)
/* clang-format on */

/* CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL, which no enumerator can hold. */
#define CLG_CL_THREAD_LOCAL_EXEC ((cl_ulong)1 << 31)

#ifndef CL_SUCCESS
#define CLG_ENUMERATOR(name, value) name = (value),
enum { CLG_CL_ERRORS(CLG_ENUMERATOR) CLG_CL_CONSTANTS(CLG_ENUMERATOR) };
#endif

#define CLG_MEMBER(name, slot, result, ...) result (*name)(__VA_ARGS__);
typedef struct {
    CLG_CL_FUNCTIONS(CLG_MEMBER)
} clg_opencl;
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

#endif
