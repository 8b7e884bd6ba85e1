/* From the product of one patch to that of all of them. */
#include "plan/op/products.h"
#include "plan/select/select.h"

/* The product's batches, before those that continue its rows are folded into them. */
enum { GROUPS, IMAGES, ROWS_OF_PIXELS, BATCH_RANK };

/* A row for each pixel of dst, `strides` apart. */
static void spread_over_pixels(clg_matrix *matrix, const clg_convolution *conv, const clg_axes *strides)
{
    matrix->size_mn = conv->dst.sides[1];
    matrix->mn_stride = strides->sides[1];
    matrix->elements.batch_strides[IMAGES] = strides->images;
    matrix->elements.batch_strides[ROWS_OF_PIXELS] = strides->sides[0];
}

static void take_all_pixels(clg_product *product, const clg_convolution *conv, const clg_tensor *dst)
{
    const clg_axes strides = clg_strides_of(conv->window.layout, &dst->info), repeated = {0};
    product->batches = (clg_batches){BATCH_RANK, {1, conv->dst.images, conv->dst.sides[0]}};
    product->m = conv->dst.sides[1];
    product->dst = (clg_matrix){.dtype = dst->info.dtype,
                                .size_k = product->n,
                                .k_stride = product->n > 1 ? strides.channels : 1,
                                .elements.data = dst->data};
    spread_over_pixels(&product->dst, conv, &strides);
    spread_over_pixels(&product->a, conv, &repeated);
    spread_over_pixels(&product->c, conv, &repeated);
}

/* Each group takes the next columns of everything that has them, and the next channels of x. */
static void split_into_groups(clg_product *product, const clg_convolution *conv, int64_t channel_stride)
{
    const int64_t groups = conv->window.groups, n = product->n / groups;
    product->batches.shape[GROUPS] = groups;
    product->n = product->b.size_mn = product->dst.size_k = n;
    product->a.elements.batch_strides[GROUPS] = conv->x.channels / groups * channel_stride;
    product->b.elements.batch_strides[GROUPS] = n * product->b.mn_stride;
    product->b.sums.batch_strides[GROUPS] = n;
    product->c.elements.batch_strides[GROUPS] = n * product->c.k_stride;
    product->dst.elements.batch_strides[GROUPS] = n * product->dst.k_stride;
    product->epilogue.has_groups = true;
}

/* Filters of one pixel make x an ordinary matrix, which more engines take. That is worth having only if the
 * chosen one needs no copy of it, and no sums of its rows. */
static bool take_x_as_matrix(const clg_device_facts *facts, const clg_convolution *conv, clg_axes strides,
                             clg_product *product, const clg_kernel *request)
{
    const clg_window *window = &conv->window;
    for (int d = 0; d < 2; d++) {
        if (window->size[d] > 1 || window->stride[d] > 1 || conv->dst.sides[d] != conv->x.sides[d])
            return false;
    }
    if (window->groups > 1 || strides.channels != 1 || product->b.quantized ||
        product->a.dtype != product->a_dtype)
        return false;
    clg_product plain = *product;
    spread_over_pixels(&plain.a, conv, &strides);
    clg_fold_batches(&plain);
    clg_tidy_strides(&plain.a);
    clg_choice choice;
    if (clg_choose_variant(facts, &plain, request, &choice, NULL) != CLG_OK) return false;
    const clg_engine *engine = choice.variant.engine;
    if (choice.variant.family == CLG_RESHAPED || (engine->reads_a && !engine->reads_a(&plain)) ||
        (plain.epilogue.b_zero_term && !engine->sums_rows) ||
        choice.splits > clg_most_convolution_splits(&plain))
        return false;
    *product = plain;
    return true;
}

clg_status clg_plan_convolution(clg_plan *plan, const clg_device_facts *facts, const clg_convolution *conv,
                                const clg_tensor *x, const clg_tensor *dst, clg_product *product,
                                const clg_kernel *request, clg_error *err)
{
    const clg_axes strides = clg_strides_of(conv->window.layout, &x->info);
    take_all_pixels(product, conv, dst);
    if (!plan->checks_only) {
        const int64_t pixels = clg_mul(conv->dst.images, conv->dst.sides[0] * conv->dst.sides[1]);
        CLG_TRY(clg_check_dimension(pixels, "the number of pixels in the result", err));
        CLG_TRY(clg_check_product_size(product, err));
    }
    if (!clg_has_work(plan) || take_x_as_matrix(facts, conv, strides, product, request))
        return clg_plan_product(plan, facts, product, request, err);

    const im2col_layout im2col =
        clg_lay_out_im2col(plan, conv, &x->info, &strides, product->epilogue.params.a_zero_point);
    const bool is_forced = request->name[0] || request->family || request->lhs.kind || request->rhs.kind;
    clg_product all = *product;
    all.im2col = &im2col;
    if (conv->window.groups == 1) return clg_plan_product(plan, facts, &all, request, err);
    const bool is_depthwise = conv->window.groups == conv->x.channels && !is_forced;
    /* Only the tiled kernel reads packed weights from any column on. Others follow their panels. */
    const bool is_tiled = !is_depthwise && !is_forced && !facts->target->is_serial &&
                          !clg_has_tensor_cores_for(facts, all.b_dtype);
    if (all.b.quantized && all.k > 0 && !is_tiled) clg_dequantize_weights(plan, facts, &all);
    if (is_depthwise) {
        CLG_TRY(clg_check_arithmetic(facts, &all, err));
        clg_fold_batches(&all);
        const clg_variant variant = clg_plan_depthwise(plan, facts, &all, &conv->window);
        plan->summary.kernel = clg_describe_variant(&variant);
        return CLG_OK;
    }
    split_into_groups(&all, conv, strides.channels);
    return clg_plan_product(plan, facts, &all, request, err);
}
