/* Searches for the range of least squared error of each scale group. A round tries CLIP_TRIALS multiples of
 * the ends of the best range so far. A lane takes a piece of a group: if that is all of it, one launch runs
 * every round, and otherwise pick_clipping follows each.
 *
 * The whole ranges are taken as the offsets, and the pieces' errors as the scales. dst is the ranges kept.
 *
 * With correlations, the inputs' Hessian is taken for a diagonal plus one outer product. Clipping errs to one
 * side, so it matters whether errors add up or cancel along the inputs' mean.
 *
 * Compile time: those of access.cl; HAS_CORRELATIONS, which only a device's try_clipping defines. */

#include "formats/choosers.cl"
#include "tensor/access.cl"

#ifndef HAS_CORRELATIONS
#define HAS_CORRELATIONS 0
#endif

INLINE value_range load_range(global const float *ranges, clg_long groups)
{
    const value_range range = {ranges[0], ranges[RANGE_HIGHS * groups], ranges[RANGE_PEAKS * groups]};
    return range;
}

INLINE void store_range(global float *ranges, clg_long groups, const value_range range)
{
    ranges[0] = range.low, ranges[RANGE_HIGHS * groups] = range.high,
    ranges[RANGE_PEAKS * groups] = range.peak;
}

INLINE float moved_end(float end, float whole, float ratio, float widest)
{
    const float most = min(fabs(whole) * widest, FLT_MAX);
    return copysign(min(fabs(end) * ratio, most), whole);
}

INLINE value_range moved(const value_range kept, const value_range whole, const clip_move move, float widest)
{
    const float low = moved_end(kept.low, whole.low, move.low, widest),
                high = moved_end(kept.high, whole.high, move.high, widest);
    const value_range range = {low, high, copysign(max(fabs(low), fabs(high)), whole.peak)};
    return range;
}

/* A range whose scale overflows is kept, for the caller to refuse. */
INLINE bool is_gain(float error, float least) { return (error < least) & (least < INFINITY); }

#define WHOLE_RANGE(group) load_range(OFFSETS(float) + (group), p.groups)
#define KEPT_RANGE(group) (p.first_round ? load_range(DST(float) + (group), p.groups) : WHOLE_RANGE(group))
#define MOVE(round, trial) CONSTANTS(clip_move, p.moves_at)[(round)*CLIP_TRIALS + (trial)]

/* In a unit of each lane's own, a power of two in which squares neither overflow nor vanish. */
INLINE void choose_rounding(lane_rounding *with, const lane_ranges *ranges, const float *per_unit,
                            const chooser_params c)
{
    chosen_lanes chosen;
    choose_lanes(&chosen, ranges, c);
    FOR_EACH_LANE (l) {
        const float unit = as_float(0x7F000000 - as_int(per_unit[l])), scale = chosen.scale[l] * per_unit[l];
        with->scales[l] = scale, with->zero_points[l] = chosen.zero_point[l];
        with->offsets[l] = chosen.offset[l] * per_unit[l];
        with->encoder_offsets[l] = chosen.encoder_offset[l] * per_unit[l];
        with->multipliers[l] = chosen.multiplier[l] != 0 ? chosen.multiplier[l] * unit : reciprocal_of(scale);
    }
}

INLINE void measure_trials(float errors[CLIP_TRIALS][CODEC_LANES], const lane_rounding *with,
                           const float *per_unit, group_lanes *pieces, global const SRC_T *src,
                           global const float *importance, global const float *correlations,
                           const number_type codes, global const codebook *book, const clip_params p)
{
    EXACT_ARITHMETIC
#if HAS_CORRELATIONS
    float shared[CLIP_TRIALS][CODEC_LANES] = {{0}}, loadings[LOADS_AT_ONCE][CODEC_LANES];
#endif
    LANE_LOOP
    for (int trial = 0; trial < CLIP_TRIALS; trial++) {
        FOR_EACH_LANE (l) errors[trial][l] = 0;
    }
    for (clg_long i = 0; i < p.view.block; i += LOADS_AT_ONCE) {
        float x[LOADS_AT_ONCE][CODEC_LANES], weights[LOADS_AT_ONCE][CODEC_LANES];
        load_several(x, src, pieces, p.view, i);
        FOR_EACH_LOAD (j) load_weights(weights[j], importance, p.importance_at >= 0, pieces, p.view, i + j);
        FOR_EACH_LOAD (j)
            FOR_EACH_LANE (l) x[j][l] *= per_unit[l];
#if HAS_CORRELATIONS
        FOR_EACH_LOAD (j) {
            load_weights(loadings[j], correlations, true, pieces, p.view, i + j);
            FOR_EACH_LANE (l) {
                loadings[j][l] *= sqrt(weights[j][l]);
                weights[j][l] -= loadings[j][l] * loadings[j][l];
            }
        }
#endif
        LANE_LOOP
        for (int trial = 0; trial < CLIP_TRIALS; trial++) {
            FOR_EACH_LOAD (j) {
                float rounded[CODEC_LANES];
                round_trip(rounded, x[j], with + trial, codes, book);
                FOR_EACH_LANE (l)
                    errors[trial][l] += weights[j][l] * (rounded[l] - x[j][l]) * (rounded[l] - x[j][l]);
#if HAS_CORRELATIONS
                FOR_EACH_LANE (l) shared[trial][l] += loadings[j][l] * (rounded[l] - x[j][l]);
#endif
            }
        }
    }
#if HAS_CORRELATIONS
    LANE_LOOP
    for (int trial = 0; trial < CLIP_TRIALS; trial++) {
        FOR_EACH_LANE (l) errors[trial][l] += shared[trial][l] * shared[trial][l];
    }
#endif
}

