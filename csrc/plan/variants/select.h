/* Choosing a product's kernel. */
#ifndef CLG_SELECT_H
#define CLG_SELECT_H

#include "plan/variants/variants.h"

/* Follows `request` as far as it goes, then the device's tuning, then its rules. */
clg_status clg_choose_variant(const clg_device_facts *facts, const clg_product *product,
                              const clg_kernel *request, clg_choice *choice, clg_error *err);

/* The set of CLG_8_BIT, CLG_HALF and so on that a product may use. */
unsigned clg_allowed_arithmetic(clg_dtype dtype, clg_precision precision);
/* NULL if none is near enough. */
const clg_tuned_choice *clg_nearest_tuned_choice(const clg_device_facts *facts, const clg_product *product);

clg_kernel clg_describe_variant(const clg_variant *variant);

/* The block kernel with the sizes of `request`, or else of the operands that come in blocks. */
clg_status clg_make_block_variant(const clg_product *product, const clg_kernel *request, clg_variant *variant,
                                  clg_error *err);

#endif
