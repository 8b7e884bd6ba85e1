/* A batch of matrices somewhere in a run's memory, and the dispatches that copy one or sum its lines. */
#ifndef CLG_MATRIX_H
#define CLG_MATRIX_H

#include "base/layout.h"
#include "plan/builder.h"

typedef struct {
    clg_ref data;
    int64_t batch_strides[CLG_MAX_RANK]; /* one per dimension of the operation's batches; 0 repeats */
} clg_batched;

typedef struct clg_weights clg_weights;

typedef struct {
    clg_dtype dtype;
    int64_t size_mn, size_k;
    clg_layout layout;
    int64_t mn_stride, k_stride; /* where it is plain */
    clg_batched elements;
    clg_batched sums; /* int32, one per line; in CLG_SLOT_NONE until they are known */
    /* Its format, where the elements are packed quantized weights. The dtype and the layout are then those
     * that it has if it must be expanded. */
    const clg_weights *quantized;
    clg_ref scales,
        zero_points; /* optional: a float32, and a value of its dtype, for each line of each batch */
    /* It is repacked by clg_plan_cast(), and no product reads it in place. Then `parts` may hold the
     * PARTS_* flags: lines and depth count the parts, from first_mn on, while strides count elements. */
    bool is_cast;
    int parts;
    int64_t first_mn;
} clg_matrix;

/* The dimensions before the last two. */
clg_batches clg_batches_of(const clg_tensor_info *info);
/* For a tensor whose outer dimensions broadcast to `batches`. */
clg_matrix clg_matrix_of(const clg_tensor *tensor, bool is_rhs, const clg_batches *batches);
/* Gives a dimension of one element the stride that makes a plain matrix look contiguous. */
void clg_tidy_strides(clg_matrix *matrix);
/* For kernels. A plain matrix is presented as blocks of width x depth. */
matrix_layout clg_matrix_strides(const clg_matrix *matrix, int width, int depth);

clg_status clg_check_dimension(int64_t size, const char *name, clg_error *err);

/* Copies src to dst, converting the dtype. */
void clg_plan_copy(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                   const clg_matrix *src, const clg_matrix *dst);
/* The same as NumPy's astype converts, with one program for all dtypes. A complex dst is plain. */
void clg_plan_cast(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                   const clg_matrix *src, const clg_matrix *dst);
/* Has the elements, even real ones, seen as the two parts of complex numbers. */
void clg_split_parts(clg_matrix *matrix, int parts);
/* clg_plan_copy() for whole tensors of one shape, either of which may be packed. It also sums the lines of a
 * dst that has room for that. */
clg_status clg_plan_tensor_copy(clg_plan *plan, const clg_device_facts *facts, const clg_tensor *src,
                                const clg_tensor *dst, clg_error *err);
/* Replaces `matrix` by a copy in the workspace, which holds a broadcast matrix once. */
void clg_plan_repack(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                     clg_matrix *matrix, clg_dtype dtype, const clg_layout *layout);
/* The same for a layout of padded rows, after which the matrix is described as plain. */
void clg_plan_padded_rows(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                          clg_matrix *matrix, clg_dtype dtype, const clg_layout *rows);

/* A dispatch of `groups` work-groups for each matrix of dst, with the buffers of PACK_*. */
clg_dispatch *clg_add_matrix_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                      const clg_kernel_source *source, const clg_batches *batches,
                                      const clg_batched *src, const clg_batched *dst, int64_t groups,
                                      batch_map *map);
/* Workspace for `elements` values of each distinct matrix of `like`. */
clg_batched clg_reserve_batched(clg_plan *plan, const clg_batches *batches, const clg_batched *like,
                                int64_t elements, clg_dtype dtype);
/* Refuses float64 and complex128 on a device without them. */
clg_status clg_check_device_has(const clg_device_facts *facts, clg_dtype dtype, const char *name,
                                clg_error *err);

/* Writes the sums of src's lines to `sums`. */
void clg_plan_sums(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                   const clg_matrix *src, const clg_batched *sums);
/* Computes matrix->sums in the workspace, unless it has them. */
void clg_plan_missing_sums(clg_plan *plan, const clg_device_facts *facts, const clg_batches *batches,
                           clg_matrix *matrix);

#endif
