/* dst = activation(alpha * a @ b + beta * c), with the shapes of numpy.matmul. */
#ifndef CLGEMM_GEMM_H
#define CLGEMM_GEMM_H

#include "clgemm/operator.h"

/* p and q stand for clg_activation.parameters. NaN passes through every function. */
typedef enum {
    CLG_IDENTITY,
    CLG_LINEAR, /* p * x + q */
    CLG_RELU,
    CLG_RELU6,
    CLG_CLIP,       /* to [p, q] */
    CLG_LEAKY_RELU, /* p * x below zero */
    CLG_ELU,        /* p * (exp(x) - 1) below zero */
    CLG_SIGMOID,
    CLG_TANH, /* p * tanh(q * x) */
    CLG_SOFTPLUS,
    CLG_HARD_SWISH,
    CLG_SILU,
    CLG_GELU,
    CLG_ABS,
    CLG_SQUARE,
    CLG_SQRT
} clg_activation_kind;

typedef struct {
    clg_activation_kind kind;
    double parameters[2];
} clg_activation;

CLG_API clg_status clg_activation_check(const clg_activation *activation, clg_error *err);

typedef struct {
    clg_tensor_info a, b; /* (..., M, K) and (..., K, N), plain or packed; at least one is float */
    clg_tensor_info c;    /* optional; broadcasts to the result */
    clg_tensor_info dst;
    clg_dtype dst_dtype; /* optional: the operands' common type or, for float16, float32 */
    double alpha, beta;  /* with beta == 0, c is never read */
    clg_activation activation;
    clg_precision precision;
    clg_kernel kernel;
} clg_gemm_desc;

CLG_API clg_status clg_gemm_validate(clg_context *ctx, const clg_gemm_desc *desc, clg_summary *summary,
                                     clg_error *err);
CLG_API clg_status clg_gemm_configure(clg_context *ctx, const clg_gemm_desc *desc, clg_operator **out,
                                      clg_error *err);

#endif
