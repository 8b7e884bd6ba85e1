/* Launching cpu_small_gemm.cl, which stands in for a native variant of cpu_gemm.cl. */
#include "plan/engine/cpu_blocks.h"

static const clg_kernel_source small_source = {"multiply_small_on_cpu", "cpu/cpu_small_gemm.cl"};

/* With fewer matrices and a shorter K, the call takes longer than either kernel. */
enum { LEAST_BATCHES = 16, LONG_K = 512 };
enum { MOST_DOTS = 16, LEAST_DOT_K = 16, MOST_COLUMNS = 16, MOST_ELEMENTS_OF_A = 256, LEAST_LANES = 4 };
/* A work-group's least share, and what starting a matrix costs, in multiplications. */
enum { GROUP_MULTIPLIES = 1 << 15, MATRIX_MULTIPLIES = 128, MOST_GROUPS = 1 << 15 };
enum { MULTIPLIES_PER_NS = 4 };

bool clg_is_plain_product(const clg_product *product)
{
    return !clg_is_integer_8(product->a_dtype) && !product->b.quantized && !product->im2col &&
           !product->epilogue.maxima;
}

static bool takes_dots(const clg_product *product)
{
    return product->a.k_stride == 1 && product->b.k_stride == 1 && product->m * product->n <= MOST_DOTS &&
           product->k >= LEAST_DOT_K;
}

bool clg_is_small_gemm(const clg_variant *variant, const clg_product *product)
{
    if (variant->family != CLG_NATIVE || !clg_is_plain_product(product)) return false;
    const bool is_batched = clg_batch_count(&product->batches) >= LEAST_BATCHES;
    if (takes_dots(product)) return is_batched || product->k >= LONG_K;
    return is_batched && product->n <= MOST_COLUMNS && product->m * product->k <= MOST_ELEMENTS_OF_A;
}

void clg_add_small_gemm(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                        const clg_choice *choice)
{
    const int64_t matrices = clg_batch_count(&product->batches) * choice->splits,
                  multiplies = product->m * product->n * clg_min(product->k, choice->k_per_split);
    const int64_t share = clg_max(clg_ceil_div(GROUP_MULTIPLIES, multiplies + MATRIX_MULTIPLIES),
                                  clg_ceil_div(matrices, MOST_GROUPS));
    const bool is_dots = takes_dots(product);
    const int lanes = choice->variant.tile_n / 2;
    int width = is_dots ? 1 : lanes;
    while (width > LEAST_LANES && width >= 2 * product->n) width /= 2;
    clg_dispatch *dispatch = clg_add_product_dispatch(plan, facts, product, &small_source,
                                                      clg_ceil_div(matrices, share), 1, width);
    matmul_params *params = &dispatch->launch.params.matmul;
    params->splits = choice->splits, params->k_per_split = (int)choice->k_per_split;
    params->block_rows = (int)share;
    dispatch->launch.rough_ns =
        clg_mul(matrices, multiplies + MATRIX_MULTIPLIES) / facts->info.compute_units / MULTIPLIES_PER_NS;
    clg_define_int(dispatch, "DOT_LANES", is_dots ? lanes : 0);
}
