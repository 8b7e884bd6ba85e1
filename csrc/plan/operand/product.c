/* The shapes of a product. */
#include "plan/operand/product.h"

#include <inttypes.h>

static clg_status check_operand(const clg_tensor_info *info, const char *name, bool is_rhs, clg_error *err)
{
    if (info->rank == 0)
        return clg_fail(err, CLG_INVALID, "%s is a scalar, but needs at least one dimension", name);
    if (info->layout.kind != CLG_PLAIN && (info->layout.kind == CLG_LHS_BLOCKS) == is_rhs)
        return clg_fail(err, CLG_INVALID, "%s is packed as a %s operand (use %s)", name,
                        is_rhs ? "left" : "right", is_rhs ? "prepare or reshape_rhs" : "reshape_lhs");
    return CLG_OK;
}

/* T would reverse the batches too. */
#define DID_YOU_MEAN_TRANSPOSED(x)                                                                           \
    ((x)->rank > 2 ? " (did you mean " #x ".mT?)" : " (did you mean " #x ".T?)")

clg_status clg_product_set_operands(clg_product *product, const clg_tensor *left, const clg_tensor *right,
                                    clg_error *err)
{
    const clg_tensor_info *a = &left->info, *b = &right->info;
    CLG_TRY(check_operand(a, "a", false, err));
    CLG_TRY(check_operand(b, "b", true, err));
    const clg_matrix_shape lhs = clg_matrix_shape_of(a, false), rhs = clg_matrix_shape_of(b, true);
    if (lhs.size_k != rhs.size_k)
        return clg_fail(err, CLG_INVALID, "a has %" PRId64 " columns but b has %" PRId64 " rows%s",
                        lhs.size_k, rhs.size_k,
                        b->rank > 1 && rhs.size_mn == lhs.size_k   ? DID_YOU_MEAN_TRANSPOSED(b)
                        : a->rank > 1 && lhs.size_mn == rhs.size_k ? DID_YOU_MEAN_TRANSPOSED(a)
                                                                   : "");
    product->m = lhs.size_mn, product->n = rhs.size_mn, product->k = lhs.size_k;
    clg_batches *batches = &product->batches;
    batches->rank = (int)clg_max(lhs.batch_rank, rhs.batch_rank);
    for (int back = 1; back <= batches->rank; back++) {
        const int64_t of_a = back <= lhs.batch_rank ? a->shape[lhs.batch_rank - back] : 1;
        const int64_t of_b = back <= rhs.batch_rank ? b->shape[rhs.batch_rank - back] : 1;
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return clg_fail(err, CLG_INVALID, "the batches of a %s and b %s do not broadcast", CLG_SHAPE(a),
                            CLG_SHAPE(b));
        batches->shape[batches->rank - back] = of_a == 1 ? of_b : of_a;
    }
    product->has_row_axis = a->rank > 1;
    product->has_column_axis = b->rank > 1;
    product->a = clg_matrix_of(left, false, batches);
    product->b = clg_matrix_of(right, true, batches);
    return CLG_OK;
}

clg_status clg_check_product_size(const clg_product *product, clg_error *err)
{
    CLG_TRY(clg_check_dimension(product->m, "M", err));
    CLG_TRY(clg_check_dimension(product->n, "N", err));
    return clg_check_dimension(product->k, "K", err);
}

clg_tensor_info clg_product_result(const clg_product *product, clg_dtype dtype)
{
    clg_batches all = product->batches;
    if (product->has_row_axis) all.shape[all.rank++] = product->m;
    if (product->has_column_axis) all.shape[all.rank++] = product->n;
    return clg_tensor_dense(dtype, all.rank, all.shape);
}

void clg_product_set_dst(clg_product *product, const clg_tensor *dst)
{
    clg_product_view(product, dst, &product->dst);
}

clg_status clg_product_set_result(clg_product *product, clg_plan *plan, clg_dtype dtype,
                                  const clg_tensor_info *described, clg_error *err)
{
    const clg_tensor_info expected = clg_product_result(product, dtype);
    CLG_TRY(clg_use_result(plan, CLG_SLOT_DST, &expected, described, err));
    clg_product_set_dst(product, &(clg_tensor){plan->summary.dst, {CLG_SLOT_DST, 0}});
    return CLG_OK;
}

bool clg_product_view(const clg_product *product, const clg_tensor *tensor, clg_matrix *view)
{
    const clg_tensor_info result = clg_product_result(product, tensor->info.dtype);
    *view = (clg_matrix){
        .dtype = result.dtype, .size_mn = product->m, .size_k = product->n, .elements.data = tensor->data};
    int64_t *strides = view->elements.batch_strides;
    if (!clg_broadcast_strides(&tensor->info, result.rank, result.shape, strides)) return false;
    if (product->has_row_axis) view->mn_stride = strides[product->batches.rank];
    view->k_stride = product->n > 1 ? strides[result.rank - 1] : 1;
    return true;
}

/* Whether the matrices of dimension d lie as more rows of the first would. */
static bool continues_rows(const clg_matrix *matrix, int d)
{
    return matrix->size_mn == 1 || matrix->elements.batch_strides[d] == matrix->size_mn * matrix->mn_stride;
}

static void add_rows(clg_matrix *matrix, int d, int64_t matrices)
{
    if (matrix->size_mn == 1) matrix->mn_stride = matrix->elements.batch_strides[d];
    matrix->size_mn *= matrices;
}

void clg_fold_batches(clg_product *product)
{
    if (product->routing || product->epilogue.stage_term == TERM_PER_BATCH ||
        product->epilogue.b_zero_term == TERM_PER_BATCH)
        return;
    for (clg_batches *batches = &product->batches; batches->rank > 0; batches->rank--) {
        const int d = batches->rank - 1;
        const int64_t matrices = batches->shape[d];
        if (matrices == 1) continue;
        if (product->a.layout.kind != CLG_PLAIN || product->b.elements.batch_strides[d] != 0 ||
            clg_mul(product->m, matrices) > CLG_MAX_DIMENSION || !continues_rows(&product->a, d) ||
            !continues_rows(&product->c, d) || !continues_rows(&product->dst, d) ||
            product->b.sums.batch_strides[d] != 0)
            return;
        add_rows(&product->a, d, matrices);
        add_rows(&product->c, d, matrices);
        add_rows(&product->dst, d, matrices);
        product->m *= matrices;
    }
}
