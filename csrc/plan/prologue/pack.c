/* Launching pack.cl and sums.cl. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source pack_source = {"pack", "portable/prologue/pack.cl"};
static const clg_kernel_source sums_source = {"sum_along_k", "portable/prologue/sums.cl"};

/* The batches in which `tensor` changes. */
static clg_batches distinct_batches(const clg_batches *batches, const clg_batched *tensor)
{
    clg_batches distinct = *batches;
    for (int d = 0; d < batches->rank; d++)
        if (tensor->batch_strides[d] == 0) distinct.shape[d] = 1;
    return distinct;
}

clg_dispatch *clg_add_matrix_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                      const clg_kernel_source *source, const clg_batches *batches,
                                      const clg_batched *src, const clg_batched *dst, int64_t groups,
                                      batch_map *map)
{
    const clg_batches distinct = distinct_batches(batches, dst);
    clg_dispatch *dispatch = clg_add_dispatch(
        plan, facts, source, clg_mul(groups, clg_batch_count(&distinct)), clg_default_group_size(facts));
    clg_launch *launch = &dispatch->launch;
    launch->buffer_count = PACK_BUFFERS;
    launch->buffers[PACK_SRC] = src->data;
    launch->buffers[PACK_DST] = dst->data;
    launch->buffers[PACK_CONSTANTS].slot = CLG_SLOT_CONSTANTS;
    const int64_t *const strides[BATCH_TENSORS] = {
        [PACK_SRC] = src->batch_strides, [PACK_DST] = dst->batch_strides};
    *map = clg_map_batches(plan, &distinct, strides);
    return dispatch;
}

/* The same, with pack_params. */
static clg_dispatch *add_matrix_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_kernel_source *source, const clg_batches *batches,
                                         const clg_matrix *src, const clg_batched *dst, int64_t groups)
{
    pack_params params = {
        .src = clg_matrix_strides(src, 1, 1), .size_mn = (int)src->size_mn, .size_k = (int)src->size_k};
    clg_dispatch *dispatch =
        clg_add_matrix_dispatch(plan, facts, source, batches, &src->elements, dst, groups, &params.batch);
    dispatch->launch.params_bytes = sizeof params;
    dispatch->launch.params.pack = params;
    clg_allow_parts(&dispatch->launch, offsetof(pack_params, first_group));
    return dispatch;
}

typedef struct {
    int vector_width, interleaved_k, size_mn, size_k;
    bool vector_along_k, mn_first;
} copy_tile;

static bool widens_to_half(const clg_device_facts *facts, const clg_matrix *src, const clg_matrix *dst)
{
    return facts->capabilities & CLG_CAP_PTX && dst->dtype == CLG_FLOAT16 &&
           clg_allowed_arithmetic(src->dtype, CLG_HIGHEST) == CLG_MINIFLOAT;
}

/* Only the private layouts get vectors, and with them a program of their own; one program serves all
 * others. */
static copy_tile shape_copy_tile(const clg_device_facts *facts, const clg_matrix *src, const clg_matrix *dst)
{
    const bool is_serial = facts->target->is_serial;
    const bool is_swizzled = dst->layout.private_flags & LAYOUT_SWIZZLED;
    const bool is_panels = dst->layout.width > dst->layout.depth && !is_swizzled;
    const bool is_plain = src->layout.kind == CLG_PLAIN;
    const bool has_vectors = widens_to_half(facts, src, dst)
                                 ? !is_panels && (is_plain || src->layout.private_flags & LAYOUT_SWIZZLED)
                                 : is_plain && src->dtype == dst->dtype;
    if (!has_vectors || dst->layout.kind != CLG_PREPARED)
        return (copy_tile){
            .vector_width = 1, .interleaved_k = 1, .size_mn = 32, .size_k = 32, .vector_along_k = true};
    copy_tile tile = {.interleaved_k = is_panels ? dst->layout.depth : 1,
                      .vector_along_k = !is_panels,
                      .mn_first = is_plain && src->mn_stride < src->k_stride};
    const int64_t vector_width = is_serial && !is_swizzled ? 16 : 16 / clg_item_bytes(dst->dtype);
    tile.vector_width =
        (int)clg_min(vector_width, tile.vector_along_k ? dst->layout.depth : dst->layout.width);
    /* A tile is long in the direction in which src is contiguous. */
    const int vectors_along = tile.mn_first == tile.vector_along_k ? 8 : 32,
              across = is_serial ? 32 : 256 / vectors_along;
    tile.size_mn = tile.vector_along_k ? across : vectors_along * tile.vector_width;
    tile.size_k = tile.vector_along_k ? vectors_along * tile.vector_width : across * tile.interleaved_k;
    return tile;
}

