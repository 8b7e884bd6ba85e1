/* Launching the tensor-core kernels under kernels/nvidia/. */
#include "plan/engine/portable.h"
#include "plan/op/conv.h"

#define TENSOR_CORE_FILES CLG_PRODUCT_FILES, "nvidia/ptx.cl", "nvidia/fragments.cl"
#define IM2COL_FILES "operand/im2col.cl", "nvidia/im2col_chunks.cl"
static const clg_kernel_source mma_source = {
    "multiply_mma", {TENSOR_CORE_FILES, IM2COL_FILES, "nvidia/mma_chunks.cl", "nvidia/mma.cl"}, false};
static const clg_kernel_source fp64_source = {
    "multiply_mma", {TENSOR_CORE_FILES, "nvidia/mma_fp64.cl", "nvidia/mma.cl"}, false};
static const clg_kernel_source skinny_source = {
    "multiply_skinny", {TENSOR_CORE_FILES, "nvidia/mma_skinny.cl"}, false};
#define TURING_FILES                                                                                         \
    "nvidia/ptx.cl", "nvidia/turing_mma.cl", "nvidia/fragments.cl", "nvidia/mma_chunks.cl", "nvidia/mma.cl", \
        "nvidia/turing.cl"
static const clg_kernel_source turing_source = {"multiply_turing", {CLG_PRODUCT_FILES, TURING_FILES}, false};
static const clg_kernel_source turing_weights_source = {
    "multiply_turing", {CLG_WEIGHTS_FILES, "operand/column_cursor.cl", TURING_FILES}, false};
static const clg_kernel_source wgmma_source = {"multiply_wgmma",
                                               {TENSOR_CORE_FILES, IM2COL_FILES, "nvidia/hopper.cl",
                                                "nvidia/pipeline.cl", "nvidia/producers.cl",
                                                "nvidia/tma_store.cl", "nvidia/maxima.cl", "nvidia/wgmma.cl"},
                                               true};

enum { WARP = 32, CHUNK_BYTES = 16, MMA_BYTES = 32, STEP_BYTES = 128, TENSOR_MAP_BYTES = 128 };
/* The adjacent columns that a lane has sums for, by the layout of b: see fragments.cl. */
enum { WIDTH_IN_TILES = 8, WIDTH_OTHERWISE = 2, LANES_OF_A_ROW = 4 };
/* The kernels count the bytes of a row in 32 bits. */
enum { MAX_K = 1 << 27 };

static void fit_step(clg_variant *variant, clg_dtype dtype)
{
    variant->tile_k = clg_tile_layout(dtype, false).depth;
}

static clg_layout tile_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    if (variant->family == CLG_NATIVE) return (clg_layout){0};
    return clg_tile_layout(dtype, clg_reads_tf32_pairs(variant));
}

static bool is_whole_chunks(const clg_matrix *a, int64_t elements)
{
    return elements * clg_item_bytes(a->dtype) % CHUNK_BYTES == 0;
}

static bool batches_are_aligned(const clg_product *product, const clg_matrix *operand)
{
    bool is_aligned = true;
    for (int d = 0; d < product->batches.rank; d++)
        is_aligned &= is_whole_chunks(operand, operand->elements.batch_strides[d]);
    return is_aligned;
}

static bool rows_are_aligned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    return a->k_stride == 1 && is_whole_chunks(a, a->mn_stride) && batches_are_aligned(product, a);
}

void clg_define_mma(clg_dispatch *dispatch, clg_dtype a, clg_dtype b)
{
    clg_define(dispatch, "A_PTX", clg_traits_of(a)->in_ptx);
    clg_define(dispatch, "B_PTX", clg_traits_of(b)->in_ptx);
    clg_define_int(dispatch, "MMA_K", MMA_BYTES / clg_item_bytes(a));
    clg_define_int(dispatch, "MMA_IS_FLOAT", clg_is_float(a));
}

