/* Dequantizing packed weights into the workspace, for the kernels that multiply floats. */
#include "plan/prologue/prologue.h"

static const clg_kernel_source dequantize_source = {"dequantize_weights",
                                                    "portable/prologue/dequantize_weights.cl"};

void clg_dequantize_weights(clg_plan *plan, const clg_device_facts *facts, clg_product *product)
{
    clg_matrix *b = &product->b;
    const clg_weights *w = b->quantized;
    const clg_ref packed = b->elements.data;
    const bool to_tiles = b->layout.kind != CLG_PLAIN, normalizes = clg_normalize_columns(product);
    const int64_t elements = to_tiles ? clg_layout_elements(&b->layout, w->n, w->k)
                                      : w->layout.words_down * w->pack_factor * w->padded_n;
    b->elements.data = clg_reserve_workspace(plan, clg_mul(elements, clg_item_bytes(b->dtype)));
    b->quantized = NULL;

    const int columns = facts->target->is_serial ? WEIGHT_PANEL : 8;
    const int64_t items_across = w->padded_n / columns;
    clg_dispatch *dispatch =
        clg_add_quant_dispatch(plan, facts, &dequantize_source, w->layout.words_down * items_across, packed,
                               &(clg_quantized){0}, b->elements.data);
    dispatch->launch.params_bytes = sizeof(weights_params);
    clg_allow_parts(&dispatch->launch, offsetof(weights_params, first_group));
    dispatch->launch.params.weights = (weights_params){.strides[QUANT_DST].down = w->padded_n,
                                                       .layout = clg_define_weights(plan, dispatch, w, 8),
                                                       .k = (int)w->k,
                                                       .n = (int)w->n,
                                                       .items_across = (int)items_across};
    clg_define_type(dispatch, "DST_T", b->dtype);
    clg_define_int(dispatch, "COLUMNS", columns);
    clg_define_int(dispatch, "TO_TILES", to_tiles);
    clg_define_int(dispatch, "NORMALIZES", normalizes);
}
