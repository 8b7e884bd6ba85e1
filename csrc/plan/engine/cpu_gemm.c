/* Launching cpu_gemm.cl, with blocks that suit the cache. */
#include <math.h>

#include "plan/engine/cpu_blocks.h"

static const clg_kernel_source cpu_source = {"multiply_on_cpu", "cpu/cpu_gemm.cl"};

/* Ranges of K, in words. A panel of TILE_WORDS to MOST_WORDS stays in the first-level cache, but a K of up to
 * ONE_RANGE_WORDS gains more by keeping no accumulators. */
enum { STEP_WORDS = 16, TILE_WORDS = 128, MOST_WORDS = 192, ONE_RANGE_WORDS = 256 };
/* With so few rows, the time is that of reading B, which goes best in long stretches. */
enum { FEW_ROWS = 48, FEW_ROWS_WORDS = 512, GEMV_WORDS = 8192, STRETCH_COLUMNS = 256 };
enum { MOST_ROWS = 288 };
/* A short K stores several tiles at a time. */
enum { SHORT_WORDS = 32, STORED_TILES = 4 };
/* A runtime may keep a little of the local memory for itself. */
enum {
    LEAST_LOCAL_BYTES = 32 << 10,
    SPARE_LOCAL_BYTES = 4 << 10,
    USUAL_ROOM_BYTES = 252 << 10,
    MOST_ROOM_BYTES = CLG_LARGEST_LOCAL_ARRAY
};

static bool uses_amx(const clg_variant *variant) { return variant->needs & CLG_CAP_AMX; }
static bool pairs_rows(const clg_variant *variant)
{
    return variant->needs & CLG_CAP_NEON_DOT && variant->tile_m > 1;
}
/* See pair_bf16(). */
static bool pairs_bf16(const clg_variant *variant) { return variant->needs & CLG_CAP_BF16_DOT; }
static int word_bytes(clg_dtype dtype) { return (int)clg_item_bytes(clg_traits_of(dtype)->accumulator); }
static int k_per_word(const clg_variant *variant, clg_dtype dtype)
{
    return clg_uses_byte_dots(variant) ? 4 : clg_is_integer_8(dtype) || pairs_bf16(variant) ? 2 : 1;
}

static const char *cpu_why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                                 const clg_product *product)
{
    (void)product;
    if (!facts->target->is_serial) return "it runs only on CPUs";
    if (facts->local_bytes < LEAST_LOCAL_BYTES) return "the device has too little local memory";
    return variant->vector_bytes > facts->vector_bytes ? "its vectors are wider than the processor's" : NULL;
}

static void cpu_fit_tile(clg_variant *variant, clg_dtype dtype)
{
    variant->tile_n = 2 * variant->vector_bytes / word_bytes(dtype);
    variant->tile_k = TILE_WORDS * k_per_word(variant, dtype);
}

/* Few results cannot occupy the cores, but a long K can. */
static int64_t cpu_usual_splits(const clg_product *product)
{
    enum { FEW_RESULTS = 1024, LEAST_SPLIT_K = 1 << 14 };
    const int64_t results = clg_mul(clg_batch_count(&product->batches), product->m * product->n);
    return clg_is_plain_product(product) && results <= FEW_RESULTS ? product->k / LEAST_SPLIT_K : 1;
}

static clg_layout cpu_b_layout(const clg_variant *variant, clg_dtype dtype)
{
    if (variant->family == CLG_NATIVE) return (clg_layout){0};
    return clg_panel_layout(variant->tile_n, k_per_word(variant, dtype));
}

static bool reads_packed_b(const clg_variant *variant, const clg_product *product)
{
    return variant->family != CLG_NATIVE && !product->b.quantized;
}

/* Decoding a small float for every tile would cost more than a copy does. AMX would read past a last,
 * partial step, and row_pairs.cl past a last, odd word. */
static bool reads_b_in_place(const clg_variant *variant, const clg_product *product)
{
    const int words_at_once = uses_amx(variant) ? STEP_WORDS : pairs_rows(variant) ? 2 : 1;
    if (clg_ceil_div(product->k, 4) % words_at_once) return false;
    return reads_packed_b(variant, product) &&
           (!clg_traits_of(product->b.dtype)->decoder || product->m <= variant->tile_m);
}

/* For a block's copies and accumulators: half the second-level cache, which is what PoCL gives as local
 * memory. Private memory would be the stack, of which a thread may have little. */
