#include "plan/product/values.h"

#include <inttypes.h>
#include <math.h>

#include "plan/product/epilogue.h"

int64_t clg_values_count(const clg_values *values)
{
    int64_t count = 1;
    for (int d = 0; values->data && d < values->rank; d++) count = clg_mul(count, values->shape[d]);
    return count;
}

static double element(const clg_values *values, int64_t index)
{
    if (!values->data) return values->value;
    if (values->dtype == CLG_INT32) return ((const int32_t *)values->data)[index];
    if (values->dtype == CLG_FLOAT32) return ((const float *)values->data)[index];
    return ((const double *)values->data)[index];
}

double clg_value_at(const clg_values *values, int64_t index)
{
    bool has_several = false;
    for (int d = 0; values->data && d < values->rank; d++) has_several |= values->shape[d] > 1;
    return element(values, has_several ? index : 0);
}

static clg_status check_array(const clg_values *values, const char *name, clg_error *err)
{
    if (values->dtype != CLG_INT32 && values->dtype != CLG_FLOAT32 && values->dtype != CLG_FLOAT64)
        return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but must be int32, float32 or float64", name,
                        clg_dtype_name(values->dtype));
    if (values->rank > 0 && !values->shape)
        return clg_fail(err, CLG_INVALID, "%s has data but no shape", name);
    const clg_tensor_info info = clg_tensor_dense(values->dtype, values->rank, values->shape);
    return clg_tensor_check(&info, name, err);
}

clg_status clg_check_values(const clg_values *values, const char *name, clg_range range, clg_error *err)
{
    if (values->data) CLG_TRY(check_array(values, name, err));
    const int64_t count = clg_values_count(values);
    for (int64_t i = 0; i < count; i++) {
        const double value = element(values, i);
        if (value >= range.low && value <= range.high && (!range.is_integer || value == floor(value)))
            continue;
        const char *verb = count > 1 ? "holds" : "is";
        if (range.text)
            return clg_fail(err, CLG_INVALID, "%s %s %g, but must be %s", name, verb, value, range.text);
        return clg_fail(err, CLG_INVALID, "%s %s %.17g, but must be an integer from %.0f to %.0f", name, verb,
                        value, range.low, range.high);
    }
    return CLG_OK;
}

clg_status clg_check_per_column(const clg_values *values, const char *name, int64_t n, clg_error *err)
{
    const int64_t count = clg_values_count(values);
    if (count == 1 || (count == n && values->shape[values->rank - 1] == n)) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "%s has shape %s, but must be one value or one per column, (%" PRId64 ",)", name,
                    CLG_SHAPE(values), n);
}

int32_t *clg_reserve_columns(clg_plan *plan, int64_t n, clg_long *offset_bytes)
{
    return clg_reserve_constants(plan, clg_sums_stride(n) * (int64_t)sizeof(int32_t), offset_bytes);
}

clg_status clg_store_per_row(clg_plan *plan, const clg_product *product, const clg_values *values,
                             const char *name, clg_dtype dtype, clg_long *offset_bytes, clg_error *err)
{
    *offset_bytes = -1;
    if (clg_values_count(values) == 1) return CLG_OK;
    clg_batches rows = product->batches;
    rows.shape[rows.rank++] = product->m;
    const bool is_column = values->rank > 1 && values->shape[values->rank - 1] == 1;
    const clg_tensor_info given = clg_tensor_dense(values->dtype, values->rank - is_column, values->shape);
    int64_t strides[CLG_MAX_RANK], index[CLG_MAX_RANK] = {0}, source = 0;
    if ((values->rank > 1 && !is_column) || !clg_broadcast_strides(&given, rows.rank, rows.shape, strides))
        return clg_fail(err, CLG_INVALID,
                        "%s has shape %s, but must be one value or one per row, (%" PRId64
                        ",) or (..., %" PRId64 ", 1)",
                        name, CLG_SHAPE(values), product->m, product->m);
    if (plan->extents[CLG_SLOT_DST].bytes == 0) return CLG_OK;

    const int64_t count = clg_batch_count(&rows);
    int32_t *stored = clg_reserve_constants(plan, clg_mul(count, sizeof *stored), offset_bytes);
    for (int64_t row = 0; stored && row < count; row++) {
        const double value = element(values, source);
        stored[row] = dtype == CLG_INT32 ? (int32_t)value : (int32_t)clg_real_bits(value, dtype);
        for (int d = rows.rank - 1; d >= 0; d--) {
            source += strides[d];
            if (++index[d] < rows.shape[d]) break;
            source -= strides[d] * index[d];
            index[d] = 0;
        }
    }
    return CLG_OK;
}
