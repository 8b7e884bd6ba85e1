/* The pure functions from device facts and a description to a plan. */
#ifndef CLG_PLANNERS_H
#define CLG_PLANNERS_H

#include "base/device_facts.h"
#include "base/plan.h"
#include "format/qtensor.h"
#include "clgemm/clgemm.h"

typedef struct {
    const char *name; /* starts every message */
    clg_status (*plan)(const clg_device_facts *facts, const void *desc, clg_plan *plan, clg_error *err);
} clg_planner;

/* Each takes the description of the same name. */
extern const clg_planner clg_flip_planner;
extern const clg_planner clg_gemm_planner, clg_gemmlowp_planner, clg_requantize_planner, clg_pack_planner,
    clg_topk_planner, clg_linear_planner, clg_matmul_planner, clg_cast_planner, clg_conv2d_planner,
    clg_quant_conv2d_planner;

/* Which product a layer is. It reads no host array, and leaves the checks to the planner. */
typedef enum {
    CLG_MULTIPLIES_FLOATS,
    CLG_MULTIPLIES_BYTES, /* 8-bit integers or FP8, as they are, and scales the sums */
    CLG_IS_INTEGER_ONLY   /* and scales the sums straight to the output's format */
} clg_linear_route;
clg_linear_route clg_linear_route_of(const clg_linear_desc *desc);

/* The layout in which a layer reads its weights. The last is for convolutions with groups. */
typedef enum { CLG_PACKS_PLANES, CLG_PACKS_BYTES, CLG_PACKS_BYTE_ROWS } clg_packing;
clg_packing clg_packing_for(const clg_linear_desc *layer, bool has_groups);

/* A run takes the codes as `a`, with their qparams, all in the tensor's order and one element each. With two
 * levels those are the integers, and `b` and `c` the super-blocks' scales and offsets; but W8A8 takes whole
 * scales. */
typedef struct {
    const clg_qtensor *w;
    clg_packing packing;
    int64_t expert; /* of a stack, whose place among the parts' items this is; the packed copy is its own */
} clg_pack_weights_desc;
extern const clg_planner clg_pack_weights_planner;

/* A run takes the packed copy as `a`, and writes one part in the same way. W8A8's gives only the codes. */
typedef struct {
    clg_pack_weights_desc packed;
    int part;
    const int64_t *indices; /* optional: a stack's experts, or columns where the part has an item for each */
    int64_t count;
} clg_unpack_weights_desc;
extern const clg_planner clg_unpack_weights_planner;
/* What it writes, but for the order. */
clg_part clg_unpacked_part(const clg_unpack_weights_desc *desc);

/* Plans, then checks the plan against the device's limits. Without facts it only checks the description. */
clg_status clg_plan_create(const clg_planner *planner, const clg_device_facts *facts, const void *desc,
                           clg_plan **out, clg_error *err);
void clg_plan_destroy(clg_plan *plan); /* accepts NULL */

/* These store up to `capacity` kernels, and count all of them. */
clg_status clg_list_matmul_kernels(const clg_device_facts *facts, clg_operation operation, clg_dtype dtype,
                                   clg_precision precision, clg_kernel *kernels, int capacity, int *count,
                                   clg_error *err);
clg_status clg_list_linear_kernels(const clg_device_facts *facts, clg_dtype dtype, clg_kernel *kernels,
                                   int capacity, int *count, clg_error *err);
clg_status clg_list_topk_kernels(const clg_device_facts *facts, clg_dtype dtype, clg_kernel *kernels,
                                 int capacity, int *count, clg_error *err);

clg_status clg_choose_prepared_layout(const clg_device_facts *facts, clg_dtype dtype, clg_precision precision,
                                      clg_layout *layout, clg_error *err);

#endif
