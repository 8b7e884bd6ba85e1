#include "runtime/loader.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "clgemm/context.h"

#if defined(__APPLE__)
#define SYSTEM_LOADER "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#elif defined(_WIN32)
#define SYSTEM_LOADER "OpenCL.dll"
#else
#define SYSTEM_LOADER "libOpenCL.so.1"
#endif
/* Containers are often given this library without the file that registers it. */
#define NVIDIA_DRIVER "libnvidia-opencl.so.1"
/* CL_ICD2_TAG_KHR, which spells "OPENCL31". */
#define ICD2_TAG 0x4F50454E434C3331

typedef cl_int (*list_platforms_function)(cl_uint, cl_platform_id *, cl_uint *);
typedef void *(*find_function_for_platform)(cl_platform_id, const char *);

static clg_mutex drivers_lock = CLG_MUTEX_INIT;
static char *added_drivers[16];
static int added_count;
static atomic_flag watches_forks = ATOMIC_FLAG_INIT;
static bool is_forked;

clg_status clg_add_driver(const char *path, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    clg_lock(&drivers_lock);
    char *copy = added_count < CLG_COUNT(added_drivers) ? strdup(path) : NULL;
    if (copy) added_drivers[added_count++] = copy;
    clg_unlock(&drivers_lock);
    return copy ? CLG_OK : clg_fail(err, CLG_NO_MEMORY, "there is no room for the driver %s", path);
}

void clg_note_omission(clg_platform_list *list, const char *format, ...)
{
    const size_t length = strlen(list->omissions);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(list->omissions + length, sizeof list->omissions - length, format, arguments);
    va_end(arguments);
}

/* Every object of an installable driver starts with a pointer to the driver's table of functions. */
static void *const *table_of(const void *object) { return *(void *const *const *)object; }

/* Under cl_khr_icd 2.0 the table starts with a tag, and may hold nothing else. */
static bool has_tagged_table(const void *object) { return (uintptr_t)table_of(object)[0] == ICD2_TAG; }

static void read_table(const void *object, clg_opencl *cl)
{
#define FROM_TABLE(name, slot, ...) memcpy(&cl->name, &table_of(object)[slot], sizeof cl->name);
    CLG_CL_FUNCTIONS(FROM_TABLE)
}

