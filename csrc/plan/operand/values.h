/* Reading, checking and storing clg_values: one number, or one per row or column. */
#ifndef CLG_VALUES_H
#define CLG_VALUES_H

#include "plan/operand/product.h"

int64_t clg_values_count(const clg_values *values);
/* A single value answers for every index. */
double clg_value_at(const clg_values *values, int64_t index);

typedef struct {
    double low, high;
    bool is_integer;
    const char *text; /* completes "must be"; NULL for an integer range, which describes itself */
} clg_range;
static inline clg_range clg_integers(int64_t low, int64_t high)
{
    return (clg_range){.low = (double)low, .high = (double)high, .is_integer = true};
}

/* One of these comes before any other use of `values`. The first is for an array, and takes any numbers. */
clg_status clg_check_value_array(const clg_values *values, const char *name, clg_error *err);
clg_status clg_check_values(const clg_values *values, const char *name, clg_range range, clg_error *err);

/* How values that are (N,) or (..., 1, N) follow a product's columns. A size of 1 repeats. */
typedef struct {
    int64_t batch_strides[CLG_MAX_RANK], stride; /* in elements */
    int term;                                    /* TERM_UNIFORM, TERM_PER_COLUMN or TERM_PER_BATCH */
} clg_columns;

/* False if the tensor does not follow them. */
bool clg_follow_columns(const clg_product *product, const clg_tensor_info *info, clg_columns *columns);
clg_status clg_check_per_column(const clg_product *product, const clg_values *values, const char *name,
                                clg_columns *columns, clg_error *err);
/* The index of a column's value in a batch, which counts through all the product's batches. */
int64_t clg_column_index(const clg_product *product, const clg_columns *columns, int64_t batch,
                         int64_t column);

/* The arrays of column values that a term takes. */
static inline int64_t clg_column_arrays(const clg_product *product, int term)
{
    return term == TERM_PER_BATCH ? clg_batch_count(&product->batches) : 1;
}
/* Room for them in the plan's constants, or NULL. */
int32_t *clg_reserve_columns(clg_plan *plan, clg_product *product, int term, clg_long *offset_bytes,
                             clg_long *batch_bytes);

/* Checks the shape, then stores a float32 or a byte for each row of each batch. For a single value it stores
 * nothing, and leaves *stored_at as it is. */
clg_status clg_store_per_row(clg_plan *plan, const clg_product *product, const clg_values *values,
                             const char *name, clg_dtype dtype, clg_ref *stored_at, clg_error *err);

#endif