static int64_t room_bytes(const clg_device_facts *facts)
{
    const int64_t wanted = clg_clamp(facts->local_bytes / 2, USUAL_ROOM_BYTES, MOST_ROOM_BYTES);
    return clg_min(wanted, facts->local_bytes - SPARE_LOCAL_BYTES) / 1024 * 1024;
}

typedef struct {
    clg_cpu_block tiles;
    int64_t words; /* along K */
} block_size;

/* The longest range of K. */
static int64_t most_words(const clg_variant *variant, const clg_product *product, int64_t words,
                          int64_t room_words)
{
    const int64_t usual = clg_clamp(room_words / 512, TILE_WORDS, MOST_WORDS);
    if (product->b.quantized || product->m > FEW_ROWS) return words <= ONE_RANGE_WORDS ? words : usual;
    if (!reads_packed_b(variant, product) && product->b.mn_stride == 1)
        return product->n > STRETCH_COLUMNS && variant->tile_m > 1 ? STEP_WORDS : usual;
    const int64_t size_mn = clg_round_up(product->m, variant->tile_m) + variant->tile_n;
    return clg_min(variant->tile_m == 1 ? GEMV_WORDS : FEW_ROWS_WORDS, room_words / 3 / size_mn);
}

/* The size that cuts `whole` into equal parts, as few as `most` allows. */
static int64_t even_part(int64_t whole, int64_t most)
{
    return clg_ceil_div(whole, clg_ceil_div(whole, most));
}

/* Fills the room as cpu_gemm.cl lays it out: B's copy, A's copy, and for each panel its corrections and
 * accumulators. */
static block_size largest_block(const clg_variant *variant, const clg_product *product, int64_t size_k,
                                int64_t room_words)
{
    const int64_t tile_m = variant->tile_m, tile_n = variant->tile_n;
    const int64_t all_words = clg_ceil_div(size_k, k_per_word(variant, product->a_dtype));
    const int64_t fitting_words = room_words / 2 / (tile_m + tile_n);
    const int64_t words = clg_round_up(
        even_part(all_words, clg_min(most_words(variant, product, all_words, room_words), fitting_words)),
        STEP_WORDS);
    const bool copies_b = !reads_b_in_place(variant, product),
               keeps_accumulators = all_words > words || tile_m == 1;
    const int64_t passing_tiles = !keeps_accumulators && words <= SHORT_WORDS ? STORED_TILES : 1;
    room_words -= (copies_b * words + passing_tiles * tile_m) * tile_n;

    /* More rows spread the cost of fetching B, and more columns that of copying A. Where accumulators share
     * the room, the two costs together are least with its square root for the columns. */
    const int64_t columns = clg_min((int64_t)sqrt((double)room_words), clg_round_up(product->n, tile_n));
    const int64_t row_words = keeps_accumulators ? words + columns + tile_n : words * 4 / 3;
    const int64_t most_rows = tile_m == 1 ? 1 : clg_clamp(room_words / row_words, tile_m, MOST_ROWS);
    const int64_t down = even_part(clg_ceil_div(product->m, tile_m), most_rows / tile_m),
                  rows = down * tile_m;
    room_words -= rows * (words + 1);
    return (block_size){{down, room_words / (tile_n * (1 + keeps_accumulators * rows))}, words};
}

static void transpose(clg_matrix *matrix)
{
    const clg_matrix was = *matrix;
    matrix->size_mn = was.size_k, matrix->size_k = was.size_mn;
    matrix->mn_stride = was.k_stride, matrix->k_stride = was.mn_stride;
}

/* One column would fill a single lane, and for a few, transposing a column-major A would take most of the
 * time. Storing results across their rows costs less, unless K is short. */
static bool is_quicker_turned(const clg_product *product)
{
    if (product->n == 1) return product->m > 1;
    return product->a.mn_stride == 1 && product->n <= FEW_ROWS && product->m > STRETCH_COLUMNS &&
           product->k >= 8 * product->n;
}

/* Takes the product of the transposes instead. Only partial sums and a float epilogue without scales treat
 * rows and columns alike. */
