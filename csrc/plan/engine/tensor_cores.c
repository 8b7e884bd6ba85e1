#include "plan/engine/tensor_cores.h"

void clg_fit_step(clg_variant *variant, clg_dtype dtype)
{
    variant->tile_k = clg_tile_layout(dtype, false).depth;
}

clg_layout clg_tensor_core_layout(const clg_variant *variant, clg_dtype dtype)
{
    if (variant->family == CLG_NATIVE) return (clg_layout){0};
    return clg_tile_layout(dtype, clg_reads_tf32_pairs(variant));
}

/* The first of each pair of TF32 blocks serves as a whole tile. */
bool clg_reads_tiles(const clg_variant *variant, const clg_product *product)
{
    const clg_layout *layout = &product->b.layout;
    const bool has_pairs = clg_reads_tf32_pairs(variant) || layout->private_flags & LAYOUT_TF32_PAIRS;
    const clg_layout tiles = clg_tile_layout(product->b_dtype, has_pairs);
    return clg_layouts_match(layout, &tiles);
}

bool clg_is_whole_chunks(const clg_matrix *a, int64_t elements)
{
    return elements * clg_item_bytes(a->dtype) % CHUNK_BYTES == 0;
}

bool clg_batches_are_aligned(const clg_product *product, const clg_matrix *operand)
{
    bool is_aligned = true;
    for (int d = 0; d < product->batches.rank; d++)
        is_aligned &= clg_is_whole_chunks(operand, operand->elements.batch_strides[d]);
    return is_aligned;
}

bool clg_rows_are_aligned(const clg_product *product)
{
    const clg_matrix *a = &product->a;
    return a->k_stride == 1 && clg_is_whole_chunks(a, a->mn_stride) && clg_batches_are_aligned(product, a);
}

bool clg_rows_are_whole_chunks(const clg_product *product)
{
    return clg_rows_are_aligned(product) && clg_is_whole_chunks(&product->a, product->k);
}

const char *clg_why_no_im2col_chunks(const clg_variant *variant, const clg_device_facts *facts,
                                     const clg_product *product)
{
    (void)variant, (void)facts;
    if (!product->im2col) return NULL;
    if (!product->im2col->chunks.contiguous || product->a.dtype != product->a_dtype)
        return "its im2col takes only NHWC, where x has w's dtype and a pixel's channels are a multiple "
               "of 16 bytes";
    return product->epilogue.b_zero_term ? "it does not sum im2col's rows for the weights' zero points"
                                         : NULL;
}

void clg_define_im2col_chunks(clg_dispatch *dispatch, const clg_product *product, int copying_warps)
{
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "IM2COL_COPIERS", (int64_t)WARP * copying_warps);
    clg_define_int(dispatch, "PADS_WITH_ZEROS", !product->im2col || !product->im2col->pad_value);
}

void clg_define_mma(clg_dispatch *dispatch, clg_dtype a, clg_dtype b, clg_mma_form form)
{
    if (form.widens_to_half) a = b = CLG_FLOAT16;
    clg_define(dispatch, "A_PTX", clg_traits_of(a)->in_ptx);
    clg_define(dispatch, "B_PTX", clg_traits_of(b)->in_ptx);
    clg_define_int(dispatch, "MMA_K", MMA_BYTES / clg_item_bytes(a));
    clg_define_int(dispatch, "MMA_IS_FLOAT", clg_is_float(a));
    clg_define_int(dispatch, "IS_TURING", form.is_turing);
    clg_define_int(dispatch, "WIDENS_TO_HALF", form.widens_to_half);
    clg_define_int(dispatch, "IS_3XTF32", form.is_3xtf32);
    clg_define_int(dispatch, "B_HAS_TF32_PAIRS", form.b_has_tf32_pairs);
}

void clg_define_warps(clg_dispatch *dispatch, const clg_variant *variant)
{
    clg_define_int(dispatch, "WARP_ROWS", variant->tile_m / variant->items_m);
    clg_define_int(dispatch, "WARP_COLUMNS", variant->tile_n / variant->items_n);
}

clg_dispatch *clg_add_pipelined_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                         const clg_product *product, const clg_choice *choice,
                                         const clg_kernel_source *source, int warps, int vector_width)
{
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, choice, source, WARP * warps, vector_width);
    clg_define_int(dispatch, "TILE_M", choice->variant.tile_m);
    clg_define_int(dispatch, "TILE_N", choice->variant.tile_n);
    clg_define_int(dispatch, "PIPELINE_STAGES", choice->variant.stages);
    return dispatch;
}

clg_dispatch *clg_add_tensor_core_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                           const clg_product *product, const clg_choice *choice,
                                           const clg_kernel_source *source, int warps)
{
    const int vector_width = choice->variant.family == CLG_NATIVE ? WIDTH_OTHERWISE : WIDTH_IN_TILES;
    clg_maxima *maxima = product->epilogue.maxima;
    if (maxima && maxima->wants_long_chunks && vector_width == WIDTH_IN_TILES)
        maxima->joined_vectors = LANES_OF_A_ROW;
    clg_dispatch *dispatch =
        clg_add_pipelined_dispatch(plan, facts, product, choice, source, warps, vector_width);
    clg_require_alignment(plan, product->a.elements.data, CHUNK_BYTES);
    const clg_mma_form form = {.widens_to_half = clg_takes_as_halves(&choice->variant, product),
                               .is_3xtf32 = choice->variant.arithmetic == CLG_3XTF32,
                               .b_has_tf32_pairs = product->b.layout.private_flags & LAYOUT_TF32_PAIRS};
    clg_define_mma(dispatch, product->a_dtype, product->b_dtype, form);
    return dispatch;
}

void clg_make_persistent(clg_launch *launch, const clg_device_facts *facts, int groups_per_unit)
{
    launch->is_divisible = false;
    /* A count of tiles that is too large stays, for the plan's check to refuse. */
    if (launch->groups <= INT32_MAX)
        launch->groups = clg_min(launch->groups, (int64_t)facts->info.compute_units * groups_per_unit);
}

void clg_add_tensor_maps(clg_plan *plan, clg_launch *launch, const boxed_matrix *matrices, int count)
{
    launch->is_divisible = false;
    launch->uses_tma = true;
    launch->params_bytes = sizeof(tma_params);
    for (int i = 0; i < TENSOR_MAPS; i++)
        launch->params.tma.matrices[i] = i < count ? matrices[i] : (boxed_matrix){0};
    launch->params.tma.has_maps = false;
    launch->buffers[MATMUL_SCRATCH] =
        clg_reserve_workspace(plan, clg_mul(launch->groups, (int64_t)count * TENSOR_MAP_BYTES));
}
