#include "runtime/loader.h"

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

typedef cl_int (*list_platforms_function)(cl_uint, cl_platform_id *, cl_uint *);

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

/* Every object of an installable driver starts with a pointer to the driver's table of functions. */
static clg_opencl dispatch_table_of(const void *object)
{
    void *const *table = *(void *const *const *)object;
    clg_opencl cl;
#define FROM_TABLE(name, slot, ...) memcpy(&cl.name, &table[slot], sizeof cl.name);
    CLG_CL_FUNCTIONS(FROM_TABLE)
    return cl;
}

/* Without `cl`, each platform is reached through its own table. */
static clg_status add_platforms(clg_platform_list *found, list_platforms_function list, const clg_opencl *cl,
                                clg_error *err)
{
    cl_platform_id ids[CLG_COUNT(found->platforms)];
    cl_uint count = 0;
    const cl_int code = list(CLG_COUNT(ids), ids, &count);
    if (code != CL_SUCCESS) return clg_check_shortage(code, "clGetPlatformIDs", err);
    for (cl_uint i = 0; i < count && i < CLG_COUNT(ids) && found->count < CLG_COUNT(ids); i++) {
        bool is_new = true;
        for (int known = 0; known < found->count; known++) is_new &= found->platforms[known].id != ids[i];
        if (is_new)
            found->platforms[found->count++] = (clg_platform){cl ? *cl : dispatch_table_of(ids[i]), ids[i]};
    }
    return CLG_OK;
}

static void note_fork(void) { is_forked = true; }

static bool open_system_loader(clg_opencl *cl)
{
    if (!atomic_flag_test_and_set(&watches_forks)) clg_after_fork(note_fork);
    void *library = clg_open_library(SYSTEM_LOADER, NULL, 0);
    bool is_complete = library != NULL;
#define FROM_LIBRARY(name, ...) is_complete = is_complete && clg_find_function(library, #name, &cl->name);
    CLG_CL_FUNCTIONS(FROM_LIBRARY)
    return is_complete;
}

static clg_status add_driver(clg_platform_list *found, const char *path, clg_error *err)
{
    char reason[256] = "it is no OpenCL driver";
    void *library = clg_open_library(path, reason, sizeof reason);
    list_platforms_function (*find_extension)(const char *), list = NULL;
    if (library && clg_find_function(library, "clGetExtensionFunctionAddress", &find_extension))
        list = find_extension("clIcdGetPlatformIDsKHR");
    if (list) return add_platforms(found, list, NULL, err);
    if (clg_file_exists(path))
        snprintf(found->failure, sizeof found->failure, "%s did not load: %s", path, reason);
    return CLG_OK;
}

clg_status clg_list_platforms(clg_platform_list *list, clg_error *err)
{
    clg_opencl cl;
    *list = (clg_platform_list){0};
    if (open_system_loader(&cl)) CLG_TRY(add_platforms(list, cl.clGetPlatformIDs, &cl, err));
    clg_status status = add_driver(list, NVIDIA_DRIVER, err);
    clg_lock(&drivers_lock);
    for (int i = 0; i < added_count && status == CLG_OK; i++)
        status = add_driver(list, added_drivers[i], err);
    clg_unlock(&drivers_lock);
    return status;
}

clg_opencl clg_opencl_for(const void *object)
{
    clg_opencl cl;
    return open_system_loader(&cl) ? cl : dispatch_table_of(object);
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