static bool ask_driver(find_function_for_platform find, cl_platform_id id, clg_opencl *cl)
{
    void *function;
#define FROM_DRIVER(name, ...)                                                                               \
    if (!find || !(function = find(id, #name))) return false;                                                \
    memcpy(&cl->name, &function, sizeof function);
    CLG_CL_FUNCTIONS(FROM_DRIVER)
    return true;
}

static bool read_library(void *library, clg_opencl *cl)
{
#define FROM_LIBRARY(name, ...)                                                                              \
    if (!library || !clg_find_function(library, #name, &cl->name)) return false;
    CLG_CL_FUNCTIONS(FROM_LIBRARY)
    return true;
}

/* A loader has one set of functions for all platforms, and a driver one for each. */
typedef struct {
    const char *path;
    list_platforms_function list;
    const clg_opencl *shared;
    find_function_for_platform find;
} platform_source;

static clg_status add_platforms(clg_platform_list *found, const platform_source *source, clg_error *err)
{
    cl_platform_id ids[CLG_COUNT(found->platforms)];
    cl_uint count = 0;
    const cl_int code = source->list(CLG_COUNT(ids), ids, &count);
    if (code != CL_SUCCESS) return clg_check_shortage(code, "clGetPlatformIDs", err);
    for (cl_uint i = 0; i < count && i < CLG_COUNT(ids) && found->count < CLG_COUNT(ids); i++) {
        bool is_new = true;
        for (int known = 0; known < found->count; known++) is_new &= found->platforms[known].id != ids[i];
        if (!is_new) continue;
        clg_platform platform = {.id = ids[i]};
        if (source->shared) {
            platform.cl = *source->shared;
        } else if (!has_tagged_table(ids[i])) {
            read_table(ids[i], &platform.cl);
        } else if (!ask_driver(source->find, ids[i], &platform.cl)) {
            clg_note_omission(found, " %s lacks a function of OpenCL 1.2.", source->path);
            continue;
        }
        found->platforms[found->count++] = platform;
    }
    return CLG_OK;
}

static void note_fork(void) { is_forked = true; }

typedef enum { NO_LOADER, SYSTEMS_LOADER, PRELOADED_LOADER } loader_kind;

/* A preloaded OpenCL, such as Oclgrind's, also takes the calls that other loaders and drivers make of their
 * own functions, so those cannot be used beside it. */
static loader_kind open_loader(clg_opencl *cl)
{
    if (!atomic_flag_test_and_set(&watches_forks)) clg_after_fork(note_fork);
    const bool has_systems = read_library(clg_open_library(SYSTEM_LOADER, NULL, 0), cl);
    clg_opencl global;
    if (!read_library(clg_open_program(), &global) ||
        (has_systems && global.clGetPlatformIDs == cl->clGetPlatformIDs))
        return has_systems ? SYSTEMS_LOADER : NO_LOADER;
    *cl = global;
    return PRELOADED_LOADER;
}

static clg_status add_driver(clg_platform_list *found, const char *path, clg_error *err)
{
    /* A driver's parts find one another by name, and would be bound to those of the other copy. */
    if (clg_file_exists(path) && clg_is_namesake_loaded(path)) {
        clg_note_omission(found,
                          " %s cannot be loaded beside the system's copy; to use it instead, set "
                          "OCL_ICD_VENDORS to that path.",
                          path);
        return CLG_OK;
    }
    char reason[256] = "it is no OpenCL driver";
    void *library = clg_open_library(path, reason, sizeof reason);
    void *(*find_extension)(const char *);
    platform_source driver = {path};
    if (library && clg_find_function(library, "clGetExtensionFunctionAddress", &find_extension)) {
        driver.list = (list_platforms_function)find_extension("clIcdGetPlatformIDsKHR");
        driver.find = (find_function_for_platform)find_extension("clIcdGetFunctionAddressForPlatformKHR");
    }
    if (driver.list) return add_platforms(found, &driver, err);
    if (clg_file_exists(path)) clg_note_omission(found, " %s did not load: %s.", path, reason);
    return CLG_OK;
}

clg_status clg_list_platforms(clg_platform_list *list, clg_error *err)
{
    clg_opencl cl;
    *list = (clg_platform_list){0};
    const loader_kind loader = open_loader(&cl);
    if (loader != NO_LOADER)
        CLG_TRY(add_platforms(list, &(platform_source){.list = cl.clGetPlatformIDs, .shared = &cl}, err));
    if (loader == PRELOADED_LOADER && list->count > 0) return CLG_OK;
    clg_status status = add_driver(list, NVIDIA_DRIVER, err);
    clg_lock(&drivers_lock);
    for (int i = 0; i < added_count && status == CLG_OK; i++)
        status = add_driver(list, added_drivers[i], err);
    clg_unlock(&drivers_lock);
    return status;
}

clg_status clg_opencl_for(const void *object, clg_opencl *cl, clg_error *err)
{
    if (open_loader(cl) != NO_LOADER) return CLG_OK;
    if (!has_tagged_table(object)) {
        read_table(object, cl);
        return CLG_OK;
    }
    clg_platform_list list;
    CLG_TRY(clg_list_platforms(&list, err));
    for (int i = 0; i < list.count; i++) {
        if (table_of(list.platforms[i].id) != table_of(object)) continue;
        *cl = list.platforms[i].cl;
        return CLG_OK;
    }
    return clg_fail(err, CLG_NO_DEVICE,
                    "the queue's driver is reached only through a loader, but " SYSTEM_LOADER
                    " is missing; install it, or name the driver to clg_add_driver()");
}

bool clg_is_forked(void) { return is_forked; }

clg_status clg_check_not_forked(clg_error *err)
{
    if (!is_forked) return CLG_OK;
    return clg_fail(err, CLG_DEVICE_ERROR,
                    "OpenCL cannot be used in a process forked after its parent used it; "
                    "start workers with the \"spawn\" method, as in multiprocessing.get_context(\"spawn\")");
}

static const char *error_name(cl_int code)
{
#define NAME_IF_EQUAL(name, value)                                                                           \
    if (code == (value)) return #name;
    CLG_CL_ERRORS(NAME_IF_EQUAL)
    return "an unlisted error";
}

clg_status clg_check_cl(cl_int code, const char *call, clg_error *err)
{
    if (code == CL_SUCCESS) return CLG_OK;
    const bool is_memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
    return clg_fail(err, is_memory ? CLG_NO_MEMORY : CLG_DEVICE_ERROR, "%s failed with %s (%d)", call,
                    error_name(code), code);
}

clg_status clg_check_shortage(cl_int code, const char *call, clg_error *err)
{
    return code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY ? clg_check_cl(code, call, err)
                                                                        : CLG_OK;
}
