/* Choosing a product's kernel. */
#ifndef CLG_SELECT_H
#define CLG_SELECT_H

#include "plan/engine/engine.h"

/* Follows `request` as far as it goes, then the device's tuning, then its rules. If it chooses a W4A8 engine
 * for float activations, it makes them that engine's codes in `product`. */
clg_status clg_choose_variant(const clg_device_facts *facts, clg_product *product, const clg_kernel *request,
                              clg_choice *choice, clg_error *err);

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

/* The block kernel with the sizes of `request`, or else of the operands that come in blocks. */
clg_status clg_make_block_variant(const clg_product *product, const clg_kernel *request, clg_variant *variant,
                                  clg_error *err);

extern const clg_variant clg_variants[];
extern const int clg_variant_count;

/* The row whose name is the first `length` characters of `name`, or NULL. */
const clg_variant *clg_find_variant(const char *name, size_t length);
/* Why the variant cannot run this product, or NULL. */
const char *clg_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                          const clg_product *product);

#define CLG_MAX_SPLITS 64
/* The variant with its tile for this product, and K split into at most `splits` ranges of whole steps. */
clg_choice clg_fit_variant(const clg_variant *variant, const clg_product *product, int64_t splits);
/* Of a convolution's K, for scratch memory that does not grow with the batch. */
int64_t clg_most_convolution_splits(const clg_product *product);
/* Splits K anew, for a choice whose tile is fitted. */
void clg_split_k(clg_choice *choice, const clg_product *product, int64_t splits);

/* The time that a rule with timings foresees. */
double clg_estimate_ns(const clg_rule *rule, const clg_choice *choice, const clg_device_facts *facts,
                       const clg_product *product);

/* The same for an engine that counts its decoding. It is infinite for splits that the rules must not choose.
 */
double clg_estimate_layer_ns(const clg_rule *rule, const clg_choice *choice, const clg_device_facts *facts,
                             const clg_product *product);

/* A choice's time with the copies that it needs, for comparing choices that differ in those. */
double clg_whole_call_ns(const clg_choice *choice, const clg_device_facts *facts, const clg_product *product);

#endif
