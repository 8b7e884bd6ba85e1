/* The inside of a quantized tensor. Planners read only its description. */
#ifndef CLG_FORMAT_QTENSOR_H
#define CLG_FORMAT_QTENSOR_H

#include "clgemm/gemmlowp.h"
#include "clgemm/qtensor.h"

/* What a (K, N) tensor's values allow a layer. */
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

static inline bool clg_has_transform(const clg_input_transform *transform)
{
    return transform->scales || transform->rotation || transform->order;
}
clg_status clg_check_transform(const clg_input_transform *transform, const clg_tensor_info *values,
                               clg_error *err);

#endif
