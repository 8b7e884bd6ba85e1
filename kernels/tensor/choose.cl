/* Writes the qparams of each scale group, as float32.
 *
 * Compile time: those of access.cl. */

#include "formats/choosers.cl"
#include "tensor/access.cl"

/* Takes the ranges to lay the levels on as src, and those that must come back finite as the scales. */
ITEM_KERNEL(choose_from_ranges, choose_params)
{
    const clg_long groups = p.units;
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        global const float *kept = SRC(float) + first, *full = SCALES(float) + first;
        global float *dst = DST(float) + first;
        lane_ranges ranges;
        chosen_lanes chosen;
        load_reals(ranges.low, kept, count), load_reals(ranges.high, kept + RANGE_HIGHS * groups, count);
        load_reals(ranges.peak, kept + RANGE_PEAKS * groups, count);
        choose_lanes(&chosen, &ranges, p.chooser);
        int near_the_limit = 0;
        FOR_EACH_LANE (l) near_the_limit |= may_overflow(chosen.scale[l], p.chooser);
        for (int l = 0; near_the_limit && l < count; l++) {
            const qparams own = {chosen.scale[l], chosen.zero_point[l], 0, chosen.multiplier[l]};
            const value_range bounds = {full[l], full[RANGE_HIGHS * groups + l]};
            chosen.scale[l] = finite_scale(own, bounds, p.chooser, CONSTANTS(codebook, p.codebook_at));
        }
        store_reals(dst + QPARAM_SCALES * groups, chosen.scale, count);
        store_reals(dst + QPARAM_ZERO_POINTS * groups, chosen.zero_point, count);
        store_reals(dst + QPARAM_MULTIPLIERS * groups, chosen.multiplier, count);
        if (!p.chooser.has_offsets) continue;
        store_reals(dst + QPARAM_OFFSETS * groups, chosen.offset, count);
        store_reals(dst + QPARAM_ENCODER_OFFSETS * groups, chosen.encoder_offset, count);
    }
}
