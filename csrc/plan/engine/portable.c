#include "plan/engine/portable.h"

/* The longest q8_block that one work-item of activations.cl writes, and the shortest that is worth
 * scaling. */
enum { LONGEST_STEP = 32, SHORTEST_STEP = 16 };

void clg_define_dot4(clg_plan *plan, clg_dispatch *dispatch, const clg_device_facts *facts)
{
    /* The best comes first. */
    static const struct {
        unsigned capability;
        const char *name;
    } forms[] = {{CLG_CAP_DP4A, "DOT4_DP4A"},   {CLG_CAP_SUDOT4, "DOT4_SUDOT4"},
                 {CLG_CAP_SDOT4, "DOT4_SDOT4"}, {CLG_CAP_KHRONOS_DOT, "DOT4_KHRONOS"},
                 {CLG_CAP_ARM_DOT, "DOT4_ARM"}, {0, "0"}};
    int form = 0;
    while (forms[form].capability & ~facts->capabilities) form++;
    plan->capabilities |= forms[form].capability;
    clg_define(dispatch, "DOT4", forms[form].name);
}

void clg_define_column_cursor(clg_plan *plan, clg_dispatch *dispatch, const clg_weights *w, int tile_n,
                              int step_k)
{
    const int size_k = step_k * tile_n / dispatch->launch.group_size, block = w->layout.block_k;
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, 1);
    clg_define_int(dispatch, "COLUMN_K", size_k);
    clg_define_int(dispatch, "BLOCK_K", clg_min(block & -block, size_k));
}

int clg_gpu_q8_block_k(const clg_weights *w) { return (int)clg_min(clg_q8_block_k(w), LONGEST_STEP); }

const char *clg_why_not_q8_blocks(const clg_weights *w)
{
    return clg_q8_block_k(w) < SHORTEST_STEP ? "the weights' blocks are no multiple of 16 along K" : NULL;
}

const char *clg_why_not_w4a8(const clg_weights *w)
{
    if (!clg_has_integer_levels(w)) return "the weights are not integers";
    if (w->low_bits + w->high_bits > 8) return "the weights have too many bits";
    return clg_why_not_q8_blocks(w);
}

clg_activations_layout clg_gpu_q8_blocks(const clg_variant *variant, const clg_device_facts *facts,
                                         const clg_product *product)
{
    (void)variant, (void)facts;
    return (clg_activations_layout){ACTIVATIONS_AS_Q8_BLOCKS, clg_gpu_q8_block_k(product->b.quantized)};
}
