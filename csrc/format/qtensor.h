/* The inside of a quantized tensor. Planners read only its description. */
#ifndef CLG_FORMAT_QTENSOR_H
#define CLG_FORMAT_QTENSOR_H

#include "clgemm/gemmlowp.h"
#include "clgemm/qtensor.h"

/* What the values of its weights allow a layer. */
typedef struct {
    float
        scale_spread; /* the greatest ratio between two scales of a column that are not zero; 0 if unknown */
    float largest_scale; /* or offset, in magnitude; 0 if unknown */
} clg_scale_statistics;

/* For an integer-only layer. Without one positive scale for each column, `scales` has no data. */
typedef struct {
    clg_values scales, zero_points;
    const bool *is_dead; /* whether all of a column's weights are 0 */
} clg_column_statistics;

struct clg_qtensor {
    clg_qtensor_info info;
    /* Set before a layer that needs them is planned. */
    clg_scale_statistics statistics;
    clg_column_statistics columns;
};

/* E, K and N, of a layer's weights. A matrix is one expert. */
static inline bool clg_is_stack(const clg_qtensor *w) { return w->info.values.rank == 3; }
static inline int64_t clg_experts_of(const clg_qtensor *w)
{
    return clg_is_stack(w) ? w->info.values.shape[0] : 1;
}
static inline int64_t clg_inputs_of(const clg_qtensor *w) { return w->info.values.shape[clg_is_stack(w)]; }
static inline int64_t clg_outputs_of(const clg_qtensor *w)
{
    return w->info.values.shape[clg_is_stack(w) + 1];
}
/* The format of one expert. A scale for each expert becomes one for each of its columns. */
clg_format clg_expert_format(const clg_qtensor *w);

/* A tensor's arrays are the qparams up to CLG_SUPER_OFFSETS, and its codes. */
enum { CLG_CODES = CLG_SUPER_OFFSETS + 1, CLG_PARTS };

/* How one of them is stored: as a row-major stream of bits. */
typedef struct {
    clg_tensor_info items;        /* with the values' rank; without a dtype if the format lacks it */
    int64_t serves[CLG_MAX_RANK]; /* the values along each axis that share an item */
    clg_format format;            /* of the items themselves, which may have the super-blocks' as scales */
    int64_t count, bytes;
} clg_part;

/* For a valid format, whose axis is not negative. */
clg_part clg_part_of(const clg_format *format, const clg_tensor_info *values, int part);

/* A part of a layer's weights, along E, K and N. Strides count items, and are 0 along an axis of one. */
typedef struct {
    int64_t shape[3], strides[3];
} clg_stacked_part;
clg_stacked_part clg_as_stack(const clg_part *part, bool is_transposed);

static inline bool clg_has_transform(const clg_input_transform *transform)
{
    return transform->scales || transform->rotation || transform->order;
}
clg_status clg_check_transform(const clg_input_transform *transform, const clg_tensor_info *values,
                               clg_error *err);

#endif
