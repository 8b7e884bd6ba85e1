/* Launching cast.cl. */
#include <stdio.h>
#include <string.h>

#include "plan/prologue/prologue.h"

static const clg_kernel_source cast_source = {"cast", "portable/prologue/cast.cl"};

static int cast_type(clg_dtype real)
{
    if (clg_traits_of(real)->decoder) return CAST_CODED + (int)real;
    if (clg_is_float(real)) return real == CLG_FLOAT64 ? CAST_FLOAT64 : CAST_FLOAT32;
    return real == CLG_BOOL                          ? CAST_BOOL
           : clg_dtype_kind(real) == CLG_KIND_SIGNED ? CAST_SIGNED
                                                     : CAST_UNSIGNED;
}

static void define_coded_floats(clg_dispatch *dispatch)
{
    char list[1024] = "";
    for (clg_dtype dtype = CLG_NO_DTYPE + 1; clg_dtype_bytes(dtype); dtype++) {
        if (!clg_traits_of(dtype)->decoder) continue;
        char name[32];
        snprintf(name, sizeof name, "CODED_%d", cast_type(dtype));
        clg_define_type(dispatch, name, dtype);
        const size_t length = strlen(list);
        snprintf(list + length, sizeof list - length, "DO(%d, %s, %s) ", cast_type(dtype), name,
                 clg_dtype_bits_in_kernels(dtype));
    }
    clg_define(dispatch, "FOR_EACH_CODED_FLOAT(DO)", list);
}

/* A plain complex matrix as a real one, with the parts of each element side by side along `parts`. */
static matrix_layout layout_of_parts(const clg_matrix *matrix, int parts)
{
    const int width = parts == PARTS_ALONG_MN ? 2 : 1, depth = 3 - width;
    return (matrix_layout){.strip_stride = 2 * matrix->mn_stride,
                           .mn_stride = 1,
                           .block_stride = 2 * matrix->k_stride,
                           .k_stride = 1,
                           .width = width,
                           .depth = depth,
                           .group = 1};
}

/* One direction of dst: `side` values that lie `stride` apart, in blocks that lie `block_stride` apart. */
typedef struct {
    int64_t padded, side, stride, block_stride;
    int64_t vector_width, vector_stride;
} direction;

static direction find_vectors(direction way, int most)
{
    if (way.side == 1) way.stride = way.block_stride;
    way.vector_stride = way.stride;
    way.vector_width = most;
    if (way.side > 1 && way.block_stride != way.side * way.stride)
        while (way.side % way.vector_width) way.vector_width--;
    return way;
}

/* Vectors go the way in which dst is denser, unless there is hardly anything that way. */
static void choose_vectors(cast_params *params, int most)
{
    const matrix_layout *to = &params->dst;
    const bool is_swizzled = to->flags & LAYOUT_SWIZZLED;
    const direction along_k = find_vectors((direction){clg_round_up(params->size_k, to->depth),
                                                       is_swizzled ? to->depth / 8 : to->depth, to->k_stride,
                                                       is_swizzled ? 0 : to->block_stride},
                                           most);
    const direction along_mn =
        find_vectors((direction){clg_round_up(params->size_mn, (int64_t)to->width * to->group), to->width,
                                 to->mn_stride, to->group > 1 ? 0 : to->strip_stride},
                     to->width == 1 && to->group > 1 ? 1 : most);
    const int64_t of_k = clg_min(along_k.vector_width, along_k.padded),
                  of_mn = clg_min(along_mn.vector_width, along_mn.padded);
    params->vectors_along_k =
        is_swizzled ||
        (along_k.vector_stride <= along_mn.vector_stride ? 2 * of_k >= of_mn : of_k > 2 * of_mn);
    const direction *along = params->vectors_along_k ? &along_k : &along_mn;
    params->vector_width = (int)along->vector_width;
    params->dst_vector_stride = along->vector_stride;
    params->padded_along = (int)along->padded;
    params->padded_across = (int)(params->vectors_along_k ? along_mn.padded : along_k.padded);
}

