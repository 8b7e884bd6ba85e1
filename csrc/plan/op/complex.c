/* A complex product is one real product, with the four multiplications of the plain formula. So it is as
 * accurate as that, and no infinity meets a zero that the operands do not hold. It is laid out in one of two
 * ways.
 *
 * Expanded, as (M, 2K) x (2K, 2N) -> (M, 2N): a and dst are real matrices as they lie, and each element of b
 * becomes [re, im; -im, re] as it is packed.
 *
 * Joined, as (2M, K) x (K, 2N) -> (2M, 2N): b is read as it lies, by a row of real and a row of imaginary
 * parts. A second kernel joins each four accumulators into a result.
 *
 * Either may be applied to the transposed product, so that a large operand is read in place in any order. */
#include "plan/op/products.h"
#include "plan/select/select.h"

#include <math.h>

static const clg_kernel_source join_source = {"join_parts", "portable/join_parts.cl"};

/* With more rows than this, a copy of b takes too little of the time to be worth avoiding. */
enum { MOST_TO_JOIN = 512 };
/* A b with fewer elements is expanded whole. */
enum { LEAST_TO_HALVE = 1 << 16 };

/* Whether its parts, split as `parts`, are a plain real matrix. */
static bool lies_as(const clg_matrix *matrix, clg_dtype dtype, int parts)
{
    if (matrix->dtype != dtype || matrix->layout.kind != CLG_PLAIN) return false;
    return parts == PARTS_ALONG_MN ? matrix->mn_stride == 1 || matrix->size_mn == 1
                                   : matrix->k_stride == 1 || matrix->size_k == 1;
}

/* Replaces it by that real matrix. */
static void view_parts(clg_matrix *matrix, int parts)
{
    matrix->dtype = clg_part_dtype(matrix->dtype);
    for (int d = 0; d < CLG_MAX_RANK; d++) matrix->elements.batch_strides[d] *= 2;
    if (parts == PARTS_ALONG_MN)
        matrix->size_mn *= 2, matrix->mn_stride = 1, matrix->k_stride *= 2;
    else
        matrix->size_k *= 2, matrix->k_stride = 1, matrix->mn_stride *= 2;
}

static void supply_parts(clg_matrix *operand, clg_dtype dtype, int parts)
{
    if (lies_as(operand, dtype, parts))
        view_parts(operand, parts);
    else
        clg_split_parts(operand, parts);
}

/* The kernels read rows of a in order, so its copy is made here, once. */
static void supply_a(clg_plan *plan, const clg_device_facts *facts, clg_product *product, clg_dtype dtype,
                     int parts)
{
    supply_parts(&product->a, dtype, parts);
    if (!product->a.is_cast || product->k == 0) return;
    const clg_layout rows = clg_row_layout(product->a_dtype, false);
    clg_plan_padded_rows(plan, facts, &product->batches, &product->a, product->a_dtype, &rows);
}

/* Row-major matrices in the workspace, one for each of dst's. */
static clg_matrix reserve_results(clg_plan *plan, const clg_product *product, clg_dtype dtype, int64_t rows,
                                  int64_t columns)
{
    return (clg_matrix){.dtype = dtype,
                        .size_mn = rows,
                        .size_k = columns,
                        .mn_stride = columns,
                        .k_stride = 1,
                        .elements = clg_reserve_batched(plan, &product->batches, &product->dst.elements,
                                                        rows * columns, dtype)};
}

/* Counting a matrix that is broadcast once. */
static double elements_of(const clg_product *product, const clg_matrix *matrix)
{
    return (double)matrix->size_mn * (double)matrix->size_k *
           (double)clg_distinct_count(&product->batches, &matrix->elements);
}

static double copied_elements(const clg_product *product, const clg_matrix *matrix, int parts)
{
    return lies_as(matrix, product->dst.dtype, parts) ? 0 : elements_of(product, matrix);
}

/* Whether the kernel for a joined product packs a b that it could be given in place. */
static bool would_pack_b(const clg_device_facts *facts, const clg_product *product, const clg_kernel *request)
{
    clg_product real = *product;
    real.m *= 2, real.n *= 2;
    view_parts(&real.b, PARTS_ALONG_MN);
    clg_choice choice;
    return clg_choose_variant(facts, &real, request, &choice, NULL) != CLG_OK ||
           choice.variant.family != CLG_NATIVE;
}

/* The scratch memory of each way, in complex elements. Its traffic is what their times differ by. */
static double scratch_when_joined(const clg_device_facts *facts, const clg_product *product,
                                  const clg_kernel *request)
{
    const bool copies_b =
        !lies_as(&product->b, product->dst.dtype, PARTS_ALONG_MN) || would_pack_b(facts, product, request);
    return copied_elements(product, &product->a, PARTS_ALONG_MN) +
           (copies_b ? elements_of(product, &product->b) : 0) + 2 * elements_of(product, &product->dst);
}

static double scratch_when_expanded(const clg_product *product)
{
    return copied_elements(product, &product->a, PARTS_ALONG_K) + 2 * elements_of(product, &product->b) +
           copied_elements(product, &product->dst, PARTS_ALONG_K);
}

/* The product of the transposes, in the other order. */
static clg_product transposed(const clg_product *product)
{
    clg_product other = *product;
    other.a = product->b, other.b = product->a;
    other.m = other.dst.size_mn = product->n, other.n = other.dst.size_k = product->m;
    other.dst.mn_stride = product->dst.k_stride, other.dst.k_stride = product->dst.mn_stride;
    return other;
}

