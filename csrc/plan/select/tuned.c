/* Finding what the user's tuning says about a product. */
#include <math.h>

#include "plan/select/select.h"

#define TUNING_REACH 1.5

/* The largest ratio between a size of the product and the same size of the tuned one. */
static double distance(const clg_tuned_choice *tuned, const clg_product *product)
{
    const int64_t ours[] = {product->m, product->n, product->k, clg_batch_count(&product->batches)};
    const int64_t theirs[] = {tuned->m, tuned->n, tuned->k, tuned->batches};
    double largest = 1;
    for (int i = 0; i < CLG_COUNT(ours); i++)
        largest = fmax(largest,
                       (double)clg_max(ours[i], theirs[i]) / (double)clg_max(clg_min(ours[i], theirs[i]), 1));
    return largest;
}

const clg_tuned_choice *clg_nearest_tuned_choice(const clg_device_facts *facts, const clg_product *product)
{
    const unsigned arithmetic = clg_product_arithmetic(product, product->precision);
    const int weight_bits = product->b.quantized ? product->b.quantized->bits : 0;
    const clg_tuned_choice *nearest = NULL;
    double reach = TUNING_REACH;
    for (int i = 0; i < facts->tuned_count; i++) {
        const clg_tuned_choice *tuned = &facts->tuned[i].choice;
        if (clg_allowed_arithmetic(tuned->dtype, tuned->precision) != arithmetic ||
            facts->tuned[i].weight_bits != weight_bits ||
            (!weight_bits && tuned->is_prepared != (product->b.layout.kind == CLG_PREPARED)))
            continue;
        const double ratio = distance(tuned, product);
        if (ratio <= reach) nearest = tuned, reach = ratio;
    }
    return nearest;
}
