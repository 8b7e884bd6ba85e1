/* The time that a product takes. benchmarks/fit_rules.py fits the model of clg_estimate_ns(). */
#include <math.h>

#include "plan/variants/variants.h"

/* What a split adds: a launch, and writing and reading the partial sums. The host takes longer to enqueue
 * two kernels than a short product takes to run, which sets a floor. */
#define SPLIT_FLOOR_NS 13500.0
#define SPLIT_LAUNCH_NS 3000.0
#define SPLIT_NS_PER_SUM 0.003

/* For a compute unit to finish `tiles` tiles side by side. */
static double round_ns(const clg_rule *rule, int64_t steps, int64_t tiles)
{
    if (tiles == 0) return 0;
    return (double)steps * fmax(rule->step_ns * (double)tiles, rule->lone_step_ns) +
           rule->tile_ns * (double)tiles;
}

/* The busiest compute unit sets the time. It works through its tiles side_by_side at once. */
double clg_estimate_ns(const clg_rule *rule, const clg_choice *choice, const clg_device_facts *facts,
                       const clg_product *product)
{
    const clg_variant *variant = &choice->variant;
    const int64_t matrices = clg_mul(clg_batch_count(&product->batches), choice->splits);
    const int64_t tiles = clg_mul(
        clg_ceil_div(product->m, variant->tile_m) * clg_ceil_div(product->n, variant->tile_n), matrices);
    const int64_t tiles_per_unit = clg_ceil_div(tiles, facts->info.compute_units);
    const int64_t steps = choice->split_depth / variant->tile_k;
    const int64_t full_rounds = tiles_per_unit / rule->side_by_side,
                  rest = tiles_per_unit % rule->side_by_side;
    const double ns =
        (double)full_rounds * round_ns(rule, steps, rule->side_by_side) + round_ns(rule, steps, rest);
    if (choice->splits == 1) return ns;
    const double sums = (double)matrices * (double)(product->m * product->n);
    const double split_ns = ns + SPLIT_LAUNCH_NS + SPLIT_NS_PER_SUM * sums;
    /* Of the choices that the floor makes equal, the quickest is the least likely to miss it. */
    return split_ns >= SPLIT_FLOOR_NS ? split_ns : SPLIT_FLOOR_NS - (SPLIT_FLOOR_NS - split_ns) / 100;
}

int64_t clg_rough_ns(const clg_variant *variant, const clg_device_facts *facts, const clg_product *product)
{
    /* With fewer rows than this, memory sets the pace. */
    enum { LEAST_ROWS = 8 };
    const int64_t results =
        clg_mul(clg_max(product->m, LEAST_ROWS) * product->n, clg_batch_count(&product->batches));
    const int64_t per_ns = facts->target->multiplies_per_ns[variant->engine->unit];
    return clg_mul(results, product->k) / (per_ns * facts->info.compute_units);
}
