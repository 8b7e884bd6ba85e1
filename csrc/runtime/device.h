/* What a device can do. */
#ifndef CLG_DEVICE_H
#define CLG_DEVICE_H

#include "base/device_facts.h"
#include "runtime/loader.h"

#define CLG_POCL "Portable Computing Language"

/* How runtime/direct can launch its kernels. */
typedef enum { CLG_NO_DIRECT_LAUNCHES, CLG_POCL_FUNCTIONS, CLG_THREAD_QUEUES } clg_direct_launches;

typedef struct {
    clg_opencl cl;
    cl_platform_id platform;
    cl_device_id id;
    clg_device_facts facts;
    clg_direct_launches direct_launches;
    bool is_last_resort; /* an emulator, or a device whose floats need not be IEEE 754's */
    const char *defect;  /* ends a sentence that starts with its name; NULL if it is usable */
    double strength;     /* orders devices of one type */
} clg_device;

clg_status clg_inspect_device(const clg_opencl *cl, cl_device_id id, clg_device *device, clg_error *err);
clg_status clg_device_at(int index, const clg_device **device, clg_error *err);

#endif
