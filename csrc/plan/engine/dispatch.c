/* The arguments and defines that every product kernel takes. */
#include "plan/engine/engine.h"
#include "plan/operand/epilogue.h"

/* Whether it may read a zero point or a scale for each row or column. */
static bool may_read_broadcasts(const clg_product *product)
{
    const clg_epilogue *epilogue = &product->epilogue;
    return epilogue->a_zero_term || epilogue->scales_rows || epilogue->column_values.slot;
}

static void define_epilogue(clg_dispatch *dispatch, const clg_product *product, int width)
{
    const clg_epilogue *epilogue = &product->epilogue;
    const bool has_c = product->c.dtype != CLG_NO_DTYPE, c_varies_by_row = product->c.mn_stride != 0;
    clg_define_int(dispatch, "EPILOGUE_WIDTH", width);
    clg_define_int(dispatch, "STAGE", epilogue->stage);
    clg_define_type(dispatch, "ACC_T", clg_accumulator_dtype(product));
    clg_define_type(dispatch, "REAL_T", clg_real_dtype(product));
    clg_define_type(dispatch, "DST_T", product->dst.dtype);
    clg_define_int(dispatch, "DST_BYTES", clg_item_bytes(product->dst.dtype));
    clg_define_type(dispatch, "C_T", has_c ? product->c.dtype : CLG_INT32);
    clg_define_int(dispatch, "C_TERM",
                   !has_c            ? TERM_ABSENT
                   : c_varies_by_row ? TERM_PER_ELEMENT
                                     : TERM_PER_COLUMN);
    clg_define_int(dispatch, "C_IS_REAL", epilogue->c_is_real);
    clg_define_int(dispatch, "ACC_BYTES", clg_item_bytes(clg_accumulator_dtype(product)));
    clg_define_int(dispatch, "SCALES_ROWS", epilogue->scales_rows);
    clg_define_type(dispatch, "A_ZERO_T", epilogue->a_zero_term ? epilogue->a_zero_dtype : CLG_UINT8);
    clg_define_int(dispatch, "A_ZERO_TERM", epilogue->a_zero_term);
    clg_define_int(dispatch, "B_ZERO_TERM", epilogue->b_zero_term);
    clg_define_int(dispatch, "STAGE_TERM", epilogue->stage_term);
    clg_define_int(dispatch, "HAS_GROUPS", epilogue->has_groups);
    clg_define_int(dispatch, "ROW_SUMS_FUSED", clg_kernel_sums_rows(product));
    clg_define(dispatch, clg_activation_define(epilogue->activation), "");
}

static void define_routing(clg_dispatch *dispatch, const clg_routing *routing)
{
    clg_define_int(dispatch, "ROUTING", !routing ? 0 : routing->sorts ? ROUTES_BY_SEGMENTS : ROUTES_BY_IDS);
    if (!routing) return;
    if (!routing->sorts) clg_define_type(dispatch, "ID_T", routing->ids.info.dtype);
    dispatch->launch.buffers[MATMUL_SEGMENTS] = routing->table;
    dispatch->launch.buffers[MATMUL_DST_ROWS] = routing->order;
    dispatch->launch.params.matmul.routing = routing->params;
}

/* A search's maxima, whose number depends on the kernel, take the place of dst. */
static void place_maxima(clg_plan *plan, clg_dispatch *dispatch, const clg_product *product, int width)
{
    /* The skew keeps the rows in different sets of a CPU's cache. */
    enum { WIDEST_TILE = 256, SKEW = 16 };
    clg_maxima *maxima = product->epilogue.maxima;
    maxima->chunk_columns = width * (int)clg_max(maxima->joined_vectors, 1);
    maxima->row_stride = clg_round_up(product->n, WIDEST_TILE) / maxima->chunk_columns + SKEW;
    const int matrices = 1 + maxima->has_runners_up;
    maxima->data = clg_reserve_workspace(
        plan, clg_mul(matrices * product->m, maxima->row_stride * clg_item_bytes(product->dst.dtype)));
    dispatch->launch.buffers[MATMUL_DST] = maxima->data;
    dispatch->launch.params.matmul.epilogue.dst_row_stride = maxima->row_stride;
    clg_define_int(dispatch, "CHUNK_COLUMNS", maxima->chunk_columns);
    clg_define_int(dispatch, "HAS_RUNNERS_UP", maxima->has_runners_up);
    clg_define_int(dispatch, "C_IS_FACTOR", maxima->c_is_factor);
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
    const bool reads_broadcasts = may_read_broadcasts(product);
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
                              .batches = (int)clg_launched_batches(product),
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
    define_epilogue(dispatch, product, epilogue_width);
    define_routing(dispatch, product->routing);
    if (product->epilogue.maxima)
        place_maxima(plan, dispatch, product, epilogue_width);
    else
        clg_define_int(dispatch, "CHUNK_COLUMNS", 0);
    return dispatch;
}

clg_dispatch *clg_add_tile_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source, int group_size,
                                    int epilogue_width)
{
    const clg_variant *variant = &choice->variant;
    const int64_t tiles_m = clg_ceil_div(product->m, variant->tile_m),
                  tiles_n = clg_ceil_div(product->n, variant->tile_n);
    const int64_t groups = clg_mul(tiles_m * tiles_n, clg_launched_batches(product) * choice->splits);
    clg_dispatch *dispatch =
        clg_add_product_dispatch(plan, facts, product, source, groups, group_size, epilogue_width);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->tiles_m = (int)tiles_m;
    params->tiles_n = (int)tiles_n;
    params->splits = choice->splits;
    params->k_per_split = (int)choice->k_per_split;
    dispatch->launch.rough_ns = clg_rough_ns(variant, facts, product);
    clg_limit_registers(dispatch, facts, variant->max_registers);
    return dispatch;
}

clg_dispatch *clg_add_item_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                    const clg_choice *choice, const clg_kernel_source *source,
                                    int epilogue_width)
{
    const int group_size = (int)clg_min(clg_default_group_size(facts), CLG_BLOCK_ITEMS);
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, source, group_size, epilogue_width);
    dispatch->launch.groups = clg_ceil_div(dispatch->launch.groups, group_size);
    clg_define_im2col(dispatch, product);
    return dispatch;
}

void clg_define_im2col(clg_dispatch *dispatch, const clg_product *product)
{
    clg_define_int(dispatch, "READS_IM2COL", product->im2col != NULL);
    if (product->im2col) dispatch->launch.params.matmul.im2col = *product->im2col;
}
