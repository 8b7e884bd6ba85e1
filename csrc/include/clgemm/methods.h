/* GPTQ, AWQ and SmoothQuant: quantizing a (K, N) weight by what its layer meets. docs/methods.md has the
 * formulas.
 *
 * All work runs on the device of the statistics, and each call waits for it. An array lies there or on the
 * host, from where it is uploaded. */
#ifndef CLGEMM_METHODS_H
#define CLGEMM_METHODS_H

#include "clgemm/qtensor.h"

/* Sums over a layer's samples. While one thread adds to them, no other may use them. */
typedef struct clg_statistics clg_statistics;

typedef struct {
    int64_t k;
    int64_t n; /* of the output gradients, or 0 */
    int64_t samples;
    size_t saved_bytes;
} clg_statistics_info;

/* Without the K x K Hessian, they serve only SmoothQuant. Destroy them before the context; that accepts NULL.
 */
CLG_API clg_status clg_statistics_create(clg_context *ctx, int64_t k, bool has_hessian, clg_statistics **out,
                                         clg_error *err);
CLG_API void clg_statistics_destroy(clg_statistics *statistics);
CLG_API clg_statistics_info clg_statistics_describe(const clg_statistics *statistics);

/* Batches that are multiples of this give the bits of one batch. */
#define CLG_SAMPLES_AT_A_TIME 4096

typedef struct {
    clg_array x; /* (samples, K) */
    /* Optional, but in every call or in none: (samples, N), of a loss with respect to the layer's output. */
    clg_array output_gradients;
    clg_interrupt interrupt;
} clg_samples;

/* NaN and infinity are CLG_INVALID, which changes nothing. After an interruption or a failure of the device
 * in the middle of the sums, every call refuses the statistics. */
CLG_API clg_status clg_statistics_add(clg_statistics *statistics, const clg_samples *samples, clg_error *err);

/* The mean over the samples of |x @ (q - w)|^2 or, with output gradients g, an estimate of (g . x @ (q -
 * w))^2 / 2. w is row-major or column-major. */
CLG_API clg_status clg_statistics_loss(const clg_statistics *statistics, const clg_array *w,
                                       const clg_qtensor *q, const clg_interrupt *interrupt, double *loss,
                                       clg_error *err);

/* To and from `saved_bytes` on the host, which any later version loads. */
CLG_API clg_status clg_statistics_save(const clg_statistics *statistics, void *bytes, clg_error *err);
CLG_API clg_status clg_statistics_load(clg_context *ctx, const void *bytes, size_t size_bytes,
                                       clg_statistics **out, clg_error *err);

typedef enum { CLG_NO_SCALING, CLG_AWQ, CLG_SMOOTHQUANT } clg_scaling;

typedef enum {
    CLG_ROUND_TO_NEAREST,
    CLG_CLIP_BY_WEIGHTS, /* to the ranges of least squared error */
    CLG_CLIP_BY_OUTPUTS, /* each error counts by the energy of its input, as in AWQ */
    CLG_GPTQ
} clg_method_rounding;

/* Inputs are scaled, then rotated, and then the weights are rounded. */
typedef struct {
    clg_array w; /* row-major or column-major */
    clg_format format;
    const clg_statistics *statistics;
    clg_scaling scalings[2];
    const double *alpha; /* optional, from 0 to 1: for SmoothQuant in place of 0.5, and for AWQ of a search */
    int rotation;
    clg_method_rounding rounding;
    clg_interrupt interrupt;
    /* Optional, in place of scalings: the result takes its input scales and any tensor scale of NVFP4, as the
     * experts of a stack must. */
    const clg_qtensor *sibling;
} clg_method_args;

/* The result lies where w does. The same call on the same device gives the same bits. */
CLG_API clg_status clg_quantize_by_method(const clg_method_args *args, clg_qtensor **out, clg_error *err);

#endif
