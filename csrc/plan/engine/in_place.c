/* Which operands a variant reads where they lie. Any other is copied first. */
#include "plan/engine/engine.h"

clg_dtype clg_dtype_read(const clg_variant *variant, const clg_product *product, const clg_matrix *operand)
{
    const clg_traits *own = clg_traits_of(operand->dtype);
    if (!operand->is_cast && variant->engine->decodes_operands && own->is_small_float &&
        own->accumulator == clg_accumulator_dtype(product))
        return operand->dtype;
    if (clg_widens(variant, product)) return CLG_FLOAT16;
    return operand == &product->a ? product->a_dtype : product->b_dtype;
}

bool clg_reads_in_place(const clg_variant *variant, const clg_product *product, const clg_matrix *operand)
{
    const clg_engine *engine = variant->engine;
    if (operand == &product->a && product->im2col) return true;
    if (operand->is_cast || operand->dtype != clg_dtype_read(variant, product, operand)) return false;
    if (operand == &product->a)
        return !clg_reads_tf32_pairs(variant) && (!engine->reads_a || engine->reads_a(product)) &&
               clg_layouts_match(&operand->layout, &variant->lhs);
    if (engine->reads_b) return engine->reads_b(variant, product);
    const clg_layout wanted = engine->b_layout(variant, product->b_dtype);
    return clg_layouts_match(&operand->layout, &wanted);
}
