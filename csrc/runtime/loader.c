#include "runtime/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "clgemm/context.h"

#ifdef __APPLE__
#define SYSTEM_LOADER "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define SYSTEM_LOADER "libOpenCL.so.1"
#endif
/* Containers are often given this library without the file that registers it. */
#define NVIDIA_DRIVER "libnvidia-opencl.so.1"

typedef cl_int (*list_platforms_function)(cl_uint, cl_platform_id *, cl_uint *);

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t drivers_lock = PTHREAD_MUTEX_INITIALIZER;
static char *added_drivers[16];
static int added_count;
static clg_opencl system_loader;
static clg_platform_list found;
static bool is_forked;

clg_status clg_add_driver(const char *path, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    pthread_mutex_lock(&drivers_lock);
    char *copy = added_count < CLG_COUNT(added_drivers) ? strdup(path) : NULL;
    if (copy) added_drivers[added_count++] = copy;
    pthread_mutex_unlock(&drivers_lock);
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

static bool find_function(void *library, const char *name, void *function_pointer)
{
    void *symbol = dlsym(library, name);
    memcpy(function_pointer, &symbol, sizeof symbol);
    return symbol != NULL;
}

/* Without `cl`, each platform is reached through its own table. */
static void add_platforms(list_platforms_function list, const clg_opencl *cl)
{
    cl_platform_id ids[CLG_COUNT(found.platforms)];
    cl_uint count = 0;
    if (list(CLG_COUNT(ids), ids, &count) != CL_SUCCESS) return;
    for (cl_uint i = 0; i < count && i < CLG_COUNT(ids) && found.count < CLG_COUNT(ids); i++) {
        bool is_new = true;
        for (int known = 0; known < found.count; known++) is_new &= found.platforms[known].id != ids[i];
        if (is_new)
            found.platforms[found.count++] = (clg_platform){cl ? *cl : dispatch_table_of(ids[i]), ids[i]};
    }
}

static void open_system_loader(void)
{
    void *library = dlopen(SYSTEM_LOADER, RTLD_NOW | RTLD_LOCAL);
    if (!library) return;
    clg_opencl cl;
    bool is_complete = true;
#define FROM_LIBRARY(name, ...) is_complete &= find_function(library, #name, &cl.name);
    CLG_CL_FUNCTIONS(FROM_LIBRARY)
    if (!is_complete) return;
    system_loader = cl;
    add_platforms(cl.clGetPlatformIDs, &cl);
}

static bool open_driver(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    list_platforms_function (*find_extension)(const char *);
    if (!library || !find_function(library, "clGetExtensionFunctionAddress", &find_extension)) return false;
    const list_platforms_function list = find_extension("clIcdGetPlatformIDsKHR");
    if (list) add_platforms(list, NULL);
    return true;
}

static void note_fork(void) { is_forked = true; }

static void load(void)
{
    pthread_atfork(NULL, NULL, note_fork);
    open_system_loader();
    open_driver(NVIDIA_DRIVER);
    pthread_mutex_lock(&drivers_lock);
    for (int i = 0; i < added_count; i++)
        if (access(added_drivers[i], F_OK) == 0 && !open_driver(added_drivers[i]))
            snprintf(found.failure, sizeof found.failure, "%s did not load: %s", added_drivers[i], dlerror());
    pthread_mutex_unlock(&drivers_lock);
}

const clg_platform_list *clg_platforms(void)
{
    pthread_once(&load_once, load);
    return &found;
}

clg_opencl clg_opencl_for(const void *object)
{
    clg_platforms();
    return system_loader.clGetPlatformIDs ? system_loader : dispatch_table_of(object);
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
