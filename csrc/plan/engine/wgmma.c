/* Launching wgmma.cl. It takes A as im2col or as TMA can read it, and B likewise or in tensor-core tiles. */
#include "plan/engine/tensor_cores.h"

static const clg_kernel_source wgmma_source = {"multiply_wgmma", "nvidia/wgmma.cl", true};

/* TMA finds a batch's matrix by a count of chunks, in 32 bits. */
#define MAX_BATCH_OFFSET_BYTES ((int64_t)INT32_MAX * CHUNK_BYTES)

static bool is_transposed(const clg_matrix *operand)
{
    return operand->layout.kind == CLG_PLAIN && operand->k_stride != 1;
}

/* wgmma transposes only two-byte floats. */
static bool tma_can_load(const clg_product *product, const clg_matrix *operand)
{
    int64_t last_offset = 0;
    for (int d = 0; d < product->batches.rank; d++)
        last_offset += (product->batches.shape[d] - 1) * operand->elements.batch_strides[d];
    if (!clg_batches_are_aligned(product, operand) ||
        last_offset >= MAX_BATCH_OFFSET_BYTES / clg_item_bytes(operand->dtype))
        return false;
    if (!is_transposed(operand))
        return clg_is_whole_chunks(operand, operand->mn_stride) && operand->mn_stride >= operand->size_k;
    return clg_item_bytes(operand->dtype) == 2 && operand->mn_stride == 1 && operand->size_mn <= MAX_K &&
           clg_is_whole_chunks(operand, operand->k_stride) && operand->k_stride >= operand->size_mn;
}

static bool reads_a(const clg_product *product) { return tma_can_load(product, &product->a); }

static bool reads_b(const clg_variant *variant, const clg_product *product)
{
    if (variant->family != CLG_NATIVE) return clg_reads_tiles(variant, product);
    /* A transposed tile is loaded in blocks of a step's width. */
    if (is_transposed(&product->b) && variant->tile_n * clg_item_bytes(product->b.dtype) % STEP_BYTES)
        return false;
    return product->b.layout.kind == CLG_PLAIN && tma_can_load(product, &product->b);
}

/* Whether all of an operand's batches could be mapped even as padded rows of twice the size. */
static bool tma_can_load_copy(const clg_product *product, const clg_matrix *operand)
{
    const int64_t matrices = clg_distinct_count(&product->batches, &operand->elements);
    const int64_t row_bytes = 2 * clg_round_up(product->k * clg_item_bytes(product->a_dtype), STEP_BYTES);
    return clg_mul(clg_mul(clg_max(matrices - 1, 0), operand->size_mn), row_bytes) < MAX_BATCH_OFFSET_BYTES;
}

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    if (product->promotes_accumulators && variant->is_pingpong)
        return "it has no registers for promoted accumulators";
    if ((product->im2col || product->activations) && clg_widens(variant, product))
        return "it would need a float16 copy of x";
    if ((!product->im2col && !tma_can_load_copy(product, &product->a)) ||
        (variant->family == CLG_NATIVE && !tma_can_load_copy(product, &product->b)))
        return "the batches are too large for TMA";
    return clg_why_no_im2col_chunks(variant, facts, product);
}

/* TMA takes longer over rows that are missing than over real ones, so a box has no more than the matrix. */
static boxed_matrix box_operand(const matmul_params *params, const clg_variant *variant,
                                const clg_product *product, bool is_a)
{
    const matrix_layout *layout = is_a ? &params->a : &params->b;
    const int size = (int)clg_item_bytes(product->a.dtype), mn = is_a ? params->m : params->n;
    boxed_matrix matrix = {.buffer = is_a ? MATMUL_A : MATMUL_B, .is_batch = true, .box_bytes = STEP_BYTES};
    if (is_transposed(is_a ? &product->a : &product->b)) {
        matrix.pitch_bytes = layout->k_stride * size;
        matrix.row_bytes = mn * size;
        matrix.rows = params->k;
        matrix.box_rows = STEP_BYTES / size;
        return matrix;
    }
    matrix.pitch_bytes = layout->mn_stride * size;
    matrix.row_bytes = params->k * size;
    if (clg_reads_tf32_pairs(variant)) matrix.row_bytes = 2 * (int)clg_round_up(matrix.row_bytes, STEP_BYTES);
    matrix.rows = mn;
    matrix.box_rows = (int)clg_min(mn, is_a ? variant->tile_m : variant->tile_n);
    return matrix;
}

