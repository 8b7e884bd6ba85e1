/* The range of each block of real numbers, or of ranges. A lane takes a block. Magnitudes are compared as
 * bits, so infinity and NaN become the peak.
 *
 * Compile time: those of access.cl. */

#include "tensor/access.cl"

ITEM_KERNEL(find_ranges, ranges_params)
{
    for (clg_long first = FIRST_UNIT; first < END_UNIT; first += CODEC_LANES) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        group_lanes groups;
        find_groups(&groups, p.view, first, count);
        float lows[CODEC_LANES], highs[CODEC_LANES], peaks[CODEC_LANES];
        int magnitudes[CODEC_LANES];
        FOR_EACH_LANE (l) lows[l] = INFINITY, highs[l] = -INFINITY, peaks[l] = 0, magnitudes[l] = -1;
        for (clg_long i = 0; i < p.view.block; i++) {
            float x[CODEC_LANES];
            load_from_groups(x, SRC(SRC_T), &groups, p.view, i);
            FOR_EACH_LANE (l) lows[l] = x[l] < lows[l] ? x[l] : lows[l];
            if (p.src_array_length)
                load_from_groups(x, SRC(SRC_T) + RANGE_HIGHS * p.src_array_length, &groups, p.view, i);
            FOR_EACH_LANE (l) highs[l] = x[l] > highs[l] ? x[l] : highs[l];
            if (p.src_array_length)
                load_from_groups(x, SRC(SRC_T) + RANGE_PEAKS * p.src_array_length, &groups, p.view, i);
            FOR_EACH_LANE (l) {
                const int magnitude = as_int(x[l]) & 0x7FFFFFFF;
                peaks[l] = magnitude > magnitudes[l] ? x[l] : peaks[l];
                magnitudes[l] = max(magnitudes[l], magnitude);
            }
        }
        store_reals(DST(float) + RANGE_LOWS * p.units + first, lows, count);
        store_reals(DST(float) + RANGE_HIGHS * p.units + first, highs, count);
        store_reals(DST(float) + RANGE_PEAKS * p.units + first, peaks, count);
    }
}
