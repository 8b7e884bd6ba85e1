/* Launching the tensor-core kernels under kernels/nvidia/. */
#include "plan/variants/variants.h"

#define TENSOR_CORE_FILES CLG_PRODUCT_FILES, "nvidia/ptx.cl"
static const clg_kernel_source mma_source = {
    "multiply_mma", {TENSOR_CORE_FILES, "nvidia/fragments.cl", "nvidia/mma.cl"}, false};
static const clg_kernel_source few_rows_source = {
    "multiply_few_rows", {TENSOR_CORE_FILES, "nvidia/fragments.cl", "nvidia/few_rows.cl"}, false};
static const clg_kernel_source wgmma_source = {"multiply_wgmma",
                                               {TENSOR_CORE_FILES, "nvidia/hopper.cl", "nvidia/ring.cl",
                                                "nvidia/fragments.cl", "nvidia/staging.cl",
                                                "nvidia/wgmma.cl"},
                                               true};

enum { WARP = 32, CHUNK_BYTES = 16, MMA_BYTES = 32, TENSOR_MAP_BYTES = 128, EPILOGUE_WIDTH = 8 };
/* The kernels count the bytes of a row in 32 bits. */
enum { MAX_K = 1 << 27 };

static void fit_step(clg_variant *variant, clg_dtype dtype)
{
    variant->tile_k = clg_tile_layout(dtype, false).depth;
}

static clg_layout tile_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    return clg_tile_layout(dtype, variant->arithmetic == CLG_TF32X3);
}

static bool is_whole_chunks(const clg_matrix *a, int64_t elements)
{
    return elements * clg_item_bytes(a->dtype) % CHUNK_BYTES == 0;
}

static bool rows_are_aligned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    bool is_aligned = a->depth_stride == 1 && is_whole_chunks(a, a->line_stride);
    for (int d = 0; d < product->batches.rank; d++)
        is_aligned &= is_whole_chunks(a, a->elements.batch_strides[d]);
    return is_aligned;
}

void clg_define_mma(clg_dispatch *dispatch, clg_dtype a, clg_dtype b)
{
    clg_define(dispatch, "A_PTX", clg_traits_of(a)->in_ptx);
    clg_define(dispatch, "B_PTX", clg_traits_of(b)->in_ptx);
    clg_define_int(dispatch, "MMA_K", MMA_BYTES / clg_item_bytes(a));
    clg_define_int(dispatch, "MMA_IS_FLOAT", clg_is_float(a));
}

static clg_dispatch *add_tensor_core_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                              const clg_product *product, const clg_choice *choice,
                                              const clg_kernel_source *source, int group_size)
{
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, source, group_size, EPILOGUE_WIDTH);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    const bool widens =
        choice->variant.arithmetic & clg_product_arithmetic(product, CLG_HIGHEST) & CLG_MINIFLOAT;
    clg_define_mma(dispatch, widens ? CLG_FLOAT16 : product->a_dtype,
                   widens ? CLG_FLOAT16 : product->b_dtype);
    clg_define_int(dispatch, "WIDENS_TO_HALF", widens);
    clg_define_int(dispatch, "TILE_M", choice->variant.tile_m);
    clg_define_int(dispatch, "TILE_N", choice->variant.tile_n);
    clg_define_int(dispatch, "RING_DEPTH", choice->variant.ring_depth);
    return dispatch;
}

static void add_mma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                             const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    clg_dispatch *dispatch = add_tensor_core_dispatch(plan, facts, product, choice, &mma_source,
                                                      WARP * variant->items_m * variant->items_n);
    clg_define_int(dispatch, "WARPS_M", variant->items_m);
    clg_define_int(dispatch, "WARPS_N", variant->items_n);
}

const clg_engine clg_mma_engine = {.fit_tile = fit_step,
                                   .b_layout = tile_b_layout,
                                   .reads_a = rows_are_aligned,
                                   .add_dispatch = add_mma_dispatch,
                                   .unit = CLG_TENSOR_CORES,
                                   .max_k = MAX_K};

static bool few_rows_reads_a(const clg_product *product)
{
    return rows_are_aligned(product) && is_whole_chunks(&product->a, product->k);
}

static void add_few_rows_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                  const clg_choice *choice)
{
    add_tensor_core_dispatch(plan, facts, product, choice, &few_rows_source, WARP * choice->variant.items_n);
}

const clg_engine clg_few_rows_engine = {.fit_tile = fit_step,
                                        .b_layout = tile_b_layout,
                                        .reads_a = few_rows_reads_a,
                                        .sums_rows = true,
                                        .add_dispatch = add_few_rows_dispatch,
                                        .unit = CLG_TENSOR_CORES,
                                        .max_k = MAX_K};

/* The rows from the first of A's first batch to the last of its last, or -1 if they are not evenly spaced. */
static int64_t rows_spanned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    int64_t rows = a->lines;
    for (int d = 0; d < product->batches.rank; d++) {
        if (a->elements.batch_strides[d] % a->line_stride) return -1;
        rows += (product->batches.shape[d] - 1) * (a->elements.batch_strides[d] / a->line_stride);
    }
    return rows;
}

bool clg_copy_engine_reads_a(const clg_product *product)
{
    return rows_are_aligned(product) && product->a.line_stride >= product->k && rows_spanned(product) > 0 &&
           rows_spanned(product) <= CLG_MAX_DIMENSION;
}

void clg_map_a(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
               clg_dispatch *dispatch, int groups_per_unit)
{
    clg_launch *launch = &dispatch->launch;
    launch->is_divisible = false;
    /* A count of tiles that is too large stays, for the plan's check to refuse. */
    if (groups_per_unit && launch->groups <= INT32_MAX)
        launch->groups = clg_min(launch->groups, (int64_t)facts->info.compute_units * groups_per_unit);
    launch->buffers[MATMUL_SCRATCH] = clg_reserve_workspace(plan, clg_mul(launch->groups, TENSOR_MAP_BYTES));
    launch->params.matmul.a_total_rows = (int)rows_spanned(product);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
}

static void add_wgmma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    /* The widest tile needs the feeder's registers, and only whole warpgroups can give theirs up. */
    const bool trades_registers = variant->tile_n == 256;
    const int summing_warps = clg_kernel_sums_rows(product) ? variant->tile_m / 64 : 0;
    const int warps = variant->tile_m / 16 + (trades_registers ? 4 : 1 + summing_warps);
    clg_dispatch *dispatch =
        add_tensor_core_dispatch(plan, facts, product, choice, &wgmma_source, WARP * warps);
    clg_map_a(plan, facts, product, dispatch, variant->groups_per_unit);
    const bool promotes = product->promotes_sums || variant->arithmetic == CLG_TF32X3;
    clg_define_int(dispatch, "PROMOTES_SUMS", promotes);
    clg_define_int(dispatch, "WGMMA_N", promotes ? clg_min(variant->tile_n, 128) : variant->tile_n);
    clg_define_int(dispatch, "TRADES_REGISTERS", trades_registers);
    clg_define_int(dispatch, "STAGING_ROW_BYTES", variant->groups_per_unit == 1 ? 256 : 128);
    clg_define_int(dispatch, "PARTS", variant->arithmetic == CLG_TF32X3 ? 2 : 1);
}

const clg_engine clg_wgmma_engine = {.fit_tile = fit_step,
                                     .b_layout = tile_b_layout,
                                     .reads_a = clg_copy_engine_reads_a,
                                     .sums_rows = true,
                                     .add_dispatch = add_wgmma_dispatch,
                                     .unit = CLG_TENSOR_CORES,
                                     .max_k = MAX_K};
