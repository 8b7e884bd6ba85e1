#include "base/tensor_info.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/errors.h"
#include "base/layout.h"

clg_tensor_info clg_tensor_dense(clg_dtype dtype, int rank, const int64_t *shape)
{
    clg_tensor_info info = {.dtype = dtype, .rank = rank};
    int64_t stride_bytes = clg_item_bytes(dtype);
    for (int d = (int)clg_min(rank, CLG_MAX_RANK) - 1; d >= 0; d--) {
        info.shape[d] = shape[d];
        info.strides_bytes[d] = stride_bytes;
        stride_bytes = clg_mul(stride_bytes, clg_max(shape[d], 1));
    }
    return info;
}

clg_tensor_info clg_tensor_storage(const clg_tensor_info *info)
{
    const clg_layout *layout = &info->layout;
    if (layout->kind == CLG_PLAIN) return *info;
    const clg_matrix_shape matrix = clg_matrix_shape_of(info, layout->kind != CLG_LHS_BLOCKS);
    if (layout->kind == CLG_PREPARED) {
        const int64_t sums = clg_mul(matrix.matrices, clg_sums_stride(matrix.size_mn));
        const int64_t sums_bytes =
            layout->private_flags & CLG_LAYOUT_HAS_SUMS ? clg_mul(sums, sizeof(int32_t)) : 0;
        const int64_t bytes = clg_add(clg_sums_offset_bytes(info), sums_bytes);
        return clg_tensor_dense(CLG_UINT8, 1, &bytes);
    }
    clg_tensor_info storage = *info;
    storage.shape[matrix.batch_rank] = clg_layout_strips(layout, matrix.size_mn);
    storage.shape[matrix.batch_rank + 1] = clg_layout_strides(layout, matrix.size_k).strip_stride;
    return clg_tensor_dense(info->dtype, matrix.batch_rank + 2, storage.shape);
}

static int64_t plain_extent_bytes(const clg_tensor_info *info)
{
    int64_t bytes = clg_item_bytes(info->dtype);
    for (int d = 0; d < info->rank; d++) {
        if (info->shape[d] == 0) return 0;
        bytes = clg_add(bytes, clg_mul(info->shape[d] - 1, info->strides_bytes[d]));
    }
    return bytes;
}

size_t clg_tensor_extent_bytes(const clg_tensor_info *info)
{
    if (info->layout.kind == CLG_PLAIN) return (size_t)plain_extent_bytes(info);
    const clg_tensor_info storage = clg_tensor_storage(info);
    return (size_t)plain_extent_bytes(&storage);
}

clg_status clg_tensor_check(const clg_tensor_info *info, const char *name, clg_error *err)
{
    const int64_t item_bytes = clg_item_bytes(info->dtype);
    const bool is_plain = info->layout.kind == CLG_PLAIN;
    if (item_bytes == 0) return clg_fail(err, CLG_INVALID_TYPE, "%s has no valid dtype", name);
    if (info->rank < !is_plain || info->rank > CLG_MAX_RANK)
        return clg_fail(err, CLG_INVALID, "%s has %d dimensions, but must have %d to %d", name, info->rank,
                        !is_plain, CLG_MAX_RANK);
    int64_t dense_bytes = item_bytes;
    for (int d = 0; d < info->rank; d++) {
        const int64_t stride = info->strides_bytes[d];
        if (info->shape[d] < 0)
            return clg_fail(err, CLG_INVALID, "%s has a negative size in its shape %s", name,
                            CLG_SHAPE(info));
        if (is_plain && (stride < 0 || stride % item_bytes))
            return clg_fail(err, CLG_INVALID,
                            "%s has a stride of %" PRId64 " bytes, but strides must be "
                            "multiples of its item size, %" PRId64 ", and not negative",
                            name, stride, item_bytes);
        dense_bytes = clg_mul(dense_bytes, clg_max(info->shape[d], 1));
    }
    CLG_TRY(clg_layout_check(&info->layout, info->dtype, name, err));
    if (dense_bytes >= CLG_TOO_LARGE || clg_tensor_extent_bytes(info) >= (uint64_t)CLG_TOO_LARGE)
        return clg_fail(err, CLG_NO_MEMORY, "%s, of shape %s, is too large for any memory", name,
                        CLG_SHAPE(info));
    return CLG_OK;
}

int64_t clg_element_count(const clg_tensor_info *info)
{
    int64_t count = 1;
    for (int d = 0; d < info->rank; d++) count = clg_mul(count, info->shape[d]);
    return count;
}

bool clg_same_shape(const clg_tensor_info *a, const clg_tensor_info *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

bool clg_is_row_major(const clg_tensor_info *info)
{
    const clg_tensor_info dense = clg_tensor_dense(info->dtype, info->rank, info->shape);
    bool is_dense = info->layout.kind == CLG_PLAIN;
    for (int d = 0; d < info->rank; d++)
        is_dense &= info->shape[d] <= 1 || info->strides_bytes[d] == dense.strides_bytes[d];
    return is_dense;
}

clg_tensor_info clg_transposed(const clg_tensor_info *info)
{
    clg_tensor_info reversed = *info;
    for (int d = 0; d < info->rank; d++) {
        reversed.shape[d] = info->shape[info->rank - 1 - d];
        reversed.strides_bytes[d] = info->strides_bytes[info->rank - 1 - d];
    }
    return reversed;
}
