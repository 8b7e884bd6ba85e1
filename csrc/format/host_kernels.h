/* The kernels of kernels/tensor, compiled for the host. */
#ifndef CLG_HOST_KERNELS_H
#define CLG_HOST_KERNELS_H

#include <stdint.h>

/* Does one work-item's share. The buffers have their offsets already. */
typedef void clg_host_kernel(char *const *buffers, const void *params, int64_t item);
clg_host_kernel *clg_find_host_kernel(const char *entry);

/* The index of the first NaN, or `count`. */
int64_t clg_find_nan(const float *values, int64_t count);
float clg_nvfp4_tensor_scale(float magnitude, float largest_level);

#endif
