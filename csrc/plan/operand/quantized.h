/* Quantized operands: where their qparams lie, and their formats as kernels take them. */
#ifndef CLG_QUANTIZED_H
#define CLG_QUANTIZED_H

#include "format/format.h"
#include "plan/builder.h"

typedef struct {
    clg_tensor values;
    clg_format format;                    /* without a dtype, the values are plain floats */
    clg_ref scales, zero_points, offsets; /* those that the format has, in the shape of clg_scales_of() */
} clg_quantized;

/* Checks the format, and records that a run takes a tensor as `a`, with the format's parameters. The tensor
 * is values of the format, or floats to be encoded. */
clg_status clg_use_quantized(clg_plan *plan, const clg_tensor_info *info, const clg_format *format,
                             const char *name, clg_quantized *quantized, clg_error *err);

/* Returns where any codebook is among the plan's constants. */
clg_long clg_store_codebook(clg_plan *plan, const clg_format *format);
/* That, and the defines of levels.cl. */
clg_long clg_define_levels(clg_plan *plan, clg_dispatch *dispatch, const clg_format *format, int lanes);
codec_params clg_codec_of(const clg_format *format);

#endif
