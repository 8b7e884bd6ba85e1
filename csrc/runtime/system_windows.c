#include "runtime/system.h"

#ifdef _WIN32
#include <process.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

_Static_assert(sizeof(clg_mutex) == sizeof(SRWLOCK), "a mutex holds an SRWLOCK");

void clg_mutex_init(clg_mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void clg_mutex_destroy(clg_mutex *mutex) { (void)mutex; }
void clg_lock(clg_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void clg_unlock(clg_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

static unsigned __stdcall run_thread(void *argument)
{
    const clg_thread *thread = argument;
    thread->function(thread->argument);
    return 0;
}

bool clg_start_thread(clg_thread *thread)
{
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
    return thread->handle != NULL;
}

void clg_join_thread(clg_thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

int clg_processor_count(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }
int clg_pinnable_processors(void) { return 0; }
void clg_pin_thread(int place) { (void)place; }
size_t clg_thread_stack_bytes(void) { return 1 << 20; }
uint64_t clg_physical_memory_bytes(void) { return UINT64_MAX; }

int64_t clg_now_ns(void)
{
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return (int64_t)(1e9 * (double)ticks.QuadPart / (double)ticks_per_second.QuadPart);
}

void clg_sleep_ns(int64_t ns) { Sleep((DWORD)(ns / 1000000)); }

void *clg_open_library(const char *path, char *failure, size_t failure_bytes)
{
    HMODULE library = LoadLibraryA(path);
    if (!library) snprintf(failure, failure_bytes, "error %lu", GetLastError());
    return library;
}

void *clg_open_program(void) { return NULL; }

bool clg_is_namesake_loaded(const char *path)
{
    (void)path;
    return false;
}

bool clg_find_function(void *library, const char *name, void *function)
{
    const FARPROC symbol = GetProcAddress(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

bool clg_file_exists(const char *path) { return GetFileAttributesA(path) != INVALID_FILE_ATTRIBUTES; }
void clg_after_fork(void (*handler)(void)) { (void)handler; }
bool clg_enable_amx(void) { return false; }
size_t clg_huge_page_bytes(void) { return 0; }
void clg_ask_for_huge_pages(void *first, size_t bytes) { (void)first, (void)bytes; }
#endif
