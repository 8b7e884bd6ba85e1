/* What the planners of the kernels under kernels/quant/ share. */
#ifndef CLG_PLAN_QUANTIZE_H
#define CLG_PLAN_QUANTIZE_H

#include "plan/builder.h"

/* That the dtype can hold quantized values of this many bits. */
clg_status clg_check_quantized(const clg_tensor_info *info, const char *name, int bits, clg_error *err);
/* As clg_use_tensor(), for a tensor that must have the dtype and the shape of `expected`. */
clg_status clg_use_parameter(clg_plan *plan, clg_slot slot, const clg_tensor_info *info, const char *name,
                             const clg_tensor_info *expected, clg_error *err);
/* A dispatch whose QUANT_BUFFERS are a run's a, b, c and dst. */
clg_dispatch *clg_add_quantized_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_kernel_source *source, int64_t items, size_t params_bytes);

#endif
