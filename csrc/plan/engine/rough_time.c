/* How long any variant takes, to within a factor of a few. */
#include <math.h>

#include "plan/engine/engine.h"

/* How much longer a multiplication takes than multiplies_per_ns says. */
static int slowness(const clg_variant *variant, const clg_device_facts *facts, const clg_product *product)
{
    const unsigned arithmetic = clg_product_arithmetic(product, CLG_HIGHEST);
    if (variant->engine->unit == CLG_TENSOR_CORES)
        return variant->arithmetic == CLG_3XTF32                   ? 6
               : arithmetic & CLG_SINGLE && !product->group_layout ? 2
                                                                   : 1;
    if (facts->target->is_serial) return arithmetic & CLG_INTEGER_64 ? 4 : arithmetic & CLG_DOUBLE ? 2 : 1;
    /* Most GPUs have one unit for float64 to 16, 32 or 64 for float32. */
    if (arithmetic & CLG_DOUBLE) return facts->capabilities & CLG_CAP_FAST_FP64 ? 1 : 32;
    return arithmetic & CLG_INTEGER_64 ? 16 : arithmetic & CLG_INTEGER_32 ? 4 : 1;
}

/* Of a compute unit's time, for one multiplication. */
static double multiply_ns(const clg_variant *variant, const clg_device_facts *facts,
                          const clg_product *product)
{
    return (double)slowness(variant, facts, product) /
           facts->target->multiplies_per_ns[variant->engine->unit];
}

/* With fewer rows than this, memory sets the pace. */
enum { LEAST_ROWS = 8 };

int64_t clg_rough_ns(const clg_variant *variant, const clg_device_facts *facts, const clg_product *product)
{
    /* Starting and storing a result takes as long as this much of K does. */
    enum { EPILOGUE_K = 32 };
    /* A GPU multiplies whole tiles. A CPU's tiles are cache blocks, and it pads only to its vectors. */
    const bool is_serial = facts->target->is_serial;
    const int64_t m = clg_round_up(clg_max(product->m, LEAST_ROWS), is_serial ? 1 : variant->tile_m),
                  n = clg_round_up(product->n, is_serial ? COLUMN_PADDING : variant->tile_n),
                  k = clg_round_up(product->k, is_serial ? 1 : clg_max(variant->tile_k, 1)) + EPILOGUE_K;
    const double multiplies = (double)clg_batch_count(&product->batches) * (double)m * (double)n * (double)k;
    const double ns = multiplies * multiply_ns(variant, facts, product) / facts->info.compute_units;
    /* The bound leaves room for sums of such times. */
    return (int64_t)fmin(ns, 0x1p56);
}

int64_t clg_least_splits(const clg_variant *variant, const clg_device_facts *facts,
                         const clg_product *product)
{
    if (!facts->has_watchdog) return 1;
    const int tiles = variant->engine == &clg_block_engine ? CLG_BLOCK_ITEMS : 1;
    const double results = (double)tiles * (double)clg_max(variant->tile_m, LEAST_ROWS) * variant->tile_n;
    return 1 + (int64_t)(results * (double)product->k * multiply_ns(variant, facts, product) /
                         CLG_WATCHED_LAUNCH_NS);
}