/* The groups of 32 columns in a box of results. */
static int box_groups(const clg_variant *variant, const clg_product *product)
{
    int groups = STEP_BYTES / 32 / (int)clg_item_bytes(product->dst.dtype);
    while (variant->tile_n / 32 % groups) groups /= 2;
    return groups;
}

/* A dst that TMA cannot address gets a map that is never used. */
static boxed_matrix box_results(const clg_variant *variant, const clg_product *product)
{
    enum { WARP_ROWS = 16 };
    const int64_t size = clg_item_bytes(product->dst.dtype);
    return (boxed_matrix){.pitch_bytes = clg_max(product->dst.mn_stride * size & -CHUNK_BYTES, CHUNK_BYTES),
                          .buffer = MATMUL_DST,
                          .is_batch = true,
                          .row_bytes = (int)clg_min(product->n * size, INT32_MAX),
                          .rows = (int)product->m,
                          .box_bytes = box_groups(variant, product) * 32 * (int)size,
                          .box_rows = WARP_ROWS};
}

static void add_tensor_maps(clg_plan *plan, clg_launch *launch, const clg_variant *variant,
                            const clg_product *product)
{
    const matmul_params *params = &launch->params.matmul;
    boxed_matrix matrices[TENSOR_MAPS] = {0};
    if (!product->im2col) matrices[A_MAP] = box_operand(params, variant, product, true);
    if (variant->family == CLG_NATIVE) matrices[B_MAP] = box_operand(params, variant, product, false);
    if (!product->epilogue.maxima) matrices[DST_MAP] = box_results(variant, product);
    clg_add_tensor_maps(plan, launch, matrices, TENSOR_MAPS);
}

/* The defines of tma_store.cl. A warp's staging area is as large as the pipeline and the row sums allow. */
static void define_staging(clg_dispatch *dispatch, const clg_variant *variant, const clg_product *product,
                           int taken_bytes, bool has_spare_registers)
{
    enum { LOCAL_BYTES_PER_UNIT = 228 << 10, RESERVED_BYTES = 2304, MOST_STAGING_BYTES = 4 << 10 };
    const int spare_bytes = LOCAL_BYTES_PER_UNIT / variant->groups_per_unit - RESERVED_BYTES - taken_bytes;
    const bool has_room = spare_bytes >= 4 * variant->consumers * MOST_STAGING_BYTES;
    const int staging_bytes = has_room ? MOST_STAGING_BYTES : MOST_STAGING_BYTES / 2;
    const int dst_bytes = (int)clg_item_bytes(product->dst.dtype);
    clg_define_int(dispatch, "SLABS", variant->is_pingpong ? variant->tile_m / 64 : 1);
    clg_define_int(dispatch, "STAGING_BYTES", staging_bytes);
    clg_define_int(dispatch, "BOX_GROUPS", box_groups(variant, product));
    clg_define_int(dispatch, "HOLDS_SUBTILE",
                   has_spare_registers && 16 * variant->tile_n * dst_bytes > staging_bytes);
}

/* The producers have a warpgroup, since only a whole one can give its registers up to the consumers. */
static void define_warpgroups(clg_dispatch *dispatch, const clg_variant *variant, const clg_product *product)
{
    const int consumers = variant->consumers;
    const bool sums_rows = clg_kernel_sums_rows(product);
    const int producer_registers = sums_rows || product->im2col ? 56 : 40;
    clg_define_int(dispatch, "CONSUMERS", consumers);
    clg_define_int(dispatch, "IS_PINGPONG", variant->is_pingpong);
    clg_define_int(dispatch, "SUMMING_WARPS", sums_rows ? variant->tile_m / 64 : 0);
    clg_define_int(dispatch, "PRODUCER_REGISTERS", producer_registers);
    clg_define_int(dispatch, "CONSUMER_REGISTERS",
                   (variant->max_registers * (consumers + 1) - producer_registers) / consumers);
}

