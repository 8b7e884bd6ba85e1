/* clgemm: float and quantized GEMM, convolutions, top-k and search on OpenCL devices.
 *
 * Describe an operation, configure an operator from the description, then run it on device memory.
 * Zero-initialise every struct and name the fields you set: later versions may add fields, and zero
 * will always select the earlier behaviour. The library never prints or aborts. */
#ifndef CLGEMM_CLGEMM_H
#define CLGEMM_CLGEMM_H

#include "clgemm/calibrate.h"
#include "clgemm/cast.h"
#include "clgemm/context.h"
#include "clgemm/conv.h"
#include "clgemm/cuda.h"
#include "clgemm/format.h"
#include "clgemm/gemm.h"
#include "clgemm/gemmlowp.h"
#include "clgemm/kernel.h"
#include "clgemm/linear.h"
#include "clgemm/matmul.h"
#include "clgemm/methods.h"
#include "clgemm/operator.h"
#include "clgemm/pack.h"
#include "clgemm/qtensor.h"
#include "clgemm/search.h"
#include "clgemm/status.h"
#include "clgemm/tensor.h"
#include "clgemm/topk.h"
#include "clgemm/version.h"
#include "clgemm/views.h"

#endif