/* Copies src to dst, converting the dtype. */
static void plan_copy(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                      const clg_matrix *src, const clg_matrix *dst)
{
    const copy_tile tile = shape_copy_tile(facts, src, dst);
    const matrix_layout to = clg_matrix_strides(dst, 1, 1);
    const int64_t size_mn = clg_round_up(src->size_mn, (int64_t)to.width * to.group),
                  size_k = clg_round_up(src->size_k, to.depth);
    const int64_t tiles_mn = clg_ceil_div(size_mn, tile.size_mn), tiles_k = clg_ceil_div(size_k, tile.size_k);
    clg_dispatch *dispatch =
        add_matrix_dispatch(plan, facts, &pack_source, batches, src, &dst->elements, tiles_mn * tiles_k);
    pack_params *params = &dispatch->launch.params.pack;
    params->dst = to;
    params->padded_mn = (int)size_mn;
    params->padded_k = (int)size_k;
    params->tiles_mn = (int)tiles_mn;
    params->tiles_k = (int)tiles_k;

    const bool src_has_pairs = params->src.flags & LAYOUT_TF32_PAIRS,
               dst_has_pairs = to.flags & LAYOUT_TF32_PAIRS;
    const bool converts = src->dtype != dst->dtype || src_has_pairs || dst_has_pairs;
    if (converts) {
        clg_define_type(dispatch, "SRC_T", src->dtype);
        clg_define_type(dispatch, "DST_T", dst->dtype);
        clg_define_type(dispatch, "REAL_T", clg_traits_of(dst->dtype)->accumulator);
    } else {
        clg_define(dispatch, "SRC_T", clg_dtype_bits_in_kernels(src->dtype));
        clg_define(dispatch, "DST_T", "SRC_T");
    }
    clg_define_int(dispatch, "CONVERTS", converts);
    const bool widens = tile.vector_width > 1 && src->dtype != dst->dtype;
    clg_define_int(dispatch, "WIDENS_TO_HALF", widens);
    /* Any other copy may be of weights, which kernels read before they wait. */
    if (widens) clg_allow_dependent_launch(dispatch, facts);
    clg_define_int(dispatch, "SRC_HAS_TF32_PAIRS", src_has_pairs);
    clg_define_int(dispatch, "DST_HAS_TF32_PAIRS", dst_has_pairs);
    clg_define_int(dispatch, "VECTOR_WIDTH", tile.vector_width);
    clg_define_int(dispatch, "INTERLEAVED_K", tile.interleaved_k);
    clg_define_int(dispatch, "VECTOR_ALONG_K", tile.vector_along_k);
    clg_define_int(dispatch, "MN_FIRST", tile.mn_first);
    clg_define_int(dispatch, "TILE_MN", tile.size_mn);
    clg_define_int(dispatch, "TILE_K", tile.size_k);
    if (tile.vector_width == 1) return;
    clg_define_int(dispatch, "SRC_IS_SWIZZLED", params->src.flags & LAYOUT_SWIZZLED);
    clg_define_int(dispatch, "DST_WIDTH", to.width);
    clg_define_int(dispatch, "DST_DEPTH", to.depth);
    clg_define_int(dispatch, "DST_FLAGS", to.flags);
}

void clg_plan_repack(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                     clg_matrix *matrix, clg_dtype dtype, const clg_layout *layout)
{
    const clg_matrix src = *matrix;
    matrix->dtype = dtype;
    matrix->layout = *layout;
    matrix->is_cast = false, matrix->parts = 0, matrix->first_mn = 0;
    matrix->elements = clg_reserve_batched(plan, batches, &src.elements,
                                           clg_layout_elements(layout, src.size_mn, src.size_k), dtype);
    (src.is_cast ? clg_plan_cast : plan_copy)(plan, facts, batches, &src, matrix);
}