/* A tile is long in the direction in which src is denser. */
static int64_t shape_tiles(cast_params *params, const clg_device_facts *facts)
{
    const int64_t vectors = clg_ceil_div(params->padded_along, params->vector_width);
    const int64_t tile_vectors = facts->target->is_serial ? 512 : clg_default_group_size(facts);
    const bool is_transposed =
        params->vectors_along_k != (params->src.block_stride <= params->src.strip_stride);
    const int64_t wanted = clg_max(is_transposed ? (facts->target->is_serial ? 2 : 8) : 32,
                                   tile_vectors / params->padded_across);
    params->tile_vectors_log2 = clg_ceil_log2(clg_min(clg_min(vectors, wanted), tile_vectors));
    params->tile_across = (int)clg_min(tile_vectors >> params->tile_vectors_log2, params->padded_across);
    params->tiles_along = (int)clg_ceil_div(vectors, (int64_t)1 << params->tile_vectors_log2);
    params->tiles_across = (int)clg_ceil_div(params->padded_across, params->tile_across);
    return (int64_t)params->tiles_along * params->tiles_across;
}

static void describe_source(cast_params *params, const clg_matrix *src, clg_dtype target)
{
    clg_matrix stored = *src;
    if (src->parts & PARTS_ALONG_K) stored.size_k /= 2;
    params->src = clg_matrix_strides(&stored, 1, 1);
    params->src_type = cast_type(clg_part_dtype(src->dtype));
    params->src_bytes = (int)clg_item_bytes(clg_part_dtype(src->dtype));
    params->src_is_complex = clg_is_complex(src->dtype);
    params->second_value_at = params->src.flags & LAYOUT_TF32_PAIRS
                                  ? params->src.width * params->src.depth
                                  : params->src_is_complex && target == CLG_BOOL;
    params->parts = src->parts;
    params->first_mn = (int)src->first_mn;
    params->size_mn = (int)src->size_mn;
    params->size_k = (int)src->size_k;
}

void clg_plan_cast(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                   const clg_matrix *src, const clg_matrix *dst)
{
    const int vector_width = facts->target->is_serial ? 16 : 4;
    const clg_dtype real = clg_part_dtype(dst->dtype);
    cast_params params = {.dst = clg_matrix_strides(dst, 1, 1),
                          .dst_type = cast_type(real),
                          .dst_bytes = (int)clg_item_bytes(real)};
    clg_matrix source = *src;
    clg_batched written = dst->elements;
    if (real != dst->dtype) {
        clg_split_parts(&source, dst->mn_stride < dst->k_stride ? PARTS_ALONG_MN : PARTS_ALONG_K);
        params.dst = layout_of_parts(dst, source.parts);
        for (int d = 0; d < batches->rank; d++) written.batch_strides[d] *= 2;
    }
    describe_source(&params, &source, real);
    choose_vectors(&params, vector_width);
    const bool converts = real != clg_part_dtype(src->dtype) || params.second_value_at;
    const int64_t groups = shape_tiles(&params, facts);
    clg_dispatch *dispatch = clg_add_matrix_dispatch(plan, facts, &cast_source, batches, &src->elements,
                                                     &written, groups, &params.batch);
    dispatch->launch.params_bytes = sizeof params;
    dispatch->launch.params.cast = params;
    clg_allow_parts(&dispatch->launch, offsetof(cast_params, first_group));
    clg_define_int(dispatch, "VECTOR_WIDTH", vector_width);
    clg_define_int(dispatch, "CONVERTS", converts);
    clg_define(dispatch, "ITEM_T", clg_dtype_bits_in_kernels(converts ? CLG_UINT64 : real));
    if (!converts) return;
    clg_define_int(dispatch, "HAS_FLOAT64", facts->info.has_float64);
    define_coded_floats(dispatch);
}
