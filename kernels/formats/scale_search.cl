/* The chooser of GGUF's K and IQ types and of qoq: a search for the scale and the offset of least squared
 * error. Each lane is a block. The host compiles this file too.
 *
 * The first stage tries several scales, rounds with each, and refits it to those levels by least squares.
 * Where a block's scale is an integer times that of its super-block, the second stage tries the nearest
 * integers.
 *
 * Compile time: those of codec.cl. */

#include "formats/choosers.cl"
#include "tensor/params.h"

/* A block is padded to a multiple of this, with values that weigh nothing. */
enum { VALUES_AT_ONCE = 8 };

/* Values are divided by `unit`, a power of two, so that their squares neither overflow nor vanish. */
typedef struct {
    float x[LONGEST_SEARCHED_BLOCK][CODEC_LANES], weights[LONGEST_SEARCHED_BLOCK][CODEC_LANES];
    float unit[CODEC_LANES], per_unit[CODEC_LANES], low[CODEC_LANES], high[CODEC_LANES], weight[CODEC_LANES];
    int length;
} searched_blocks;

typedef struct {
    float scale[CODEC_LANES], offset[CODEC_LANES], error[CODEC_LANES];
} block_fit;

/* Fills in all but `x`, `weights` and `length`. */
INLINE void normalize_blocks(searched_blocks *b)
{
    FOR_EACH_LANE (l) b->low[l] = INFINITY, b->high[l] = -INFINITY, b->weight[l] = 0;
    for (int first = 0; first < b->length; first += VALUES_AT_ONCE) {
        FOR_EACH_LANE (l) {
            UNROLLED
            for (int i = 0; i < VALUES_AT_ONCE; i++) {
                const float x = b->x[first + i][l];
                b->low[l] = min(b->low[l], x), b->high[l] = max(b->high[l], x);
                b->weight[l] += b->weights[first + i][l];
            }
        }
    }
    FOR_EACH_LANE (l) {
        const int bits = unit_bits(max(-b->low[l], b->high[l]));
        b->unit[l] = as_float(bits), b->per_unit[l] = as_float(0x7F000000 - bits);
        b->low[l] *= b->per_unit[l], b->high[l] *= b->per_unit[l];
    }
    for (int i = 0; i < b->length; i++) {
        FOR_EACH_LANE (l) b->x[i][l] *= b->per_unit[l];
    }
}

/* Weighted sums over a block, of the residuals r and the levels q. */
typedef struct {
    float errors[CODEC_LANES], products[CODEC_LANES], squares[CODEC_LANES]; /* r r, r q and q q */
    float residuals[CODEC_LANES], levels[CODEC_LANES];                      /* r and q, for offsets */
} block_sums;

INLINE void sum_blocks(block_sums *sums, const block_fit *fit, const searched_blocks *b, bool has_offsets,
                       const number_type codes, global const codebook *book)
{
    EXACT_ARITHMETIC
    float inverse[CODEC_LANES], zeros[CODEC_LANES];
    FOR_EACH_LANE (l) {
        inverse[l] = fabs(fit->scale[l]) < 0x1p-100f ? 0 : quotient_1(1, fit->scale[l]);
        zeros[l] = sums->errors[l] = sums->products[l] = sums->squares[l] = sums->residuals[l] =
            sums->levels[l] = 0;
    }
    for (int first = 0; first < b->length; first += VALUES_AT_ONCE) {
        float x[VALUES_AT_ONCE][CODEC_LANES], levels[VALUES_AT_ONCE][CODEC_LANES];
        UNROLLED
        for (int i = 0; i < VALUES_AT_ONCE; i++) {
            FOR_EACH_LANE (l) {
                x[i][l] = has_offsets ? b->x[first + i][l] - fit->offset[l] : b->x[first + i][l];
                levels[i][l] = x[i][l] * inverse[l];
            }
            round_to_levels(levels[i], zeros, codes, book);
        }
        FOR_EACH_LANE (l) {
            UNROLLED
            for (int i = 0; i < VALUES_AT_ONCE; i++) {
                const float level = levels[i][l], weight = b->weights[first + i][l],
                            residual = x[i][l] - level * fit->scale[l];
                sums->errors[l] += weight * residual * residual;
                sums->products[l] += weight * residual * level, sums->squares[l] += weight * level * level;
                if (has_offsets) sums->residuals[l] += weight * residual, sums->levels[l] += weight * level;
            }
        }
    }
}

