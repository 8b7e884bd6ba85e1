/* What a layer does to its float x before the product. */
#ifndef CLG_PLAN_ACTIVATIONS_H
#define CLG_PLAN_ACTIVATIONS_H

#include "plan/operand/weights.h"

struct clg_activations {
    clg_tensor x;
    const clg_weights *w;            /* that it is multiplied by */
    const clg_values *scale, *order; /* checked; each may lack data */
    const clg_format *format;        /* optional: to quantize it */
    int64_t block;                   /* the terms that share a scale made from x itself; 0 for a given one */
    int layout;                      /* ACTIVATIONS_AS_* */
};

/* Those of all batches. */
int64_t clg_token_count(const clg_activations *acts);
/* Whether its scales are made from x, for codes of 8 bits that are rounded to even. */
bool clg_is_symmetric(const clg_activations *acts);

/* Writes floats to the workspace, without gaps. Those that lack float32's range have a scale for each row. */
clg_quantized clg_plan_float_activations(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_activations *acts);

/* These carry out a product's own job, once its kernel is known. The first gives its a codes and their
 * scales, and the second q8_blocks, described as float32. The third returns the code tiles. */
void clg_plan_activation_codes(clg_plan *plan, const clg_device_facts *facts, clg_product *product);
void clg_plan_q8_blocks(clg_plan *plan, const clg_device_facts *facts, clg_product *product, int step_k);
clg_ref clg_plan_activation_tiles(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                  int tile_m, int scale_groups);

/* Whether fused_quantizer.cl can do the job for a tile of so many rows. */
bool clg_can_fuse_quantizer(const clg_product *product, int tile_m);
/* Makes x the product's a, as that file takes it, and returns room for the code tiles. */
clg_ref clg_fuse_quantizer(clg_plan *plan, clg_product *product, int tile_m, int scale_groups);
/* The defines and parameters of that file. */
void clg_define_fused_quantizer(clg_dispatch *dispatch, const clg_device_facts *facts,
                                const clg_activations *acts);

int64_t clg_q8_row_bytes(const clg_weights *w);
int64_t clg_activation_tile_bytes(int tile_m, int scale_groups);

#endif
