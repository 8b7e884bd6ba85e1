/* Measured on an AMD EPYC with AVX2. Each processor takes the widest vectors that it has. */
#include "plan/variants/variants.h"

/* clang-format off */
#define ONE_ROW(name) {.variant = (name), .arithmetic = CLG_ORDINARY, .max_m = 1}
/* Packing b pays once several blocks of rows will read it. */
#define MANY_ROWS(name) \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_m = 1024}, \
    {.variant = (name), .arithmetic = CLG_ORDINARY, .max_multiplies = 1 << 23}, \
    {.variant = name "_packed", .arithmetic = CLG_ORDINARY}, \
    {.variant = (name), .arithmetic = CLG_ORDINARY}

const clg_rule clg_cpu_rules[] = {
    ONE_ROW("cpu512_1"), ONE_ROW("vnni512_1_packed"), ONE_ROW("cpu512_1_packed"),
    MANY_ROWS("vnni512_12"), MANY_ROWS("cpu512_12"),
    ONE_ROW("cpu256_1"), ONE_ROW("vnni256_1_packed"), ONE_ROW("cpu256_1_packed"),
    MANY_ROWS("vnni256_6"), MANY_ROWS("cpu256_6"),
    ONE_ROW("cpu128_1"), ONE_ROW("cpu128_1_packed"), MANY_ROWS("cpu128_6"),
    {0},
};
/* clang-format on */
