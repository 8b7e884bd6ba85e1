/* All that the runtime needs of the operating system, on POSIX and on Windows. */
#ifndef CLG_SYSTEM_H
#define CLG_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
/* An SRWLOCK and a HANDLE, so that only system.c includes windows.h. */
typedef struct {
    void *state;
} clg_mutex;
typedef void *clg_thread_handle;
#define CLG_MUTEX_INIT                                                                                       \
    {                                                                                                        \
        0                                                                                                    \
    }
#else
#include <pthread.h>
typedef pthread_mutex_t clg_mutex;
typedef pthread_t clg_thread_handle;
#define CLG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#endif

void clg_mutex_init(clg_mutex *mutex);
void clg_mutex_destroy(clg_mutex *mutex);
void clg_lock(clg_mutex *mutex);
void clg_unlock(clg_mutex *mutex);

/* The caller sets the first two, and keeps the struct in place until it has joined the thread. */
typedef struct {
    void (*function)(void *argument);
    void *argument;
    clg_thread_handle handle;
} clg_thread;
bool clg_start_thread(clg_thread *thread);
void clg_join_thread(clg_thread *thread);
int clg_processor_count(void);
/* How many the calling thread may run on, or 0 where threads are not pinned. */
int clg_pinnable_processors(void);
/* Keeps the calling thread on one of those, counted from 0. */
void clg_pin_thread(int place);
/* Whether all the process's threads may now use x86's AMX registers. */
bool clg_enable_amx(void);
/* The stack of a thread whose maker names no size. */
size_t clg_thread_stack_bytes(void);
/* UINT64_MAX on a system that never grants more memory than it has. */
uint64_t clg_physical_memory_bytes(void);

/* From a fixed but arbitrary start. */
int64_t clg_now_ns(void);
/* May end early, at a signal. */
void clg_sleep_ns(int64_t ns);

/* NULL on failure, with the reason in `failure`. A library stays open. */
void *clg_open_library(const char *path, char *failure, size_t failure_bytes);
/* The program itself, with the libraries that it was linked with or had preloaded. May be NULL. */
void *clg_open_program(void);
/* Whether a library with the file name of `path` is loaded, and is another file. */
bool clg_is_namesake_loaded(const char *path);
/* Stores into the function pointer that `function` points to. */
bool clg_find_function(void *library, const char *name, void *function);
bool clg_file_exists(const char *path);

/* Has `handler` called in each child that is forked from now on. */
void clg_after_fork(void (*handler)(void));

/* 0 where a program cannot ask for huge pages. */
size_t clg_huge_page_bytes(void);
void clg_ask_for_huge_pages(void *first, size_t bytes);

#endif
