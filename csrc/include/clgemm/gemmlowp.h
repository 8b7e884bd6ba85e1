/* The exact 8-bit product and its output stages; docs/output-stages.md has the formulas. */
#ifndef CLGEMM_GEMMLOWP_H
#define CLGEMM_GEMMLOWP_H

#include "clgemm/gemm.h"

/* One value, or a dense host array of them that is read by validate and configure.
 * Per column it is (N,) or (..., 1, N), and per row (M,) or (..., M, 1), broadcast over the result's batches.
 */
typedef struct {
    double value;     /* used when data is NULL */
    const void *data; /* of `dtype`: CLG_INT32, CLG_FLOAT32 or CLG_FLOAT64 */
    clg_dtype dtype;
    int rank;
    const int64_t *shape;
} clg_values;

typedef enum {
    CLG_STAGE_NONE,          /* the int32 sums themselves */
    CLG_STAGE_REQUANTIZE,    /* scale, zero_point; rounds EVEN, AWAY, DOUBLE, SINGLE or FLOAT64 */
    CLG_STAGE_FIXED_POINT,   /* multiplier, shift, zero_point; rounds DOUBLE or SINGLE */
    CLG_STAGE_INTEGER_SCALE, /* offset, multiplier, shift; rounds FLOOR or NEAREST */
    CLG_STAGE_DEQUANTIZE     /* scale, row_scale, bias, activation */
} clg_stage_kind;

typedef enum {
    CLG_ROUND_DEFAULT, /* the first that the stage lists */
    CLG_ROUND_EVEN,
    CLG_ROUND_AWAY,
    CLG_ROUND_DOUBLE,
    CLG_ROUND_SINGLE,
    CLG_ROUND_FLOOR,
    CLG_ROUND_NEAREST,
    CLG_ROUND_FLOAT64
} clg_rounding;

/* A stage reads only the fields that its kind lists, its dtype, and for an integer dtype the bounds. */
typedef struct {
    clg_stage_kind kind;
    clg_rounding rounding;
    clg_dtype dtype;
    clg_values scale, multiplier, shift, offset, bias; /* one value, or one per column */
    clg_values row_scale;                              /* one value, or one per row */
    int64_t zero_point, min, max;
    bool has_row_scale, has_min, has_max;
    clg_activation activation;
} clg_output_stage;

/* The checks that need no shapes: dtype, rounding and the range of every value. */
CLG_API clg_status clg_output_stage_check(const clg_output_stage *stage, clg_error *err);

/* scale ~ multiplier * 2^-31 * 2^-shift: TFLite's multiplier, with its shift negated. */
CLG_API clg_status clg_quantize_multiplier(double scale, int32_t *multiplier, int32_t *shift, clg_error *err);

/* dst = output((a - a_zero_point) @ (b - b_zero_point) + bias), the addition saturating to int32. */
typedef struct {
    clg_tensor_info a, b; /* uint8 or int8, plain or packed */
    clg_tensor_info bias; /* optional: int32, one per column, given to a run as `c` */
    clg_tensor_info dst;
    clg_values a_zero_point; /* one value, or one per row */
    clg_values b_zero_point; /* one value, or one per column */
    clg_output_stage output;
    bool wrap_on_overflow; /* sum modulo 2^32, rather than refuse a K at which int32 might overflow */
    clg_kernel kernel;
} clg_gemmlowp_desc;

CLG_API clg_status clg_gemmlowp_validate(clg_context *ctx, const clg_gemmlowp_desc *desc,
                                         clg_summary *summary, clg_error *err);
CLG_API clg_status clg_gemmlowp_configure(clg_context *ctx, const clg_gemmlowp_desc *desc, clg_operator **out,
                                          clg_error *err);

/* dst = output(acc + bias), equal to the fused result. A run takes acc as `a` and bias as `c`. */
typedef struct {
    clg_tensor_info acc, bias, dst;
    clg_output_stage output;
} clg_requantize_desc;

CLG_API clg_status clg_requantize_validate(clg_context *ctx, const clg_requantize_desc *desc,
                                           clg_summary *summary, clg_error *err);
CLG_API clg_status clg_requantize_configure(clg_context *ctx, const clg_requantize_desc *desc,
                                            clg_operator **out, clg_error *err);

#endif
