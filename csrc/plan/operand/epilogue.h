/* The host's side of epilogue.cl. */
#ifndef CLG_EPILOGUE_H
#define CLG_EPILOGUE_H

#include "plan/operand/product.h"

/* The bits of `value` as a float32 or float64. */
clg_long clg_real_bits(double value, clg_dtype dtype);

clg_status clg_set_activation(clg_product *product, const clg_activation *activation, clg_error *err);

/* Checks the stage against the product's shape, and moves its values into the plan. */
clg_status clg_set_output_stage(clg_plan *plan, clg_product *product, const clg_output_stage *stage,
                                clg_error *err);

/* Has the sums multiplied by a padded array of float32, `at_bytes` into memory that a run supplies. */
void clg_scale_columns(clg_product *product, clg_ref memory, int64_t at_bytes);

/* Whether it may read a zero point or a scale for each row or column. */
bool clg_reads_broadcasts(const clg_product *product);
void clg_define_epilogue(clg_dispatch *dispatch, const clg_product *product, int width);
/* Makes room for a search's maxima, whose number depends on the kernel, and makes them the dispatch's dst. */
void clg_place_maxima(clg_plan *plan, clg_dispatch *dispatch, const clg_product *product, int width);

#endif
