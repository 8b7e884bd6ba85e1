/* A wrapper for every function in the runtime's own list, so a new call is covered as soon as it is listed.
 * What a call creates or releases follows from its name and the types of its parameters. */
#include "runtime/opencl.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "each.h"
#include "shim.h"

typedef enum { OTHER, OBJECT, NEW_EVENT, ERROR_CODE } argument_kind;

typedef struct {
    const char *name;
    bool returns_code, fails;
    int count;
    struct {
        argument_kind kind;
        uintptr_t value;
    } arguments[14];
} call;

static clg_opencl real;
static shim_set objects, buffers, lent_buffers, ptx_programs;
static int64_t lent_count, ptx_count;

static bool is(const call *c, const char *prefix) { return strncmp(c->name, prefix, strlen(prefix)) == 0; }
static uintptr_t value(const call *c, int index) { return c->arguments[index].value; }

static bool has_ptx(const char *source)
{
    return strstr(source, "#define PTX 1") || strstr(source, "#define DOT4 DOT4_DP4A") ||
           strstr(source, ".sync.aligned");
}

static void forget(const call *c, uintptr_t object)
{
    if (!shim_remove(&objects, &shim.live_objects, object)) shim.misused_call = c->name;
    if (shim_has(&objects, object)) return;
    shim_remove(&buffers, &shim.live_buffer_bytes, object);
    shim_remove(&lent_buffers, &lent_count, object);
    shim_remove(&ptx_programs, &ptx_count, object);
}

static bool waits(const call *c)
{
    const bool is_transfer = is(c, "clEnqueueRead") || is(c, "clEnqueueWrite") || is(c, "clEnqueueMap");
    return is(c, "clFinish") || is(c, "clWaitForEvents") || is(c, "clGetEventInfo") ||
           (is_transfer && value(c, 2));
}

/* A mapping counts as an object. Its pointer may be a lent buffer's, but never a handle. */
static uintptr_t mapping(uintptr_t pointer) { return ~pointer; }

/* Returns whether the driver is to be called. A caller can do nothing about a release or a wait that fails,
 * so those take effect all the same. */
static bool begin(call *c)
{
    for (int i = 0; i < c->count; i++)
        if (c->arguments[i].kind == OBJECT && !shim_has(&objects, value(c, i))) {
            shim.misused_call = c->name;
            c->fails = true;
            return false;
        }
    /* A run of polls counts once, because its length depends on timing. */
    static _Thread_local bool was_poll;
    const bool is_poll = is(c, "clGetEventInfo");
    c->fails = !(is_poll && was_poll) && shim_fails(c->name);
    was_poll = is_poll;
    if (is(c, "clRelease"))
        forget(c, value(c, 0));
    else if (is(c, "clEnqueueUnmap"))
        forget(c, mapping(value(c, 2)));
    else if (!is(c, "clFinish") && !is(c, "clWaitForEvents"))
        return !c->fails;
    return true;
}

/* The memory under a buffer is not lent if it ends with the buffer. The driver's thread frees it some time
 * after the release, so it counts only as that buffer. */