static clg_dispatch *add_pipelined_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                            const clg_product *product, const clg_choice *choice,
                                            const clg_kernel_source *source, int warps, int vector_width)
{
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, source, WARP * warps, vector_width);
    clg_define_int(dispatch, "TILE_M", choice->variant.tile_m);
    clg_define_int(dispatch, "TILE_N", choice->variant.tile_n);
    clg_define_int(dispatch, "PIPELINE_STAGES", choice->variant.stages);
    return dispatch;
}

static clg_dispatch *add_tensor_core_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                              const clg_product *product, const clg_choice *choice,
                                              const clg_kernel_source *source, int warps)
{
    const int vector_width = choice->variant.family == CLG_NATIVE ? WIDTH_OTHERWISE : WIDTH_IN_TILES;
    clg_maxima *maxima = product->epilogue.maxima;
    if (maxima && maxima->wants_long_chunks && vector_width == WIDTH_IN_TILES)
        maxima->joined_vectors = LANES_OF_A_ROW;
    clg_dispatch *dispatch =
        add_pipelined_dispatch(plan, facts, product, choice, source, warps, vector_width);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    const bool widens =
        choice->variant.arithmetic & clg_product_arithmetic(product, CLG_HIGHEST) & CLG_MINIFLOAT;
    clg_define_mma(dispatch, widens ? CLG_FLOAT16 : product->a_dtype,
                   widens ? CLG_FLOAT16 : product->b_dtype);
    clg_define_int(dispatch, "WIDENS_TO_HALF", widens);
    clg_define_int(dispatch, "IS_3XTF32", choice->variant.arithmetic == CLG_3XTF32);
    clg_define_int(dispatch, "B_HAS_TF32_PAIRS", (product->b.layout.private_flags & LAYOUT_TF32_PAIRS) != 0);
    return dispatch;
}

/* The first of each pair of TF32 blocks serves as a whole tile. */
static bool reads_tiles(const clg_variant *variant, const clg_product *product)
{
    const clg_layout *layout = &product->b.layout;
    const bool has_pairs = clg_reads_tf32_pairs(variant) || layout->private_flags & LAYOUT_TF32_PAIRS;
    const clg_layout tiles = clg_tile_layout(product->b_dtype, has_pairs);
    return clg_layouts_match(layout, &tiles);
}

static const char *why_im2col_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                    const clg_product *product)
{
    (void)variant, (void)facts;
    if (!product->im2col) return NULL;
    if (!product->im2col->chunks.contiguous || product->a.dtype != product->a_dtype)
        return "it reads patches only in NHWC, where x has w's dtype and a pixel's channels are a multiple "
               "of 16 bytes";
    return product->epilogue.b_zero_term ? "it does not sum patches for the weights' zero points" : NULL;
}

static void define_im2col(clg_dispatch *dispatch, const clg_product *product, int copying_warps)
{
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "IM2COL_COPIERS", (int64_t)WARP * copying_warps);
    clg_define_int(dispatch, "PADS_WITH_ZEROS", !product->im2col || !product->im2col->pad_value);
}

static void define_warps(clg_dispatch *dispatch, const clg_variant *variant)
{
    clg_define_int(dispatch, "WARP_ROWS", variant->tile_m / variant->items_m);
    clg_define_int(dispatch, "WARP_COLUMNS", variant->tile_n / variant->items_n);
}

static void add_mma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                             const clg_choice *choice)
{
    const int warps = choice->variant.items_m * choice->variant.items_n;
    clg_dispatch *dispatch = add_tensor_core_dispatch(plan, facts, product, choice, &mma_source, warps);
    define_warps(dispatch, &choice->variant);
    define_im2col(dispatch, product, warps);
}

const clg_engine clg_mma_engine = {.why_unfit = why_im2col_unfit,
                                   .reads_im2col = true,
                                   .fit_tile = fit_step,
                                   .b_layout = tile_b_layout,
                                   .reads_a = rows_are_aligned,
                                   .reads_b = reads_tiles,
                                   .add_dispatch = add_mma_dispatch,
                                   .unit = CLG_TENSOR_CORES,
                                   .max_k = MAX_K};

/* The same panels as for a device without these tensor cores. */
static clg_layout fp64_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    return clg_tiled_engine.b_layout(variant, dtype);
}

