/* The shapes of a product, and the arguments that every product kernel takes. */
#include "plan/operand/product.h"

#include <inttypes.h>

#include "plan/operand/epilogue.h"

static const clg_kernel_source finish_source = {
    "finish_accumulators", {CLG_PRODUCT_FILES, "portable/finish.cl"}, false};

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

clg_dispatch *clg_add_product_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                       const clg_product *product, const clg_kernel_source *source,
                                       int64_t groups, int group_size, int epilogue_width)
{
    clg_dispatch *dispatch = clg_add_dispatch(plan, facts, source, groups, group_size);
    clg_launch *launch = &dispatch->launch;
    const clg_batched *const tensors[BATCH_TENSORS] = {
        [MATMUL_A] = &product->a.elements,    [MATMUL_B] = &product->b.elements,
        [MATMUL_C] = &product->c.elements,    [MATMUL_DST] = &product->dst.elements,
        [MATMUL_ROW_SUMS] = &product->a.sums, [MATMUL_COLUMN_SUMS] = &product->b.sums};
    const int64_t *strides[BATCH_TENSORS];
    for (int t = 0; t < BATCH_TENSORS; t++) {
        launch->buffers[t] = tensors[t]->data;
        strides[t] = tensors[t]->batch_strides;
    }
    launch->buffers[MATMUL_CONSTANTS].slot = CLG_SLOT_CONSTANTS;
    launch->buffers[MATMUL_ROW_ZEROS] = product->a.zero_points;
    launch->buffers[MATMUL_ROW_SCALES] = product->a.scales;
    launch->buffers[MATMUL_COLUMN_VALUES] = product->epilogue.column_values;
    const bool reads_broadcasts = clg_reads_broadcasts(product);
    launch->buffer_count = reads_broadcasts ? MATMUL_BUFFERS : MATMUL_ROW_ZEROS;
    clg_define_int(dispatch, "READS_BROADCASTS", reads_broadcasts);
    launch->params_bytes = sizeof(matmul_params);
    clg_allow_parts(launch, offsetof(matmul_params, first_group));
    matmul_params *params = &launch->params.matmul;
    *params = (matmul_params){.batch = clg_map_batches(plan, &product->batches, strides),
                              .a = clg_matrix_strides(&product->a, 1, 1),
                              .b = clg_matrix_strides(&product->b, 1, 1),
                              .epilogue = product->epilogue.params,
                              .m = (int)product->m,
                              .n = (int)product->n,
                              .k = (int)product->k,
                              .batches = (int)clg_batch_count(&product->batches),
                              .splits = 1,
                              .k_per_split = (int)product->k};
    params->epilogue.has_row_zeros = product->a.zero_points.slot != CLG_SLOT_NONE;
    params->epilogue.has_row_scales = product->a.scales.slot != CLG_SLOT_NONE;
    params->epilogue.dst_row_stride = product->dst.mn_stride;
    params->epilogue.dst_column_stride = product->dst.k_stride;
    params->epilogue.c_row_stride = product->c.mn_stride;
    params->epilogue.c_column_stride = product->c.k_stride;
    clg_define_type(dispatch, "A_T", product->a.dtype);
    clg_define_type(dispatch, "B_T", product->b.dtype);
    clg_define_epilogue(dispatch, product, epilogue_width);
    if (product->epilogue.maxima) clg_place_maxima(plan, dispatch, product, epilogue_width);
    return dispatch;
}

void clg_plan_finish(clg_plan *plan, const clg_device_facts *facts, const clg_product *product, int parts,
                     int64_t part_stride)
{
    const int group_size = clg_default_group_size(facts);
    const int width = facts->target->is_serial ? 8 : 4, vectors_per_item = facts->target->is_serial ? 512 : 1;
    const int64_t items_per_row = clg_ceil_div(product->n, (int64_t)width * vectors_per_item);
    const int64_t items = clg_mul(clg_mul(clg_batch_count(&product->batches), product->m), items_per_row);
    /* The sums are read as the type that they are added in, and b is not read at all. */
    clg_product acc = *product;
    acc.a.dtype = acc.b.dtype = clg_accumulator_dtype(product);
    clg_dispatch *dispatch = clg_add_product_dispatch(plan, facts, &acc, &finish_source,
                                                      clg_ceil_div(items, group_size), group_size, width);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->tiles_n = (int)items_per_row;
    params->splits = parts;
    params->a.block_stride = part_stride;
    clg_define_int(dispatch, "VECTORS_PER_ITEM", vectors_per_item);
}
