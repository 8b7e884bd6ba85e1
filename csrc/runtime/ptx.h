/* Edits of the PTX text that NVIDIA's OpenCL driver gives as a program's binary. They work in place. */
#ifndef CLG_PTX_H
#define CLG_PTX_H

#include <stddef.h>

#include "base/errors.h"

/* The room that they need after the text. */
#define CLG_PTX_SPARE_BYTES 512

/* Blanks the markers of hopper.cl's SM90A(), and turns the target sm_90 into sm_90a. False for another
 * target. */
bool clg_reveal_sm90a(char *ptx);
/* Makes it loadable by CUDA, and gives the dynamic shared memory that a launch must ask for. */
clg_status clg_adapt_ptx_to_cuda(char *ptx, size_t *shared_bytes, clg_error *err);

#endif
