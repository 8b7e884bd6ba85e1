/* The caller starts at once, and waits only for threads that have joined in. So one that is asleep, or whose
 * processor another library is using, delays nothing. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "runtime/thread_pool.h"

#ifdef __linux__
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/checked.h"
#include "runtime/system.h"

/* An idle thread stays awake for about the time between a model's layers. */
enum { MOST_THREADS = 256, AWAKE_NS = 300000 };

typedef struct {
    _Alignas(128) sem_t is_wanted;
    clg_thread thread;
    char *scratch;
    cpu_set_t mask; /* empty unless it is pinned */
    bool is_started;
} worker;

static clg_mutex caller_lock = CLG_MUTEX_INIT;
/* One for each processor. The caller stands in for that of its own. */
static worker workers[MOST_THREADS];
static char *callers_scratch;
static _Atomic(const clg_shared_work *) current;
static atomic_int joined;
static atomic_bool is_caller_asleep;
static sem_t all_have_left;
static struct {
    void (*parallel)(void (*function)(void *), void *argument, unsigned threads, unsigned flags);
    int (*team_size)(void), (*place)(void);
    int64_t next_try_ns;
} openmp;

static void join_in(const clg_shared_work *work, char **scratch)
{
    void *pages = *scratch ? *scratch
                           : mmap(NULL, CLG_SCRATCH_BYTES, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages != MAP_FAILED) work->take_pieces(work->argument, *scratch = pages);
}

static void await_work(worker *self)
{
    for (const int64_t end_ns = clg_now_ns() + AWAKE_NS; clg_now_ns() < end_ns; sched_yield())
        if (sem_trywait(&self->is_wanted) == 0) return;
    sem_wait(&self->is_wanted);
}

static void serve(void *argument)
{
    worker *self = argument;
    for (;;) {
        await_work(self);
        atomic_fetch_add(&joined, 1);
        const clg_shared_work *work = atomic_load(&current);
        if (work) join_in(work, &self->scratch);
        if (atomic_fetch_sub(&joined, 1) == 1 && atomic_load(&is_caller_asleep)) sem_post(&all_have_left);
    }
}

static void pin(const worker *w)
{
    if (w->is_started && CPU_COUNT(&w->mask))
        pthread_setaffinity_np(w->thread.handle, sizeof w->mask, &w->mask);
}

/* A forked child has none of the threads. */
static void forget_workers(void)
{
    for (int i = 0; i < MOST_THREADS; i++) workers[i].is_started = false;
    clg_mutex_init(&caller_lock);
    atomic_store(&current, NULL);
    atomic_store(&joined, 0);
    atomic_store(&is_caller_asleep, false);
}

static void call_on(worker *w)
{
    static bool watches_forks;
    if (!watches_forks) watches_forks = true, clg_after_fork(forget_workers);
    if (!w->is_started) {
        sem_init(&w->is_wanted, 0, 0);
        w->thread = (clg_thread){serve, w};
        w->is_started = clg_start_thread(&w->thread);
        pin(w);
    }
    int calls;
    if (w->is_started && sem_getvalue(&w->is_wanted, &calls) == 0 && calls == 0) sem_post(&w->is_wanted);
}

