/* The host's side of epilogue.cl. */
#ifndef CLG_EPILOGUE_H
#define CLG_EPILOGUE_H

#include "plan/operand/product.h"

/* The bits of `value` as a float32 or float64. */
clg_long clg_real_bits(double value, clg_dtype dtype);

clg_status clg_set_activation(clg_product *product, const clg_activation *activation, clg_error *err);
const char *clg_activation_define(clg_activation_kind kind);

/* Checks the stage against the product's shape, and moves its values into the plan. */
clg_status clg_set_output_stage(clg_plan *plan, clg_product *product, const clg_output_stage *stage,
                                clg_error *err);

/* Has the accumulators multiplied by a padded array of float32, `at_bytes` into memory that a run
 * supplies. */
void clg_scale_columns(clg_product *product, clg_ref memory, int64_t at_bytes);

#endif
