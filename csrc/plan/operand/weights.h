/* Packed quantized weights. kernels/operand/weights.cl has their layout. */
#ifndef CLG_PLAN_WEIGHTS_H
#define CLG_PLAN_WEIGHTS_H

#include "format/qtensor.h"
#include "plan/operand/product.h"
#include "plan/operand/quantized.h"

/* A second level of scales. */
typedef struct {
    int sub_scale_bits; /* as stored: 4 where a scale and an offset share a byte, else 8; 0 with one level */
    clg_dtype sub_scale_dtype, dtype;
    bool has_exact_products;            /* of a level and a whole scale, in float32 */
    bool scaled_levels_are_bytes;       /* a level times its integer is int8, and one float serves a column */
    int64_t groups_down, groups_across; /* the stored scale groups of a super-block */
    int64_t given_block_n, padded_blocks_across, block_bytes;
} clg_super_scales;

struct clg_weights {
    int64_t k, n;
    clg_format format; /* with whole scales, so that a second level changes no choice of an engine */
    clg_super_scales super;
    clg_scale_statistics statistics;
    int64_t given_block_n; /* the columns that share one of the caller's scales */
    int bits, code_bits, low_bits, high_bits, pack_factor;
    bool words_share_blocks;
    weights_layout layout;
    int64_t padded_n, block_bytes, bytes;

    /* For a product of bytes they are a prepared tensor instead, followed by each column's scale and zero
     * point. */
    clg_tensor_info prepared;
    int64_t column_zeros_at;
};

/* The format's own granularity is not read. */
clg_status clg_lay_out_blocks(int64_t k, int64_t n, const clg_format *format, int64_t block_k,
                              int64_t block_n, clg_weights *w, clg_error *err);
/* For a quantized tensor's format, which may have two levels of scales. */
clg_status clg_lay_out_packed(int64_t k, int64_t n, const clg_format *format, clg_weights *w, clg_error *err);
/* Turns that into the layout of a W8A8 product. */
void clg_lay_out_bytes(clg_weights *w, const clg_layout *prepared);
/* Puts bytes in plain rows, of which a convolution's groups can each take any range of columns. */
void clg_lay_out_for_groups(clg_weights *w);
/* The terms of a column that share a scale. It takes any format. */
int64_t clg_block_along_k(const clg_format *format, int64_t k);
/* CLG_INTEGER_8 or CLG_FP8_CORE if its values are such multiples of their scales, and otherwise 0. */
unsigned clg_byte_arithmetic(const clg_format *format);

/* Whether tensor cores get the levels from a table of pairs. */
static inline bool clg_looks_up_pairs(const clg_weights *w)
{
    return w->code_bits == 4 && (w->format.codebook || clg_is_float(w->format.dtype));
}

/* Records that a run takes them as `b`. */
void clg_use_weights(clg_plan *plan, const clg_weights *w);
/* Makes them the b of a product whose a is floats, and sets the dtypes that are multiplied. */
void clg_multiply_by_weights(clg_product *product, const clg_device_facts *facts, const clg_weights *w);

/* Sets the defines of weights.cl, and returns the layout as kernels take it. */
weights_layout clg_define_weights(clg_plan *plan, clg_dispatch *dispatch, const clg_weights *w, int lanes);

/* Whether the dtype keeps the digits of every weight, once each column is brought into its range. */
bool clg_can_dequantize(const clg_weights *w, clg_dtype dtype);
/* For a product that rounds its weights to its dtype: whether each column is first divided by its column
 * scale, which this has the epilogue undo. */
bool clg_normalize_columns(clg_product *product);

static inline bool clg_has_integer_levels(const clg_weights *w)
{
    return clg_is_integer(w->format.dtype) && !w->format.codebook;
}

#endif
