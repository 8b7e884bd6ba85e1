/* The tensor-core and VNNI kernels rely on behaviour that no driver promises, so it is tried before it is
 * trusted. */
#ifndef CLG_SELF_CHECK_H
#define CLG_SELF_CHECK_H

#include "clgemm/context.h"

/* Runs a product with known values for each capability not yet tried on this context. Those that give
 * anything else leave its facts. Fails only if the trial could not be held. */
clg_status clg_try_capabilities(clg_context *ctx, unsigned capabilities, clg_error *err);

#endif
