/* How mixed_input.cl makes fragments of a product's packed weights, and where it applies their scales. */
#ifndef CLG_FRAGMENTS_H
#define CLG_FRAGMENTS_H

#include "plan/engine/engine.h"

enum { TALLEST_SUBTILE = 128 };

static inline bool clg_uses_wgmma(const clg_variant *variant) { return variant->needs & CLG_CAP_WGMMA; }

/* The longest range of K that lies in one of the weights' blocks, and in one slice. `w` may be NULL. */
int clg_slice_group_k(const clg_variant *variant, const clg_weights *w);
/* Whether the levels are multiplied as they are, and each scale group's accumulators are then scaled. */
bool clg_scales_accumulators(const clg_variant *variant, const clg_product *product);

/* Whether the weights are instead scaled, and so rounded to x's dtype. */
bool clg_rounds_fragments(const clg_variant *variant, const clg_product *product);
/* The member of clg_engine. */
double clg_decoding_instructions(const clg_variant *variant, const clg_product *product);

/* The defines of tile_products.cl and of the files that it includes, but for those of the tile's shape. */
void clg_define_fragments(clg_plan *plan, clg_dispatch *dispatch, const clg_variant *variant,
                          const clg_product *product);

#endif
