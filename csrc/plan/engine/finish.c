/* Launching finish.cl. */
#include "plan/engine/engine.h"

static const clg_kernel_source finish_source = {"finish_accumulators", "portable/finish.cl"};

void clg_plan_finish(clg_plan *plan, const clg_device_facts *facts, const clg_product *product, int parts,
                     int64_t part_stride)
{
    const int group_size = clg_default_group_size(facts);
    const int width = facts->target->is_serial ? 8 : 4, vectors_per_item = facts->target->is_serial ? 512 : 1;
    const int64_t items_per_row = clg_ceil_div(product->n, (int64_t)width * vectors_per_item);
    const int64_t items = clg_mul(clg_mul(clg_batch_count(&product->batches), product->m), items_per_row);
    /* The accumulators are read as the type that they are added in, and b is not read at all. */
    clg_product acc = *product;
    acc.a.dtype = acc.b.dtype = clg_accumulator_dtype(product);
    clg_dispatch *dispatch = clg_add_product_dispatch(plan, facts, &acc, &finish_source,
                                                      clg_ceil_div(items, group_size), group_size, width);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->tiles_n = (int)items_per_row;
    params->splits = parts;
    params->a.block_stride = part_stride;
    clg_allow_dependent_launch(dispatch, facts);
    clg_define_int(dispatch, "VECTORS_PER_ITEM", vectors_per_item);
}
