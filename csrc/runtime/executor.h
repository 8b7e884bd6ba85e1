/* Turns any plan into an operator. The operator's public functions are in executor.c too. */
#ifndef CLG_EXECUTOR_H
#define CLG_EXECUTOR_H

#include "base/plan.h"

/* Builds the plan's programs and uploads its constants. If it fails because a built kernel allows a
 * smaller work-group than the plan uses, *group_limit is that size, and otherwise 0. */
clg_status clg_operator_from_plan(clg_context *ctx, const clg_plan *plan, const char *name,
                                  clg_operator **out, int *group_limit, clg_error *err);

typedef struct {
    clg_span span;
    void *owner;
    void (*release)(void *owner);
} clg_kept_span;
/* Every run then takes this as `b`. The operator releases it when it is destroyed. */
void clg_operator_keep_b(clg_operator *op, clg_kept_span b);

#endif