static void note_owned(uintptr_t mem, uintptr_t block)
{
    shim_uncount_block(block);
    size_t bytes = 0;
    real.clGetMemObjectInfo((cl_mem)mem, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    shim_remove(&lent_buffers, &lent_count, mem);
    shim_add(&buffers, &shim.live_buffer_bytes, mem, (int64_t)bytes);
}

static void note_success(const call *c, uintptr_t result)
{
    if (is(c, "clCreate")) shim_add(&objects, &shim.live_objects, result, 1);
    if (is(c, "clRetain")) shim_add(&objects, &shim.live_objects, value(c, 0), 1);
    if (is(c, "clEnqueueMap")) shim_add(&objects, &shim.live_objects, mapping(result), 1);
    for (int i = 0; i < c->count; i++)
        if (c->arguments[i].kind == NEW_EVENT && value(c, i))
            shim_add(&objects, &shim.live_objects, *(uintptr_t *)value(c, i), 1);
    if (is(c, "clCreateBuffer") && value(c, 1) & CL_MEM_USE_HOST_PTR)
        shim_add(&lent_buffers, &lent_count, result, 1);
    else if (is(c, "clCreateBuffer"))
        shim_add(&buffers, &shim.live_buffer_bytes, result, (int64_t)value(c, 2));
    if (is(c, "clSetMemObjectDestructorCallback")) note_owned(value(c, 0), value(c, 2));
    if (is(c, "clCreateProgramWithSource") && has_ptx(*(const char **)value(c, 2)))
        shim_add(&ptx_programs, &ptx_count, result, 1);
    /* Only direct launches have a global offset, and they have ended already. */
    const bool is_queued = is(c, "clEnqueueNDRangeKernel") && !value(c, 3);
    if (is_queued && lent_count > 0) shim.is_using_host_memory = true;
    if (waits(c)) shim.is_using_host_memory = false;
    shim.launches += is_queued;
    shim.waits += waits(c);
}

static intptr_t end(const call *c, bool was_called, intptr_t result)
{
    if (was_called && (c->returns_code ? result == CL_SUCCESS : result != 0))
        note_success(c, (uintptr_t)result);
    if (!c->fails) return result;
    if (c->returns_code) return shim.error_code;
    const int last = c->count - 1;
    if (c->arguments[last].kind == ERROR_CODE && value(c, last))
        *(cl_int *)value(c, last) = (cl_int)shim.error_code;
    return 0;
}

/* clang-format off */
#define DESCRIBE(type, name) \
    {_Generic(name, cl_context: OBJECT, cl_command_queue: OBJECT, cl_mem: OBJECT, cl_program: OBJECT, \
              cl_kernel: OBJECT, cl_event: OBJECT, cl_event *: NEW_EVENT, cl_int *: ERROR_CODE, default: OTHER), \
     (uintptr_t)name}
#define DEFINE_WRAPPER(name, slot, result, ...) \
    static result wrapped_##name(EACH(DECLARE, __VA_ARGS__)) \
    { \
        call c = {#name, _Generic((result)0, cl_int: true, default: false), false, COUNT(__VA_ARGS__), \
                  {EACH(DESCRIBE, __VA_ARGS__)}}; \
        const bool is_called = begin(&c); \
        return (result)end(&c, is_called, is_called ? (intptr_t)real.name(EACH(PASS, __VA_ARGS__)) : 0); \
    }
CLG_CL_FUNCTIONS(DEFINE_WRAPPER)
/* clang-format on */

/* The poses lie between the wrappers and the driver. */
static clg_opencl driver;

static cl_int pose_device(cl_device_id device, cl_uint property, size_t bytes, void *out, size_t *bytes_out)
{
    const bool is_major = property == CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV;
    if (shim.poses_as_h100 && (is_major || property == CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)) {
        *(cl_uint *)out = is_major ? 9 : 0;
        return CL_SUCCESS;
    }
    const cl_int code = driver.clGetDeviceInfo(device, property, bytes, out, bytes_out);
    const int64_t posed = property == CL_DEVICE_TYPE                  ? shim.device_type
                          : property == CL_DEVICE_MAX_MEM_ALLOC_SIZE  ? shim.max_buffer_bytes
                          : property == CL_DEVICE_MAX_WORK_GROUP_SIZE ? shim.max_group_size
                                                                      : 0;
    if (posed && out) *(cl_ulong *)out = (cl_ulong)posed;
    if (shim.floats_per_vector && property == CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT)
        *(cl_uint *)out = (cl_uint)shim.floats_per_vector;
    if (shim.compute_units && property == CL_DEVICE_MAX_COMPUTE_UNITS)
        *(cl_uint *)out = (cl_uint)shim.compute_units;
    if (shim.device_name && property == CL_DEVICE_NAME && out) snprintf(out, bytes, "%s", shim.device_name);
    return code;
}

static cl_int pose_kernel(cl_kernel kernel, cl_device_id device, cl_uint property, size_t bytes, void *out,
                          size_t *bytes_out)
{
    const cl_int code = driver.clGetKernelWorkGroupInfo(kernel, device, property, bytes, out, bytes_out);
    if (shim.kernel_group_size && property == CL_KERNEL_WORK_GROUP_SIZE)
        *(size_t *)out = (size_t)shim.kernel_group_size;
    return code;
}

static cl_int pose_platform(cl_platform_id id, cl_uint property, size_t bytes, void *out, size_t *bytes_out)
{
    const cl_int code = driver.clGetPlatformInfo(id, property, bytes, out, bytes_out);
    if (shim.poses_as_h100 && property == CL_PLATFORM_NAME && out) snprintf(out, bytes, "NVIDIA CUDA");
    return code;
}

static cl_program only_program;

static cl_program pose_source(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                              cl_int *code)
{
    if (!only_program) return driver.clCreateProgramWithSource(context, count, texts, lengths, code);
    *code = CL_SUCCESS;
    return only_program;
}

static cl_kernel pose_entry(cl_program program, const char *name, cl_int *code)
{
    static char only_name[128];
    if (program != only_program) return driver.clCreateKernel(program, name, code);
    if (!only_name[0]) snprintf(only_name, sizeof only_name, "%s", name);
    return driver.clCreateKernel(program, only_name, code);
}

static cl_int pose_release(cl_program program)
{
    return program == only_program ? CL_SUCCESS : driver.clReleaseProgram(program);
}

static cl_int pose_compiler(cl_program program, cl_uint count, const cl_device_id *devices,
                            const char *options, void (*notify)(cl_program, void *), void *data)
{
    if (only_program) return CL_SUCCESS;
    if (shim.builds_one_program) only_program = program;
    if (!shim.poses_as_h100) return driver.clBuildProgram(program, count, devices, options, notify, data);
    if (shim_has(&ptx_programs, (uintptr_t)program)) return CL_BUILD_PROGRAM_FAILURE;
    char portable[256];
    const char *nvidia = strstr(options, " -cl-nv-");
    snprintf(portable, sizeof portable, "%.*s", nvidia ? (int)(nvidia - options) : -1, options);
    return driver.clBuildProgram(program, count, devices, portable, notify, data);
}

static cl_int pose_binary(cl_program program, cl_uint property, size_t bytes, void *out, size_t *bytes_out)
{
    if (shim.cuda != CUDA_STAND_IN) return driver.clGetProgramInfo(program, property, bytes, out, bytes_out);
    if (property == CL_PROGRAM_BINARY_SIZES) *(size_t *)out = SHIM_PTX_BYTES, *bytes_out = sizeof(size_t);
    if (property == CL_PROGRAM_BINARIES) shim_write_ptx(program, *(char **)out);
    return CL_SUCCESS;
}

void *shim_wrap_opencl(const char *name, void *symbol)
{
    void *wrapper = symbol;
#define WRAP_IF_NAMED(function, ...)                                                                         \
    if (symbol && strcmp(name, #function) == 0) driver.function = symbol, wrapper = wrapped_##function;
    CLG_CL_FUNCTIONS(WRAP_IF_NAMED)
    real = driver;
    real.clGetDeviceInfo = pose_device;
    real.clGetPlatformInfo = pose_platform;
    real.clGetKernelWorkGroupInfo = pose_kernel;
    real.clCreateProgramWithSource = pose_source;
    real.clCreateKernel = pose_entry;
    real.clReleaseProgram = pose_release;
    real.clBuildProgram = pose_compiler;
    real.clGetProgramInfo = pose_binary;
    return wrapper;
}