void clg_plan_padded_rows(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                          clg_matrix *matrix, clg_dtype dtype, const clg_layout *rows)
{
    clg_plan_repack(plan, facts, batches, matrix, dtype, rows);
    matrix->mn_stride = clg_layout_strides(rows, matrix->size_k).strip_stride;
    matrix->k_stride = 1;
    matrix->layout = (clg_layout){0};
}

/* Writes src's sums along K to `sums`. */
static void plan_sums(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                      const clg_matrix *src, const clg_batched *sums)
{
    const bool is_plain = src->layout.kind == CLG_PLAIN;
    const bool along_k = is_plain && src->k_stride == 1,
               along_mn = is_plain && !along_k && src->mn_stride == 1;
    const int group_size = clg_default_group_size(facts);
    const int team = (int)clg_min(group_size, along_mn ? 64 : 32);
    const int sums_per_team = !along_mn ? 1 : facts->target->is_serial ? 256 : 16;
    const int64_t groups = clg_ceil_div(src->size_mn, (int64_t)group_size / team * sums_per_team);
    clg_dispatch *dispatch = add_matrix_dispatch(plan, facts, &sums_source, batches, src, sums, groups);
    dispatch->launch.params.pack.tiles_mn = (int)groups;
    clg_define_type(dispatch, "SRC_T", src->dtype);
    clg_define_int(dispatch, "TEAM", team);
    clg_define_int(dispatch, "SUMS_PER_TEAM", sums_per_team);
    clg_define_int(dispatch, "ALONG_K", along_k);
    clg_define_int(dispatch, "ALONG_MN", along_mn);
}

void clg_plan_missing_sums(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                           clg_matrix *matrix)
{
    if (matrix->sums.data.slot) return;
    matrix->sums =
        clg_reserve_batched(plan, batches, &matrix->elements, clg_sums_stride(matrix->size_mn), CLG_INT32);
    plan_sums(plan, facts, batches, matrix, &matrix->sums);
}

clg_status clg_plan_tensor_copy(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *src,
                                const clg_tensor *dst, clg_error *err)
{
    const bool is_rhs = src->info.layout.kind != CLG_LHS_BLOCKS && dst->info.layout.kind != CLG_LHS_BLOCKS;
    const clg_matrix_shape shape = clg_matrix_shape_of(&src->info, is_rhs);
    CLG_TRY(clg_check_dimension(clg_max(shape.size_mn, shape.size_k), "a side of the matrix", err));
    if (shape.matrices == 0 || shape.size_mn == 0 || shape.size_k == 0) return CLG_OK;

    const clg_batches batches = clg_batches_of(&src->info);
    const clg_matrix source = clg_matrix_of(src, is_rhs, &batches),
                     result = clg_matrix_of(dst, is_rhs, &batches);
    plan_copy(plan, facts, &batches, &source, &result);
    if (result.sums.data.slot) plan_sums(plan, facts, &batches, &source, &result.sums);
    return CLG_OK;
}

clg_dispatch *clg_add_quant_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                     const clg_kernel_source *source, int64_t items, clg_ref src,
                                     const clg_quantized *parameters, clg_ref dst)
{
    const int group_size = clg_default_group_size(facts);
    clg_dispatch *dispatch =
        clg_add_dispatch(plan, facts, source, clg_ceil_div(items, group_size), group_size);
    clg_ref *buffers = dispatch->launch.buffers;
    buffers[QUANT_SRC] = src;
    buffers[QUANT_SCALES] = parameters->scales;
    buffers[QUANT_ZEROS] = parameters->zero_points;
    buffers[QUANT_OFFSETS] = parameters->offsets;
    buffers[QUANT_DST] = dst;
    buffers[QUANT_CONSTANTS].slot = CLG_SLOT_CONSTANTS;
    dispatch->launch.buffer_count = QUANT_BUFFERS;
    return dispatch;
}
