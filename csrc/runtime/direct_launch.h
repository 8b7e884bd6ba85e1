/* Launching PoCL's kernels without its queue. */
#ifndef CLG_DIRECT_LAUNCH_H
#define CLG_DIRECT_LAUNCH_H

#include "runtime/context.h"

bool clg_can_launch_directly(const clg_device_info *info);
/* Under the launch lock, with the queue idle. Returns once the work is done, or false if it must be queued.
 */
bool clg_launch_directly(const clg_context *ctx, clg_direct_kernel *kernel, const clg_launch *launch,
                         void *const *buffers, const clg_params *params, int64_t groups);
void clg_forget_direct_kernel(clg_direct_kernel *kernel);

#endif
