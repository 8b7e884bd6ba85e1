#include "runtime/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/checked.h"
#include "runtime/system.h"
#include "targets/dot_products.h"

#ifdef __linux__
#define IS_LINUX true
#else
#define IS_LINUX false
#endif

enum { MAX_TEXT = 1024, MAX_EXTENSIONS = 16384, MAX_DIMENSIONS = 16 };

typedef struct {
    clg_device *device;
    clg_error *err;
    clg_status status; /* of the first query that met a shortage */
} inspection;

/* A property that the device does not know leaves `value` as it is. */
static void query(inspection *of, cl_uint property, void *value, size_t bytes)
{
    if (of->status != CLG_OK) return;
    const cl_int code = of->device->cl.clGetDeviceInfo(of->device->id, property, bytes, value, NULL);
    of->status = clg_check_shortage(code, "clGetDeviceInfo", of->err);
}

#define DEFINE_QUERY(name, type)                                                                             \
    static type name(inspection *of, cl_uint property)                                                       \
    {                                                                                                        \
        type value = 0;                                                                                      \
        query(of, property, &value, sizeof(type));                                                           \
        return value;                                                                                        \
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

static void query_names(inspection *of)
{
    clg_device *device = of->device;
    clg_device_info *info = &device->facts.info;
    char name[MAX_TEXT] = "", platform[MAX_TEXT] = "", version[MAX_TEXT] = "";
    query(of, CL_DEVICE_NAME, name, sizeof name);
    query(of, CL_DRIVER_VERSION, version, sizeof version);
    device->platform = query_platform(of, CL_DEVICE_PLATFORM);
    if (of->status != CLG_OK) return;
    const cl_int code =
        device->cl.clGetPlatformInfo(device->platform, CL_PLATFORM_NAME, sizeof platform, platform, NULL);
    of->status = clg_check_shortage(code, "clGetPlatformInfo", of->err);
    copy_trimmed(info->name, sizeof info->name, name);
    copy_trimmed(info->platform, sizeof info->platform, platform);
    copy_trimmed(info->driver_version, sizeof info->driver_version, version);
}

static unsigned nvidia_capabilities(inspection *of)
{
    const cl_uint major = query_uint(of, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
    const cl_uint minor = query_uint(of, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
    return (major >= 8 ? CLG_CAP_PTX | CLG_CAP_MMA | CLG_CAP_LARGE_LOCAL : 0) |
           (major == 9 && minor == 0 ? CLG_CAPS_OF_SM90 : 0) |
           clg_older_nvidia_capabilities(of->device->facts.info.name, major, minor);
}

/* An intrinsic that the compiler's target lacks ends the process, and this variable changes the target. */
static bool calls_intrinsics(const clg_device_info *info)
{
    return strcmp(info->platform, "Intel(R) OpenCL") == 0 && !getenv("CL_CONFIG_CPU_TARGET_ARCH");
}

/* So does a wrong signature, and vpdpbusd's depends on the version of LLVM, so only a tested release calls
 * it. Of the two kinds of VNNI, that runtime is known to look only for AVX-512's. */
#ifdef __x86_64__
static bool calls_vnni(const clg_device_facts *facts)
{
    static const char *const tested[] = {"2026.22.11.", "2026.22.12."};
    for (size_t i = 0; i < sizeof tested / sizeof *tested; i++)
        if (strncmp(facts->info.driver_version, tested[i], strlen(tested[i])) == 0)
            return facts->calls_intrinsics && __builtin_cpu_supports("avx512vnni");
    return false;
}
#endif

/* A CPU device is the host's own processor. PoCL passes inline assembly through, even for instructions that
 * are newer than the processor it compiles for. */
static unsigned cpu_capabilities(const clg_device_facts *facts)
{
    unsigned capabilities = 0;
#ifdef __x86_64__
    enum { FEATURES = 7, AVX512_VNNI_IN_ECX = 1 << 11, AMX_INT8_IN_EDX = 1 << 25 };
    enum { AVX_VNNI_IN_EAX = 1 << 4, BF16_IN_EAX = 1 << 5 };
    unsigned eax, ebx, ecx, edx;
    if (strcmp(facts->info.platform, CLG_POCL) != 0 && !calls_vnni(facts)) return 0;
    if (facts->vector_bytes == 64 && __get_cpuid_count(FEATURES, 0, &eax, &ebx, &ecx, &edx) &&
        ecx & AVX512_VNNI_IN_ECX)
        capabilities |= CLG_CAP_VNNI_512;
    if (capabilities && !facts->calls_intrinsics && edx & AMX_INT8_IN_EDX && clg_enable_amx())
        capabilities |= CLG_CAP_AMX;
    if (!__get_cpuid_count(FEATURES, 1, &eax, &ebx, &ecx, &edx)) return capabilities;
    /* Intel's processors multiply no more bfloat16 than float32 in a cycle. */
    if (capabilities && !facts->calls_intrinsics && eax & BF16_IN_EAX && __builtin_cpu_is("amd"))
        capabilities |= CLG_CAP_BF16_DOT;
    if (facts->vector_bytes >= 32 && eax & AVX_VNNI_IN_EAX) capabilities |= CLG_CAP_VNNI_256;
#elif defined(__aarch64__) && defined(__linux__)
    enum { I8MM_IN_HWCAP2 = 1 << 13 }; /* which older C libraries do not name */
    capabilities = CLG_CAP_AARCH64;
    if (strcmp(facts->info.platform, CLG_POCL) == 0 && getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        capabilities |= CLG_CAP_NEON_DOT | (getauxval(AT_HWCAP2) & I8MM_IN_HWCAP2 ? CLG_CAP_I8MM : 0);
#else
    (void)facts;
#endif
    return capabilities;
}

static int byte_vector_bytes(const clg_device_facts *facts)
{
#if defined(__x86_64__)
    if (facts->vector_bytes == 64 && __builtin_cpu_supports("avx512bw")) return 64;
    if (facts->vector_bytes >= 32 && __builtin_cpu_supports("avx2")) return 32;
#endif
    return facts->capabilities & CLG_CAP_NEON_DOT ? 16 : 0;
}

/* The specification leaves buffers over overlapping host memory undefined, and NumPy's arrays may overlap.
 * These two runtimes use such memory in place, where overlap is harmless. Integrated GPUs copy what is not
 * aligned to pages. */
static bool shares_host_memory(const clg_device_info *info)
{
    return info->type == CLG_DEVICE_CPU &&
           (strcmp(info->platform, CLG_POCL) == 0 || strncmp(info->platform, "Intel", 5) == 0);
}

/* They rely on buffers that lie in place, and on conventions that are known for these releases of PoCL. */
static clg_direct_launches find_direct_launches(inspection *of, const char *extensions)
{
    enum { OLDEST_POCL = 3, NEWEST_POCL = 7 };
    const clg_device_info *info = &of->device->facts.info;
    const long release = strtol(info->driver_version, NULL, 10);
    if (!IS_LINUX || !info->shares_host_memory) return CLG_NO_DIRECT_LAUNCHES;
    if (strcmp(info->platform, CLG_POCL) == 0)
        return release >= OLDEST_POCL && release <= NEWEST_POCL ? CLG_POCL_FUNCTIONS : CLG_NO_DIRECT_LAUNCHES;
    const bool is_aligned = query_uint(of, CL_DEVICE_MEM_BASE_ADDR_ALIGN) <= 8 * CLG_SPAN_ALIGNMENT;
    return is_aligned && strstr(extensions, "cl_intel_exec_by_local_thread") ? CLG_THREAD_QUEUES
                                                                             : CLG_NO_DIRECT_LAUNCHES;
}

/* Every grid has one dimension, which has a limit of its own. */
static int max_group_size(inspection *of)
{
    size_t sides[MAX_DIMENSIONS] = {SIZE_MAX / 2};
    query(of, CL_DEVICE_MAX_WORK_ITEM_SIZES, sides, sizeof sides);
    return (int)clg_clamp(clg_min((int64_t)query_size(of, CL_DEVICE_MAX_WORK_GROUP_SIZE), (int64_t)sides[0]),
                          1, 1024);
}

/* PoCL keeps all of a work-group's private memory on one thread's stack. The kernels that come in groups
 * take up to 9 KiB for each work-item. */
static int fit_group_to_stack(int size)
{
    const size_t items = clg_thread_stack_bytes() / (16 << 10);
    while (size > 1 && (size_t)size > items) size /= 2;
    return size;
}

static bool starts_with(inspection *of, cl_uint property, const char *start)
{
    char text[MAX_TEXT] = "";
    query(of, property, text, sizeof text);
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *find_defect(inspection *of)
{
    if (starts_with(of, CL_DEVICE_VERSION, "OpenCL 1.") && !starts_with(of, CL_DEVICE_VERSION, "OpenCL 1.2"))
        return "has a driver older than OpenCL 1.2";
    if (!query_uint(of, CL_DEVICE_AVAILABLE)) return "is unavailable";
    if (!query_uint(of, CL_DEVICE_COMPILER_AVAILABLE)) return "has no compiler";
    return query_uint(of, CL_DEVICE_ENDIAN_LITTLE) ? NULL : "is big-endian";
}

/* Mesa's runs on the host's processor, but in the manner of a GPU. It also ends a work-item's loops after
 * 65,535 turns in all, which the CPU's kernels reach in ordinary products. */
static bool is_llvmpipe(const clg_device_info *info) { return strncmp(info->name, "llvmpipe", 8) == 0; }

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* CPU runtimes report the machine's memory even in a container. */
static void query_memory(inspection *of)
{
    clg_device_info *info = &of->device->facts.info;
    info->shares_host_memory = shares_host_memory(info);
    const uint64_t limit = info->shares_host_memory ? clg_host_memory_bytes() : UINT64_MAX;
    info->memory_bytes = least(query_ulong(of, CL_DEVICE_GLOBAL_MEM_SIZE), limit);
    info->max_buffer_bytes = least(query_ulong(of, CL_DEVICE_MAX_MEM_ALLOC_SIZE), limit);
}

clg_status clg_inspect_device(const clg_opencl *cl, cl_device_id id, clg_device *device, clg_error *err)
{
    *device = (clg_device){.cl = *cl, .id = id};
    inspection *of = &(inspection){device, err, CLG_OK};
    clg_device_facts *facts = &device->facts;
    clg_device_info *info = &facts->info;
    query_names(of);
    device->defect = find_defect(of);
    const cl_ulong type = query_ulong(of, CL_DEVICE_TYPE);
    info->type = type & CL_DEVICE_TYPE_GPU   ? CLG_DEVICE_GPU
                 : type & CL_DEVICE_TYPE_CPU ? CLG_DEVICE_CPU
                                             : CLG_DEVICE_OTHER;
    info->compute_units = (int)clg_max(query_uint(of, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    query_memory(of);
    info->has_float64 = query_ulong(of, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    device->is_last_resort = is_llvmpipe(info) || strcmp(info->platform, "Oclgrind") == 0 ||
                             starts_with(of, CL_DEVICE_PROFILE, "EMBEDDED");
    facts->longest_loop = is_llvmpipe(info) ? 1 << 15 : 0;
    facts->max_group_size = max_group_size(of);
    facts->local_bytes = (int64_t)query_ulong(of, CL_DEVICE_LOCAL_MEM_SIZE);
    facts->target = &clg_generic_target;
    /* Only NVIDIA's driver tells. */
    facts->has_watchdog = info->type == CLG_DEVICE_GPU;
    if (info->type == CLG_DEVICE_CPU && !is_llvmpipe(info)) {
        facts->target = &clg_cpu_target;
        facts->vector_bytes =
            (int)clg_clamp(4L * query_uint(of, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 16, 64);
        facts->calls_intrinsics = calls_intrinsics(info);
        facts->calls_llvm_prefetch =
            facts->calls_intrinsics && strtol(info->driver_version, NULL, 10) >= 2026;
        facts->capabilities = cpu_capabilities(facts);
        facts->byte_vector_bytes = byte_vector_bytes(facts);
        /* It depends on the LLVM that PoCL was built with. Ubuntu's PoCL 5.0 crashes. */
        facts->mishandles_barrier_loops = strcmp(info->platform, CLG_POCL) == 0;
        if (strcmp(info->platform, CLG_POCL) == 0)
            facts->max_group_size = fit_group_to_stack(facts->max_group_size);
    } else if (strcmp(info->platform, "NVIDIA CUDA") == 0) {
        facts->capabilities = nvidia_capabilities(of);
        facts->has_watchdog = query_uint(of, CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV);
        const bool is_turing = (facts->capabilities & (CLG_CAP_TURING | CLG_CAP_MMA)) == CLG_CAP_TURING;
        facts->target = is_turing ? &clg_turing_target : &clg_nvidia_target;
    }
    char extensions[MAX_EXTENSIONS] = "";
    query(of, CL_DEVICE_EXTENSIONS, extensions, sizeof extensions);
    facts->capabilities |= clg_dot_capabilities(info->name, extensions);
    device->direct_launches = find_direct_launches(of, extensions);
    /* An integrated GPU counts its units in much smaller pieces than a card does. */
    const bool is_integrated = query_uint(of, CL_DEVICE_HOST_UNIFIED_MEMORY);
    device->strength = (double)info->compute_units * (is_integrated ? 1 : 16);
    if (info->type == CLG_DEVICE_GPU) device->strength *= query_uint(of, CL_DEVICE_MAX_CLOCK_FREQUENCY) + 1.0;
    return of->status;
}
