/* Launching cpu.cl: cache blocks, and even work for the cores. */
#include "plan/variants/variants.h"

static const clg_kernel_source cpu_source = {
    "multiply_on_cpu",
    {CLG_PRODUCT_FILES, "common/prefetch.cl", "gemm/dot_products.cl", "gemm/words.cl", "gemm/cpu.cl"},
    false};

/* A panel of B stays in the first-level cache. The block's rows of A and its sums stay in the second. */
enum { PANEL_BYTES = 16 << 10, MAX_ROWS = 144, SUMS_BYTES = 288 << 10 };
/* The rows of a plain B that are read side by side where memory sets the pace. */
enum { STREAM_TERMS = 8 };
/* Below this many multiplies, waking another core costs more than it gives. */
enum { MULTIPLIES_PER_GROUP = 1 << 18, GROUPS_PER_CORE = 4 };

/* A work-group cannot be interrupted, so a deep product gets smaller blocks. */
#define MOST_MULTIPLIES ((int64_t)1 << 32)

static int word_bytes(clg_dtype dtype) { return (int)clg_item_bytes(clg_traits_of(dtype)->sum); }
static int terms_per_word(const clg_variant *variant, clg_dtype dtype)
{
    return clg_uses_vnni(variant) ? 4 : clg_is_integer_8(dtype) ? 2 : 1;
}
static int max_words(const clg_variant *variant, clg_dtype dtype)
{
    return (int)clg_min(PANEL_BYTES / (2 * variant->vector_bytes), 1024 / word_bytes(dtype));
}

static const char *cpu_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                 const clg_product *product)
{
    (void)product;
    if (!facts->target->is_serial) return "it runs only on CPUs";
    return variant->vector_bytes > facts->vector_bytes ? "its vectors are wider than the processor's" : NULL;
}

static void cpu_fit_tile(clg_variant *variant, clg_dtype dtype)
{
    variant->tile_n = 2 * variant->vector_bytes / word_bytes(dtype);
    variant->tile_k = max_words(variant, dtype) * terms_per_word(variant, dtype);
}

static clg_layout cpu_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    if (variant->family == CLG_NATIVE) return (clg_layout){0};
    return clg_panel_layout(variant->tile_n, terms_per_word(variant, dtype));
}

/* Replaces the register tile by the block that a work-group takes. */
static void size_block(clg_variant *block, const clg_device_facts *facts, const clg_product *product,
                       int max_tiles)
{
    const int64_t row_tiles = clg_ceil_div(product->m, block->tile_m),
                  panels = clg_ceil_div(product->n, block->tile_n);
    const int64_t batches = clg_batch_count(&product->batches), cores = facts->info.compute_units;
    const int64_t multiplies = clg_mul(clg_mul(batches, product->k), row_tiles * block->tile_m * product->n);
    const int64_t wanted = clg_min(multiplies / MULTIPLIES_PER_GROUP, GROUPS_PER_CORE * cores);
    int64_t down = clg_ceil_div(row_tiles, MAX_ROWS / block->tile_m);
    int64_t across = clg_ceil_div(panels, max_tiles / clg_ceil_div(row_tiles, down));
    /* Few blocks are cut further, along their longer side, until every core has the same number. */
    while (down < row_tiles || across < panels) {
        const int64_t groups = clg_mul(batches, down * across);
        if ((groups >= wanted || groups % cores == 0) && multiplies <= clg_mul(groups, MOST_MULTIPLIES))
            break;
        const bool is_tall = product->m / down > product->n / across;
        if (across == panels || (is_tall && down < row_tiles))
            down++;
        else
            across++;
    }
    block->tile_m *= (int)clg_ceil_div(row_tiles, down);
    block->tile_n *= (int)clg_ceil_div(panels, across);
}

static void add_cpu_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                             const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_dtype dtype = product->a_dtype;
    const int max_tiles = SUMS_BYTES / (variant->tile_m * 2 * variant->vector_bytes);
    clg_choice block = *choice;
    size_block(&block.variant, facts, product, max_tiles);
    clg_dispatch *dispatch =
        clg_add_tile_dispatch(plan, facts, product, &block, &cpu_source, 1, variant->tile_n / 2);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->b = clg_matrix_strides(&product->b, variant->tile_n, 1);
    params->block_rows = block.variant.tile_m;
    params->block_columns = block.variant.tile_n;
    const int terms = terms_per_word(variant, dtype);
    const bool is_packed = variant->family != CLG_NATIVE, is_read_once = product->m <= variant->tile_m;
    const bool is_words = clg_item_bytes(product->b.dtype) == word_bytes(dtype);
    /* With few rows the time is that of reading B, and the prefetcher follows only so many of its rows. */
    const bool streams_b = !is_packed && params->b.line_stride == 1 &&
                           (is_read_once || (is_words && product->m <= 24)) && product->n > 256;
    const int64_t depth = clg_min(product->k, choice->split_depth);
    const int64_t even_depth = clg_round_up(clg_ceil_div(depth, clg_ceil_div(depth, variant->tile_k)), 16);
    params->block_depth = !streams_b ? (int)even_depth : is_read_once ? STREAM_TERMS : 2 * STREAM_TERMS;
    clg_define_int(dispatch, "TILE_ROWS", variant->tile_m);
    clg_define_int(dispatch, "TERMS_PER_WORD", terms);
    clg_define_int(dispatch, "HAS_VNNI", clg_uses_vnni(variant));
    clg_define_int(dispatch, "B_IS_PACKED", is_packed);
    /* Decoding for every tile would cost more than the copy does, and so would gathering four terms.
     */
    clg_define_int(dispatch, "B_IN_PLACE",
                   is_packed ? !clg_traits_of(product->b.dtype)->decoder || is_read_once
                             : is_read_once && terms < 4);
    clg_define_int(dispatch, "STREAM_TERMS", STREAM_TERMS);
    clg_define_int(dispatch, "MAX_ROWS", MAX_ROWS);
    clg_define_int(dispatch, "MAX_TILES", max_tiles);
    clg_define_int(dispatch, "MAX_WORDS", max_words(variant, dtype));
}

const clg_engine clg_cpu_engine = {.why_unfit = cpu_why_unfit,
                                   .fit_tile = cpu_fit_tile,
                                   .b_layout = cpu_b_layout,
                                   .add_dispatch = add_cpu_dispatch,
                                   .unit = CLG_VECTORS,
                                   .decodes_operands = true};
