/* What a layer does to its float x before the product. */
#ifndef CLG_PLAN_ROWS_H
#define CLG_PLAN_ROWS_H

#include "plan/operand/weights.h"

struct clg_rows_job {
    clg_tensor x;
    const clg_weights *w;            /* that it is multiplied by */
    const clg_values *scale, *order; /* checked; each may lack data */
    const clg_format *format;        /* optional: to quantize it */
    int64_t block;                   /* the terms that share a scale made from x itself; 0 for a given one */
    int form;                        /* ROWS_OF_* */
};

/* Those of all batches. */
int64_t clg_rows_of(const clg_rows_job *job);
/* Whether its scales are made from x, for codes of 8 bits that are rounded to even. */
bool clg_is_symmetric(const clg_rows_job *job);

/* Writes floats to the workspace, without gaps. Those that lack float32's range have a scale for each row. */
clg_quantized clg_plan_rows(clg_plan *plan, const clg_device_facts *facts, const clg_rows_job *job);

/* These carry out a product's own job, once its kernel is known. The first gives its a codes and their
 * scales, and the second dot_steps, described as float32. The third returns the code tiles. */
void clg_plan_row_codes(clg_plan *plan, const clg_device_facts *facts, clg_product *product);
void clg_plan_dot_steps(clg_plan *plan, const clg_device_facts *facts, clg_product *product, int step_terms);
clg_ref clg_plan_code_tiles(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                            int tile_m, int spans);

/* Whether fused_quantizer.cl can do the job for a tile of so many rows. */
bool clg_can_fuse_rows(const clg_product *product, int tile_m);
/* Makes x the product's a, as that file takes it, and returns room for the code tiles. */
clg_ref clg_fuse_rows(clg_plan *plan, clg_product *product, int tile_m, int spans);
/* The defines and parameters of that file. */
void clg_define_fused_rows(clg_dispatch *dispatch, const clg_device_facts *facts, const clg_rows_job *job);

int64_t clg_dot_row_bytes(const clg_weights *w);
int64_t clg_code_tile_bytes(int tile_m, int spans);

#endif