static bool has_a_unit_for_each_tile(const clg_choice *choice, const clg_device_facts *facts,
                                     const clg_product *product)
{
    const clg_variant *variant = &choice->variant;
    const int64_t tiles =
        clg_ceil_div(product->m, variant->tile_m) * clg_ceil_div(product->n, variant->tile_n);
    return clg_mul(tiles, clg_batch_count(&product->batches) * choice->splits) <= facts->info.compute_units;
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *given)
{
    clg_choice choice = *given;
    clg_variant *variant = &choice.variant;
    /* A lone work-group takes its neighbour's local memory for a longer pipeline. */
    const bool is_one_wave = has_a_unit_for_each_tile(given, facts, product);
    if (is_one_wave) variant->stages *= variant->groups_per_unit, variant->groups_per_unit = 1;
    const int tf32_parts = clg_reads_tf32_pairs(variant) ? 2 : 1, warps = 4 * (variant->consumers + 1);
    const bool promotes = product->promotes_accumulators || tf32_parts == 2,
               is_native = variant->family == CLG_NATIVE;
    clg_dispatch *dispatch =
        clg_add_tensor_core_dispatch(plan, facts, product, &choice, &wgmma_source, warps);
    clg_make_persistent(&dispatch->launch, facts, variant->groups_per_unit);
    add_tensor_maps(plan, &dispatch->launch, variant, product);
    /* Work-groups that start early go to whichever units are free, and then share less of their loads. On an
     * H100 that costs several waves a tenth of their time, and one that follows the quantizer up to a third.
     */
    if (is_one_wave && !product->activations) clg_allow_dependent_launch(dispatch, facts);
    if (is_native) clg_require_alignment(plan, product->b.elements.data, CHUNK_BYTES);
    clg_define_int(dispatch, "A_IS_TRANSPOSED", !product->im2col && is_transposed(&product->a));
    clg_define_int(dispatch, "B_IS_TRANSPOSED", is_transposed(&product->b));
    clg_define_int(dispatch, "POLLS_BARRIERS", false);
    clg_define_int(dispatch, "B_IS_PLAIN", is_native);
    clg_define_int(dispatch, "TF32_PARTS", tf32_parts);
    clg_define_int(dispatch, "PROMOTES_ACCUMULATORS", promotes);
    clg_define_int(dispatch, "WGMMA_N",
                   promotes && variant->tile_n > 128 ? variant->tile_n / 2 : variant->tile_n);
    define_warpgroups(dispatch, variant, product);
    clg_define_im2col_chunks(dispatch, product, 4);
    const int pipeline_bytes =
        variant->stages * tf32_parts * (variant->tile_m + variant->tile_n) * STEP_BYTES;
    const int row_sums_bytes =
        clg_kernel_sums_rows(product) ? (variant->is_pingpong ? 16 : 8) * variant->tile_m : 0;
    define_staging(dispatch, variant, product, pipeline_bytes + row_sums_bytes,
                   !promotes && !row_sums_bytes && !variant->is_pingpong);
}

const clg_engine clg_wgmma_engine = {.why_unfit = why_unfit,
                                     .reads_im2col = true,
                                     .fit_tile = clg_fit_step,
                                     .b_layout = clg_tensor_core_layout,
                                     .reads_a = reads_a,
                                     .reads_b = reads_b,
                                     .widens_minifloats = true,
                                     .sums_rows = true,
                                     .add_dispatch = add_dispatch,
                                     .unit = CLG_TENSOR_CORES,
                                     .max_k = MAX_K};
