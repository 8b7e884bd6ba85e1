#include "base/layout.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/errors.h"

enum { TILE_COLUMNS = 64, TILE_K_BYTES = 128, ROW_PADDING_BYTES = 32, SUMS_ALIGNMENT_BYTES = 128 };
enum { MAX_BLOCK_SIDE = 1 << 16 };

clg_matrix_shape clg_matrix_shape_of(const clg_tensor_info *info, bool is_rhs)
{
    const int rank = info->rank;
    if (rank < 2) return (clg_matrix_shape){.matrices = 1, .size_mn = 1, .size_k = rank ? info->shape[0] : 1};
    clg_matrix_shape shape = {.batch_rank = rank - 2,
                              .matrices = 1,
                              .size_mn = info->shape[is_rhs ? rank - 1 : rank - 2],
                              .size_k = info->shape[is_rhs ? rank - 2 : rank - 1]};
    for (int d = 0; d < shape.batch_rank; d++) shape.matrices = clg_mul(shape.matrices, info->shape[d]);
    return shape;
}

clg_layout clg_panel_layout(int width, int interleaved_k)
{
    return (clg_layout){.kind = CLG_PREPARED,
                        .width = width,
                        .depth = interleaved_k,
                        .group = 1,
                        .transpose = interleaved_k > 1};
}

clg_layout clg_tile_layout(clg_dtype dtype, bool has_pairs)
{
    return (clg_layout){.kind = CLG_PREPARED,
                        .width = TILE_COLUMNS,
                        .depth = (int32_t)(TILE_K_BYTES / clg_item_bytes(dtype)),
                        .group = 1,
                        .transpose = true,
                        .private_flags = LAYOUT_SWIZZLED | (has_pairs ? LAYOUT_TF32_PAIRS : 0)};
}

clg_layout clg_row_layout(clg_dtype dtype, bool has_pairs)
{
    return (clg_layout){.kind = CLG_PREPARED,
                        .width = 1,
                        .depth =
                            (int32_t)((has_pairs ? TILE_K_BYTES : ROW_PADDING_BYTES) / clg_item_bytes(dtype)),
                        .group = 1,
                        .transpose = true,
                        .private_flags = has_pairs ? LAYOUT_TF32_PAIRS : 0};
}

static bool is_prepared_layout(const clg_layout *layout, clg_dtype dtype)
{
    const int flags = layout->private_flags;
    if (!clg_is_float(dtype) && !clg_is_integer_8(dtype)) return false;
    if (((flags & CLG_LAYOUT_HAS_SUMS) != 0) != clg_is_integer_8(dtype)) return false;
    const clg_layout tiles = clg_tile_layout(dtype, dtype == CLG_FLOAT32 && (flags & LAYOUT_TF32_PAIRS));
    const clg_layout panels =
        clg_panel_layout(1 << clg_ceil_log2(clg_clamp(layout->width, 4, 128)),
                         1 << clg_ceil_log2(clg_clamp(layout->depth, 1, clg_is_integer_8(dtype) ? 4 : 1)));
    return clg_layouts_match(layout, &tiles) || clg_layouts_match(layout, &panels);
}

clg_status clg_layout_check(const clg_layout *layout, clg_dtype dtype, const char *name, clg_error *err)
{
    if (layout->kind == CLG_PLAIN) return CLG_OK;
    if (layout->kind == CLG_PREPARED) {
        if (is_prepared_layout(layout, dtype)) return CLG_OK;
        return clg_fail(err, CLG_INVALID, "%s has a layout that was not prepared for %s", name,
                        clg_dtype_name(dtype));
    }
    if ((layout->kind != CLG_LHS_BLOCKS && layout->kind != CLG_RHS_BLOCKS) || layout->private_flags)
        return clg_fail(err, CLG_INVALID, "%s has an unknown layout", name);
    const bool is_lhs = layout->kind == CLG_LHS_BLOCKS;
    if (layout->width < 1 || layout->depth < 1 || layout->group < 1 || layout->depth > MAX_BLOCK_SIDE ||
        (int64_t)layout->width * layout->group > MAX_BLOCK_SIDE)
        return clg_fail(err, CLG_INVALID,
                        "%s has %s = %d, %d, %d, but each must be at least 1, and k0 and %s at most %d", name,
                        is_lhs ? "m0, k0, v0" : "n0, k0, h0", layout->width, layout->depth, layout->group,
                        is_lhs ? "m0 * v0" : "n0 * h0", MAX_BLOCK_SIDE);
    return CLG_OK;
}

static bool depth_is_fastest(const clg_layout *layout)
{
    return layout->transpose != (layout->kind == CLG_LHS_BLOCKS);
}

static int placement_flags(const clg_layout *layout) { return layout->private_flags & ~CLG_LAYOUT_HAS_SUMS; }

bool clg_layouts_match(const clg_layout *a, const clg_layout *b)
{
    if (a->kind == CLG_PLAIN || b->kind == CLG_PLAIN) return a->kind == b->kind;
    return a->width == b->width && a->depth == b->depth && a->group == b->group &&
           depth_is_fastest(a) == depth_is_fastest(b) && (a->interleave == b->interleave || a->group == 1) &&
           placement_flags(a) == placement_flags(b);
}

int64_t clg_layout_strips(const clg_layout *layout, int64_t size_mn)
{
    return clg_ceil_div(size_mn, (int64_t)layout->width * layout->group);
}

matrix_layout clg_layout_strides(const clg_layout *layout, int64_t size_k)
{
    const int64_t block = (int64_t)layout->width * layout->depth;
    const int64_t run = depth_is_fastest(layout) ? layout->depth : layout->width;
    const int64_t between_runs = layout->interleave ? run * layout->group : run;
    matrix_layout strides = {
        .member_stride = layout->interleave ? run : block,
        .mn_stride = depth_is_fastest(layout) ? between_runs : 1,
        .k_stride = depth_is_fastest(layout) ? 1 : between_runs,
        .block_stride = block * layout->group * (layout->private_flags & LAYOUT_TF32_PAIRS ? 2 : 1),
        .width = layout->width,
        .depth = layout->depth,
        .group = layout->group,
        .flags = placement_flags(layout),
    };
    strides.strip_stride = clg_mul(clg_ceil_div(size_k, layout->depth), strides.block_stride);
    return strides;
}

int64_t clg_layout_elements(const clg_layout *layout, int64_t size_mn, int64_t size_k)
{
    return clg_mul(clg_layout_strips(layout, size_mn), clg_layout_strides(layout, size_k).strip_stride);
}

int64_t clg_sums_stride(int64_t size_mn) { return clg_round_up(size_mn, COLUMN_PADDING) + COLUMN_PADDING; }

int64_t clg_sums_offset_bytes(const clg_tensor_info *info)
{
    const clg_matrix_shape shape = clg_matrix_shape_of(info, true);
    const int64_t elements =
        clg_mul(shape.matrices, clg_layout_elements(&info->layout, shape.size_mn, shape.size_k));
    return clg_round_up(clg_mul(elements, clg_item_bytes(info->dtype)), SUMS_ALIGNMENT_BYTES);
}