static void add_fp64_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                              const clg_choice *choice)
{
    const int warps = choice->variant.items_m * choice->variant.items_n;
    clg_dispatch *dispatch =
        add_pipelined_dispatch(plan, facts, product, choice, &fp64_source, warps, WIDTH_OTHERWISE);
    const matmul_params *params = &dispatch->launch.params.matmul;
    define_warps(dispatch, &choice->variant);
    clg_define_int(dispatch, "A_ALONG_K", params->a.block_stride <= params->a.mn_stride);
    clg_define_int(dispatch, "B_ALONG_K", params->b.block_stride < params->b.mn_stride);
    clg_define_int(dispatch, "HAS_M16_FP64", (facts->capabilities & CLG_CAP_WGMMA) != 0);
}

const clg_engine clg_mma_fp64_engine = {.fit_tile = fit_step,
                                        .b_layout = fp64_b_layout,
                                        .add_dispatch = add_fp64_dispatch,
                                        .unit = CLG_WORK_GROUPS};

static bool rows_are_whole_chunks(const clg_product *product)
{
    return rows_are_aligned(product) && is_whole_chunks(&product->a, product->k);
}

static void add_skinny_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                const clg_choice *choice)
{
    add_tensor_core_dispatch(plan, facts, product, choice, &skinny_source, choice->variant.items_n);
}

const clg_engine clg_mma_skinny_engine = {.fit_tile = fit_step,
                                          .b_layout = tile_b_layout,
                                          .reads_a = rows_are_whole_chunks,
                                          .reads_b = reads_tiles,
                                          .sums_rows = true,
                                          .add_dispatch = add_skinny_dispatch,
                                          .unit = CLG_TENSOR_CORES,
                                          .max_k = MAX_K};

static const char *turing_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                    const clg_product *product)
{
    (void)variant, (void)facts;
    const clg_weights *w = product->b.quantized;
    if (product->a_dtype == CLG_BFLOAT16) return "it does not take this dtype";
    if (w && !w->words_share_blocks) return "the weights' blocks are no multiple of 8 along K";
    return w && !clg_can_dequantize(w, product->b_dtype)
               ? "the weights of a column span more than x's dtype holds"
               : NULL;
}

static bool turing_rounds_weights(const clg_variant *variant, const clg_product *product)
{
    (void)variant;
    return product->b.quantized != NULL;
}

static void add_turing_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, w ? &turing_weights_source : &turing_source,
                              WARP * variant->items_m * variant->items_n, WIDTH_IN_TILES);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    clg_define_int(dispatch, "TILE_M", variant->tile_m);
    clg_define_int(dispatch, "TILE_N", variant->tile_n);
    define_warps(dispatch, variant);
    clg_define(dispatch, "A_PTX", clg_traits_of(product->a_dtype)->in_ptx);
    clg_define(dispatch, "B_PTX", clg_traits_of(product->b_dtype)->in_ptx);
    clg_define_int(dispatch, "MMA_IS_FLOAT", clg_is_float(product->a_dtype));
    clg_define_int(dispatch, "B_HAS_TF32_PAIRS", false);
    clg_define_int(dispatch, "B_IS_QUANTIZED", w != NULL);
    if (w) clg_define_column_cursor(plan, dispatch, w, variant->tile_n, variant->tile_k);
}

const clg_engine clg_turing_engine = {.why_unfit = turing_why_unfit,
                                      .fit_tile = fit_step,
                                      .b_layout = tile_b_layout,
                                      .reads_a = rows_are_whole_chunks,
                                      .reads_b = reads_tiles,
                                      .add_dispatch = add_turing_dispatch,
                                      .rounds_weights = turing_rounds_weights,
                                      .unit = CLG_TENSOR_CORES,
                                      .also_weights = true,
                                      .max_k = MAX_K};

/* The rows from the first of A's first batch to the last of its last, or -1 if they are not evenly spaced. */
static int64_t rows_spanned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    int64_t rows = a->size_mn;
    for (int d = 0; d < product->batches.rank; d++) {
        if (a->elements.batch_strides[d] % a->mn_stride) return -1;
        rows += (product->batches.shape[d] - 1) * (a->elements.batch_strides[d] / a->mn_stride);
    }
    return rows;
}

