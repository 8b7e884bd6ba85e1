/* From a layer's scales to the bias and the output stage of its 8-bit product, as its framework derives them.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "plan/op/linear.h"
#include "plan/operand/values.h"

static bool rounds_to_even(clg_rounding rounding)
{
    return rounding == CLG_ROUND_DEFAULT || rounding == CLG_ROUND_EVEN;
}

/* Only ONNX's frameworks take a bound's tie to the even integer. */
static int64_t quantize_bound(double bound, const clg_linear_output *output)
{
    const clg_format *format = &output->format;
    const float steps = (float)bound / format->scale;
    const double level =
        (double)(rounds_to_even(output->rounding) ? rintf(steps) : roundf(steps)) + format->zero_point;
    return (int64_t)fmin(fmax(level, clg_format_min(format)), clg_format_max(format));
}

/* ONNX Runtime and Arm form it in float32, and the others in float64. */
static double multiplier_of(float x_scale, float w_scale, const clg_linear_output *output)
{
    if (!rounds_to_even(output->rounding) && output->rounding != CLG_ROUND_AWAY)
        return (double)x_scale * w_scale / output->format.scale;
    const float sum_scale = x_scale * w_scale;
    return sum_scale / output->format.scale;
}

/* What went wrong with some columns' biases, and the first of those columns. */
typedef struct {
    int64_t count, column;
    double bias, step;
} finding;

static void note(finding *found, int64_t column, double bias, double step)
{
    if (found->count++ == 0) found->column = column, found->bias = bias, found->step = step;
}

static clg_status refuse_large_bias(const finding *beyond, double largest_bias, float x_scale, clg_error *err)
{
    char others[64] = "";
    if (beyond->count > 1)
        snprintf(others, sizeof others, ", as are those of %" PRId64 " more columns", beyond->count - 1);
    /* Half of int32 is left for the products. */
    const double enough = pow(10, ceil(log10(largest_bias / x_scale / 0x1p30)));
    return clg_fail(err, CLG_INVALID,
                    "the bias of column %" PRId64
                    ", %.3g, is beyond int32 in steps of x's scale times w's, %.3g%s; "
                    "quantize w with min_scale=%.0e, or leave out output for a float result",
                    beyond->column, beyond->bias, beyond->step, others, enough);
}

/* The scale of the sums is float32, as model files store it, but int32 needs a float64 quotient. A dead
 * column's sums are 0 at any scale, so where its own would lose the bias, it takes the output's. */
static clg_status quantize_bias(clg_plan *plan, clg_product *product, const clg_linear_desc *desc,
                                double *multipliers, clg_error *err)
{
    const clg_linear_output *output = &desc->output;
    const float x_scale = desc->x_format.scale, output_step = output->format.scale;
    int32_t *stored = clg_reserve_bias(plan, product, CLG_INT32);
    /* A step of the output, or of 8 bits over its range. The steps of a 16-bit output are often finer than
     * the sums'. */
    const double harmful_error = ldexp(output_step, (int)clg_max(clg_format_bits(&output->format) - 8, 0));
    finding beyond = {0}, coarse = {0};
    double largest = 0;
    for (int64_t column = 0; column < product->n; column++) {
        const double bias = (float)clg_value_at(&desc->bias_values, column);
        if (!isfinite(bias))
            return clg_fail(err, CLG_INVALID, "bias is %g in column %" PRId64 ", but must be finite", bias,
                            column);
        const float step = x_scale * (float)clg_value_at(&desc->w->columns.scales, column);
        double steps = bias == 0 ? 0 : rint(bias / step);
        const double error = step > output_step ? fabs(steps * step - bias) : 0;
        if (error > output_step / 2 && desc->w->columns.is_dead[column])
            multipliers[column] = 1, steps = fmin(fmax(rint(bias / output_step), INT32_MIN), INT32_MAX);
        else if (error > harmful_error)
            note(&coarse, column, bias, step);
        if (steps < INT32_MIN || steps > INT32_MAX)
            note(&beyond, column, bias, step);
        else if (stored)
            stored[column] = (int32_t)steps;
        largest = fmax(largest, fabs(bias));
    }
    if (coarse.count)
        snprintf(plan->warning, sizeof plan->warning,
                 "linear: the bias's step, x's scale times w's, is %.3g in column %" PRId64
                 ", coarser than the output's %.3g, "
                 "so its bias of %.3g is off by output steps; calibrate x on data that is not all zero, or "
                 "output on the float result",
                 coarse.step, coarse.column, output_step, coarse.bias);
    return beyond.count ? refuse_large_bias(&beyond, largest, x_scale, err) : CLG_OK;
}

static void store_bias(clg_plan *plan, clg_product *product, const clg_values *bias)
{
    int32_t *stored = clg_reserve_bias(plan, product, CLG_INT32);
    for (int64_t column = 0; stored && column < product->n; column++)
        stored[column] = (int32_t)clg_value_at(bias, column);
}

static clg_status set_stage(clg_plan *plan, clg_product *product, const clg_linear_desc *desc,
                            double *multipliers, clg_error *err)
{
    const clg_linear_output *output = &desc->output;
    for (int64_t column = 0; column < product->n; column++)
        multipliers[column] = multiplier_of(desc->x_format.scale,
                                            (float)clg_value_at(&desc->w->columns.scales, column), output);
    if (desc->bias_values.data && desc->bias_values.dtype == CLG_INT32)
        store_bias(plan, product, &desc->bias_values);
    else if (desc->bias_values.data)
        CLG_TRY(quantize_bias(plan, product, desc, multipliers, err));
    bool is_uniform = true;
    for (int64_t column = 0; column < product->n; column++) {
        is_uniform &= multipliers[column] == multipliers[0];
        if (multipliers[column] >= 0x1p30)
            return clg_fail(err, CLG_INVALID,
                            "output's scale, %.3g, is over 2**30 times finer than the sums of column %" PRId64
                            "; calibrate output on the layer's float result",
                            output->format.scale, column);
    }
    double bounds[2];
    clg_clamp_of(&desc->activation, bounds);
    /* The bounds keep the result within the output's dtype, which may be one that no public stage has. */
    const clg_output_stage stage = {
        .kind = CLG_STAGE_REQUANTIZE,
        .rounding = output->rounding,
        .dtype = CLG_INT32,
        .scale = {multipliers[0], is_uniform ? NULL : multipliers, CLG_FLOAT64, 1, &product->n},
        .zero_point = output->format.zero_point,
        .min = quantize_bound(bounds[0], output),
        .max = quantize_bound(bounds[1], output),
        .has_min = true,
        .has_max = true};
    CLG_TRY(clg_output_stage_check(&stage, err));
    return clg_set_output_stage(plan, product, &stage, err);
}

clg_status clg_set_integer_only(clg_plan *plan, clg_product *product, const clg_linear_desc *desc,
                                clg_error *err)
{
    CLG_TRY(clg_set_zero_points(plan, product, &(clg_values){.value = desc->x_format.zero_point},
                                &desc->w->columns.zero_points, false, err));
    if (desc->bias.dtype) CLG_TRY(clg_use_integer_bias(plan, product, &desc->bias, err));
    double *multipliers = calloc((size_t)product->n + 1, sizeof *multipliers);
    if (!multipliers) return clg_fail(err, CLG_NO_MEMORY, "the host has no memory for the multipliers");
    const clg_status status = set_stage(plan, product, desc, multipliers, err);
    free(multipliers);
    return status;
}
