/* The steps that make and read quantized tensors, on a device or on the host. Their callers have checked the
 * descriptions, whose axes are not negative. Every array is row-major, and qparams are float32. */
#ifndef CLG_PLAN_QTENSOR_H
#define CLG_PLAN_QTENSOR_H

#include "plan/planners.h"

/* Takes the reals as `a`. Writes each scale group's range to `dst`, and that of all to `indices`. */
typedef struct {
    clg_tensor_info reals;
    clg_format format;
} clg_ranges_desc;

/* How a chooser's ranges are searched for. A rough search is for weights that are still to move. */
typedef enum { CLG_KEEPS_RANGES, CLG_CLIPS_FINELY, CLG_CLIPS_ROUGHLY } clg_clipping;

/* What errors weigh, by a matrix's row. Each is optional. */
typedef struct {
    const float *energies;
    /* Of the rows' inputs with one signal that they share, along which a column's errors add up. */
    const float *correlations;
} clg_importances;

/* Takes the reals as `a` for a search. Otherwise it takes the ranges as `a`, and their bounds as the scales.
 */
typedef struct {
    clg_tensor_info reals;
    clg_format format;
    clg_importances importance;
    clg_clipping clipping;
} clg_choose_desc;

/* With the same description, the clipping planner takes the reals as `a` and their ranges as the offsets, and
 * writes the ranges of least squared error. */

/* Between reals and a stream of codes, one as `a` and the other as `dst`. */
typedef struct {
    clg_tensor_info reals;
    clg_format format;
    bool encodes, multiplies;
} clg_convert_desc;

/* From a stream of `src_count` codes as `a`. */
typedef struct {
    gather_params selection; /* its lengths, strides and widths */
    const int64_t *table;
    int64_t src_count;
} clg_gather_desc;

typedef struct {
    clg_tensor_info reals;
    clg_input_transform transform;
    bool undoes, is_in_place; /* in `dst` */
} clg_transform_desc;

extern const clg_planner clg_ranges_planner, clg_choose_planner, clg_clip_planner, clg_convert_planner,
    clg_gather_planner, clg_transform_planner;

#endif
