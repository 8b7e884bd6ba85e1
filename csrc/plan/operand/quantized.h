/* Quantized tensors: their formats, and where their parameters lie. */
#ifndef CLG_QUANTIZED_H
#define CLG_QUANTIZED_H

#include "plan/builder.h"

typedef struct {
    clg_tensor values;
    clg_format format;                    /* without a dtype, the values are plain floats */
    clg_ref scales, zero_points, offsets; /* those that the format has, in the shape of clg_scales_of() */
} clg_quantized;

/* format.c. All but the first take a valid format. */
clg_status clg_check_format(const clg_format *format, const char *name, clg_error *err);
int clg_format_bits(const clg_format *format);
/* The range of integer values, or of a codebook's indices. */
int clg_format_min(const clg_format *format);
int clg_format_max(const clg_format *format);
/* Bounds on the magnitude of a level less its zero point, where that is not 0. */
double clg_least_level(const clg_format *format);
double clg_largest_level(const clg_format *format);
/* Whether the levels lie in the range in which a float dtype has all its digits. */
bool clg_holds_levels(const clg_format *format, clg_dtype dtype);

/* For a valid format. The axis is not negative, and for CLG_PER_TENSOR is 0. */
clg_status clg_format_axis(const clg_format *format, const clg_tensor_info *values, const char *name,
                           int *axis, clg_error *err);
/* The row-major scales of values on which that axis exists. */
clg_tensor_info clg_scales_of(const clg_format *format, const clg_tensor_info *values);
/* Checks the format, and records that a run takes a tensor as `a`, with the format's parameters. The tensor
 * is values of the format, or floats to be encoded. */
clg_status clg_use_quantized(clg_plan *plan, const clg_tensor_info *info, const clg_format *format,
                             const char *name, clg_quantized *quantized, clg_error *err);

/* Sets the defines of levels.cl, and returns where any codebook is among the plan's constants. */
clg_long clg_define_levels(clg_plan *plan, clg_dispatch *dispatch, const clg_format *format, int lanes);
codec_params clg_codec_of(const clg_format *format);
/* Whether it asks no parameters of a run. */
static inline bool clg_is_one_scale(const clg_format *format)
{
    return format->granularity == CLG_PER_TENSOR && !format->scale_dtype && !format->has_zero_points;
}
static inline clg_dtype clg_scale_dtype(const clg_format *format)
{
    return format->scale_dtype ? format->scale_dtype : CLG_FLOAT32;
}

#endif
