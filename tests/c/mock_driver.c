/* A driver of cl_khr_icd 2.0, whose table holds only the tag. It offers the system's first device once more,
 * described as the variables MOCK_NAME, MOCK_VERSION, MOCK_PROFILE and MOCK_IS_GPU say. MOCK_LACKS names a
 * function that it does not have. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/opencl.h"

static const intptr_t table[256] = {0x4F50454E434C3331};
static struct _cl_platform_id { /* NOLINT(bugprone-reserved-identifier) */
    const intptr_t *table;
    void *dispatch_data;
} platform = {table};
static clg_opencl loader;

static cl_int list_platforms(cl_uint capacity, cl_platform_id *ids, cl_uint *count)
{
    if (capacity) ids[0] = &platform;
    *count = 1;
    return CL_SUCCESS;
}

static cl_int list_devices(cl_platform_id id, cl_ulong types, cl_uint capacity, cl_device_id *ids,
                           cl_uint *count)
{
    loader.clGetPlatformIDs(1, &id, NULL);
    *count = 1;
    return loader.clGetDeviceIDs(id, types, capacity > 0, ids, NULL);
}

static cl_int describe_device(cl_device_id id, cl_uint property, size_t bytes, void *out, size_t *bytes_out)
{
    const cl_int code = loader.clGetDeviceInfo(id, property, bytes, out, bytes_out);
    const char *text = getenv(property == CL_DEVICE_NAME      ? "MOCK_NAME"
                              : property == CL_DEVICE_VERSION ? "MOCK_VERSION"
                              : property == CL_DEVICE_PROFILE ? "MOCK_PROFILE"
                                                              : "");
    if (text) snprintf(out, bytes, "%s", text);
    if (property == CL_DEVICE_TYPE && getenv("MOCK_IS_GPU")) *(cl_ulong *)out = CL_DEVICE_TYPE_GPU;
    /* Enough to outrank any other device of its type. */
    if (property == CL_DEVICE_MAX_COMPUTE_UNITS) *(cl_uint *)out = 1 << 16;
    return code;
}

static void *find_function(cl_platform_id id, const char *name)
{
    void *function = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name);
#define KEEP_IF_NAMED(member, ...)                                                                           \
    if (strcmp(name, #member) == 0) loader.member = function;
    CLG_CL_FUNCTIONS(KEEP_IF_NAMED)
    const char *lacked = getenv("MOCK_LACKS");
    if (id != &platform || (lacked && strcmp(name, lacked) == 0)) return NULL;
    if (strcmp(name, "clGetDeviceIDs") == 0) return list_devices;
    return strcmp(name, "clGetDeviceInfo") == 0 ? (void *)describe_device : function;
}

void *clGetExtensionFunctionAddress(const char *name)
{
    if (strcmp(name, "clIcdGetPlatformIDsKHR") == 0) return list_platforms;
    return strcmp(name, "clIcdGetFunctionAddressForPlatformKHR") == 0 ? find_function : NULL;
}
