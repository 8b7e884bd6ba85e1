/* Layers with quantized weights, in any format; docs/linear.md has the rules. */
#ifndef CLGEMM_LINEAR_H
#define CLGEMM_LINEAR_H

#include "clgemm/format.h"
#include "clgemm/gemmlowp.h"

typedef enum {
    CLG_X_IS_FLOAT,
    CLG_X_IS_QUANTIZED, /* in x_format, whose parameters a run supplies */
    CLG_QUANTIZE_X,     /* floats, which the layer quantizes to an x_format that is per tensor */
    /* Floats, which the layer quantizes to x_format's dtype with symmetric scales of their own: per row, or
     * per row and block where the weights have blocks along K. */
    CLG_QUANTIZE_X_BY_ROWS
} clg_input_kind;

/* What an integer-only layer's multipliers and bias are derived from, when it is configured. */
typedef struct {
    clg_format format; /* per tensor; without a dtype the result is floats */
    clg_rounding rounding;
    /* The weights' positive scales, and their zero points: one value, or one per column. Without them the
     * float result is quantized. */
    clg_values w_scales, w_zero_points;
    const bool *is_dead_column; /* optional: for each column, whether all its weights are 0 */
} clg_linear_output;

/* dst = activation(x @ w + bias). A run takes x as `a`, the result of clg_prepare_weights_desc as `b`, and
 * `bias` as `c`. The result has x's dtype if that is a float of two bytes or more, and is otherwise float32.
 */
typedef struct {
    clg_tensor_info x; /* (..., K) */
    clg_input_kind x_kind;
    clg_format x_format;
    int64_t k, n;
    clg_format w_format;
    /* Optional, (K,) each. Row i of w multiplies x[input_order[i]] / input_scale[input_order[i]]. */
    clg_values input_scale, input_order;
    /* Optional, (N,) or (1, N): a tensor, or else host values. An integer-only layer takes float values, or
     * int32 in either form, which is added to the sums as it is. */
    clg_tensor_info bias;
    clg_values bias_values;
    clg_activation activation;
    clg_linear_output output;
    clg_tensor_info dst;
    clg_kernel kernel;
} clg_linear_desc;

typedef enum {
    CLG_MULTIPLIES_FLOATS,
    CLG_MULTIPLIES_BYTES, /* 8-bit integers or FP8, as they are, and scales the sums */
    CLG_IS_INTEGER_ONLY   /* and scales the sums straight to the output's format */
} clg_linear_route;

/* It reads no host array, and leaves the checks to validate. */
CLG_API clg_linear_route clg_linear_route_of(const clg_linear_desc *desc);

CLG_API clg_status clg_linear_validate(clg_context *ctx, const clg_linear_desc *desc, clg_summary *summary,
                                       clg_error *err);
CLG_API clg_status clg_linear_configure(clg_context *ctx, const clg_linear_desc *desc, clg_operator **out,
                                        clg_error *err);

/* The result is bytes in a private layout, valid for this device and this version of the library only. A run
 * takes values as `a`, with the format's parameters. */
typedef struct {
    clg_tensor_info values; /* (K, N) */
    clg_format format;
    bool as_bytes; /* for layers whose route is not CLG_MULTIPLIES_FLOATS */
    /* For convolutions with more than one group, and no other layer. */
    bool for_groups;
    clg_tensor_info dst;
} clg_prepare_weights_desc;

CLG_API clg_status clg_prepare_weights_validate(clg_context *ctx, const clg_prepare_weights_desc *desc,
                                                clg_summary *summary, clg_error *err);
CLG_API clg_status clg_prepare_weights_configure(clg_context *ctx, const clg_prepare_weights_desc *desc,
                                                 clg_operator **out, clg_error *err);

#endif