ITEM_KERNEL(try_clipping, clip_params)
{
    const bool is_whole = p.units == p.groups;
    FOR_OWN_UNITS (first) {
        const int count = (int)min(END_UNIT - first, (clg_long)CODEC_LANES);
        group_lanes pieces;
        lane_ranges whole, kept;
        float per_unit[CODEC_LANES];
        find_groups(&pieces, p.view, first, count);
        FOR_EACH_LANE (l) {
            const clg_long piece = first + min(l, count - 1),
                           group = is_whole ? piece : piece / p.inner_pieces % p.groups;
            set_range(&whole, l, WHOLE_RANGE(group));
            set_range(&kept, l, KEPT_RANGE(group));
            per_unit[l] = as_float(0x7F000000 - unit_bits(whole.peak[l]));
        }
        for (int round = p.first_round; round < p.end_round; round++) {
            lane_rounding with[CLIP_TRIALS];
            float errors[CLIP_TRIALS][CODEC_LANES];
            NOT_UNROLLED
            for (int trial = 0; trial < CLIP_TRIALS; trial++) {
                const clip_move move = MOVE(round, trial);
                lane_ranges tried;
                FOR_EACH_LANE (l)
                    set_range(&tried, l, moved(range_of(&kept, l), range_of(&whole, l), move, p.widest));
                choose_rounding(with + trial, &tried, per_unit, p.chooser);
            }
            number_type codes = p.chooser.codes;
            FOR_THE_KIND(codes, measure_trials(errors, with, per_unit, &pieces, SRC(SRC_T),
                                               CONSTANTS(float, p.importance_at),
                                               CONSTANTS(float, p.correlations_at), codes,
                                               CONSTANTS(codebook, p.codebook_at), p));
            int best[CODEC_LANES] = {0};
            LANE_LOOP
            for (int trial = 0; trial < CLIP_TRIALS; trial++) {
                if (!is_whole) store_reals(SCALES(float) + trial * p.units + first, errors[trial], count);
                FOR_EACH_LANE (l) {
                    best[l] = is_gain(errors[trial][l], errors[0][l]) ? trial : best[l];
                    errors[0][l] = is_gain(errors[trial][l], errors[0][l]) ? errors[trial][l] : errors[0][l];
                }
            }
            FOR_EACH_LANE (l)
                set_range(&kept, l,
                          moved(range_of(&kept, l), range_of(&whole, l), MOVE(round, best[l]), p.widest));
        }
        FOR_EACH_LANE (l)
            if (is_whole && l < count) store_range(DST(float) + first + l, p.groups, range_of(&kept, l));
    }
}

/* A unit is a group. */
ITEM_KERNEL(pick_clipping, clip_params)
{
    const clg_long pieces = p.outer_pieces * p.groups * p.inner_pieces;
    for (clg_long group = FIRST_UNIT; group < END_UNIT; group++) {
        float errors[CLIP_TRIALS] = {0};
        for (clg_long start = group * p.inner_pieces; start < pieces; start += p.groups * p.inner_pieces) {
            for (clg_long piece = start; piece < start + p.inner_pieces; piece++) {
                UNROLLED
                for (int trial = 0; trial < CLIP_TRIALS; trial++)
                    errors[trial] += SCALES(float)[trial * pieces + piece];
            }
        }
        int best = 0;
        UNROLLED
        for (int trial = 1; trial < CLIP_TRIALS; trial++)
            if (is_gain(errors[trial], errors[0])) best = trial, errors[0] = errors[trial];
        store_range(DST(float) + group, p.groups,
                    moved(KEPT_RANGE(group), WHOLE_RANGE(group), MOVE(p.first_round, best), p.widest));
    }
}
