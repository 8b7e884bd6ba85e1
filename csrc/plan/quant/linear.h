/* What the files of the linear planner share. */
#ifndef CLG_PLAN_LINEAR_H
#define CLG_PLAN_LINEAR_H

#include "plan/quant/weights.h"

/* route.c. The bounds of an activation that only clamps; false for any other. */
bool clg_clamp_of(const clg_activation *activation, double bounds[2]);

/* integer_only.c. Derives the zero points, the bias and the output stage of a product whose operands and dst
 * are set. The description's shapes are checked. */
clg_status clg_set_integer_only(clg_plan *plan, clg_product *product, const clg_linear_desc *desc,
                                clg_error *err);

/* linear.c. Room in the plan's constants for the product's c: one value per column. */
void *clg_reserve_bias(clg_plan *plan, clg_product *product, clg_dtype dtype);

#endif
