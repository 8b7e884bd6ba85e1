/* Launching the kernels of kernels/tensor, of which a layer uses the one that encodes and decodes. */
#ifndef CLG_PLAN_CONVERT_H
#define CLG_PLAN_CONVERT_H

#include "plan/operand/quantized.h"

typedef struct {
    const clg_kernel_source *source;
    const void *params; /* they start with ITEM_PARAMS, of which `units` is set */
    size_t params_bytes;
    int64_t unit_cost; /* the values that a unit passes over */
} clg_tensor_work;

/* `reals` is the dtype of the real numbers that it reads. */
clg_dispatch *clg_add_tensor_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                      const clg_tensor_work *work, const clg_ref buffers[QUANT_BUFFERS],
                                      clg_dtype reals);

/* Both arrays are row-major. Decoding writes float32. */
typedef struct {
    clg_tensor reals;
    clg_quantized quantized; /* of its values, only the place is read */
    int code_bits;           /* that each takes in memory */
    clg_dtype zero_point_dtype;
    bool encodes, multiplies;
} clg_conversion;

void clg_plan_conversion(clg_plan *plan, const clg_device_facts *facts, const clg_conversion *conversion);

#endif
