/* The time that mixed_input.cl takes for a layer, in any format. benchmarks/fit_layer_rules.py fits these
 * constants and the rules' timings to launches that overlap in a CUDA graph. */
#include <math.h>

#include "plan/engine/fragments.h"
#include "plan/select/select.h"

/* For a scheduler: an instruction that decodes, and the tensor cores' time for a fragment and a row. */
#define INSTRUCTION_NS 0.829
#define FRAGMENT_ROW_NS 0.282
/* What is left of a tile's loop, and of its start and end, beside a second one whose warps fill its waits. */
#define SHARED_UNIT 0.929
#define SHARED_ENDS 0.133
/* An expert must be looked up first. This is from the times of benchmarks/experts.py. */
#define SHARED_EXPERT_ENDS 0.75
/* wgmma holds a stage while it starts on the next, so loads overlap less where there are only two. */
#define TWO_STAGES 1.2
#define UNIT_BYTES_PER_NS 104.0
#define MEMORY_BYTES_PER_NS 3130.0
/* How much longer the memory would take if no unit had loads on their way. */
#define IDLE_UNITS_LOSS 0.339
#define START_NS 176.0
/* Where a work-group leaves no room for the next kernel's to start. */
#define LATE_START_NS 925.0
#define SPLIT_NS 1580.0
#define SPLIT_NS_PER_SUM 0.000976
#define QUANTIZER_NS 1550.0
#define FUSED_ROW_NS 1050.0
#define QUANTIZER_NS_PER_VALUE 0.00158

/* Of two limits that overlap well, but not perfectly. */
static double soft_max(double a, double b) { return sqrt(hypot(a * a, b * b)); }

static double quantizer_ns(const clg_variant *variant, const clg_device_facts *facts,
                           const clg_product *product, int64_t groups)
{
    enum { FUSED_PASS_K = 8192 };
    if (!variant->engine->activations_layout) return 0;
    if (!variant->engine->activations_layout(variant, facts, product).is_fused)
        return QUANTIZER_NS + QUANTIZER_NS_PER_VALUE * (double)product->m * (double)product->k;
    return QUANTIZER_NS + FUSED_ROW_NS * (double)((clg_ceil_div(product->m, groups) - 1) *
                                                  clg_ceil_div(product->k, FUSED_PASS_K));
}

double clg_estimate_layer_ns(const clg_rule *rule, const clg_choice *choice, const clg_device_facts *facts,
                             const clg_product *product)
{
    enum { MOST_WAVES_TO_SPLIT = 16 };
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int64_t units = facts->info.compute_units, stage_k = (int64_t)variant->tile_k * variant->k_slices;
    const int64_t tiles =
        clg_max(clg_mul(clg_ceil_div(product->m, variant->tile_m) * clg_ceil_div(product->n, variant->tile_n),
                        clg_batch_count(&product->batches)),
                1);
    const int64_t split_tiles = clg_split_tiles(choice, facts, tiles),
                  splits = clg_mul(split_tiles, choice->splits);
    /* Where a unit takes two work-groups, some get both unless a few units are spare. */
    const int64_t most_splits = units - (variant->groups_per_unit > 1) * (units / 32);
    /* The first also bounds the partial sums. After many waves a split gains little, and its launch cannot go
     * in parts. */
    if (splits > most_splits || (splits && tiles > MOST_WAVES_TO_SPLIT * units)) return INFINITY;
    const double waves = (double)clg_ceil_div(tiles - split_tiles, units), all_waves = waves + (splits > 0);
    const bool shares_units = variant->groups_per_unit > 1 && all_waves > 1;
    /* Those work-groups would all start at once, and some unit would get two whole tiles all the same. */
    if (shares_units && splits && waves == 1) return INFINITY;
    const int64_t groups = clg_clamp(tiles - split_tiles + splits, 1, units);
    const double busy = (double)groups / (double)units;
    const double k = waves * (double)clg_round_up(product->k, stage_k) +
                     (double)(splits ? clg_round_up(choice->k_per_split, stage_k) : 0);

    const double a_bytes = (double)clg_item_bytes(product->a.dtype),
                 rows = (double)clg_min(product->m, variant->tile_m);
    const double column_bytes = w ? (double)w->bytes / (double)clg_max(w->k * w->padded_n, 1) : 1;
    const double decoding_ns =
        rule->step_ns + INSTRUCTION_NS * variant->engine->decoding_instructions(variant, product);
    const double fragment_ns =
        fmax(FRAGMENT_ROW_NS * variant->tile_m, decoding_ns * (shares_units ? SHARED_UNIT : 1));
    const bool has_two_stages =
        clg_uses_wgmma(variant) && variant->engine->pipeline_stages(variant, facts, product) < 3;
    /* A fragment is 512 bytes, and a unit has four schedulers. */
    const double unit_ns = k * (has_two_stages ? TWO_STAGES : 1) *
                           soft_max(fragment_ns * variant->tile_n * a_bytes / 2048,
                                    (variant->tile_n * column_bytes + rows * a_bytes) / UNIT_BYTES_PER_NS);
    const double matrices = product->routing ? (double)clg_batch_count(&product->batches) : 1;
    const double memory_ns = matrices * (double)product->n * (double)product->k * column_bytes /
                             MEMORY_BYTES_PER_NS * (1 + IDLE_UNITS_LOSS * (1 - busy));

    const double ends = shares_units
                            ? 1 + (product->routing ? SHARED_EXPERT_ENDS : SHARED_ENDS) * (all_waves - 1)
                            : all_waves;
    return START_NS + (variant->groups_per_unit == 1) * LATE_START_NS * busy +
           quantizer_ns(variant, facts, product, groups) + soft_max(unit_ns, memory_ns) +
           ends * rule->tile_ns +
           (splits ? SPLIT_NS + SPLIT_NS_PER_SUM * (double)splits * rows * variant->tile_n : 0);
}