static void turn_narrow_product(clg_product *product, clg_variant *variant)
{
    const clg_epilogue *epilogue = &product->epilogue;
    if (!is_quicker_turned(product) || variant->family != CLG_NATIVE || !clg_is_plain_product(product) ||
        (epilogue->stage != STAGE_FLOAT && epilogue->stage != STAGE_PARTIAL) || epilogue->stage_term ||
        epilogue->scales_rows)
        return;
    const clg_product was = *product;
    product->a = was.b, product->b = was.a;
    product->m = was.n, product->n = was.m;
    transpose(&product->c), transpose(&product->dst);
    if (product->m > 1) return;
    product->c.mn_stride = 0;
    variant->tile_m = 1;
}

/* Pairing changes only the copies, so it takes no variant or layout of its own. One tile would not repay it.
 */
static void pair_bf16(clg_variant *variant, const clg_device_facts *facts, const clg_product *product)
{
    if (product->a.dtype == CLG_BFLOAT16 && product->b.dtype == CLG_BFLOAT16 &&
        clg_is_plain_product(product) && variant->vector_bytes == 64 && variant->tile_m > 1 &&
        product->m > variant->tile_m)
        variant->needs |= facts->capabilities & CLG_CAP_BF16_DOT;
}

static void define_kernel(clg_dispatch *dispatch, const clg_device_facts *facts, const clg_variant *variant,
                          const clg_product *product)
{
    clg_define_int(dispatch, "TILE_ROWS", variant->tile_m);
    clg_define_int(dispatch, "HAS_AMX", uses_amx(variant));
    clg_define_int(dispatch, "PAIRS_ROWS", pairs_rows(variant));
    clg_define_int(dispatch, "PAIRS_BF16", pairs_bf16(variant));
    clg_define_int(dispatch, "STEP_WORDS", STEP_WORDS);
    clg_define_int(dispatch, "K_PER_WORD", k_per_word(variant, product->a_dtype));
    clg_define_int(dispatch, "B_IS_QUANTIZED", product->b.quantized != NULL);
    clg_define_int(dispatch, "B_IS_PACKED", reads_packed_b(variant, product));
    clg_define_int(dispatch, "B_IN_PLACE", reads_b_in_place(variant, product));
    clg_define_im2col(dispatch, product);
    clg_define_int(dispatch, "READS_ACROSS", product->im2col && product->im2col->contiguous_k == 1);
    clg_define_int(dispatch, "STORES_TRANSPOSED", product->im2col && clg_stores_transposed(product));
    clg_define_int(dispatch, "HAS_ROW_ZEROS", dispatch->launch.params.matmul.epilogue.has_row_zeros);
    clg_define_int(dispatch, "SHORT_WORDS", SHORT_WORDS);
    clg_define_int(dispatch, "STORED_TILES", STORED_TILES);
    clg_define_int(dispatch, "ROOM_BYTES", room_bytes(facts));
}

static void add_cpu_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *given,
                             const clg_choice *choice)
{
    if (clg_is_small_gemm(&choice->variant, given)) {
        clg_add_small_gemm(plan, facts, given, choice);
        return;
    }
    clg_product product = *given;
    clg_choice turned = *choice;
    const clg_variant *variant = &turned.variant;
    turn_narrow_product(&product, &turned.variant);
    pair_bf16(&turned.variant, facts, &product);
    plan->capabilities |= variant->needs;
    const block_size block = largest_block(variant, &product, clg_min(product.k, choice->k_per_split),
                                           room_bytes(facts) / word_bytes(product.a_dtype));
    const clg_weights *w = product.b.quantized;
    const int lanes = variant->tile_n / 2;
    clg_dispatch *dispatch =
        clg_add_cpu_dispatch(plan, facts, &product, &turned, &cpu_source, block.tiles, 1, lanes);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->b = clg_matrix_strides(&product.b, variant->tile_n, 1);
    if (reads_packed_b(variant, &product))
        params->b = (matrix_layout){.mn_stride = params->b.strip_stride / variant->tile_n,
                                    .k_stride = variant->tile_n};
    params->block_k = (int)block.words * k_per_word(variant, product.a_dtype);
    define_kernel(dispatch, facts, variant, &product);
    if (w) params->weights = clg_define_weights(plan, dispatch, w, lanes);
}

const clg_engine clg_cpu_engine = {.why_unfit = cpu_why_unfit,
                                   .fit_tile = cpu_fit_tile,
                                   .usual_splits = cpu_usual_splits,
                                   .b_layout = cpu_b_layout,
                                   .add_dispatch = add_cpu_dispatch,
                                   .unit = CLG_VECTORS,
                                   .also_weights = true,
                                   .sums_rows = true,
                                   .reads_im2col = true,
                                   .decodes_operands = true};
