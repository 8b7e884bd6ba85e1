/* Packed quantized weights. kernels/quant/weights.cl has their layout. */
#ifndef CLG_PLAN_WEIGHTS_H
#define CLG_PLAN_WEIGHTS_H

#include "plan/product/product.h"

typedef struct {
    weights_layout layout;
    int bits, word_terms; /* as stored */
    int64_t padded_n, bytes;
    bool words_share_blocks;
} clg_packed_weights;

clg_status clg_lay_out_weights(const clg_weights_format *format, clg_packed_weights *packed, clg_error *err);

/* Makes the product's b a matrix in the workspace, dequantized from the weights in CLG_SLOT_B. */
void clg_expand_weights(clg_plan *plan, const clg_device_facts *facts, const clg_weights_format *format,
                        const clg_packed_weights *packed, clg_product *product);

#endif
