/* The output stages of the 8-bit product: their legal values, and their form in the epilogue. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "plan/operand/epilogue.h"
#include "plan/operand/values.h"

#define ROUNDS(rounding) (1u << (rounding))

static const struct {
    const char *name;
    clg_rounding default_rounding;
    unsigned roundings;
    const char *roundings_text;
} kinds[] = {
    [CLG_STAGE_NONE] = {"output", CLG_ROUND_DEFAULT, 0, ""},
    [CLG_STAGE_REQUANTIZE] = {"Requantize", CLG_ROUND_EVEN,
                              ROUNDS(CLG_ROUND_EVEN) | ROUNDS(CLG_ROUND_AWAY) | ROUNDS(CLG_ROUND_FLOAT64) |
                                  ROUNDS(CLG_ROUND_DOUBLE) | ROUNDS(CLG_ROUND_SINGLE),
                              "'even', 'away', 'double', 'single' or 'float64'"},
    [CLG_STAGE_FIXED_POINT] = {"FixedPoint", CLG_ROUND_DOUBLE,
                               ROUNDS(CLG_ROUND_DOUBLE) | ROUNDS(CLG_ROUND_SINGLE), "'double' or 'single'"},
    [CLG_STAGE_INTEGER_SCALE] = {"IntegerScale", CLG_ROUND_FLOOR,
                                 ROUNDS(CLG_ROUND_FLOOR) | ROUNDS(CLG_ROUND_NEAREST), "'floor' or 'nearest'"},
    [CLG_STAGE_DEQUANTIZE] = {"Dequantize", CLG_ROUND_DEFAULT, 0, ""},
};

static const int stage_of_rounding[] = {
    [CLG_ROUND_EVEN] = STAGE_EVEN,       [CLG_ROUND_AWAY] = STAGE_AWAY,   [CLG_ROUND_DOUBLE] = STAGE_DOUBLE,
    [CLG_ROUND_SINGLE] = STAGE_SINGLE,   [CLG_ROUND_FLOOR] = STAGE_FLOOR, [CLG_ROUND_NEAREST] = STAGE_NEAREST,
    [CLG_ROUND_FLOAT64] = STAGE_FLOAT64,
};

static const clg_range finite_floats = {-FLT_MAX, FLT_MAX, false, "finite in float32"};

/* One of a stage's per-column fields. */
typedef struct {
    const clg_values *values;
    const char *name;
    clg_range range;
} field;

/* Lists the fields that the stage's kind uses, and counts them. */
static int list_fields(const clg_output_stage *stage, field fields[STAGE_VALUES])
{
    const field multiplier = {&stage->multiplier, "multiplier", clg_integers(0, INT32_MAX)};
    switch (stage->kind) {
    case CLG_STAGE_REQUANTIZE:
        fields[0] =
            (field){&stage->scale, "scale", {0, nextafter(0x1p30, 0), false, "at least 0 and below 2^30"}};
        return 1;
    case CLG_STAGE_FIXED_POINT:
        fields[0] = multiplier;
        fields[1] = (field){&stage->shift, "shift", clg_integers(-30, 31)};
        return 2;
    case CLG_STAGE_INTEGER_SCALE:
        fields[0] = multiplier;
        fields[1] = (field){&stage->shift, "shift", clg_integers(0, 31)};
        fields[2] = (field){&stage->offset, "offset", clg_integers(INT32_MIN, INT32_MAX)};
        return 3;
    case CLG_STAGE_DEQUANTIZE:
        fields[0] = (field){&stage->scale, "scale", finite_floats};
        fields[1] = (field){&stage->bias, "bias", {-INFINITY, INFINITY, false, "a number"}};
        return 2;
    default: return 0;
    }
}

static int64_t zero_point_of(const clg_output_stage *stage)
{
    return stage->kind == CLG_STAGE_INTEGER_SCALE ? 0 : stage->zero_point;
}
static int64_t min_of(const clg_output_stage *stage)
{
    return stage->has_min ? stage->min : clg_dtype_min(stage->dtype);
}
static int64_t max_of(const clg_output_stage *stage)
{
    return stage->has_max ? stage->max : clg_dtype_max(stage->dtype);
}

