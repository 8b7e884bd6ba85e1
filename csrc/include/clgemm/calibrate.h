/* The steps of clg_quantize(), for methods that choose scales in their own way. */
#ifndef CLGEMM_CALIBRATE_H
#define CLGEMM_CALIBRATE_H

#include "clgemm/qtensor.h"

/* Ranges are three arrays on the host, one after another, each shaped like the scales: every scale group's
 * least value, its greatest, and one of the greatest magnitude. NaN and infinity are CLG_INVALID. */
CLG_API clg_status clg_find_ranges(const clg_array *x, const clg_format *format, const char *name,
                                   float *ranges, clg_error *err);
/* The ranges within those that give the least squared error, for a format whose `scale` is settled. */
CLG_API clg_status clg_find_clipped_ranges(const clg_array *x, const clg_format *format,
                                           const clg_interrupt *interrupt, float *ranges, clg_error *err);

typedef struct {
    clg_array x; /* on the host. Only CLG_LEAST_SQUARES reads its values; the others take its shape. */
    const float *ranges; /* that the levels are laid on */
    const float *bounds; /* the ranges of all values, which must come back finite */
    clg_interrupt interrupt;
} clg_choose_args;

/* Writes CLG_QPARAM_ARRAYS arrays, each with the room of the scales, and completes the format: its `scale`,
 * and whether it has zero points. Values that its scales cannot express are CLG_INVALID. */
CLG_API clg_status clg_choose_qparams(const clg_choose_args *args, clg_format *format, float *qparams,
                                      clg_error *err);

/* Writes an array like x, on the host, for a transform without an order. */
CLG_API clg_status clg_transform_weights(const clg_array *x, const clg_input_transform *transform, float *dst,
                                         clg_error *err);

#endif
