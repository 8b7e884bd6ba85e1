/* Comes first in a file that compiles kernels for the host, once that has defined CODEC_LANES. */
#ifndef CLG_HOST_PRELUDE_H
#define CLG_HOST_PRELUDE_H

/* The host quantizes to a device's bits only if nothing is contracted. GCC keeps lanes in vectors with just
 * these options, and is three times slower at -O3. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#pragma GCC optimize("O2", "fp-contract=off", "no-trapping-math", "tree-vectorize", "peel-loops",            \
                     "no-tree-loop-distribute-patterns")
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#endif

#include "format/host_kernels.h"
#include "format/opencl_c.h"

/* Where the loader can choose, each kernel is also compiled for wider vectors, which give the same bits. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__OPTIMIZE__) && !defined(__clang__)
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

#define SRC_T float
#define SCALE_T float
#define ZERO_T float
#define ITEM_INDEX item
#define ITEM_KERNEL(name, params_type)                                                                       \
    INLINE void name##_item(QUANT_ARGUMENTS, params_type p, int64_t item);                                   \
    FOR_EACH_PROCESSOR static void name(char *const *buffers, const void *params, int64_t item)              \
    {                                                                                                        \
        name##_item(buffers[QUANT_SRC], buffers[QUANT_SCALES], buffers[QUANT_ZEROS], buffers[QUANT_OFFSETS], \
                    buffers[QUANT_DST], buffers[QUANT_CONSTANTS], *(const params_type *)params, item);       \
    }                                                                                                        \
    INLINE void name##_item(QUANT_ARGUMENTS, const params_type p, int64_t item)

#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "formats/minifloat.cl"

extern clg_host_kernel *const clg_host_convert, *const clg_host_gather;

#endif
