/* Writes the qparams that scale_search.cl finds, as float32. Its second stage reads those of the first, and
 * takes their ranges in each super-block as the scales and the offsets.
 *
 * Compile time: those of access.cl. */

#include "formats/scale_search.cl"
#include "tensor/access.cl"

INLINE void load_searched_blocks(searched_blocks *b, global const SRC_T *src, global const float *importance,
                                 group_lanes *groups, const choose_params p)
{
    b->length = ((int)p.view.block + VALUES_AT_ONCE - 1) / VALUES_AT_ONCE * VALUES_AT_ONCE;
    for (int i = 0; i < b->length; i++) {
        load_from_groups(b->x[i], src, groups, p.view, i);
        load_weights(b->weights[i], importance, p.importance_at >= 0, groups, p.view, i);
    }
    normalize_blocks(b);
}

ITEM_KERNEL(search_qparams, choose_params)
{
    global const codebook *book = CONSTANTS(codebook, p.codebook_at);
    global float *scales = DST(float) + QPARAM_SCALES * p.units,
                 *offsets = DST(float) + QPARAM_OFFSETS * p.units;
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        group_lanes groups;
        searched_blocks blocks;
        block_fit best = {0}, super = {0};
        find_groups(&groups, p.view, first, count);
        load_searched_blocks(&blocks, SRC(SRC_T), CONSTANTS(float, p.importance_at), &groups, p);
        if (!p.finds_multiples) {
            search_scales(&best, &blocks, p.chooser, book);
            for (int l = 0; l < count && !p.super_blocks; l++)
                best.scale[l] = stored_as(best.scale[l], p.chooser.super_scales);
        } else {
            const clg_long supers_along = p.super_groups / p.view.outer / p.view.inner;
            clg_long last_index = -1;
            for (int l = 0; l < count; l++) {
                const clg_long index =
                    (groups.outer[l] * supers_along + groups.block[l] / p.super_blocks) * p.view.inner +
                    groups.inner[l];
                const clg_long peak = RANGE_PEAKS * p.super_groups + index;
                best.scale[l] = scales[first + l];
                if (p.chooser.has_offsets) best.offset[l] = offsets[first + l];
                if (l > 0 && index == last_index) {
                    super.scale[l] = super.scale[l - 1], super.offset[l] = super.offset[l - 1];
                    continue;
                }
                last_index = index;
                super.scale[l] = super_scale_for(SCALES(float)[peak], p.chooser);
                if (p.chooser.has_offsets)
                    super.offset[l] = -super_scale_for(fabs(OFFSETS(float)[peak]), p.chooser);
                if (groups.block[l] % p.super_blocks) continue;
                DST(float)[QPARAM_SUPER_SCALES * p.units + index] = super.scale[l];
                DST(float)[QPARAM_SUPER_OFFSETS * p.units + index] = super.offset[l];
            }
            search_multiples(&best, &blocks, &super, p.chooser, book);
        }
        store_reals(scales + first, best.scale, count);
        if (p.chooser.has_offsets) store_reals(offsets + first, best.offset, count);
    }
}