static clg_status check_fits(int64_t value, const char *name, clg_dtype dtype, clg_error *err)
{
    if (value >= clg_dtype_min(dtype) && value <= clg_dtype_max(dtype)) return CLG_OK;
    return clg_fail(err, CLG_INVALID, "%s is %" PRId64 ", but %s holds %" PRId64 " to %" PRId64, name, value,
                    clg_dtype_name(dtype), clg_dtype_min(dtype), clg_dtype_max(dtype));
}

static clg_status check_integer_result(const clg_output_stage *stage, clg_error *err)
{
    const clg_dtype dtype = stage->dtype;
    if (!clg_is_integer_8(dtype) && dtype != CLG_INT16 && dtype != CLG_INT32)
        return clg_fail(err, CLG_INVALID_TYPE, "dtype is %s, but must be uint8, int8, int16 or int32",
                        clg_dtype_name(dtype));
    if (stage->rounding != CLG_ROUND_DEFAULT && ((unsigned)stage->rounding >= CLG_COUNT(stage_of_rounding) ||
                                                 !(kinds[stage->kind].roundings & ROUNDS(stage->rounding))))
        return clg_fail(err, CLG_INVALID, "rounding must be %s", kinds[stage->kind].roundings_text);
    CLG_TRY(check_fits(zero_point_of(stage), "zero_point", dtype, err));
    CLG_TRY(check_fits(min_of(stage), "min", dtype, err));
    CLG_TRY(check_fits(max_of(stage), "max", dtype, err));
    if (min_of(stage) > max_of(stage))
        return clg_fail(err, CLG_INVALID, "min %" PRId64 " is above max %" PRId64, min_of(stage),
                        max_of(stage));
    return CLG_OK;
}

static clg_status check_float_result(const clg_output_stage *stage, clg_error *err)
{
    if (!clg_traits_of(stage->dtype)->is_result || clg_traits_of(stage->dtype)->accumulator != CLG_FLOAT32)
        return clg_fail(err, CLG_INVALID_TYPE, "dtype is %s, but must be float32 or float16, or bfloat16",
                        clg_dtype_name(stage->dtype));
    if (stage->has_row_scale) CLG_TRY(clg_check_values(&stage->row_scale, "row_scale", finite_floats, err));
    return clg_activation_check(&stage->activation, err);
}

clg_status clg_output_stage_check(const clg_output_stage *stage, clg_error *err)
{
    if ((unsigned)stage->kind >= CLG_COUNT(kinds))
        return clg_fail(err, CLG_INVALID, "output stage %d is unknown", (int)stage->kind);
    if (stage->kind == CLG_STAGE_NONE) return CLG_OK;
    clg_status status = stage->kind == CLG_STAGE_DEQUANTIZE ? check_float_result(stage, err)
                                                            : check_integer_result(stage, err);
    field fields[STAGE_VALUES];
    for (int i = 0, count = list_fields(stage, fields); i < count && status == CLG_OK; i++)
        status = clg_check_values(fields[i].values, fields[i].name, fields[i].range, err);
    return clg_in_context(err, status, kinds[stage->kind].name);
}

static int32_t float_bits(double value) { return (int32_t)clg_real_bits(value, CLG_FLOAT32); }

static void encode_float64(double scale, int32_t values[STAGE_VALUES])
{
    /* Any smaller scale rounds every sum to 0. */
    int exponent;
    const int64_t bits = (int64_t)ldexp(frexp(scale < 0x1p-33 ? 0 : scale, &exponent), 31 + LOW_SCALE_BITS);
    values[VALUE_MULTIPLIER] = (int32_t)(bits >> LOW_SCALE_BITS);
    values[VALUE_OFFSET] = (int32_t)(bits % (1 << LOW_SCALE_BITS));
    values[VALUE_SHIFT] = -exponent;
}

