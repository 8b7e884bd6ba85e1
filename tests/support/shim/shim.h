/* A test-only library that stands between clgemm and what it calls. It makes chosen calls fail, counts what
 * is alive, and can misreport the device. See __init__.py, which loads it. */
#ifndef SHIM_H
#define SHIM_H

#include <stdbool.h>
#include <stdint.h>

/* __init__.py repeats this layout. */
typedef struct {
    int64_t calls;                            /* those that could have failed, so far */
    int64_t first_failure;                    /* the calls from this one ... */
    int64_t end_failure;                      /* ... up to this one fail */
    int64_t error_code;                       /* what a failing OpenCL call reports */
    int64_t device_type;                      /* replaces the driver's answer, unless 0 */
    int64_t max_buffer_bytes, max_group_size; /* likewise */
    int64_t floats_per_vector, compute_units; /* likewise */
    int64_t kernel_group_size;                /* likewise, for each built kernel */
    int64_t poses_as_h100;                    /* with a compiler that refuses PTX */
    int64_t builds_one_program;               /* and hands it out for every source, so nothing may be run */
    int64_t cuda;                             /* which libcuda is found: see below */
    int64_t cuda_memory_bytes;                /* that the stand-in has */
    int64_t cuda_loads;                       /* the attempts, so far */
    int64_t live_objects, live_buffer_bytes, live_blocks;
    int64_t is_using_host_memory; /* a kernel that may touch the caller's memory was not waited for */
    int64_t launches, waits;      /* that succeeded, so far */
    const char *failed_call;      /* the first, since this was cleared */
    const char *misused_call;     /* the last that was given a dead object, or broke a rule of CUDA's */
    const char *device_name;      /* replaces the driver's answer, unless NULL */
    const char *cuda_name;        /* likewise, for the stand-in */
} shim_state;

enum { CUDA_OF_THE_SYSTEM, CUDA_STAND_IN, CUDA_MISSING, CUDA_TOO_OLD };

extern shim_state shim;

/* Counts a call, and says whether it is to fail. */
bool shim_fails(const char *name);
/* What the library gets from dlsym(): a wrapper for an OpenCL function, else the symbol itself. */
void *shim_wrap_opencl(const char *name, void *symbol);
/* The same for the stand-in for libcuda, and the text from which it loads a built program. */
void *shim_cuda_function(const char *name);
enum { SHIM_PTX_BYTES = 128 };
void shim_write_ptx(void *program, char *ptx);

/* What is alive, each with its share of a total. Something retained twice is in a set twice. */
typedef struct {
    int count;
    struct {
        uintptr_t address;
        int64_t amount;
    } items[1 << 14];
} shim_set;

void shim_add(shim_set *set, int64_t *total, uintptr_t address, int64_t amount);
/* Returns whether the address was there. */
bool shim_remove(shim_set *set, int64_t *total, uintptr_t address);
void shim_uncount_block(uintptr_t block);
bool shim_has(const shim_set *set, uintptr_t address);

#endif
