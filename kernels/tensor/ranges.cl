/* The range of each block of real numbers, or of ranges. A lane takes a block. Magnitudes are compared as
 * bits, so infinity and NaN become the peak.
 *
 * Compile time: those of access.cl. */

#include "formats/choosers.cl"
#include "tensor/access.cl"

INLINE void widen_ranges(lane_ranges *ranges, int *magnitudes, const float *lows, const float *highs,
                         const float *peaks)
{
    FOR_EACH_LANE (l) {
        const int magnitude = as_int(peaks[l]) & 0x7FFFFFFF;
        ranges->low[l] = lows[l] < ranges->low[l] ? lows[l] : ranges->low[l];
        ranges->high[l] = highs[l] > ranges->high[l] ? highs[l] : ranges->high[l];
        ranges->peak[l] = magnitude > magnitudes[l] ? peaks[l] : ranges->peak[l];
        magnitudes[l] = max(magnitudes[l], magnitude);
    }
}

ITEM_KERNEL(find_ranges, ranges_params)
{
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        group_lanes groups;
        find_groups(&groups, p.view, first, count);
        lane_ranges found;
        int magnitudes[CODEC_LANES];
        FOR_EACH_LANE (l)
            found.low[l] = INFINITY, found.high[l] = -INFINITY, found.peak[l] = 0, magnitudes[l] = -1;
        float x[RANGE_ARRAYS][LOADS_AT_ONCE][CODEC_LANES];
        for (clg_long i = 0; i < p.view.block && !p.src_array_length; i += LOADS_AT_ONCE) {
            load_several(x[0], SRC(SRC_T), &groups, p.view, i);
            FOR_EACH_LOAD (j) widen_ranges(&found, magnitudes, x[0][j], x[0][j], x[0][j]);
        }
        for (clg_long i = 0; i < p.view.block && p.src_array_length; i += LOADS_AT_ONCE) {
            UNROLLED
            for (int array = 0; array < RANGE_ARRAYS; array++)
                load_several(x[array], SRC(SRC_T) + array * p.src_array_length, &groups, p.view, i);
            FOR_EACH_LOAD (j)
                widen_ranges(&found, magnitudes, x[RANGE_LOWS][j], x[RANGE_HIGHS][j], x[RANGE_PEAKS][j]);
        }
        store_reals(DST(float) + RANGE_LOWS * p.units + first, found.low, count);
        store_reals(DST(float) + RANGE_HIGHS * p.units + first, found.high, count);
        store_reals(DST(float) + RANGE_PEAKS * p.units + first, found.peak, count);
    }
}
