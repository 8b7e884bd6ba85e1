/* What the files of the linear planner share. */
#ifndef CLG_PLAN_LINEAR_H
#define CLG_PLAN_LINEAR_H

#include "plan/op/products.h"

/* experts.c. Checks the ids, and gives the result's shape but for its last axis. */
clg_status clg_use_experts(clg_plan *plan, const clg_linear_desc *desc, clg_tensor_info *result,
                           clg_error *err);
/* Gives the product's a, which is a matrix. */
clg_tensor clg_route_rows(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                          const clg_weights *w, clg_tensor x, clg_routing *routing);
/* In place of clg_product_set_dst(), for a row-major dst. */
void clg_route_product(clg_product *product, const clg_device_facts *facts, const clg_tensor *dst);

/* pack_weights.c. Those of a stack are one expert's. */
clg_status clg_lay_out_weights(const clg_device_facts *facts, const clg_qtensor *tensor, clg_packing packing,
                               clg_weights *w, clg_error *err);

/* route.c. The bounds of an activation that only clamps; false for any other. */
bool clg_clamp_of(const clg_activation *activation, double bounds[2]);

/* integer_only.c. Derives the zero points, the bias and the output stage of a product whose operands and dst
 * are set. The description's shapes are checked. */
clg_status clg_set_integer_only(clg_plan *plan, clg_product *product, const clg_linear_desc *desc,
                                clg_error *err);

/* linear.c. Room in the plan's constants for the product's c: one value per column. */
void *clg_reserve_bias(clg_plan *plan, clg_product *product, clg_dtype dtype);

/* The steps of a layer, in order, which a convolution takes too. */
clg_status clg_use_layer_x(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                           clg_quantized *x, clg_error *err);
clg_status clg_check_layer_options(const clg_linear_desc *desc, clg_linear_route route, clg_error *err);
clg_dtype clg_layer_dtype(const clg_linear_desc *desc);
/* Gives x as float32 in the workspace. */
clg_quantized clg_decode(clg_plan *plan, const clg_device_facts *facts, clg_quantized x);
/* Sets all of the product but its dst. */
clg_status clg_describe_layer(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                              clg_linear_route route, const clg_quantized *x, const clg_weights *w,
                              clg_product *product, clg_error *err);
/* Where the product writes: the plan's result, or floats in the workspace, which the last step converts. */
clg_tensor clg_place_layer_result(clg_plan *plan, const clg_linear_desc *desc, clg_linear_route route,
                                  const clg_product *product);
clg_status clg_finish_layer(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                            const clg_tensor *written_to, clg_error *err);

#endif
