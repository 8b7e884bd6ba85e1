/* The life cycle for any planner, including those that are not public. */
#ifndef CLG_OPERATORS_H
#define CLG_OPERATORS_H

#include "plan/planners.h"

clg_status clg_validate(const clg_planner *planner, clg_context *ctx, const void *desc, clg_summary *summary,
                        clg_error *err);
clg_status clg_configure(const clg_planner *planner, clg_context *ctx, const void *desc, clg_operator **out,
                         clg_error *err);

#endif
