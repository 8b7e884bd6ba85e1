/* Launching mma.cl. It takes aligned rows or im2col, and B in tensor-core tiles; for float64, any strides. */
#include "plan/engine/tensor_cores.h"

static const clg_kernel_source mma_source = {"multiply_mma", "nvidia/mma.cl"};

static void add_mma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                             const clg_choice *choice)
{
    const int warps = choice->variant.items_m * choice->variant.items_n;
    clg_dispatch *dispatch = clg_add_tensor_core_dispatch(plan, facts, product, choice, &mma_source, warps);
    clg_define_warps(dispatch, &choice->variant);
    clg_define_int(dispatch, "IS_FP64", false);
    clg_define_im2col_chunks(dispatch, product, warps);
}

const clg_engine clg_mma_engine = {.why_unfit = clg_why_no_im2col_chunks,
                                   .reads_im2col = true,
                                   .fit_tile = clg_fit_step,
                                   .b_layout = clg_tensor_core_layout,
                                   .reads_a = clg_rows_are_aligned,
                                   .reads_b = clg_reads_tiles,
                                   .add_dispatch = add_mma_dispatch,
                                   .unit = CLG_TENSOR_CORES,
                                   .max_k = MAX_K};

static void add_fp64_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                              const clg_choice *choice)
{
    const int warps = choice->variant.items_m * choice->variant.items_n;
    clg_dispatch *dispatch =
        clg_add_pipelined_dispatch(plan, facts, product, choice, &mma_source, warps, WIDTH_OTHERWISE);
    const matmul_params *params = &dispatch->launch.params.matmul;
    clg_define_warps(dispatch, &choice->variant);
    clg_define_int(dispatch, "IS_FP64", true);
    clg_define_int(dispatch, "A_ALONG_K", params->a.block_stride <= params->a.mn_stride);
    clg_define_int(dispatch, "B_ALONG_K", params->b.block_stride < params->b.mn_stride);
    clg_define_int(dispatch, "HAS_M16_FP64", (facts->capabilities & CLG_CAP_FAST_FP64) != 0);
}

/* B has the same panels as on a device without these tensor cores. */
const clg_engine clg_mma_fp64_engine = {.fit_tile = clg_fit_step,
                                        .b_layout = clg_tiled_b_layout,
                                        .add_dispatch = add_fp64_dispatch,
                                        .unit = CLG_WORK_GROUPS};
