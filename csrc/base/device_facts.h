/* All that a plan may know about a device. The runtime records it; tests write it by hand. */
#ifndef CLG_DEVICE_FACTS_H
#define CLG_DEVICE_FACTS_H

#include "clgemm/kernel.h"

typedef enum { CLG_CLASS_GENERIC, CLG_CLASS_CPU, CLG_CLASS_NVIDIA } clg_device_class;

/* Features beyond the OpenCL standard. Each is checked against known values before its first use. */
enum {
    CLG_CAP_MMA = 1,         /* mma.sync, ldmatrix and cp.async */
    CLG_CAP_LARGE_LOCAL = 2, /* 96 KiB of local memory, whatever the device reports */
    CLG_CAP_WGMMA = 4,       /* the sm_90a instructions, with 227 KiB of local memory */
    CLG_CAP_VNNI_256 = 8,    /* x86's vpdpbusd through inline assembly: AVX-VNNI */
    CLG_CAP_VNNI_512 = 16    /* and AVX-512 VNNI */
};

typedef struct {
    clg_device_info info;
    clg_device_class device_class;
    unsigned capabilities;
    int vector_bytes;              /* of a CPU's registers: 16, 32 or 64 */
    bool mishandles_barrier_loops; /* as deeply nested as those of topk/threshold.cl */
    int max_group_size;
    int64_t local_bytes;
    const clg_tuned_choice *tuned;
    int tuned_count;
} clg_device_facts;

#endif
