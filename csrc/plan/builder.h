/* What planners use to write a plan. */
#ifndef CLG_BUILDER_H
#define CLG_BUILDER_H

#include "base/checked.h"
#include "base/dtype.h"
#include "base/errors.h"
#include "base/tensor_info.h"
#include "plan/planners.h"

/* A tensor somewhere in a run's memory. Planners take these, so that one's result can be the next's operand.
 */
typedef struct {
    clg_tensor_info info;
    clg_ref data;
} clg_tensor;

static inline clg_tensor clg_tensor_in(clg_slot slot, const clg_tensor_info *info)
{
    return (clg_tensor){*info, {slot, 0}};
}

/* Once the result is known: whether there are kernels to launch. */
static inline bool clg_has_work(const clg_plan *plan)
{
    return !plan->checks_only && plan->extents[CLG_SLOT_DST].bytes > 0;
}

/* A new dispatch, with no buffers yet and zeroed parameters. */
clg_dispatch *clg_add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_kernel_source *source,
                               int64_t groups, int group_size);
/* For a kernel that finds its work by GROUP_INDEX, given the offset of first_group in its parameters. */
static inline void clg_allow_parts(clg_launch *launch, size_t first_group_at)
{
    launch->is_divisible = true;
    launch->first_group_at = first_group_at;
}
/* Sets most_groups in each dispatch of a finished plan, or refuses work that no launch can take. */
clg_status clg_limit_launches(clg_plan *plan, const clg_device_facts *facts, clg_error *err);

/* Only the library's own words and numbers become defines; nothing that a user wrote does. */
void clg_define(clg_dispatch *dispatch, const char *name, const char *value);
void clg_define_int(clg_dispatch *dispatch, const char *name, int64_t value);

/* Defines the dtype's type in kernels, and adds its decoder to the program. */
void clg_define_type(clg_dispatch *dispatch, const char *name, clg_dtype dtype);

/* Where the target has such a limit, and unless it is 0, the most registers that a work-item may have. */
void clg_limit_registers(clg_dispatch *dispatch, const clg_device_facts *facts, int registers);
/* Where the device can, lets the kernel start early. It must then keep to dependent_launch.cl. */
void clg_allow_dependent_launch(clg_dispatch *dispatch, const clg_device_facts *facts);

/* For kernels that any group size suits: 1 on a CPU, else a power of two. */
int clg_default_group_size(const clg_device_facts *facts);

/* For a two-byte float. */
static inline bool clg_has_tensor_cores_for(const clg_device_facts *facts, clg_dtype dtype)
{
    return facts->capabilities & CLG_CAP_MMA && clg_allowed_arithmetic(dtype, CLG_HIGHEST) == CLG_HALF;
}

/* For a valid tensor. */
clg_status clg_check_row_major(const clg_tensor_info *info, const char *name, clg_error *err);

/* Checks a tensor, and records that a run takes it in `slot`. */
clg_status clg_use_tensor(clg_plan *plan, clg_slot slot, const clg_tensor_info *info, const char *name,
                          clg_error *err);
/* Makes `expected` the result in `slot`, or `described` if that has a dtype and agrees with it. */
clg_status clg_use_result(clg_plan *plan, clg_slot slot, const clg_tensor_info *expected,
                          const clg_tensor_info *described, clg_error *err);

/* A kernel reads from `data` in pieces of this size, which the run's span must then be aligned to. */
void clg_require_alignment(clg_plan *plan, clg_ref data, int64_t bytes);

clg_ref clg_reserve_workspace(clg_plan *plan, int64_t bytes);
/* A row-major tensor in the workspace, shaped as `like` is. */
clg_tensor clg_reserve_tensor(clg_plan *plan, clg_dtype dtype, const clg_tensor_info *like);
/* Zeroed room in the constants, valid until the next call, and its offset. On NULL the caller goes on, and
 * the plan fails in the end if it needed the room. */
void *clg_reserve_constants(clg_plan *plan, int64_t bytes, clg_long *offset_bytes);
/* Returns the offset, or -1 without `data`. */
clg_long clg_copy_to_constants(clg_plan *plan, const void *data, int64_t bytes);

/* The outer dimensions of an operation. */
typedef struct {
    int rank;
    int64_t shape[CLG_MAX_RANK];
} clg_batches;

int64_t clg_batch_count(const clg_batches *batches);
/* `strides` has an array, or NULL, for each tensor. Dimensions are merged wherever all tensors allow. */
batch_map clg_map_batches(clg_plan *plan, const clg_batches *batches,
                          const int64_t *const strides[BATCH_TENSORS]);

/* The strides in elements with which a plain tensor is seen as having `shape`; false if it cannot be. */
bool clg_broadcast_strides(const clg_tensor_info *info, int rank, const int64_t *shape, int64_t *strides);

#endif
