#include "plan/operand/values.h"

#include <inttypes.h>
#include <math.h>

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

clg_status clg_check_value_array(const clg_values *values, const char *name, clg_error *err)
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
    if (values->data) CLG_TRY(clg_check_value_array(values, name, err));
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

bool clg_follow_columns(const clg_product *product, const clg_tensor_info *info, clg_columns *columns)
{
    /* Leading sizes of 1 say nothing, however many there are. */
    clg_tensor_info own = {.dtype = info->dtype};
    for (int d = 0; d < info->rank; d++)
        if (own.rank > 0 || info->shape[d] != 1)
            own.shape[own.rank] = info->shape[d], own.strides_bytes[own.rank++] = info->strides_bytes[d];
    clg_batches all = product->batches;
    all.shape[all.rank++] = 1;
    all.shape[all.rank++] = product->n;
    if (!clg_broadcast_strides(&own, all.rank, all.shape, columns->batch_strides)) return false;
    columns->stride = columns->batch_strides[all.rank - 1];
    columns->term = own.rank > 1 ? TERM_PER_BATCH : own.rank == 1 ? TERM_PER_COLUMN : TERM_UNIFORM;
    return true;
}

clg_status clg_check_per_column(const clg_product *product, const clg_values *values, const char *name,
                                clg_columns *columns, clg_error *err)
{
    const clg_tensor_info given = clg_tensor_dense(CLG_UINT8, values->data ? values->rank : 0, values->shape);
    if (clg_follow_columns(product, &given, columns)) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "%s has shape %s, but must be one value or one per column, (%" PRId64
                    ",) or (..., 1, %" PRId64 ")",
                    name, CLG_SHAPE(values), product->n, product->n);
}

int64_t clg_column_index(const clg_product *product, const clg_columns *columns, int64_t batch,
                         int64_t column)
{
    int64_t index = column * columns->stride;
    for (int d = product->batches.rank - 1; batch > 0; batch /= product->batches.shape[d--])
        index += batch % product->batches.shape[d] * columns->batch_strides[d];
    return index;
}

int32_t *clg_reserve_columns(clg_plan *plan, clg_product *product, int term, clg_long *offset_bytes,
                             clg_long *batch_bytes)
{
    product->epilogue.column_values = (clg_ref){CLG_SLOT_CONSTANTS, 0};
    *batch_bytes = clg_sums_stride(product->n) * (int64_t)sizeof(int32_t);
    if (!clg_has_work(plan)) return NULL;
    return clg_reserve_constants(plan, clg_mul(clg_column_arrays(product, term), *batch_bytes), offset_bytes);
}

clg_status clg_store_per_row(clg_plan *plan, const clg_product *product, const clg_values *values,
                             const char *name, clg_dtype dtype, clg_ref *stored_at, clg_error *err)
{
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
    if (!clg_has_work(plan)) return CLG_OK;

    const int64_t count = clg_batch_count(&rows);
    stored_at->slot = CLG_SLOT_CONSTANTS;
    void *stored =
        clg_reserve_constants(plan, clg_mul(count, clg_item_bytes(dtype)), &stored_at->offset_bytes);
    for (int64_t row = 0; stored && row < count; row++) {
        const double value = element(values, source);
        if (dtype == CLG_FLOAT32)
            ((float *)stored)[row] = (float)value;
        else
            ((uint8_t *)stored)[row] = (uint8_t)(int)value;
        for (int d = rows.rank - 1; d >= 0; d--) {
            source += strides[d];
            if (++index[d] < rows.shape[d]) break;
            source -= strides[d] * index[d];
            index[d] = 0;
        }
    }
    return CLG_OK;
}