bool clg_tma_reads_a(const clg_product *product)
{
    return rows_are_aligned(product) && product->a.mn_stride >= product->k && rows_spanned(product) > 0 &&
           rows_spanned(product) <= CLG_MAX_DIMENSION;
}

void clg_make_persistent(clg_launch *launch, const clg_device_facts *facts, int groups_per_unit)
{
    launch->is_divisible = false;
    /* A count of tiles that is too large stays, for the plan's check to refuse. */
    if (launch->groups <= INT32_MAX)
        launch->groups = clg_min(launch->groups, (int64_t)facts->info.compute_units * groups_per_unit);
}

static void add_tensor_maps(clg_plan *plan, clg_launch *launch, int maps)
{
    launch->is_divisible = false;
    launch->buffers[MATMUL_SCRATCH] =
        clg_reserve_workspace(plan, clg_mul(launch->groups, (int64_t)maps * TENSOR_MAP_BYTES));
}

void clg_map_a(clg_plan *plan, const clg_product *product, clg_dispatch *dispatch)
{
    add_tensor_maps(plan, &dispatch->launch, 1);
    dispatch->launch.params.matmul.a_total_rows = (int)rows_spanned(product);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
}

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
    if (!batches_are_aligned(product, operand) ||
        last_offset >= MAX_BATCH_OFFSET_BYTES / clg_item_bytes(operand->dtype))
        return false;
    if (!is_transposed(operand))
        return is_whole_chunks(operand, operand->mn_stride) && operand->mn_stride >= operand->size_k;
    return clg_item_bytes(operand->dtype) == 2 && operand->mn_stride == 1 && operand->size_mn <= MAX_K &&
           is_whole_chunks(operand, operand->k_stride) && operand->k_stride >= operand->size_mn;
}

static bool wgmma_reads_a(const clg_product *product) { return tma_can_load(product, &product->a); }

static bool wgmma_reads_b(const clg_variant *variant, const clg_product *product)
{
    if (variant->family != CLG_NATIVE) return reads_tiles(variant, product);
    return product->b.layout.kind == CLG_PLAIN && tma_can_load(product, &product->b);
}

/* Whether all of an operand's batches could be mapped even as padded rows of TF32 pairs. */
static bool tma_can_load_copy(const clg_product *product, const clg_matrix *operand)
{
    int64_t matrices = 1;
    for (int d = 0; d < product->batches.rank; d++)
        if (operand->elements.batch_strides[d]) matrices = clg_mul(matrices, product->batches.shape[d]);
    const int64_t row_bytes = 2 * clg_round_up(product->k * clg_item_bytes(product->a_dtype), STEP_BYTES);
    return clg_mul(clg_mul(clg_max(matrices - 1, 0), operand->size_mn), row_bytes) < MAX_BATCH_OFFSET_BYTES;
}

/* Whether its two warpgroups take tiles in turn, and do not share them. */
static bool is_pingpong(const clg_variant *variant) { return variant->items_n == 2; }

static const char *wgmma_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                   const clg_product *product)
{
    if (product->promotes_accumulators && is_pingpong(variant))
        return "it has no registers for promoted sums";
    if ((!product->im2col && !tma_can_load_copy(product, &product->a)) ||
        (variant->family == CLG_NATIVE && !tma_can_load_copy(product, &product->b)))
        return "the batches are too large for TMA";
    return why_im2col_unfit(variant, facts, product);
}

