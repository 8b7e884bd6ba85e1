/* The steps from real numbers to a quantized tensor, which the methods take one by one. */
#ifndef CLG_QTENSOR_QUANTIZE_H
#define CLG_QTENSOR_QUANTIZE_H

#include "ops/qtensor/storage.h"

/* Where the job works. */
typedef struct {
    clg_tensor_info info;
    clg_span span;
} clg_reals;

typedef struct {
    clg_format format;                  /* that fits the values; clg_choose() completes it */
    float tensor_scale;                 /* optional: NVFP4's, in place of the values' own */
    clg_span all;                       /* CLG_QPARAM_ARRAYS arrays, each with the room of the scales */
    clg_span arrays[CLG_QPARAM_ARRAYS]; /* within it */
    float magnitude;                    /* the values' greatest */
} clg_chosen;

/* The greatest magnitude, which may be infinite or NaN, of reals without gaps in any order. */
clg_status clg_find_peak(clg_job *job, const clg_reals *x, float *peak);
/* x then lies in `dst`, which may be its own memory if it is float32 and known to be finite. */
clg_status clg_apply_transform(clg_job *job, clg_reals *x, const clg_input_transform *transform,
                               clg_span dst);
/* Only a search heeds `importance`, and only clipping its correlations. */
clg_status clg_choose(clg_job *job, const clg_reals *x, clg_clipping clipping, clg_importances importance,
                      clg_chosen *chosen);
clg_status clg_encode_chosen(clg_job *job, const clg_reals *x, const clg_chosen *chosen,
                             const clg_input_transform *transform, clg_storage **made);

#endif
