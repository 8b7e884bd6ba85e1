#include "runtime/cuda/api.h"

#include "runtime/system.h"

#ifdef _WIN32
#define LIBRARY "nvcuda.dll"
#else
#define LIBRARY "libcuda.so.1"
#endif

clg_cuda_api clg_cuda;

static clg_status find_functions(void *library, clg_error *err)
{
#define FIND(name, suffix, ...)                                                                              \
    if (!clg_find_function(library, #name suffix, &clg_cuda.name))                                           \
        return clg_fail(err, CLG_NO_DEVICE,                                                                  \
                        LIBRARY " lacks " #name "; CUDA arrays need a driver of CUDA 11.8 or later");
    CLG_CUDA_FUNCTIONS(FIND)
#define LOOK_FOR(name, suffix, ...) clg_find_function(library, #name suffix, &clg_cuda.name);
    CLG_NEWER_CUDA_FUNCTIONS(LOOK_FOR)
    return CLG_OK;
}

clg_status clg_load_cuda(clg_error *err)
{
    static bool is_loaded;
    if (is_loaded) return CLG_OK;
    char failure[512];
    void *library = clg_open_library(LIBRARY, failure, sizeof failure);
    if (!library)
        return clg_fail(err, CLG_NO_DEVICE, "CUDA needs NVIDIA's driver, which cannot be loaded: %s",
                        failure);
    CLG_TRY(find_functions(library, err));
    const clg_status status = CLG_CU(err, cuInit, 0);
    is_loaded = status == CLG_OK;
    return status == CLG_DEVICE_ERROR ? CLG_NO_DEVICE : status;
}

clg_status clg_check_cuda(int code, const char *call, clg_error *err)
{
    if (code == CUDA_SUCCESS) return CLG_OK;
    const char *name = NULL;
    clg_cuda.cuGetErrorName(code, &name);
    return clg_fail(err, code == CUDA_ERROR_OUT_OF_MEMORY ? CLG_NO_MEMORY : CLG_DEVICE_ERROR,
                    "%s failed with %s (%d)", call, name ? name : "an unknown error", code);
}
