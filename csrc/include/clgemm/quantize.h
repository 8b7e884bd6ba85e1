/* Quantizing and dequantizing on the device. */
#ifndef CLGEMM_QUANTIZE_H
#define CLGEMM_QUANTIZE_H

#include "clgemm/format.h"

typedef enum {
    CLG_DECODE,        /* values of the format become float32 */
    CLG_ENCODE,        /* floats become the nearest level, and ties the even one, or a codebook's lower one */
    CLG_ENCODE_AWAY,   /* ties between integers go away from zero */
    CLG_ENCODE_HALF_UP /* integers are floor(steps + (0.5 + zero_point - lowest)) + lowest, as GGUF's */
} clg_conversion;

/* Encoding takes steps = (src - offset) / scale in float32, or 0 where the scale is, and saturates. NaN
 * becomes NaN if the format has it, and otherwise what 0 steps do. A run takes src as `a`, with the format's
 * parameters. src and dst are row-major, without gaps. */
typedef struct {
    clg_tensor_info src, dst;
    clg_format format;
    clg_conversion conversion;
    bool multiplies; /* encoding multiplies by the scales, which are then the reciprocals of the true ones */
} clg_convert_desc;

CLG_API clg_status clg_convert_validate(clg_context *ctx, const clg_convert_desc *desc, clg_summary *summary,
                                        clg_error *err);
CLG_API clg_status clg_convert_configure(clg_context *ctx, const clg_convert_desc *desc, clg_operator **out,
                                         clg_error *err);

#endif