/* Sets the error of rounding with `fit`. With `refits`, it then becomes the best fit to those levels that the
 * format allows: GGUF's offsets are never positive. */
INLINE void measure_fit(block_fit *fit, const searched_blocks *b, bool refits, const chooser_params c,
                        global const codebook *book)
{
    EXACT_ARITHMETIC
    block_sums s;
    number_type codes = c.codes;
    if (c.has_offsets) {
        codes.kind = LEVELS_ARE_INTEGERS, sum_blocks(&s, fit, b, true, codes, book);
    } else {
        FOR_THE_KIND(codes, sum_blocks(&s, fit, b, false, codes, book));
    }
    FOR_EACH_LANE (l) fit->error[l] = s.errors[l];
    if (!refits) return;
    float shifts[CODEC_LANES] = {0};
    if (c.has_offsets) {
        FOR_EACH_LANE (l) {
            const float determinant = b->weight[l] * s.squares[l] - s.levels[l] * s.levels[l],
                        shift = quotient_1(s.squares[l] * s.residuals[l] - s.levels[l] * s.products[l],
                                           determinant);
            shifts[l] =
                determinant > 0x1p-12f * b->weight[l] * s.squares[l] ? min(shift, -fit->offset[l]) : 0;
        }
    }
    FOR_EACH_LANE (l) {
        const float product = s.products[l] - shifts[l] * s.levels[l],
                    growth = s.squares[l] > 0 ? quotient_1(product, s.squares[l]) : 0;
        fit->scale[l] += growth, fit->offset[l] += shifts[l];
        /* Cancellation must not make a far start look best. */
        fit->error[l] *= 1 + 0x1p-18f;
        fit->error[l] -= shifts[l] * (2 * s.residuals[l] - shifts[l] * b->weight[l]) + growth * product;
    }
}

/* Nearly equal values fit any level alike. The margin leaves all such blocks with the first fit, so that
 * their scales are alike too, and can be multiples of one. */
INLINE void keep_better_fit(block_fit *best, const block_fit *other, bool is_first)
{
    if (is_first) *best = *other;
    FOR_EACH_LANE (l) {
        const bool is_better = other->error[l] < (1 - 0x1p-12f) * best->error[l];
        best->scale[l] = is_better ? other->scale[l] : best->scale[l];
        best->offset[l] = is_better ? other->offset[l] : best->offset[l];
        best->error[l] = is_better ? other->error[l] : best->error[l];
    }
}

/* Few levels leave few ways to round a block. */
INLINE bool needs_few_trials(const chooser_params c)
{
    return !c.has_offsets && c.scales.min < 0 && c.codes.max - c.codes.min < 8;
}
INLINE int scales_tried(const chooser_params c) { return needs_few_trials(c) ? 6 : 20; }

/* With offsets, each end of the range lies on, inside or beyond the outermost level. Without, the peak lies
 * around the lowest level or the highest, as far as the scales' sign is free. In the first trial, the range
 * just fills the levels. */
