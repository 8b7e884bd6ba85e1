/* Compiles only if runtime/opencl.h agrees with the Khronos headers. C allows a typedef to be repeated
 * only with the same type, so including both checks those too. */
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl_icd.h>

#include "clgemm/context.h"
#include "runtime/opencl.h"

#define CHECK_CONSTANT(name, value) _Static_assert((name) == (value), #name);
CLG_CL_ERRORS(CHECK_CONSTANT)
CLG_CL_CONSTANTS(CHECK_CONSTANT)
CHECK_CONSTANT(CLG_CL_THREAD_LOCAL_EXEC, CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL)

#define CHECK_FUNCTION(name, slot, result, ...)                                                              \
    _Static_assert(offsetof(cl_icd_dispatch, name) == (slot) * sizeof(void *), "the slot of " #name);        \
    _Static_assert(_Generic(&name, result(*)(__VA_ARGS__) : 1, default : 0), "the type of " #name);
CLG_CL_FUNCTIONS(CHECK_FUNCTION)

_Static_assert(_Generic((clg_span){0}.mem, cl_mem : 1, default : 0), "a span holds a cl_mem");
