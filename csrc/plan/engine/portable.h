/* What the engines for GPUs without the newer tensor cores share. */
#ifndef CLG_PORTABLE_H
#define CLG_PORTABLE_H

#include "plan/engine/engine.h"

/* Sets the define of dot4.cl, and makes the plan rely on that form. */
void clg_define_dot4(clg_plan *plan, clg_dispatch *dispatch, const clg_device_facts *facts);
/* Sets the defines of column_cursor.cl, where a work-group fetches `step_k` of K at a time. */
void clg_define_column_cursor(clg_plan *plan, clg_dispatch *dispatch, const clg_weights *w, int tile_n,
                              int step_k);

/* Why q8_blocks cannot be multiplied by these weights, or NULL: anywhere, and on a GPU. */
const char *clg_why_not_q8_blocks(const clg_weights *w);
const char *clg_why_not_w4a8(const clg_weights *w);
/* For q8_block_products.cl: a q8_block's length, and that layout. */
int clg_gpu_q8_block_k(const clg_weights *w);
clg_activations_layout clg_gpu_q8_blocks(const clg_variant *variant, const clg_device_facts *facts,
                                         const clg_product *product);

#endif
