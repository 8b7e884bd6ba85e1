/* A layer's float x, where it is reordered, divided, rotated or quantized on its way to the product. */
#ifndef CLG_PLAN_ACTIVATIONS_H
#define CLG_PLAN_ACTIVATIONS_H

#include "plan/operand/weights.h"

struct clg_activations {
    clg_tensor x;
    const clg_weights *w;          /* that it is multiplied by */
    clg_input_transform transform; /* that w has, and that x must undo */
    const clg_format *format;      /* optional: to quantize it */
    int64_t
        block; /* the scale group of dynamic scales, which is K if they are per-token; 0 for a static one */
};

/* How an engine takes them. */
typedef struct {
    int kind;                 /* ACTIVATIONS_AS_* */
    int q8_block_k;           /* of ACTIVATIONS_AS_Q8_BLOCKS */
    int tile_m, scale_groups; /* of ACTIVATIONS_AS_TILES; without scale groups, the scales are per-token */
    bool is_fused;            /* the engine reads x, and quantizes it itself */
} clg_activations_layout;

#define CLG_MAX_Q8_BLOCK_K 64
#define CLG_ACTIVATION_TILE_K 128

/* Those of all batches. */
int64_t clg_token_count(const clg_activations *acts);
/* The elements of a token that share a scale, and the number of such groups. */
int64_t clg_scale_group_k(const clg_activations *acts);
int64_t clg_scale_group_count(const clg_activations *acts);
/* Whether they take a block-scaled format, as MX and NVFP4 are, with its own blocks and chooser. */
static inline bool clg_is_block_scaled(const clg_activations *acts)
{
    return acts->format && acts->format->granularity == CLG_PER_BLOCK;
}
/* Whether the scales are dynamic, and the greatest magnitude over the greatest level, for codes of 8 bits
 * that are rounded to even. */
bool clg_is_symmetric(const clg_activations *acts);
/* Whether they are codes of 8 bits with one dynamic scale in each step of a W4A8 engine. */
bool clg_suits_w4a8(const clg_activations *acts);
/* Whether a W4A8 product can make bytes of the weights' levels times their integer scales, and sum all of K
 * in int32. */
bool clg_scales_codes(const clg_product *product);
/* Whether x needs no input transform, and its tokens are evenly spaced. Fused layouts need both. */
bool clg_is_plain_matrix(const clg_activations *acts);

/* The dtype of ACTIVATIONS_AS_FLOATS. */
clg_dtype clg_float_activations_dtype(const clg_device_facts *facts, const clg_activations *acts);
/* The layout in which the device's W4A8 engines take activations with scale groups. */
static inline int clg_group_layout(const clg_device_facts *facts)
{
    return facts->capabilities & CLG_CAP_MMA ? ACTIVATIONS_AS_TILES : ACTIVATIONS_AS_Q8_BLOCKS;
}

/* The longest q8_block that lies in one of the weights' blocks. */
int clg_q8_block_k(const clg_weights *w);
int64_t clg_q8_row_bytes(int64_t k, int q8_block_k);
int64_t clg_activation_tile_bytes(int tile_m, int scale_groups);

#endif
