/* Launching mma_skinny.cl. It takes rows of whole chunks, and B in tensor-core tiles. */
#include "plan/engine/tensor_cores.h"

static const clg_kernel_source skinny_source = {"multiply_skinny", "nvidia/mma_skinny.cl"};

static void add_skinny_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                const clg_choice *choice)
{
    clg_add_tensor_core_dispatch(plan, facts, product, choice, &skinny_source, choice->variant.items_n);
}

const clg_engine clg_mma_skinny_engine = {.fit_tile = clg_fit_step,
                                          .b_layout = clg_tensor_core_layout,
                                          .reads_a = clg_rows_are_whole_chunks,
                                          .reads_b = clg_reads_tiles,
                                          .sums_rows = true,
                                          .add_dispatch = add_skinny_dispatch,
                                          .unit = CLG_TENSOR_CORES,
                                          .max_k = MAX_K};
