/* A batch of matrix products with its epilogue: what gemm, gemmlowp and requantize all come down to. */
#ifndef CLG_PRODUCT_H
#define CLG_PRODUCT_H

#include "plan/operand/matrix.h"

/* The output of a search, which keeps the best score of each chunk of columns; see output.cl. */
typedef struct {
    bool c_is_factor;
    bool wants_long_chunks; /* where the kernel has a choice */
    bool has_runners_up;    /* in a second matrix */
    int joined_vectors;     /* set by an engine whose chunks are longer than its vectors */
    /* Set once the product is planned. */
    int chunk_columns;
    int64_t row_stride;
    clg_ref data;
} clg_maxima;

/* The structure that epilogue.cl is compiled for, and the values that it runs with. */
typedef struct {
    int stage;                                /* STAGE_* */
    int a_zero_term, b_zero_term, stage_term; /* TERM_* */
    bool c_is_real;                           /* and is added after the scales */
    bool scales_rows;
    bool has_groups; /* a batch's column values are as far in as its column sums */
    clg_dtype a_zero_dtype;
    clg_ref column_values; /* that the params' offsets count from */
    clg_activation_kind activation;
    clg_maxima *maxima; /* optional: they take the place of dst */
    epilogue_params params;
} clg_epilogue;

typedef struct clg_activations clg_activations;

/* How the rows of a grouped GEMM reach their experts; see experts.cl. */
typedef struct {
    routing_params params;
    clg_tensor ids, x; /* both dense, and the second a matrix */
    int64_t rows;      /* of dst */
    double expected_experts;
    bool sorts;
    clg_ref sorted_x;
    /* Sorting sets these once the tile is known. Otherwise each row is a segment, and the ids are the table.
     */
    int64_t segment_rows, segments; /* the most of each */
    clg_ref table, order;
} clg_routing;

typedef struct {
    clg_batches batches;
    int64_t m, n, k;
    clg_matrix a, b;
    clg_matrix c, dst;                  /* their size_mn is M, and their size_k is N */
    bool has_row_axis, has_column_axis; /* a 1-D operand leaves its axis out of the result */
    clg_dtype a_dtype, b_dtype;         /* that they are multiplied in; both have one size and arithmetic */
    clg_precision precision;
    bool promotes_accumulators; /* those of FP8 tensor cores move into float32 after every 128 of K */
    int group_layout;           /* ACTIVATIONS_AS_* where a is codes with scale groups, and otherwise 0 */
    /* Optional: how a is made. That waits for the choice of an engine, which decides its layout. */
    const clg_activations *activations;
    clg_ref activation_tiles;
    /* Optional: a is a convolution's x, read as an implicit GEMM. */
    const im2col_layout *im2col;
    /* Optional: b is a stack of experts. Then a and dst are single matrices, and the batches and m are those
     * that the experts can expect. */
    clg_routing *routing;
    clg_epilogue epilogue;
} clg_product;

/* Those that a launch covers. */
static inline int64_t clg_launched_batches(const clg_product *product)
{
    return product->routing ? product->routing->segments : clg_batch_count(&product->batches);
}

static inline clg_dtype clg_accumulator_dtype(const clg_product *product)
{
    return clg_traits_of(product->a_dtype)->accumulator;
}

/* The float type of the epilogue. */
static inline clg_dtype clg_real_dtype(const clg_product *product)
{
    return clg_is_float(product->a_dtype) ? clg_accumulator_dtype(product) : CLG_FLOAT32;
}

static inline unsigned clg_product_arithmetic(const clg_product *product, clg_precision precision)
{
    return clg_allowed_arithmetic(product->a_dtype, precision) &
           clg_allowed_arithmetic(product->b_dtype, precision);
}

static inline bool clg_kernel_sums_rows(const clg_product *product)
{
    return product->epilogue.b_zero_term && !product->a.sums.data.slot;
}

/* Applies numpy.matmul's rules to two valid tensors, and sets the sizes, a and b. */
clg_status clg_product_set_operands(clg_product *product, const clg_tensor *left, const clg_tensor *right,
                                    clg_error *err);
/* The row-major result in this dtype. */
clg_tensor_info clg_product_result(const clg_product *product, clg_dtype dtype);
/* For a tensor of that shape. */
void clg_product_set_dst(clg_product *product, const clg_tensor *dst);
/* Records the result in the plan, and makes it dst. */
clg_status clg_product_set_result(clg_product *product, clg_plan *plan, clg_dtype dtype,
                                  const clg_tensor_info *described, clg_error *err);
/* A plain tensor as rows and columns of the result; false if it does not broadcast to that. */
bool clg_product_view(const clg_product *product, const clg_tensor *tensor, clg_matrix *view);

/* That kernels can index its sides. */
clg_status clg_check_product_size(const clg_product *product, clg_error *err);

/* Batches that share one b, and its columns' values, become rows of a single tall product. */
void clg_fold_batches(clg_product *product);

#endif
