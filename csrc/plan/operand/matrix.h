/* A batch of matrices somewhere in a run's memory. */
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
    clg_batched sums; /* int32 sums along K; in CLG_SLOT_NONE until they are known */
    /* Its format, where the elements are packed quantized weights. The dtype and the layout are then those
     * that it has if it must be dequantized. */
    const clg_weights *quantized;
    clg_ref scales,
        zero_points; /* optional: a float32, and a value of its dtype, for each row of each batch */
    /* It is repacked by clg_plan_cast(), and no product reads it in place. Then `parts` may hold the PARTS_*
     * flags: size_mn and size_k count the parts, from first_mn on, while strides count elements. */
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

/* Has the elements, even real ones, seen as the two parts of complex numbers. */
void clg_split_parts(clg_matrix *matrix, int parts);

/* Its matrices, counting one that is broadcast once. */
int64_t clg_distinct_count(const clg_batches *batches, const clg_batched *tensor);
/* Workspace for `elements` values of each distinct matrix of `like`. */
clg_batched clg_reserve_batched(clg_plan *plan, const clg_batches *batches, const clg_batched *like,
                                int64_t elements, clg_dtype dtype);
/* Refuses float64 and complex128 on a device without them. */
clg_status clg_check_device_has(const clg_device_facts *facts, clg_dtype dtype, const char *name,
                                clg_error *err);

#endif
