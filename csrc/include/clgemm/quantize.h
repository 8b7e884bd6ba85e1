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

/* The same for integers alone, as ONNX's QuantizeLinear and DequantizeLinear.
 *
 * A float src gives dst = clamp(rint(src / scale) + zero_point), dividing in float32, in zero_point's dtype.
 * NaN gives the zero point. An integer src gives the float32 (src - zero_point) * scale.
 * A run takes src as `a`, scale as `b` and zero_point as `c`. All four tensors are row-major, without gaps.
 */
typedef struct {
    clg_tensor_info src;
    /* Positive float32, and 8- or 16-bit integers, of one shape: no dimensions for one value; one for a value
     * per index of `axis`; or with `block`, src's shape with a value per `block` indices along `axis`. */
    clg_tensor_info scale, zero_point;
    clg_tensor_info dst;
    int axis; /* negative counts from the end */
    int64_t block;
    int bits; /* narrows the integers' range; 0 leaves it */
} clg_quantize_desc;

CLG_API clg_status clg_quantize_validate(clg_context *ctx, const clg_quantize_desc *desc,
                                         clg_summary *summary, clg_error *err);
CLG_API clg_status clg_quantize_configure(clg_context *ctx, const clg_quantize_desc *desc, clg_operator **out,
                                          clg_error *err);

#endif
