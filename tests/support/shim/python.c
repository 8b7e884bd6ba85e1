/* Lets the allocations fail that the extension makes through the interpreter. Those of Python code are left
 * alone, because CPython itself leaks after some of them. */
#include <Python.h>
#include <dlfcn.h>
#include <execinfo.h>

#include "shim.h"

static PyMemAllocatorEx allocators[2];

static bool is_for_the_extension(void)
{
    void *frames[32];
    const int count = backtrace(frames, sizeof frames / sizeof *frames);
    for (int i = 0; i < count; i++) {
        Dl_info place;
        if (!dladdr(frames[i], &place)) continue;
        if (strstr(place.dli_fname, "clgemm/_core")) return true;
        if (place.dli_sname && strcmp(place.dli_sname, "_PyEval_EvalFrameDefault") == 0) break;
    }
    return false;
}

/* Looking at the stack is slow, so it is done only while a failure is still to come. */
static bool fails(const char *name)
{
    return shim.calls >= 0 && shim.calls < shim.end_failure && is_for_the_extension() && shim_fails(name);
}

static void *fallible_malloc(void *context, size_t bytes)
{
    const PyMemAllocatorEx *real = context;
    return fails("PyMem_Malloc") ? NULL : real->malloc(real->ctx, bytes);
}

static void *fallible_calloc(void *context, size_t count, size_t bytes)
{
    const PyMemAllocatorEx *real = context;
    return fails("PyMem_Calloc") ? NULL : real->calloc(real->ctx, count, bytes);
}

static void *fallible_realloc(void *context, void *block, size_t bytes)
{
    const PyMemAllocatorEx *real = context;
    return fails("PyMem_Realloc") ? NULL : real->realloc(real->ctx, block, bytes);
}

static void passing_free(void *context, void *block)
{
    const PyMemAllocatorEx *real = context;
    real->free(real->ctx, block);
}

void shim_attach_to_python(void)
{
    const PyMemAllocatorDomain domains[] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
    for (int i = 0; i < 2; i++) {
        PyMem_GetAllocator(domains[i], &allocators[i]);
        PyMem_SetAllocator(domains[i], &(PyMemAllocatorEx){&allocators[i], fallible_malloc, fallible_calloc,
                                                           fallible_realloc, passing_free});
    }
}
