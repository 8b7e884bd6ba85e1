/* Checking a format, and what follows from a valid one. */
#ifndef CLG_FORMAT_H
#define CLG_FORMAT_H

#include "base/dtype.h"
#include "clgemm/qtensor.h"
#include "common/params.h"
#include "tensor/params.h"

clg_status clg_check_format(const clg_format *format, const char *name, clg_error *err);
/* Checks the format of a quantized tensor of that shape. It fills in the defaults, and the axis from the
 * start. */
clg_status clg_fit_format(clg_format *format, const clg_tensor_info *values, const char *name,
                          clg_error *err);
/* Whether its chooser can make its qparams. */
clg_status clg_check_chooser(const clg_format *format, clg_error *err);
bool clg_encoder_multiplies(const clg_format *format);

/* With whole float32 scales in place of two levels. */
clg_format clg_one_level(const clg_format *format);
/* A tensor's format as a run takes it, which has no arrays if it has one scale. */
clg_format clg_operand_format(const clg_format *format);

int clg_format_bits(const clg_format *format);
/* The range of integer values, or of a codebook's indices. */
int clg_format_min(const clg_format *format);
int clg_format_max(const clg_format *format);
/* Bounds on the magnitude of a level less its zero point, where that is not 0. */
double clg_least_level(const clg_format *format);
double clg_largest_level(const clg_format *format);
/* The greatest magnitude of a level itself. */
double clg_farthest_level(const clg_format *format);
/* Whether the levels lie in the range in which a float dtype has all its digits. */
bool clg_holds_levels(const clg_format *format, clg_dtype dtype);
/* Its dtype may also be one of scales. */
number_type clg_number_type_of(const clg_format *format);
chooser_params clg_chooser_of(const clg_format *format);

/* The axis is not negative, and for CLG_PER_TENSOR is 0. */
clg_status clg_format_axis(const clg_format *format, const clg_tensor_info *values, const char *name,
                           int *axis, clg_error *err);
/* The row-major scales of values on which that axis exists. */
clg_tensor_info clg_scales_of(const clg_format *format, const clg_tensor_info *values);

/* Whether it asks no parameters of a run. */
static inline bool clg_is_one_scale(const clg_format *format)
{
    return format->granularity == CLG_PER_TENSOR && !format->scale_dtype && !format->has_zero_points;
}
static inline clg_dtype clg_scale_dtype(const clg_format *format)
{
    return format->scale_dtype ? format->scale_dtype : CLG_FLOAT32;
}
static inline bool clg_is_narrower_than_dtype(const clg_format *format)
{
    return clg_format_bits(format) < 8 * clg_item_bytes(format->dtype);
}
static inline bool clg_is_super(int array) { return array == CLG_SUPER_SCALES || array == CLG_SUPER_OFFSETS; }

#endif
