/* Redirects what a loaded ELF library imports from libc. Only its own calls change, so the driver and the
 * interpreter keep working, and any build of the library will do, a sanitized one too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

static shim_set blocks;

static void *counted(void *block)
{
    if (block) shim_add(&blocks, &shim.live_blocks, (uintptr_t)block, 1);
    return block;
}

static void *fallible_malloc(size_t bytes) { return shim_fails("malloc") ? NULL : malloc(bytes); }
static void *counted_malloc(size_t bytes) { return counted(fallible_malloc(bytes)); }
static void *counted_calloc(size_t count, size_t bytes)
{
    return shim_fails("calloc") ? NULL : counted(calloc(count, bytes));
}
static void *counted_aligned_alloc(size_t alignment, size_t bytes)
{
    return shim_fails("aligned_alloc") ? NULL : counted(aligned_alloc(alignment, bytes));
}
static char *counted_strdup(const char *text) { return shim_fails("strdup") ? NULL : counted(strdup(text)); }

static void *counted_realloc(void *block, size_t bytes)
{
    if (shim_fails("realloc")) return NULL;
    shim_remove(&blocks, &shim.live_blocks, (uintptr_t)block);
    return counted(realloc(block, bytes));
}

void shim_uncount_block(uintptr_t block) { shim_remove(&blocks, &shim.live_blocks, block); }

static void counted_free(void *block)
{
    shim_uncount_block((uintptr_t)block);
    free(block);
}

static int fallible_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                   void *(*start)(void *), void *argument)
{
    return shim_fails("pthread_create") ? EAGAIN : pthread_create(thread, attributes, start, argument);
}

/* With SHIM_ROOT set, the system's files are looked for under that folder. */
static FILE *rooted_fopen(const char *path, const char *mode)
{
    char rooted[8192];
    snprintf(rooted, sizeof rooted, "%s%s", getenv("SHIM_ROOT") ? getenv("SHIM_ROOT") : "", path);
    return fopen(rooted, mode);
}

static char stand_in;

static void *wrapping_dlopen(const char *path, int flags)
{
    if (!path || strcmp(path, "libcuda.so.1") != 0) return dlopen(path, flags);
    shim.cuda_loads++;
    if (shim.cuda == CUDA_MISSING) return dlopen("/dev/null/libcuda.so.1", flags);
    return shim.cuda == CUDA_OF_THE_SYSTEM ? dlopen(path, flags) : &stand_in;
}

static void *wrapping_dlsym(void *library, const char *name)
{
    if (library == &stand_in) return shim_cuda_function(name);
    return shim_wrap_opencl(name, dlsym(library, name));
}

typedef struct {
    const char *name;
    void *function;
} replacement;

static void redirect_entries(const struct link_map *library, const ElfW(Xword) dynamic[DT_NUM], int table,
                             int table_bytes, const replacement *replacements)
{
    const ElfW(Rela) *entries = (const void *)dynamic[table];
    const ElfW(Sym) *symbols = (const void *)dynamic[DT_SYMTAB];
    const uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < dynamic[table_bytes] / sizeof *entries; i++) {
        const char *name = (const char *)dynamic[DT_STRTAB] + symbols[ELF64_R_SYM(entries[i].r_info)].st_name;
        const uintptr_t slot = library->l_addr + entries[i].r_offset;
        for (const replacement *r = replacements; r->name; r++) {
            if (strcmp(r->name, name) != 0) continue;
            if (mprotect((void *)(slot - slot % page_bytes), page_bytes, PROT_READ | PROT_WRITE)) abort();
            *(void **)slot = r->function;
        }
    }
}

static void redirect(const char *path, const replacement *replacements)
{
    struct link_map *library;
    void *handle = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library) != 0) abort();
    ElfW(Xword) dynamic[DT_NUM] = {0};
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) dynamic[entry->d_tag] = entry->d_un.d_val;
    redirect_entries(library, dynamic, DT_JMPREL, DT_PLTRELSZ, replacements);
    redirect_entries(library, dynamic, DT_RELA, DT_RELASZ, replacements);
}

/* Must come before the library's first use of OpenCL. */
void shim_attach_to_clgemm(const char *path)
{
    redirect(path, (replacement[]){{"malloc", counted_malloc},
                                   {"calloc", counted_calloc},
                                   {"aligned_alloc", counted_aligned_alloc},
                                   {"strdup", counted_strdup},
                                   {"realloc", counted_realloc},
                                   {"free", counted_free},
                                   {"pthread_create", fallible_pthread_create},
                                   {"dlopen", wrapping_dlopen},
                                   {"dlsym", wrapping_dlsym},
                                   {"fopen", rooted_fopen},
                                   {0}});
}

/* Results and copies get their memory from NumPy. */
void shim_attach_to_numpy(const char *path)
{
    redirect(path, (replacement[]){{"malloc", fallible_malloc}, {0}});
}