INLINE void propose_fit(block_fit *fit, int trial, const searched_blocks *b, const chooser_params c,
                        global const codebook *book)
{
    EXACT_ARITHMETIC
    if (c.has_offsets) {
        const float below = (float)((trial + 1) % 4 - 1) * 0.3f,
                    above = (float)((trial / 4 + 2) % 5 - 2) * 0.3f;
        FOR_EACH_LANE (l) {
            const float low = min(b->low[l], 0.0f);
            fit->scale[l] = quotient_1(b->high[l] - low, (float)c.codes.max + below + above);
            fit->offset[l] = min(low + below * fit->scale[l], 0.0f);
        }
        return;
    }
    const bool is_listed = c.codes.kind == LEVELS_ARE_LISTED, is_signed = c.scales.min < 0;
    const float lowest = is_listed ? book->sorted_levels[0] : (float)c.codes.min,
                highest = is_listed ? book->sorted_levels[c.codes.max] : (float)c.codes.max;
    const float step = quotient_1(highest - lowest, (float)(c.codes.max - c.codes.min));
    const int of_a_sign = is_signed ? scales_tried(c) / 2 : scales_tried(c),
              inside = needs_few_trials(c) ? 1 : 5;
    const float beyond = step * ((float)((trial + inside) % of_a_sign - inside) * (needs_few_trials(c) ? 0.4f
                                                                                   : is_signed         ? 0.23f
                                                                                               : 0.2f));
    FOR_EACH_LANE (l) fit->offset[l] = 0;
    if (is_signed) {
        const float level = trial >= of_a_sign ? highest + beyond : lowest - beyond;
        FOR_EACH_LANE (l) fit->scale[l] = quotient_1(-b->low[l] > b->high[l] ? b->low[l] : b->high[l], level);
    } else {
        FOR_EACH_LANE (l)
            fit->scale[l] =
                max(quotient_1(b->low[l], lowest - beyond), quotient_1(b->high[l], highest + beyond));
    }
}

INLINE void search_scales(block_fit *best, const searched_blocks *b, const chooser_params c,
                          global const codebook *book)
{
    const int refits = needs_few_trials(c) ? 1 : 2;
    NOT_UNROLLED
    for (int trial = 0; trial < scales_tried(c) + refits; trial++) {
        block_fit fit;
        if (trial < scales_tried(c))
            propose_fit(&fit, trial, b, c, book);
        else
            fit = *best;
        measure_fit(&fit, b, true, c, book);
        keep_better_fit(best, &fit, trial == 0);
    }
    FOR_EACH_LANE (l) best->scale[l] *= b->unit[l], best->offset[l] *= b->unit[l];
}

/* For the block scale or offset of the greatest magnitude in a super-block, which becomes the farthest
 * integer.
 */
INLINE float super_scale_for(float peak, const chooser_params c)
{
    const float farthest = (float)(c.scales.min < 0 ? c.scales.min : c.scales.max),
                most = quotient_1(FLT_MAX, 2 * c.largest_level * fabs(farthest));
    return stored_scale(clamp(quotient_1(peak, farthest), -most, most), c.super_scales);
}

/* Makes the result of search_scales() multiples of the super-blocks' scales and offsets. */
INLINE void search_multiples(block_fit *best, const searched_blocks *b, const block_fit *super,
                             const chooser_params c, global const codebook *book)
{
    const block_fit wanted = *best;
    const int reach = c.has_offsets || needs_few_trials(c) ? 1 : 2;
    NOT_UNROLLED
    for (int trial = 0; trial < (c.has_offsets ? 9 : 2 * reach + 1); trial++) {
        const int of_scale = (trial + reach) % (2 * reach + 1) - reach, of_offset = (trial / 3 + 1) % 3 - 1;
        block_fit multiple, normalized;
        FOR_EACH_LANE (l) {
            multiple.scale[l] = multiple_near(wanted.scale[l], super->scale[l], of_scale, c.scales);
            multiple.offset[l] = multiple_near(wanted.offset[l], super->offset[l], of_offset, c.scales);
            normalized.scale[l] = multiple.scale[l] * b->per_unit[l];
            normalized.offset[l] = multiple.offset[l] * b->per_unit[l];
        }
        measure_fit(&normalized, b, false, c, book);
        FOR_EACH_LANE (l) multiple.error[l] = normalized.error[l];
        keep_better_fit(best, &multiple, trial == 0);
    }
}
