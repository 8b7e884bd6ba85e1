#include "runtime/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/checked.h"

enum { MAX_DEVICES = 64, MAX_TEXT = 1024 };

static pthread_once_t list_once = PTHREAD_ONCE_INIT;
static clg_device devices[MAX_DEVICES];
static int device_count;

/* A property that the device does not know reads as 0. */
#define DEFINE_QUERY(name, type)                                                                             \
    static type name(const clg_device *device, cl_uint property)                                             \
    {                                                                                                        \
        type value = 0;                                                                                      \
        return device->cl.clGetDeviceInfo(device->id, property, sizeof(type), &value, NULL) == CL_SUCCESS    \
                   ? value                                                                                   \
                   : 0;                                                                                      \
    }
DEFINE_QUERY(query_uint, cl_uint)
DEFINE_QUERY(query_ulong, cl_ulong)
DEFINE_QUERY(query_size, size_t)
DEFINE_QUERY(query_platform, cl_platform_id)

static void copy_trimmed(char *out, size_t capacity, const char *text)
{
    text += strspn(text, " ");
    size_t length = strnlen(text, capacity - 1);
    while (length > 0 && text[length - 1] == ' ') length--;
    snprintf(out, capacity, "%.*s", (int)length, text);
}

static void query_names(clg_device *device)
{
    clg_device_info *info = &device->facts.info;
    char name[MAX_TEXT] = "", platform[MAX_TEXT] = "", version[MAX_TEXT] = "";
    device->cl.clGetDeviceInfo(device->id, CL_DEVICE_NAME, sizeof name, name, NULL);
    device->cl.clGetDeviceInfo(device->id, CL_DRIVER_VERSION, sizeof version, version, NULL);
    device->cl.clGetPlatformInfo(device->platform, CL_PLATFORM_NAME, sizeof platform, platform, NULL);
    copy_trimmed(info->name, sizeof info->name, name);
    copy_trimmed(info->platform, sizeof info->platform, platform);
    copy_trimmed(info->driver_version, sizeof info->driver_version, version);
}

