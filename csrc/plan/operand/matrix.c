#include "plan/operand/matrix.h"

#include <inttypes.h>
#include <string.h>

clg_batches clg_batches_of(const clg_tensor_info *info)
{
    clg_batches batches = {.rank = (int)clg_max(info->rank - 2, 0)};
    memcpy(batches.shape, info->shape, sizeof batches.shape);
    return batches;
}

clg_matrix clg_matrix_of(const clg_tensor *tensor, bool is_rhs, const clg_batches *batches)
{
    const clg_tensor_info *info = &tensor->info;
    const clg_matrix_shape shape = clg_matrix_shape_of(info, is_rhs);
    const int64_t item_bytes = clg_item_bytes(info->dtype);
    const bool is_plain = info->layout.kind == CLG_PLAIN;
    clg_matrix matrix = {.dtype = info->dtype,
                         .size_mn = shape.size_mn,
                         .size_k = shape.size_k,
                         .layout = info->layout,
                         .elements.data = tensor->data};
    if (info->layout.private_flags & CLG_LAYOUT_HAS_SUMS && !is_plain)
        matrix.sums.data =
            (clg_ref){tensor->data.slot, tensor->data.offset_bytes + clg_sums_offset_bytes(info)};
    if (is_plain && info->rank > 0) {
        const int64_t last = info->strides_bytes[info->rank - 1] / item_bytes;
        const int64_t before_last = info->rank > 1 ? info->strides_bytes[info->rank - 2] / item_bytes : last;
        matrix.mn_stride = is_rhs ? last : before_last;
        matrix.k_stride = is_rhs ? before_last : last;
    }
    clg_tidy_strides(&matrix);

    const int64_t packed_elements =
        is_plain ? 0 : clg_layout_elements(&info->layout, shape.size_mn, shape.size_k);
    int64_t matrices = 1;
    for (int own = shape.batch_rank - 1, d = batches->rank - 1; own >= 0;
         matrices *= info->shape[own], own--, d--) {
        if (info->shape[own] == 1) continue;
        matrix.elements.batch_strides[d] =
            is_plain ? info->strides_bytes[own] / item_bytes : matrices * packed_elements;
        if (matrix.sums.data.slot) matrix.sums.batch_strides[d] = matrices * clg_sums_stride(shape.size_mn);
    }
    return matrix;
}

void clg_tidy_strides(clg_matrix *matrix)
{
    if (matrix->size_k == 1) matrix->k_stride = 1;
    if (matrix->size_mn == 1) matrix->mn_stride = matrix->k_stride == 1 ? matrix->size_k : 1;
}

matrix_layout clg_matrix_strides(const clg_matrix *matrix, int width, int depth)
{
    if (matrix->layout.kind != CLG_PLAIN) return clg_layout_strides(&matrix->layout, matrix->size_k);
    return (matrix_layout){.strip_stride = width * matrix->mn_stride,
                           .mn_stride = matrix->mn_stride,
                           .block_stride = depth * matrix->k_stride,
                           .k_stride = matrix->k_stride,
                           .width = width,
                           .depth = depth,
                           .group = 1};
}

clg_status clg_check_dimension(int64_t size, const char *name, clg_error *err)
{
    if (size <= CLG_MAX_DIMENSION) return CLG_OK;
    return clg_fail(err, CLG_INVALID,
                    "%s is %" PRId64 ", but a matrix has at most %" PRId64 " rows or columns", name, size,
                    CLG_MAX_DIMENSION);
}

clg_status clg_check_device_has(const clg_device_facts *facts, clg_dtype dtype, const char *name,
                                clg_error *err)
{
    if (facts->info.has_float64 || clg_part_dtype(dtype) != CLG_FLOAT64) return CLG_OK;
    return clg_fail(err, CLG_INVALID_TYPE, "%s is %s, but %s has no float64", name, clg_dtype_name(dtype),
                    facts->info.name);
}

clg_batched clg_reserve_batched(clg_plan *plan, const clg_batches *batches, const clg_batched *like,
                                int64_t elements, clg_dtype dtype)
{
    clg_batched reserved = {0};
    for (int d = batches->rank - 1; d >= 0; d--) {
        if (like->batch_strides[d] == 0) continue;
        reserved.batch_strides[d] = elements;
        elements = clg_mul(elements, batches->shape[d]);
    }
    reserved.data = clg_reserve_workspace(plan, clg_mul(elements, clg_item_bytes(dtype)));
    return reserved;
}

void clg_split_parts(clg_matrix *matrix, int parts)
{
    matrix->is_cast = true;
    matrix->parts = parts;
    if (parts & PARTS_ALONG_MN) matrix->size_mn *= 2;
    if (parts & PARTS_ALONG_K) matrix->size_k *= 2;
}

int64_t clg_distinct_count(const clg_batches *batches, const clg_batched *tensor)
{
    int64_t count = 1;
    for (int d = 0; d < batches->rank; d++)
        if (tensor->batch_strides[d]) count = clg_mul(count, batches->shape[d]);
    return count;
}
