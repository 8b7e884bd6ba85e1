#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "runtime/system.h"

#ifndef _WIN32
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_SECOND = 1000000000 };

void clg_mutex_init(clg_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void clg_mutex_destroy(clg_mutex *mutex) { pthread_mutex_destroy(mutex); }
void clg_lock(clg_mutex *mutex) { pthread_mutex_lock(mutex); }
void clg_unlock(clg_mutex *mutex) { pthread_mutex_unlock(mutex); }

static void *run_thread(void *argument)
{
    const clg_thread *thread = argument;
    thread->function(thread->argument);
    return NULL;
}

bool clg_start_thread(clg_thread *thread)
{
    return pthread_create(&thread->handle, NULL, run_thread, thread) == 0;
}
void clg_join_thread(clg_thread *thread) { pthread_join(thread->handle, NULL); }
int clg_processor_count(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

#ifdef __linux__
int clg_pinnable_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

void clg_pin_thread(int place)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    for (int processor = 0; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed) && place-- != 0) CPU_CLR(processor, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int clg_pinnable_processors(void) { return 0; }
void clg_pin_thread(int place) { (void)place; }
#endif

size_t clg_thread_stack_bytes(void)
{
    pthread_attr_t defaults;
    size_t bytes = 0;
    if (pthread_attr_init(&defaults) != 0) return 0;
    pthread_attr_getstacksize(&defaults, &bytes);
    pthread_attr_destroy(&defaults);
    return bytes;
}

uint64_t clg_physical_memory_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGE_SIZE);
}

int64_t clg_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

void clg_sleep_ns(int64_t ns)
{
    nanosleep(&(struct timespec){.tv_sec = ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND}, NULL);
}

void *clg_open_library(const char *path, char *failure, size_t failure_bytes)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) snprintf(failure, failure_bytes, "%s", dlerror());
    return library;
}

void *clg_open_program(void) { return dlopen(NULL, RTLD_NOW); }

static bool is_loaded(const char *path) { return dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD) != NULL; }

bool clg_is_namesake_loaded(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && is_loaded(slash + 1) && !is_loaded(path);
}

bool clg_find_function(void *library, const char *name, void *function)
{
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

bool clg_file_exists(const char *path) { return access(path, F_OK) == 0; }
void clg_after_fork(void (*handler)(void)) { pthread_atfork(NULL, NULL, handler); }

bool clg_enable_amx(void)
{
#ifdef SYS_arch_prctl
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

#ifdef MADV_HUGEPAGE
size_t clg_huge_page_bytes(void) { return (size_t)2 << 20; }
void clg_ask_for_huge_pages(void *first, size_t bytes) { madvise(first, bytes, MADV_HUGEPAGE); }
#else
size_t clg_huge_page_bytes(void) { return 0; }
void clg_ask_for_huge_pages(void *first, size_t bytes) { (void)first, (void)bytes; }
#endif
#endif
