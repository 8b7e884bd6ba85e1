/* Runs PoCL's kernels in the calling thread, since waking its workers takes longer than a small layer does.
 *
 * At a kernel's first launch, PoCL compiles a library with a function that runs one work-group, and loads it.
 * Later launches call that function. PoCL's own in-thread device would have to be switched on for the whole
 * process, and has only one thread. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "runtime/direct_launch.h"

#ifdef __linux__
#include <dlfcn.h>
#include <fenv.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "runtime/thread_pool.h"

/* The releases whose conventions are known. */
enum { OLDEST_POCL = 3, NEWEST_POCL = 7 };
/* PoCL compiles a kernel apart for grids of fewer items than this. */
enum { SMALL_GRID = 65535 };
/* A kernel's local arrays follow its arguments. PoCL 5 and later understate their sizes, so each gets room
 * for the largest, and a skew keeps them in different sets of the cache. */
enum {
    MOST_LOCAL_ARRAYS = 32,
    ARGUMENT_ALIGNMENT = 128,
    LOCAL_STRIDE = CLG_LARGEST_LOCAL_ARRAY + 9 * ARGUMENT_ALIGNMENT
};
_Static_assert(CLG_SCRATCH_BYTES / MOST_LOCAL_ARRAYS >= LOCAL_STRIDE,
               "the local arrays need more scratch memory");
enum { STACK_BYTES = 256 << 10, ITEM_STACK_BYTES = 16 << 10 };

/* PoCL's pocl_context. Its later fields serve printf and what else the kernels do not use. */
typedef struct {
    size_t groups[3], first_item[3], group_size[3], unused[16];
} pocl_grid;

typedef struct {
    const clg_direct_kernel *kernel;
    int buffer_count;
    void *buffers[MATMUL_BUFFERS];
    int64_t groups, piece_groups;
    atomic_int_fast64_t next_group;
    _Alignas(ARGUMENT_ALIGNMENT) clg_params params;
} direct_launch;

bool clg_can_launch_directly(const clg_device_info *info)
{
    const long release = strtol(info->driver_version, NULL, 10);
    return info->shares_host_memory && strcmp(info->platform, CLG_POCL) == 0 && release >= OLDEST_POCL &&
           release <= NEWEST_POCL;
}

typedef struct {
    char folder[128], path[PATH_MAX];
} library_search;

static int note_if_sought(struct dl_phdr_info *library, size_t bytes, void *argument)
{
    (void)bytes;
    library_search *search = argument;
    if (!strstr(library->dlpi_name, search->folder)) return 0;
    return snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
}

void clg_forget_direct_kernel(clg_direct_kernel *kernel)
{
    if (kernel->library) dlclose(kernel->library);
    kernel->library = NULL, kernel->group_size = 0;
}

/* Opening the library again keeps it when PoCL's cache lets it go. */
static bool find_function(clg_direct_kernel *kernel, int group_size)
{
    if (kernel->group_size == group_size) return true;
    clg_forget_direct_kernel(kernel);
    library_search search;
    char symbol[sizeof kernel->name + 32];
    snprintf(search.folder, sizeof search.folder, "/%s/%d-1-1-goffs0", kernel->name, group_size);
    snprintf(symbol, sizeof symbol, "_pocl_kernel_%s_workgroup", kernel->name);
    if (dl_iterate_phdr(note_if_sought, &search))
        kernel->library = dlopen(search.path, RTLD_NOW | RTLD_NOLOAD);
    if (!kernel->library || !clg_find_function(kernel->library, symbol, &kernel->run_group)) return false;
    kernel->group_size = group_size;
    return true;
}

static bool has_stack_for(int group_size)
{
    static _Thread_local void *lowest;
    static _Thread_local size_t bytes;
    pthread_attr_t attributes;
    if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &bytes);
        pthread_attr_destroy(&attributes);
    }
    /* A coroutine's stack lies elsewhere. */
    const size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return left < bytes && left > STACK_BYTES + (size_t)group_size * ITEM_STACK_BYTES;
}

static void run_groups(void *argument, char *scratch)
{
    direct_launch *launch = argument;
    const clg_direct_kernel *kernel = launch->kernel;
    if (!has_stack_for(kernel->group_size)) return;
    void *arrays[MOST_LOCAL_ARRAYS], *arguments[MATMUL_BUFFERS + 1 + MOST_LOCAL_ARRAYS], **next = arguments;
    for (int i = 0; i < launch->buffer_count; i++) *next++ = &launch->buffers[i];
    *next++ = &launch->params;
    for (size_t i = 0; i < MOST_LOCAL_ARRAYS; i++) {
        arrays[i] = scratch + i * LOCAL_STRIDE;
        *next++ = &arrays[i];
    }
    pocl_grid grid = {{(size_t)launch->groups, 1, 1}, {0}, {(size_t)kernel->group_size, 1, 1}};
    /* The program may round otherwise, flush subnormals, or read the flags. */
    fenv_t programs;
    fegetenv(&programs);
    fesetenv(FE_DFL_ENV);
    for (int64_t first;
         (first = atomic_fetch_add(&launch->next_group, launch->piece_groups)) < launch->groups;)
        for (int64_t group = first; group < clg_min(first + launch->piece_groups, launch->groups); group++)
            kernel->run_group(arguments, &grid, (size_t)group, 0, 0);
    fesetenv(&programs);
}

bool clg_launch_directly(const clg_context *ctx, clg_direct_kernel *kernel, const clg_launch *launch,
                         void *const *buffers, const clg_params *params, int64_t groups)
{
    enum { PIECES_PER_THREAD = 16 };
    if (groups * launch->group_size >= SMALL_GRID || !find_function(kernel, launch->group_size)) return false;
    const int threads = (int)clg_clamp(groups, 1, ctx->device.facts.info.compute_units);
    direct_launch direct = {kernel, launch->buffer_count, .groups = groups,
                            .piece_groups = clg_max(groups / threads / PIECES_PER_THREAD, 1),
                            .params = *params};
    memcpy(direct.buffers, buffers, (size_t)launch->buffer_count * sizeof *buffers);
    clg_share_work(&(clg_shared_work){run_groups, &direct, threads});
    return atomic_load(&direct.next_group) > 0;
}
#else
bool clg_can_launch_directly(const clg_device_info *info) { return (void)info, false; }
void clg_forget_direct_kernel(clg_direct_kernel *kernel) { (void)kernel; }
bool clg_launch_directly(const clg_context *ctx, clg_direct_kernel *kernel, const clg_launch *launch,
                         void *const *buffers, const clg_params *params, int64_t groups)
{
    return (void)ctx, (void)kernel, (void)launch, (void)buffers, (void)params, (void)groups, false;
}
#endif
