/* Reading, checking and storing clg_values: one number, or one per row or column. */
#ifndef CLG_VALUES_H
#define CLG_VALUES_H

#include "plan/product/product.h"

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

/* Comes before any other use of `values`. */
clg_status clg_check_values(const clg_values *values, const char *name, clg_range range, clg_error *err);
clg_status clg_check_per_column(const clg_values *values, const char *name, int64_t n, clg_error *err);

/* Room for one int32 per column in the plan's constants, or NULL. */
int32_t *clg_reserve_columns(clg_plan *plan, int64_t n, clg_long *offset_bytes);

/* Checks the shape, then stores an int32 or float32 for each row of each batch. For a single value it
 * stores nothing, and the offset is -1. */
clg_status clg_store_per_row(clg_plan *plan, const clg_product *product, const clg_values *values,
                             const char *name, clg_dtype dtype, clg_long *offset_bytes, clg_error *err);

#endif