static void plan_join(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                      const clg_matrix *acc)
{
    const int per_group = facts->target->is_serial ? 4096 : clg_default_group_size(facts);
    const int64_t groups = clg_ceil_div(product->m * product->n, per_group);
    pack_params params = {.dst = clg_matrix_strides(&product->dst, 1, 1),
                          .size_mn = (int)product->m,
                          .size_k = (int)product->n,
                          .tiles_mn = (int)groups};
    clg_dispatch *dispatch =
        clg_add_matrix_dispatch(plan, facts, &join_source, &product->batches, &acc->elements,
                                &product->dst.elements, groups, &params.batch);
    dispatch->launch.params_bytes = sizeof params;
    dispatch->launch.params.pack = params;
    clg_allow_parts(&dispatch->launch, offsetof(pack_params, first_group));
    clg_define_type(dispatch, "REAL_T", acc->dtype);
    clg_define_int(dispatch, "RESULTS_PER_GROUP", per_group);
}

static clg_status plan_joined(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                              const clg_kernel *request, clg_error *err)
{
    clg_product real = *product;
    real.m *= 2, real.n *= 2;
    CLG_TRY(clg_check_product_size(&real, err));
    supply_a(plan, facts, &real, product->dst.dtype, PARTS_ALONG_MN);
    supply_parts(&real.b, product->dst.dtype, PARTS_ALONG_MN);
    const clg_matrix acc = real.dst = reserve_results(plan, product, real.a_dtype, real.m, real.n);
    CLG_TRY(clg_plan_cast_product(plan, facts, &real, request, err));
    plan_join(plan, facts, product, &acc);
    return CLG_OK;
}

/* Takes `count` of the real product's columns. */
static clg_status plan_columns(clg_plan *plan, const clg_device_facts *facts, clg_product real, int64_t first,
                               int64_t count, const clg_kernel *request, clg_error *err)
{
    real.n = real.b.size_mn = real.dst.size_k = count;
    real.b.first_mn = first;
    real.dst.elements.data.offset_bytes += first * clg_item_bytes(real.dst.dtype);
    return clg_plan_cast_product(plan, facts, &real, request, err);
}

/* An expanded b is as large as two copies. Where a's copy is not spared to make up for that, half its columns
 * are expanded at a time, into the same memory. */
static clg_status plan_in_halves(clg_plan *plan, const clg_device_facts *facts, const clg_product *real,
                                 const clg_kernel *request, clg_error *err)
{
    int64_t *used_bytes = &plan->extents[CLG_SLOT_WORKSPACE].bytes;
    const int64_t before_bytes = *used_bytes, half = clg_round_up(real->n / 2, real->n > 512 ? 64 : 2);
    CLG_TRY(plan_columns(plan, facts, *real, 0, half, request, err));
    const int64_t first_bytes = *used_bytes;
    *used_bytes = before_bytes;
    CLG_TRY(plan_columns(plan, facts, *real, half, real->n - half, request, err));
    *used_bytes = clg_max(*used_bytes, first_bytes);
    return CLG_OK;
}

static clg_status plan_expanded(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                const clg_kernel *request, clg_error *err)
{
    const clg_dtype dtype = product->dst.dtype;
    const double of_b = elements_of(product, &product->b),
                 spared =
                     elements_of(product, &product->a) - copied_elements(product, &product->a, PARTS_ALONG_K);
    const bool is_direct = lies_as(&product->dst, dtype, PARTS_ALONG_K);
    clg_product real = *product;
    real.k *= 2, real.n *= 2;
    CLG_TRY(clg_check_product_size(&real, err));
    const clg_matrix result =
        is_direct ? product->dst : reserve_results(plan, product, dtype, product->m, product->n);
    real.dst = result;
    view_parts(&real.dst, PARTS_ALONG_K);
    supply_a(plan, facts, &real, dtype, PARTS_ALONG_K);
    clg_split_parts(&real.b, PARTS_ALONG_MN | PARTS_ALONG_K);
    if (of_b > spared && of_b >= LEAST_TO_HALVE && product->n > 1)
        CLG_TRY(plan_in_halves(plan, facts, &real, request, err));
    else
        CLG_TRY(clg_plan_cast_product(plan, facts, &real, request, err));
    if (!is_direct) clg_plan_cast(plan, facts, &product->batches, &result, &product->dst);
    return CLG_OK;
}

clg_status clg_plan_complex_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                    const clg_kernel *request, clg_error *err)
{
    product->a_dtype = product->b_dtype = clg_part_dtype(product->dst.dtype);
    CLG_TRY(clg_set_float_epilogue(product, 1, 0, &(clg_activation){0}, err));
    if (!clg_has_work(plan)) return clg_plan_product(plan, facts, product, request, err);
    CLG_TRY(clg_check_product_size(product, err));
    const bool can_transpose = product->a.layout.kind == CLG_PLAIN && product->b.layout.kind == CLG_PLAIN;
    const clg_product sides[] = {*product, transposed(product)}, *best = sides;
    bool joins = false;
    /* The first way is always possible, in halves. Another has to need less than a copy of each operand. */
    double least = fmin(scratch_when_expanded(product),
                        elements_of(product, &product->a) + elements_of(product, &product->b));
    for (const clg_product *side = sides; side <= sides + can_transpose; side++) {
        const double expanded = scratch_when_expanded(side),
                     joined = scratch_when_joined(facts, side, request);
        if (expanded < least) best = side, joins = false, least = expanded;
        if (joined < least && side->m <= MOST_TO_JOIN) best = side, joins = true, least = joined;
    }
    return (joins ? plan_joined : plan_expanded)(plan, facts, best, request, err);
}