/* What the kernel's `kernel_stage` takes for one column, from that column of list_fields()'s fields. */
static void encode_column(clg_stage_kind kind, int kernel_stage, const double given[STAGE_VALUES],
                          int32_t values[STAGE_VALUES])
{
    if (kernel_stage == STAGE_EVEN || kernel_stage == STAGE_AWAY || kernel_stage == STAGE_DEQUANTIZE) {
        values[VALUE_MULTIPLIER] = float_bits(given[0]);
        values[VALUE_OFFSET] = float_bits(given[1]);
    } else if (kernel_stage == STAGE_FLOAT64) {
        encode_float64(given[0], values);
    } else if (kind == CLG_STAGE_REQUANTIZE) {
        clg_quantize_multiplier(given[0], &values[VALUE_MULTIPLIER], &values[VALUE_SHIFT], NULL);
    } else {
        values[VALUE_MULTIPLIER] = (int32_t)given[0];
        values[VALUE_SHIFT] = (int32_t)given[1];
        values[VALUE_OFFSET] = (int32_t)given[2];
    }
}

static clg_status store_columns(clg_plan *plan, clg_product *product, const clg_output_stage *stage,
                                clg_error *err)
{
    clg_epilogue *epilogue = &product->epilogue;
    epilogue_params *params = &epilogue->params;
    field fields[STAGE_VALUES];
    clg_columns columns[STAGE_VALUES];
    const int count = list_fields(stage, fields);
    for (int i = 0; i < count; i++) {
        CLG_TRY(clg_check_per_column(product, fields[i].values, fields[i].name, &columns[i], err));
        epilogue->stage_term = (int)clg_max(epilogue->stage_term, columns[i].term);
    }
    const int term = epilogue->stage_term;
    for (int v = 0; term != TERM_UNIFORM && v < STAGE_VALUES; v++)
        if (!clg_reserve_columns(plan, product, term, &params->stage_values_at[v],
                                 &params->stage_batch_bytes))
            return CLG_OK;

    for (int64_t batch = 0; batch < clg_column_arrays(product, term); batch++)
        for (int64_t column = 0; column < (term == TERM_UNIFORM ? 1 : product->n); column++) {
            double given[STAGE_VALUES] = {0};
            for (int i = 0; i < count; i++)
                given[i] =
                    clg_value_at(fields[i].values, clg_column_index(product, &columns[i], batch, column));
            encode_column(stage->kind, epilogue->stage, given, params->stage_values);
            params->needs_64_bits |= params->stage_values[VALUE_SHIFT] < 0;
            for (int v = 0; term != TERM_UNIFORM && v < STAGE_VALUES; v++) {
                char *array =
                    plan->constants + params->stage_values_at[v] + batch * params->stage_batch_bytes;
                ((int32_t *)array)[column] = params->stage_values[v];
            }
        }
    return CLG_OK;
}

clg_status clg_set_output_stage(clg_plan *plan, clg_product *product, const clg_output_stage *stage,
                                clg_error *err)
{
    clg_epilogue *epilogue = &product->epilogue;
    epilogue_params *params = &epilogue->params;
    epilogue->stage = STAGE_RAW;
    if (stage->kind == CLG_STAGE_NONE) return CLG_OK;

    if (stage->kind == CLG_STAGE_DEQUANTIZE) {
        const clg_values one = {.value = 1}, *row_scale = stage->has_row_scale ? &stage->row_scale : &one;
        epilogue->stage = STAGE_DEQUANTIZE;
        epilogue->scales_rows = true;
        CLG_TRY(clg_set_activation(product, &stage->activation, err));
        CLG_TRY(
            clg_store_per_row(plan, product, row_scale, "row_scale", CLG_FLOAT32, &product->a.scales, err));
        if (clg_values_count(row_scale) == 1) params->row_scale = (float)clg_value_at(row_scale, 0);
    } else {
        const int64_t zero_point = zero_point_of(stage);
        epilogue->stage =
            stage_of_rounding[stage->rounding ? stage->rounding : kinds[stage->kind].default_rounding];
        params->zero_point = (int)zero_point;
        params->min = (int)min_of(stage);
        params->max = (int)max_of(stage);
        params->needs_64_bits =
            min_of(stage) - zero_point < INT32_MIN || max_of(stage) - zero_point > INT32_MAX;
    }
    return store_columns(plan, product, stage, err);
}
