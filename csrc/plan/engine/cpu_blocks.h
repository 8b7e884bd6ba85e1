/* Sharing a product among a CPU's cores, each of which takes blocks of whole tiles. */
#ifndef CLG_CPU_BLOCKS_H
#define CLG_CPU_BLOCKS_H

#include "plan/engine/engine.h"

/* In tiles. */
typedef struct {
    int64_t down, across;
} clg_cpu_block;

/* A dispatch with one work-item for each block, which is no larger than `largest`. `row_cost` weighs what a
 * block spends on each of its rows, whatever its width, against what it spends on each column. */
clg_dispatch *clg_add_cpu_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                   const clg_choice *choice, const clg_kernel_source *source,
                                   clg_cpu_block largest, int row_cost, int lanes);

/* Whether both operands are matrices of elements that are no bytes, and dst gets every result. */
bool clg_is_plain_product(const clg_product *product);
/* Whether cpu_small_gemm.cl takes the product in place of this variant of cpu_gemm.cl. */
bool clg_is_small_gemm(const clg_variant *variant, const clg_product *product);
void clg_add_small_gemm(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                        const clg_choice *choice);

/* Whether store_transposed.cl suits the product's dst. */
bool clg_stores_transposed(const clg_product *product);

#endif
