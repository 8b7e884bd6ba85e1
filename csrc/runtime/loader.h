/* Finding OpenCL at run time, and reporting its errors. */
#ifndef CLG_LOADER_H
#define CLG_LOADER_H

#include "base/errors.h"
#include "runtime/opencl.h"
#include "runtime/system.h"

typedef struct {
    clg_opencl cl;
    cl_platform_id id;
} clg_platform;

typedef struct {
    int count;
    clg_platform platforms[16];
    char omissions[1536]; /* a sentence for each driver or device that is there, but of no use */
} clg_platform_list;

void clg_note_omission(clg_platform_list *list, const char *format, ...) CLG_PRINTF(2);

/* The system's platforms, then NVIDIA's if it is not registered, then those of added drivers. A library
 * that was preloaded in place of the system's loader gives them all. */
clg_status clg_list_platforms(clg_platform_list *list, clg_error *err);
/* The functions that work on an OpenCL object of the caller's. */
clg_status clg_opencl_for(const void *object, clg_opencl *cl, clg_error *err);

/* OpenCL hangs in a process that was forked after it was loaded. Check before taking any lock. */
bool clg_is_forked(void);
clg_status clg_check_not_forked(clg_error *err);

/* For a call that looks for something. A shortage may pass, so it is a failure. Any other code only means
 * that the thing is absent, so that a broken driver cannot hide a good one. */
clg_status clg_check_shortage(cl_int code, const char *call, clg_error *err);
clg_status clg_check_cl(cl_int code, const char *call, clg_error *err);
#define CLG_CL(cl, err, function, ...) clg_check_cl((cl)->function(__VA_ARGS__), #function, err)

#endif
