/* The time that a product takes. benchmarks/fit_rules.py fits the model of clg_estimate_ns(). */
#include <math.h>

#include "plan/select/select.h"

/* What a split adds: a launch, and writing and reading the partial sums. The host takes longer to enqueue
 * two kernels than a short product takes to run, which sets a floor. */
#define SPLIT_FLOOR_NS 13500.0
#define LAYER_SPLIT_FLOOR_NS 18500.0 /* a quantized layer takes the host longer */
#define SPLIT_LAUNCH_NS 3000.0
#define SPLIT_NS_PER_SUM 0.003

/* The bytes that a compute unit streams, and those that it reads and writes to pack a plain operand or one
 * that is packed already. */
#define STREAMED_BYTES_PER_NS 20.0
#define PACKED_BYTES_PER_NS 11.0
#define REPACKED_BYTES_PER_NS 7.0

/* For a compute unit to finish `tiles` tiles side by side. */
static double wave_ns(const clg_rule *rule, int64_t steps, int64_t tiles)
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
    const int64_t steps = choice->k_per_split / variant->tile_k;
    const int64_t full_waves = tiles_per_unit / rule->side_by_side,
                  rest = tiles_per_unit % rule->side_by_side;
    const double ns =
        (double)full_waves * wave_ns(rule, steps, rule->side_by_side) + wave_ns(rule, steps, rest);
    if (choice->splits == 1) return ns;
    const double sums = (double)matrices * (double)(product->m * product->n);
    const double split_ns = ns + SPLIT_LAUNCH_NS + SPLIT_NS_PER_SUM * sums;
    const double floor_ns =
        product->activations || product->b.quantized ? LAYER_SPLIT_FLOOR_NS : SPLIT_FLOOR_NS;
    /* Of the choices that the floor makes equal, the quickest is the least likely to miss it. */
    return split_ns >= floor_ns ? split_ns : floor_ns - (floor_ns - split_ns) / 100;
}

/* Each compute unit's share. */
static double operand_bytes(const clg_device_facts *facts, const clg_product *product,
                            const clg_matrix *operand)
{
    const double bytes =
        (double)operand->size_mn * (double)(operand->size_k * clg_item_bytes(operand->dtype));
    return bytes * (double)clg_distinct_count(&product->batches, &operand->elements) /
           facts->info.compute_units;
}

double clg_whole_call_ns(const clg_choice *choice, const clg_device_facts *facts, const clg_product *product)
{
    const clg_variant *variant = &choice->variant;
    const int tf32_parts = clg_reads_tf32_pairs(variant) ? 2 : 1;
    const clg_matrix *const operands[] = {&product->a, &product->b};
    double streaming_ns = 0, copying_ns = 0;
    int launches = choice->splits > 1 ? 2 : 1;
    for (int i = 0; i < CLG_COUNT(operands); i++) {
        const double bytes = operand_bytes(facts, product, operands[i]);
        streaming_ns += tf32_parts * bytes / STREAMED_BYTES_PER_NS;
        if (clg_reads_in_place(variant, product, operands[i])) continue;
        const double rate =
            operands[i]->layout.kind == CLG_PLAIN ? PACKED_BYTES_PER_NS : REPACKED_BYTES_PER_NS;
        copying_ns += SPLIT_LAUNCH_NS + (1 + tf32_parts) * bytes / rate;
        launches++;
    }
    return fmax(fmax(choice->ns, streaming_ns) + copying_ns, launches * SPLIT_FLOOR_NS / 2);
}
