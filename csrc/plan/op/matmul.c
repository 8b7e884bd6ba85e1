/* numpy.matmul: its dtypes and shapes, and the real product that each dtype comes down to. */
#include <string.h>

#include "plan/op/products.h"

/* Integers of one size have the same low bits of a product, whatever their signs. */
static bool has_bits_of(clg_dtype own, clg_dtype dtype)
{
    if (own == dtype) return true;
    return clg_is_integer(dtype) && clg_is_integer(own) && clg_item_bytes(own) == clg_item_bytes(dtype);
}

static void supply_as(clg_matrix *operand, clg_dtype dtype, clg_dtype multiplied)
{
    operand->is_cast = !has_bits_of(operand->dtype, dtype);
    if (!operand->is_cast) operand->dtype = multiplied;
}

static void set_integer_product(clg_product *product, clg_dtype dtype)
{
    const clg_dtype bits = clg_unsigned_like(dtype);
    /* Bools are bytes, whose sums count the true pairs. Converting to them has to give 0 or 1. */
    product->a_dtype = product->b_dtype = product->dst.dtype = bits;
    supply_as(&product->a, dtype, bits);
    supply_as(&product->b, dtype, bits);
    if (bits == clg_accumulator_dtype(product)) {
        product->epilogue.stage = STAGE_PARTIAL;
        return;
    }
    product->epilogue.stage = STAGE_WRAP;
    product->epilogue.params.max = dtype == CLG_BOOL ? 1 : (int)clg_dtype_max(bits);
}

static void set_float_product(clg_product *product, clg_dtype dtype)
{
    /* Products of two small floats are exact in float32, so the kernels that take them narrow give the same.
     */
    const clg_traits *of_a = clg_traits_of(product->a.dtype);
    if (product->a.dtype == product->b.dtype && of_a->is_small_float && of_a->accumulator == dtype)
        dtype = product->a.dtype;
    product->a_dtype = product->b_dtype = dtype;
    supply_as(&product->a, dtype, dtype);
    supply_as(&product->b, dtype, dtype);
    clg_set_float_epilogue(product, 1, 0, &(clg_activation){0}, NULL);
}

/* As in NumPy, dst may lack leading dimensions of size 1. This gives them back. */
static clg_tensor_info with_leading_ones(const clg_tensor_info *dst, const clg_tensor_info *result)
{
    const int added = (int)clg_max(result->rank - dst->rank, 0);
    clg_tensor_info padded = *dst;
    padded.rank += added;
    for (int d = 0; d < padded.rank; d++) {
        if (d < added && result->shape[d] != 1) return *dst;
        padded.shape[d] = d < added ? 1 : dst->shape[d - added];
        padded.strides_bytes[d] = d < added ? 0 : dst->strides_bytes[d - added];
    }
    return padded;
}

/* It may also have more batches than the operands, which then broadcast to it. */
static clg_status use_described_result(clg_product *product, clg_plan *plan, const clg_tensor *a,
                                       const clg_tensor *b, clg_dtype dtype, const clg_tensor_info *described,
                                       clg_error *err)
{
    CLG_TRY(clg_tensor_check(described, "out", err));
    const clg_tensor_info own = clg_product_result(product, dtype), dst = with_leading_ones(described, &own);
    const int added = dst.rank - own.rank;
    clg_batches *batches = &product->batches;
    bool fits = added >= 0;
    for (int d = 0; fits && d < own.rank; d++)
        fits = own.shape[d] == dst.shape[added + d] || (own.shape[d] == 1 && d < batches->rank);
    if (!fits)
        return clg_fail(err, CLG_INVALID,
                        "out has the non-broadcastable shape %s, but the result has shape %s",
                        CLG_SHAPE(described), CLG_SHAPE(&own));
    batches->rank += added;
    memcpy(batches->shape, dst.shape, sizeof batches->shape);
    product->a = clg_matrix_of(a, false, batches);
    product->b = clg_matrix_of(b, true, batches);
    CLG_TRY(clg_product_set_result(product, plan, dtype, &dst, err));
    plan->summary.dst = *described;
    return CLG_OK;
}

static clg_status choose_dtype(const clg_device_facts *facts, const clg_matmul_desc *desc, clg_dtype *dtype,
                               clg_error *err)
{
    *dtype = desc->dtype ? desc->dtype : clg_promote(desc->a.dtype, desc->b.dtype);
    if (!clg_dtype_bytes(*dtype) || clg_traits_of(*dtype)->is_small_float)
        return clg_fail(err, CLG_INVALID_TYPE,
                        "dtype is %s, but must be bool, an integer, float16, float32, float64 or complex",
                        clg_dtype_name(*dtype));
    CLG_TRY(clg_check_device_has(facts, desc->a.dtype, "a", err));
    CLG_TRY(clg_check_device_has(facts, desc->b.dtype, "b", err));
    return clg_check_device_has(facts, *dtype, "the result", err);
}

clg_status clg_plan_cast_product(clg_plan *plan, const clg_device_facts *facts, clg_product *product,
                                 const clg_kernel *request, clg_error *err)
{
    /* A b that is copied anyway may as well be packed, unless that would be mostly padding. */
    enum { LEAST_COLUMNS = 32 };
    clg_kernel packing = *request;
    if (product->b.is_cast && product->n >= LEAST_COLUMNS && product->a.layout.kind == CLG_PLAIN &&
        product->b.layout.kind == CLG_PLAIN && !request->family && !request->lhs.kind && !request->rhs.kind)
        packing.family = CLG_RESHAPED_ONLY_RHS;
    return clg_plan_product(plan, facts, product, &packing, err);
}

static clg_status plan_matmul(const clg_device_facts *facts, const void *description, clg_plan *plan,
                              clg_error *err)
{
    const clg_matmul_desc *desc = description;
    const clg_tensor a = clg_tensor_in(CLG_SLOT_A, &desc->a), b = clg_tensor_in(CLG_SLOT_B, &desc->b);
    clg_product product = {0};
    clg_dtype dtype;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, &desc->a, "a", err));
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_B, &desc->b, "b", err));
    CLG_TRY(choose_dtype(facts, desc, &dtype, err));
    CLG_TRY(clg_product_set_operands(&product, &a, &b, err));
    CLG_TRY(desc->dst.dtype ? use_described_result(&product, plan, &a, &b, dtype, &desc->dst, err)
                            : clg_product_set_result(&product, plan, dtype, &desc->dst, err));
    if (clg_is_complex(dtype)) return clg_plan_complex_product(plan, facts, &product, &desc->kernel, err);
    if (clg_is_float(dtype))
        set_float_product(&product, dtype);
    else
        set_integer_product(&product, dtype);
    return clg_plan_cast_product(plan, facts, &product, &desc->kernel, err);
}

const clg_planner clg_matmul_planner = {"matmul", plan_matmul};
