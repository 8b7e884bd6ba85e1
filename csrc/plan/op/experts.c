/* A layer whose w is a stack of experts, as a grouped GEMM; see experts.cl. */
#include <inttypes.h>
#include <math.h>

#include "plan/op/linear.h"
#include "plan/prologue/prologue.h"

clg_status clg_use_experts(clg_plan *plan, const clg_linear_desc *desc, clg_tensor_info *result,
                           clg_error *err)
{
    const clg_tensor_info *ids = &desc->experts, *x = &desc->x;
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_EXPERTS, ids, "experts", err));
    if (!clg_is_integer(ids->dtype) || ids->layout.kind != CLG_PLAIN)
        return clg_fail(err, CLG_INVALID_TYPE, "experts is %s%s, but must be integers",
                        ids->layout.kind == CLG_PLAIN ? "" : "packed ", clg_dtype_name(ids->dtype));
    const int last = ids->rank - 1;
    bool fits = last >= 0 && ids->rank < CLG_MAX_RANK && (x->rank == ids->rank || x->rank == ids->rank + 1);
    for (int d = 0; fits && d < x->rank - 1; d++)
        fits = x->shape[d] == ids->shape[d] || (d == last && x->shape[d] == 1);
    if (!fits)
        return clg_fail(err, CLG_INVALID,
                        "x has shape %s and experts %s, but experts must be (..., T), and x (..., K) or "
                        "(..., T, K)",
                        CLG_SHAPE(x), CLG_SHAPE(ids));
    *result = *ids;
    result->rank++;
    return clg_check_dimension(clg_element_count(ids), "the number of ids in experts", err);
}

static clg_tensor as_rows(clg_tensor tensor, int64_t rows)
{
    const int64_t shape[] = {rows, tensor.info.shape[tensor.info.rank - 1]};
    return (clg_tensor){clg_tensor_dense(tensor.info.dtype, 2, shape), tensor.data};
}

static clg_tensor made_dense(clg_plan *plan, const clg_device_facts *facts, clg_tensor tensor)
{
    if (clg_is_row_major(&tensor.info)) return tensor;
    const clg_tensor dense = clg_reserve_tensor(plan, tensor.info.dtype, &tensor.info);
    clg_plan_tensor_copy(plan, facts, &tensor, &dense, NULL);
    return dense;
}

/* The experts that get rows, if tokens choose evenly, and none chooses one twice. */
static double expected_experts(int64_t experts, int64_t rows, int64_t ids_per_token)
{
    const double chance = fmin((double)ids_per_token / (double)experts, 1);
    return fmax((double)experts * (1 - pow(1 - chance, (double)rows / (double)ids_per_token)), 1);
}

/* Sorting takes a launch, and saves reading an expert once for each of its rows. */
static bool pays_to_sort(const clg_device_facts *facts, const clg_routing *routing)
{
    enum { LEAST_EXPERT_BYTES = 64 << 10, ON_A_CPU = 256 << 10, ON_A_GPU = 12 << 20 };
    const double saved_bytes = ((double)routing->rows - routing->expected_experts) *
                               (double)clg_max(routing->params.expert_bytes, LEAST_EXPERT_BYTES);
    return routing->params.experts <= MOST_SORTED_EXPERTS &&
           saved_bytes > (facts->target->is_serial ? ON_A_CPU : ON_A_GPU);
}

clg_tensor clg_route_rows(clg_plan *plan, const clg_device_facts *facts, const clg_linear_desc *desc,
                          const clg_weights *w, clg_tensor x, clg_routing *routing)
{
    const clg_tensor_info *ids = &desc->experts;
    const int64_t experts = clg_experts_of(desc->w), rows = clg_element_count(ids),
                  ids_per_token = ids->shape[ids->rank - 1],
                  ids_per_row =
                      x.info.rank == ids->rank || x.info.shape[ids->rank - 1] == 1 ? ids_per_token : 1;
    *routing = (clg_routing){.params = {w->bytes, .experts = (int)experts, .ids_per_row = (int)ids_per_row},
                             .ids = made_dense(plan, facts, clg_tensor_in(CLG_SLOT_EXPERTS, ids)),
                             .x = as_rows(w->k ? made_dense(plan, facts, x) : x, rows / ids_per_row),
                             .rows = rows,
                             .expected_experts = expected_experts(experts, rows, ids_per_token),
                             .segment_rows = 1,
                             .segments = rows};
    routing->table = routing->ids.data;
    routing->sorts = w->k > 0 && pays_to_sort(facts, routing);
    if (!routing->sorts) return routing->x;
    const clg_tensor shape = as_rows(x, rows), sorted = clg_reserve_tensor(plan, x.info.dtype, &shape.info);
    routing->sorted_x = sorted.data;
    return sorted;
}

void clg_route_product(clg_product *product, const clg_device_facts *facts, const clg_tensor *dst)
{
    const clg_routing *routing = product->routing;
    const clg_tensor rows = as_rows(*dst, routing->rows);
    product->m = routing->rows;
    clg_product_set_dst(product, &rows);
    product->dst.mn_stride = product->n;
    if (!routing->sorts) {
        product->m = 1;
        product->batches = (clg_batches){1, {routing->rows}};
        product->dst.elements.batch_strides[0] = product->n;
        return;
    }
    /* A GPU multiplies whole tiles, so most experts' rows should fit the tile that this leads to. */
    const double mean = (double)routing->rows / routing->expected_experts,
                 deviation = sqrt(mean * (1 - 1 / routing->expected_experts));
    product->m = (int64_t)ceil(mean + (facts->target->is_serial ? 0 : 1.5 * deviation));
    product->batches = (clg_batches){1, {llround(routing->expected_experts)}};
    product->dst.elements.batch_strides[0] = 0;
}