/* The defines of tma_store.cl. A warp's staging area is as large as the ring and the row sums allow. */
static void define_staging(clg_dispatch *dispatch, const clg_variant *variant, const clg_product *product,
                           int taken_bytes, bool has_spare_registers)
{
    enum { LOCAL_BYTES_PER_UNIT = 228 << 10, RESERVED_BYTES = 2304, MOST_STAGING_BYTES = 4 << 10 };
    const int spare_bytes = LOCAL_BYTES_PER_UNIT / variant->groups_per_unit - RESERVED_BYTES - taken_bytes;
    const bool has_room = spare_bytes >= 4 * variant->items_m * variant->items_n * MOST_STAGING_BYTES;
    const int staging_bytes = has_room ? MOST_STAGING_BYTES : MOST_STAGING_BYTES / 2;
    const int dst_bytes = (int)clg_item_bytes(product->dst.dtype);
    int box_groups = STEP_BYTES / 32 / dst_bytes;
    while (variant->tile_n / 32 % box_groups) box_groups /= 2;
    clg_define_int(dispatch, "SLABS", variant->tile_m / 64 / variant->items_m);
    clg_define_int(dispatch, "STAGING_BYTES", staging_bytes);
    clg_define_int(dispatch, "BOX_GROUPS", box_groups);
    clg_define_int(dispatch, "HOLDS_SUBTILE",
                   has_spare_registers && 16 * variant->tile_n * dst_bytes > staging_bytes);
}

/* The producers have a warpgroup, since only a whole one can give its registers up to those that multiply. */
static void define_warpgroups(clg_dispatch *dispatch, const clg_variant *variant, const clg_product *product)
{
    const int consumers = variant->items_m * variant->items_n;
    const bool sums_rows = clg_kernel_sums_rows(product);
    const int producer_registers = sums_rows || product->im2col ? 56 : 40;
    clg_define_int(dispatch, "CONSUMERS", consumers);
    clg_define_int(dispatch, "IS_PINGPONG", is_pingpong(variant));
    clg_define_int(dispatch, "SUMMING_WARPS", sums_rows ? variant->tile_m / 64 : 0);
    clg_define_int(dispatch, "PRODUCER_REGISTERS", producer_registers);
    clg_define_int(dispatch, "CONSUMER_REGISTERS",
                   (variant->max_registers * (consumers + 1) - producer_registers) / consumers);
}

static void add_wgmma_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                               const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const int tf32_parts = clg_reads_tf32_pairs(variant) ? 2 : 1,
              warps = 4 * (variant->items_m * variant->items_n + 1);
    const bool promotes = product->promotes_accumulators || tf32_parts == 2,
               is_native = variant->family == CLG_NATIVE;
    clg_dispatch *dispatch = add_tensor_core_dispatch(plan, facts, product, choice, &wgmma_source, warps);
    clg_make_persistent(&dispatch->launch, facts, variant->groups_per_unit);
    add_tensor_maps(plan, &dispatch->launch, 3);
    if (is_native) clg_require_alignment(plan, product->b.elements.data, CHUNK_BYTES);
    clg_define_int(dispatch, "A_IS_TRANSPOSED", !product->im2col && is_transposed(&product->a));
    clg_define_int(dispatch, "B_IS_TRANSPOSED", is_transposed(&product->b));
    clg_define_int(dispatch, "B_IS_PLAIN", is_native);
    clg_define_int(dispatch, "TF32_PARTS", tf32_parts);
    clg_define_int(dispatch, "PROMOTES_ACCUMULATORS", promotes);
    clg_define_int(dispatch, "WGMMA_N",
                   promotes && variant->tile_n > 128 ? variant->tile_n / 2 : variant->tile_n);
    define_warpgroups(dispatch, variant, product);
    define_im2col(dispatch, product, 4);
    const int pipeline_bytes =
        variant->stages * tf32_parts * (variant->tile_m + variant->tile_n) * STEP_BYTES;
    const int row_sums_bytes = clg_kernel_sums_rows(product) ? 8 * variant->items_n * variant->tile_m : 0;
    define_staging(dispatch, variant, product, pipeline_bytes + row_sums_bytes,
                   !promotes && !row_sums_bytes && !is_pingpong(variant));
}

const clg_engine clg_wgmma_engine = {.why_unfit = wgmma_why_unfit,
                                     .reads_im2col = true,
                                     .fit_tile = fit_step,
                                     .b_layout = tile_b_layout,
                                     .reads_a = wgmma_reads_a,
                                     .reads_b = wgmma_reads_b,
                                     .sums_rows = true,
                                     .add_dispatch = add_wgmma_dispatch,
                                     .unit = CLG_TENSOR_CORES,
                                     .max_k = MAX_K};
