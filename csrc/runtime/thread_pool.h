/* The threads that share the calling thread's work, on a CPU device or on the host. Linux only. */
#ifndef CLG_THREAD_POOL_H
#define CLG_THREAD_POOL_H

#include <stdbool.h>
#include <stddef.h>

#define CLG_SCRATCH_BYTES ((size_t)33 << 20)

/* A thread takes pieces of the work until none is left, so it does not matter how many come, or how late. */
typedef struct {
    void (*take_pieces)(void *argument, char *scratch);
    void *argument;
    int threads; /* the most that it can use, with the caller's */
} clg_shared_work;

/* From now on, each thread keeps to one of the processors that the first caller may use. */
void clg_pin_pool(void);

/* Returns once all that came have left. None comes without CLG_SCRATCH_BYTES of its own. */
void clg_share_work(const clg_shared_work *work);
/* The same, unless the pool is busy or absent. It also works in a forked child, where OpenMP would hang. */
bool clg_try_sharing_work(const clg_shared_work *work);

#endif
