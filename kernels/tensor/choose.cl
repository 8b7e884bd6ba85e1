/* Writes the qparams of each scale group, as float32.
 *
 * Compile time: those of access.cl. */

#include "formats/choosers.cl"
#include "tensor/access.cl"

/* Takes the ranges to lay the levels on as src, and those that must come back finite as the scales. */
ITEM_KERNEL(choose_from_ranges, choose_params)
{
    const clg_long groups = p.units;
    for (clg_long group = FIRST_UNIT; group < END_UNIT; group++) {
        global const float *kept = SRC(float) + group, *full = SCALES(float) + group;
        const value_range range = {kept[0], kept[RANGE_HIGHS * groups], kept[RANGE_PEAKS * groups]},
                          bounds = {full[0], full[RANGE_HIGHS * groups]};
        const qparams chosen = choose_qparams(range, p.chooser);
        global float *dst = DST(float) + group;
        dst[QPARAM_SCALES * groups] =
            finite_scale(chosen, bounds, p.chooser, CONSTANTS(codebook, p.codebook_at));
        dst[QPARAM_ZERO_POINTS * groups] = chosen.zero_point;
        dst[QPARAM_MULTIPLIERS * groups] = chosen.multiplier;
        if (!p.chooser.has_offsets) continue;
        dst[QPARAM_OFFSETS * groups] = chosen.offset;
        dst[QPARAM_ENCODER_OFFSETS * groups] = chosen.encoder_offset;
    }
}
