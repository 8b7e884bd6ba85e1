/* The sizes and strides of packed matrices. kernels/common/layout.cl explains them. */
#ifndef CLG_LAYOUT_H
#define CLG_LAYOUT_H

#include "clgemm/tensor.h"
#include "common/params.h"

/* A private flag beside LAYOUT_SWIZZLED and LAYOUT_TF32_PAIRS: int32 column sums follow the matrices. */
#define CLG_LAYOUT_HAS_SUMS 4

/* Kernels index M, N and K with 32 bits, padding included. */
#define CLG_MAX_DIMENSION ((int64_t)INT32_MAX - (1 << 20))

/* A tensor seen as a batch of matrices. One dimension is one row of A, or one column of B. */
typedef struct {
    int batch_rank;
    int64_t matrices, size_mn, size_k;
} clg_matrix_shape;
clg_matrix_shape clg_matrix_shape_of(const clg_tensor_info *info, bool is_rhs);

/* The private layouts: B in panels, with `interleaved_k` of each column adjacent; B in tensor-core tiles; and
 * A in padded rows. */
clg_layout clg_panel_layout(int width, int interleaved_k);
clg_layout clg_tile_layout(clg_dtype dtype, bool has_pairs);
clg_layout clg_row_layout(clg_dtype dtype, bool has_pairs);

clg_status clg_layout_check(const clg_layout *layout, clg_dtype dtype, const char *name, clg_error *err);
/* Whether both put every element in the same place. */
bool clg_layouts_match(const clg_layout *a, const clg_layout *b);

int64_t clg_layout_strips(const clg_layout *layout, int64_t size_mn);
matrix_layout clg_layout_strides(const clg_layout *layout, int64_t size_k);
/* Of one matrix, padding included. */
int64_t clg_layout_elements(const clg_layout *layout, int64_t size_mn, int64_t size_k);

/* The int32 values from one matrix's row or column sums to the next's. */
int64_t clg_sums_stride(int64_t size_mn);
/* Where the column sums of a prepared tensor start. */
int64_t clg_sums_offset_bytes(const clg_tensor_info *info);

#endif
