#include "plan/engine/cpu_blocks.h"

/* Below this many multiplies, waking another core costs more than it gives. */
enum { MULTIPLIES_PER_GROUP = 1 << 18, GROUPS_PER_CORE = 4 };

/* A work-group cannot be interrupted, so a deep product gets smaller blocks. */
#define MOST_MULTIPLIES ((int64_t)1 << 32)

/* Few blocks are cut further, along their costlier side, until every core has the same number. */
static clg_cpu_block share_out(clg_cpu_block block, int row_cost, const clg_variant *tile,
                               const clg_device_facts *facts, const clg_product *product)
{
    const int64_t tiles_down = clg_ceil_div(product->m, tile->tile_m),
                  tiles_across = clg_ceil_div(product->n, tile->tile_n);
    const int64_t batches = clg_batch_count(&product->batches), cores = facts->info.compute_units;
    const int64_t multiplies = clg_mul(clg_mul(batches, product->k), tiles_down * tile->tile_m * product->n);
    const int64_t wanted = clg_min(multiplies / MULTIPLIES_PER_GROUP, GROUPS_PER_CORE * cores);
    int64_t down = clg_ceil_div(tiles_down, block.down), across = clg_ceil_div(tiles_across, block.across);
    while (down < tiles_down || across < tiles_across) {
        const int64_t groups = clg_mul(batches, down * across);
        const bool is_even = groups % cores == 0 && !(product->routing && product->routing->sorts);
        if ((groups >= wanted || is_even) && multiplies <= clg_mul(groups, MOST_MULTIPLIES)) break;
        const bool is_tall = row_cost * product->m / down > product->n / across;
        if (across == tiles_across || (is_tall && down < tiles_down))
            down++;
        else
            across++;
    }
    return (clg_cpu_block){clg_ceil_div(tiles_down, down), clg_ceil_div(tiles_across, across)};
}

clg_dispatch *clg_add_cpu_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                                   const clg_choice *choice, const clg_kernel_source *source,
                                   clg_cpu_block largest, int row_cost, int lanes)
{
    const clg_cpu_block block = share_out(largest, row_cost, &choice->variant, facts, product);
    clg_choice in_blocks = *choice;
    in_blocks.variant.tile_m *= (int)block.down;
    in_blocks.variant.tile_n *= (int)block.across;
    clg_dispatch *dispatch = clg_add_tile_dispatch(plan, facts, product, &in_blocks, source, 1, lanes);
    dispatch->launch.params.matmul.block_rows = in_blocks.variant.tile_m;
    dispatch->launch.params.matmul.block_columns = in_blocks.variant.tile_n;
    const bool has_sdot = choice->variant.needs & CLG_CAP_NEON_DOT;
    clg_define_int(dispatch, "HAS_SDOT", has_sdot);
    clg_define_int(dispatch, "HAS_I8MM", (choice->variant.needs & CLG_CAP_I8MM) != 0);
    clg_define_int(dispatch, "HAS_VNNI", clg_uses_byte_dots(&choice->variant) && !has_sdot);
    return dispatch;
}

bool clg_stores_transposed(const clg_product *product)
{
    /* Results are transposed as vectors of accumulators, so they must be as wide. */
    return product->dst.mn_stride == 1 && product->dst.k_stride != 1 &&
           (product->epilogue.stage >= STAGE_EVEN ||
            clg_item_bytes(product->dst.dtype) == clg_item_bytes(clg_accumulator_dtype(product)));
}