void clg_pin_pool(void)
{
    clg_lock(&caller_lock);
    cpu_set_t allowed;
    if (!CPU_COUNT(&workers[0].mask) && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        for (int processor = 0, i = 0; processor < CPU_SETSIZE && i < MOST_THREADS; processor++)
            if (CPU_ISSET(processor, &allowed)) CPU_SET(processor, &workers[i].mask), pin(&workers[i++]);
    clg_unlock(&caller_lock);
}

/* Yielding would lose the processor to any busy program for a whole time slice. */
static void await_workers(void)
{
    for (const int64_t end_ns = clg_now_ns() + AWAKE_NS; clg_now_ns() < end_ns;)
        if (!atomic_load(&joined)) return;
    static bool has_semaphore;
    if (!has_semaphore) has_semaphore = sem_init(&all_have_left, 0, 0) == 0;
    atomic_store(&is_caller_asleep, true);
    while (atomic_load(&joined)) sem_wait(&all_have_left);
    atomic_store(&is_caller_asleep, false);
}

static void share_with_workers(const clg_shared_work *work)
{
    atomic_store(&current, work);
    const int processor = sched_getcpu();
    for (int i = 0, threads = 1; threads < work->threads && i < MOST_THREADS; i++)
        if (!CPU_ISSET(processor, &workers[i].mask)) call_on(&workers[i]), threads++;
    join_in(work, &callers_scratch);
    atomic_store(&current, NULL);
    await_workers();
}

/* GNU's OpenMP would wait forever for the team of a forked process's parent, and the fork may have come
 * before this library was loaded. */
static bool may_be_forked(void)
{
    enum { PF_FORKNOEXEC = 0x40, FLAGS_AFTER_NAME = 7 };
    char line[256] = "";
    FILE *status = fopen("/proc/self/stat", "re");
    if (!status) return true;
    const char *field = fgets(line, sizeof line, status) ? strrchr(line, ')') : NULL;
    fclose(status);
    for (int i = 0; field && i < FLAGS_AFTER_NAME; i++) field = strchr(field + 1, ' ');
    return !field || strtoul(field, NULL, 10) & PF_FORKNOEXEC;
}

/* PyTorch loads an OpenMP runtime for the whole process, whose threads spin for milliseconds after each of
 * its operations. They would hold the processors that ours need, so they get the work instead. */
static bool has_openmp_team(void)
{
    enum { SEARCH_INTERVAL_NS = 100000000 };
    if (clg_now_ns() < openmp.next_try_ns) return false;
    if (!openmp.parallel) {
        void *program = clg_open_program();
        if (!program || !clg_find_function(program, "omp_get_max_threads", &openmp.team_size) ||
            !clg_find_function(program, "omp_get_thread_num", &openmp.place) ||
            !clg_find_function(program, "GOMP_parallel", &openmp.parallel))
            openmp.next_try_ns = clg_now_ns() + SEARCH_INTERVAL_NS;
        else if (may_be_forked())
            openmp.parallel = NULL, openmp.next_try_ns = INT64_MAX;
    }
    return openmp.parallel && openmp.team_size() > 1;
}

typedef struct {
    const clg_shared_work *work;
    int64_t callers_part_ns;
} team_work;

static void serve_in_team(void *argument)
{
    team_work *shared = argument;
    const int place = openmp.place();
    const int64_t start_ns = clg_now_ns();
    if (place < shared->work->threads && place < MOST_THREADS)
        join_in(shared->work, place ? &workers[place].scratch : &callers_scratch);
    if (place == 0) shared->callers_part_ns = clg_now_ns() - start_ns;
}

/* A team waits for every member, and one can be kept off its processor for a time slice, as by the threads
 * that spin after a product of NumPy's. The team is then left alone for long enough to make up for that. */
static void share_with_team(const clg_shared_work *work)
{
    enum { STALL_NS = 1000000, LONGEST_STALL_NS = 20000000, REST_FACTOR = 30 };
    team_work shared = {work};
    const int64_t start_ns = clg_now_ns();
    openmp.parallel(serve_in_team, &shared, 0, 0);
    const int64_t end_ns = clg_now_ns(), waited_ns = end_ns - start_ns - shared.callers_part_ns;
    if (waited_ns > clg_max(STALL_NS, shared.callers_part_ns / 2))
        openmp.next_try_ns = end_ns + REST_FACTOR * clg_min(waited_ns, LONGEST_STALL_NS);
}

void clg_share_work(const clg_shared_work *work)
{
    clg_lock(&caller_lock);
    if (work->threads == 1)
        join_in(work, &callers_scratch);
    else if (has_openmp_team())
        share_with_team(work);
    else
        share_with_workers(work);
    clg_unlock(&caller_lock);
}

bool clg_try_sharing_work(const clg_shared_work *work)
{
    if (pthread_mutex_trylock(&caller_lock) != 0) return false;
    share_with_workers(work);
    clg_unlock(&caller_lock);
    return true;
}
#else
void clg_pin_pool(void) {}
bool clg_try_sharing_work(const clg_shared_work *work) { return (void)work, false; }
#endif
