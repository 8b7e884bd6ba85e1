/* Choosing a product's kernel. */
#ifndef CLG_SELECT_H
#define CLG_SELECT_H

#include "plan/engine/engine.h"

/* Follows `request` as far as it goes, then the device's tuning, then its rules. */
clg_status clg_choose_variant(const clg_device_facts *facts, const clg_product *product,
                              const clg_kernel *request, clg_choice *choice, clg_error *err);

/* NULL unless the request names one. */
const clg_variant *clg_named_variant(const clg_kernel *request);

/* Those of its checks that need no device. */
clg_status clg_check_request(const clg_product *product, const clg_kernel *request, clg_error *err);
/* That the device can multiply the product's dtypes at all. */
clg_status clg_check_arithmetic(const clg_device_facts *facts, const clg_product *product, clg_error *err);

typedef struct {
    clg_family family;          /* optional */
    const clg_variant *variant; /* optional; then the rules' bounds do not apply */
    bool in_place;              /* only variants that copy neither operand */
} clg_rule_filter;

/* False if no rule of the target's, or of the generic ones, passes the filter and fits. */
bool clg_apply_rules(const clg_device_facts *facts, const clg_product *product, clg_rule_filter filter,
                     clg_choice *choice);

/* NULL if none is near enough. */
const clg_tuned_choice *clg_nearest_tuned_choice(const clg_device_facts *facts, const clg_product *product);

clg_kernel clg_describe_variant(const clg_variant *variant);
/* Stores up to `capacity` of the variants that can run the product, and adds all of them to *count. */
clg_status clg_list_variants(const clg_device_facts *facts, const clg_product *product, clg_kernel *kernels,
                             int capacity, int *count, clg_error *err);

/* The block kernel with the sizes of `request`, or else of the operands that come in blocks. */
clg_status clg_make_block_variant(const clg_product *product, const clg_kernel *request, clg_variant *variant,
                                  clg_error *err);

#endif
