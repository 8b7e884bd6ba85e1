/* At a kernel's first launch, PoCL compiles a library with a function that runs one work-group, and loads it.
 * Later launches call that function. PoCL's own in-thread device would have to be switched on for the whole
 * process, and has only one thread. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "runtime/direct/launch.h"

#ifdef __linux__
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "runtime/thread_pool.h"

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

/* PoCL's pocl_context. Its later fields serve printf and what else the kernels do not use. */
typedef struct {
    size_t groups[3], first_item[3], group_size[3], unused[16];
} pocl_grid;

typedef struct {
    _Alignas(ARGUMENT_ALIGNMENT) clg_params params;
    const clg_pocl_kernel *kernel;
    int buffer_count;
    void *const *buffers;
    int64_t groups;
} kernel_call;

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

void clg_forget_pocl_kernel(clg_pocl_kernel *kernel)
{
    if (kernel->library) dlclose(kernel->library);
    kernel->library = NULL, kernel->group_size = 0;
}

/* Opening the library again keeps it when PoCL's cache lets it go. */
static bool find_function(clg_pocl_kernel *kernel, int group_size)
{
    if (kernel->group_size == group_size) return true;
    clg_forget_pocl_kernel(kernel);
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

static void run_groups(void *argument, clg_launch_thread thread, int64_t first_group, int64_t groups)
{
    kernel_call *call = argument;
    const clg_pocl_kernel *kernel = call->kernel;
    void *arrays[MOST_LOCAL_ARRAYS], *arguments[MATMUL_BUFFERS + 1 + MOST_LOCAL_ARRAYS], **next = arguments;
    for (int i = 0; i < call->buffer_count; i++) *next++ = (void *)&call->buffers[i];
    *next++ = &call->params;
    for (size_t i = 0; i < MOST_LOCAL_ARRAYS; i++) {
        arrays[i] = thread.scratch + i * LOCAL_STRIDE;
        *next++ = &arrays[i];
    }
    pocl_grid grid = {{(size_t)call->groups, 1, 1}, {0}, {(size_t)kernel->group_size, 1, 1}};
    for (int64_t group = first_group; group < first_group + groups; group++)
        kernel->run_group(arguments, &grid, (size_t)group, 0, 0);
}

bool clg_call_pocl_kernel(const clg_context *ctx, clg_pocl_kernel *kernel, const clg_launch *launch,
                          void *const *buffers, const clg_params *params, int64_t groups)
{
    enum { PIECES_PER_THREAD = 16, STACK_BYTES = 256 << 10 };
    if (groups * launch->group_size >= SMALL_GRID || !find_function(kernel, launch->group_size)) return false;
    kernel_call call = {*params, kernel, launch->buffer_count, buffers, groups};
    return clg_share_groups(ctx, launch,
                            &(clg_group_work){run_groups, &call, groups, PIECES_PER_THREAD, STACK_BYTES});
}
#else
void clg_forget_pocl_kernel(clg_pocl_kernel *kernel) { (void)kernel; }
bool clg_call_pocl_kernel(const clg_context *ctx, clg_pocl_kernel *kernel, const clg_launch *launch,
                          void *const *buffers, const clg_params *params, int64_t groups)
{
    return (void)ctx, (void)kernel, (void)launch, (void)buffers, (void)params, (void)groups, false;
}
#endif
