/* All that a plan may know about a device. The runtime records it; tests write it by hand. */
#ifndef CLG_DEVICE_FACTS_H
#define CLG_DEVICE_FACTS_H

#include "base/target.h"

typedef struct clg_device_facts {
    clg_device_info info;
    const clg_target *target;
    unsigned capabilities;
    bool is_host;                  /* whose kernels are compiled with the library */
    int vector_bytes;              /* of a CPU's registers: 16, 32 or 64 */
    int byte_vector_bytes;         /* of those in which it multiplies bytes, or 0 */
    bool calls_intrinsics;         /* kernels may call LLVM's intrinsics by name */
    bool calls_llvm_prefetch;      /* whose name depends on the version of LLVM */
    bool mishandles_barrier_loops; /* as deeply nested as those of topk/threshold.cl */
    bool has_watchdog;    /* the system may reset it during a long launch, as it does a display's GPU */
    int64_t longest_loop; /* iterations of a work-item's loops, after which they may end early; or 0 */
    int64_t local_bytes;
    int max_group_size;
    int tuned_count;
    const clg_tuned_product *tuned;
    /* The facts before a failed check or a built kernel made them poorer, or NULL if these are they. */
    const struct clg_device_facts *as_listed;
} clg_device_facts;

#endif
