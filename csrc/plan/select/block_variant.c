/* The block kernel with sizes that the caller chose. */
#include "plan/select/select.h"

enum { MAX_M0 = 8, DEFAULT_M0 = 4, DEFAULT_N0 = 4 };

static bool is_vector_size(int size) { return (size >= 2 && size <= 4) || size == 8 || size == 16; }

/* The layout that was asked for, else the operand's own blocks, else none. They must not disagree. */
static clg_status settle_layout(const clg_layout *requested, const clg_matrix *operand, bool is_rhs,
                                clg_layout *layout, clg_error *err)
{
    const clg_layout_kind kind = is_rhs ? CLG_RHS_BLOCKS : CLG_LHS_BLOCKS;
    const clg_layout *own = &operand->layout;
    *layout = own->kind == kind ? *own : (clg_layout){0};
    if (requested->kind == CLG_PLAIN) return CLG_OK;
    const char *name = is_rhs ? "the kernel's rhs" : "the kernel's lhs";
    if (requested->kind != kind) return clg_fail(err, CLG_INVALID, "%s describes the other operand", name);
    CLG_TRY(clg_layout_check(requested, operand->dtype, name, err));
    if (own->kind == kind && !clg_layouts_match(own, requested))
        return clg_fail(err, CLG_INVALID,
                        "%s is (%d, %d, %d, transpose=%d, interleave=%d), but %s is packed as "
                        "(%d, %d, %d, transpose=%d, interleave=%d)",
                        name, requested->width, requested->depth, requested->group, requested->transpose,
                        requested->interleave, is_rhs ? "b" : "a", own->width, own->depth, own->group,
                        own->transpose, own->interleave);
    *layout = *requested;
    return CLG_OK;
}

clg_status clg_make_block_variant(const clg_product *product, const clg_kernel *request, clg_variant *variant,
                                  clg_error *err)
{
    clg_layout lhs, rhs;
    CLG_TRY(settle_layout(&request->lhs, &product->a, false, &lhs, err));
    CLG_TRY(settle_layout(&request->rhs, &product->b, true, &rhs, err));
    if (!lhs.kind)
        lhs = (clg_layout){.kind = CLG_LHS_BLOCKS, .width = DEFAULT_M0, .depth = rhs.depth, .group = 1};
    if (!rhs.kind)
        rhs = (clg_layout){.kind = CLG_RHS_BLOCKS,
                           .width = DEFAULT_N0,
                           .depth = lhs.depth,
                           .group = 1,
                           .transpose = !lhs.transpose};
    clg_family family = request->family;
    if (family == CLG_ANY_FAMILY)
        family = product->a.layout.kind == CLG_PLAIN ? CLG_RESHAPED_ONLY_RHS : CLG_RESHAPED;

    if (lhs.width > MAX_M0)
        return clg_fail(err, CLG_INVALID, "m0 is %d, but the kernel takes 1 to %d", lhs.width, MAX_M0);
    if (!is_vector_size(rhs.width))
        return clg_fail(err, CLG_INVALID, "n0 is %d, but the kernel takes 2, 3, 4, 8 or 16", rhs.width);
    if (!is_vector_size(rhs.depth) && rhs.depth != 1)
        return clg_fail(err, CLG_INVALID, "k0 is %d, but the kernel takes 1, 2, 3, 4, 8 or 16", rhs.depth);
    if (family == CLG_RESHAPED && lhs.depth != rhs.depth)
        return clg_fail(err, CLG_INVALID,
                        "k0 is %d on the left but %d on the right, and the reshaped kernel needs "
                        "them equal",
                        lhs.depth, rhs.depth);
    *variant = (clg_variant){.engine = &clg_block_engine,
                             .family = family,
                             .arithmetic = CLG_ORDINARY,
                             .tile_m = lhs.width,
                             .tile_n = rhs.width,
                             .tile_k = rhs.depth};
    if (family == CLG_RESHAPED) variant->lhs = lhs;
    if (family != CLG_NATIVE) variant->rhs = rhs;
    return CLG_OK;
}
