/* Measured on an AMD EPYC with AVX2. Each processor takes the widest vectors that it has. */
#include "plan/variants.h"

/* Packing b pays once several blocks of rows will read it. */
#define RULES(one_row, rows)                                                                                 \
    {.variant = (one_row), .arithmetic = CLG_ORDINARY, .max_m = 2},                                          \
    {.variant = one_row "_packed", .arithmetic = CLG_ORDINARY, .max_m = 2},                                  \
    {.variant = (rows), .arithmetic = CLG_ORDINARY, .max_m = 144},                                           \
    {.variant = (rows), .arithmetic = CLG_ORDINARY, .max_multiplies = 1 << 24},                              \
    {.variant = rows "_packed", .arithmetic = CLG_ORDINARY},                                                 \
    {.variant = (rows), .arithmetic = CLG_ORDINARY}

const clg_rule clg_cpu_rules[] = {
    RULES("cpu512_1", "cpu512_12"),
    RULES("cpu256_1", "cpu256_6"),
    RULES("cpu128_1", "cpu128_6"),
    {0},
};
