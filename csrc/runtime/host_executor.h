/* Running the plans of quantized tensors without a device. */
#ifndef CLG_HOST_EXECUTOR_H
#define CLG_HOST_EXECUTOR_H

#include "base/device_facts.h"
#include "base/plan.h"

extern const clg_device_facts clg_host_facts;

/* For a plan that was made from those facts. `memory` has the caller's slots. */
clg_status clg_run_on_host(const clg_plan *plan, char *const memory[CLG_SLOT_COUNT],
                           const clg_interrupt *interrupt, clg_error *err);

#endif