static unsigned nvidia_capabilities(const clg_device *device)
{
    const cl_uint major = query_uint(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
    const cl_uint minor = query_uint(device, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
    return (major >= 8 ? CLG_CAP_MMA | CLG_CAP_LARGE_LOCAL : 0) |
           (major == 9 && minor == 0 ? CLG_CAP_WGMMA : 0);
}

/* A CPU device is the host's own processor. PoCL passes inline assembly through, even for instructions that
 * are newer than the processor it compiles for. */
static unsigned cpu_capabilities(const clg_device_facts *facts)
{
    unsigned capabilities = 0;
#ifdef __x86_64__
    enum { FEATURES = 7, AVX512_VNNI_IN_ECX = 1 << 11, AVX_VNNI_IN_EAX = 1 << 4 };
    unsigned eax, ebx, ecx, edx;
    if (strcmp(facts->info.platform, "Portable Computing Language") != 0) return 0;
    if (facts->vector_bytes == 64 && __get_cpuid_count(FEATURES, 0, &eax, &ebx, &ecx, &edx) &&
        ecx & AVX512_VNNI_IN_ECX)
        capabilities |= CLG_CAP_VNNI_512;
    if (facts->vector_bytes >= 32 && __get_cpuid_count(FEATURES, 1, &eax, &ebx, &ecx, &edx) &&
        eax & AVX_VNNI_IN_EAX)
        capabilities |= CLG_CAP_VNNI_256;
#else
    (void)facts;
#endif
    return capabilities;
}

clg_device clg_inspect_device(const clg_opencl *cl, cl_device_id id)
{
    clg_device device = {.cl = *cl, .id = id};
    clg_device_facts *facts = &device.facts;
    clg_device_info *info = &facts->info;
    device.platform = query_platform(&device, CL_DEVICE_PLATFORM);
    query_names(&device);
    const cl_ulong type = query_ulong(&device, CL_DEVICE_TYPE);
    info->type = type & CL_DEVICE_TYPE_GPU   ? CLG_DEVICE_GPU
                 : type & CL_DEVICE_TYPE_CPU ? CLG_DEVICE_CPU
                                             : CLG_DEVICE_OTHER;
    info->compute_units = (int)clg_max(query_uint(&device, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    info->memory_bytes = query_ulong(&device, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_buffer_bytes = query_ulong(&device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->has_float64 = query_ulong(&device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    /* Integrated GPUs share memory too, but copy any that is not aligned to pages. */
    info->shares_host_memory = info->type == CLG_DEVICE_CPU;
    facts->max_group_size =
        (int)clg_clamp((int64_t)query_size(&device, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1, 1024);
    facts->local_bytes = (int64_t)query_ulong(&device, CL_DEVICE_LOCAL_MEM_SIZE);
    if (info->type == CLG_DEVICE_CPU) {
        facts->device_class = CLG_CLASS_CPU;
        facts->vector_bytes =
            (int)clg_clamp(4L * query_uint(&device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 16, 64);
        facts->capabilities = cpu_capabilities(facts);
    } else if (strcmp(info->platform, "NVIDIA CUDA") == 0) {
        facts->device_class = CLG_CLASS_NVIDIA;
        facts->capabilities = nvidia_capabilities(&device);
    }
    /* An integrated GPU counts its units in much smaller pieces than a card does. */
    const bool is_integrated = query_uint(&device, CL_DEVICE_HOST_UNIFIED_MEMORY);
    device.strength = (double)info->compute_units * (is_integrated ? 1 : 16);
    if (info->type == CLG_DEVICE_GPU)
        device.strength *= query_uint(&device, CL_DEVICE_MAX_CLOCK_FREQUENCY) + 1.0;
    return device;
}

static void list_devices(void)
{
    const clg_platform_list *list = clg_platforms();
    for (const clg_platform *platform = list->platforms; platform < list->platforms + list->count;
         platform++) {
        const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
        cl_device_id ids[MAX_DEVICES];
        cl_uint count = 0;
        if (platform->cl.clGetDeviceIDs(platform->id, types, MAX_DEVICES, ids, &count) != CL_SUCCESS)
            continue;
        for (cl_uint i = 0; i < count && i < MAX_DEVICES && device_count < MAX_DEVICES; i++) {
            const clg_device device = clg_inspect_device(&platform->cl, ids[i]);
            if (query_uint(&device, CL_DEVICE_AVAILABLE) && query_uint(&device, CL_DEVICE_COMPILER_AVAILABLE))
                devices[device_count++] = device;
        }
    }
}

clg_status clg_device_count(int *count, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    pthread_once(&list_once, list_devices);
    *count = device_count;
    return CLG_OK;
}

static clg_status require_a_device(clg_error *err)
{
    int count;
    CLG_TRY(clg_device_count(&count, err));
    if (count > 0) return CLG_OK;
    return clg_fail(
        err, CLG_NO_DEVICE,
        "no OpenCL device was found. Install your GPU's driver, or a runtime for the CPU: on x86-64 Linux "
        "`pip install intel-opencl-rt intel-cmplr-lib-rt` (clgemm's \"cpu\" extra), and elsewhere PoCL, as "
        "in "
        "`apt install pocl-opencl-icd`. %s",
        clg_platforms()->failure);
}

static clg_status no_such_device(const char *selector, clg_error *err)
{
    char listing[2048] = "";
    for (int i = 0; i < device_count; i++) {
        const size_t length = strlen(listing);
        snprintf(listing + length, sizeof listing - length, "%s%d: %s (%s)", i ? ", " : "", i,
                 devices[i].facts.info.name, devices[i].facts.info.platform);
    }
    return clg_fail(err, CLG_INVALID, "no device matches '%s'; the devices are %s", selector, listing);
}

clg_status clg_device_at(int index, const clg_device **device, clg_error *err)
{
    CLG_TRY(require_a_device(err));
    if (index < 0 || index >= device_count)
        return clg_fail(err, CLG_INVALID, "there is no device %d; the indices are 0 to %d", index,
                        device_count - 1);
    *device = &devices[index];
    return CLG_OK;
}

clg_status clg_device_describe(int index, clg_device_info *info, clg_error *err)
{
    const clg_device *device;
    CLG_TRY(clg_device_at(index, &device, err));
    *info = device->facts.info;
    return CLG_OK;
}

static bool contains(const char *text, const char *part)
{
    for (; *text; text++)
        if (strncasecmp(text, part, strlen(part)) == 0) return true;
    return false;
}

static bool matches(int index, const char *selector)
{
    const clg_device_info *info = &devices[index].facts.info;
    char *end;
    const long number = strtol(selector, &end, 10);
    /* A larger number is part of a name, such as 4090. */
    if (end != selector && !*end && number < MAX_DEVICES) return number == index;
    if (strcasecmp(selector, "gpu") == 0) return info->type == CLG_DEVICE_GPU;
    if (strcasecmp(selector, "cpu") == 0) return info->type == CLG_DEVICE_CPU;
    return contains(info->name, selector) || contains(info->platform, selector);
}

static bool is_preferred(const clg_device *a, const clg_device *b)
{
    const clg_device_type a_type = a->facts.info.type, b_type = b->facts.info.type;
    return a_type != b_type ? a_type < b_type : a->strength > b->strength;
}

clg_status clg_device_find(const char *selector, int *index, clg_error *err)
{
    CLG_TRY(require_a_device(err));
    const char *wanted = selector ? selector : getenv("CLGEMM_DEVICE");
    *index = -1;
    for (int i = 0; i < device_count; i++)
        if ((!wanted || !*wanted || matches(i, wanted)) &&
            (*index < 0 || is_preferred(&devices[i], &devices[*index])))
            *index = i;
    if (*index >= 0) return CLG_OK;
    const clg_status status = no_such_device(wanted, err);
    return selector ? status : clg_in_context(err, status, "CLGEMM_DEVICE");
}
