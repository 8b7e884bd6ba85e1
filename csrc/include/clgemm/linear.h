/* Layers with quantized weights, in any format; docs/linear.md has the rules. */
#ifndef CLGEMM_LINEAR_H
#define CLGEMM_LINEAR_H

#include "clgemm/gemmlowp.h"
#include "clgemm/qtensor.h"

typedef enum {
    CLG_X_IS_FLOAT,
    CLG_X_IS_QUANTIZED, /* in x_format, whose parameters a run supplies */
    CLG_QUANTIZE_X,     /* floats, which the layer quantizes to an x_format that is per tensor */
    /* Floats, which the layer quantizes to x_format's dtype with symmetric scales of their own: per row, or
     * per row and block where the weights have blocks along K, and no super-block of CLG_WHOLE_AXIS. An
     * x_format with blocks, which is NVFP4 or an MX format, gives what clg_quantize() makes of each row
     * alone; its axis is not read. */
    CLG_QUANTIZE_X_BY_ROWS
} clg_input_kind;

/* An integer-only layer rounds its accumulators straight to this. Any other quantizes its float result. */
typedef struct {
    clg_format format; /* per tensor; without a dtype the result is floats */
    clg_rounding rounding;
} clg_linear_output;

/* dst = activation(x @ w + bias). A run takes x as `a` and `bias` as `c`. Configure packs w for the device,
 * unless an earlier layer has, and the operator keeps it alive. The result has x's dtype if that is a float
 * of two bytes or more, and is otherwise float32.
 */
typedef struct {
    clg_tensor_info x; /* (..., K) */
    clg_input_kind x_kind;
    clg_format x_format;
    const clg_qtensor *w; /* (K, N), on the host or on the layer's own device */
    /* Optional, (N,) or (1, N): a tensor, or else host values. An integer-only layer takes float values, or
     * int32 in either form, which is added to the sums as it is. */
    clg_tensor_info bias;
    clg_values bias_values;
    clg_activation activation;
    clg_linear_output output;
    clg_tensor_info dst;
    clg_kernel kernel;
    /* Optional: integers, (..., T), which a run takes as `experts`. Then w is a stack, (E, K, N), the bias
     * may be (E, N), x is (..., K) or (..., T, K), and dst is (..., T, N). An id outside the stack gives a
     * row of NaN. Such a layer is never integer-only. */
    clg_tensor_info experts;
} clg_linear_desc;

/* It reads only the rank of x, and leaves the checks to validate. */
CLG_API clg_status clg_linear_is_integer_only(const clg_linear_desc *desc, bool *answer, clg_error *err);

CLG_API clg_status clg_linear_validate(clg_context *ctx, const clg_linear_desc *desc, clg_summary *summary,
                                       clg_error *err);
CLG_API clg_status clg_linear_configure(clg_context *ctx, const clg_linear_desc *desc, clg_operator **out,
                                        clg_error *err);

#endif
