/* Launching cpu_w4a8.cl. It takes packed weights, and A as q8_blocks or the floats to make them from. */
#include <math.h>

#include "plan/engine/cpu_blocks.h"
#include "plan/engine/portable.h"

static const clg_kernel_source w4a8_source = {"multiply_w4a8_on_cpu", "cpu/cpu_w4a8.cl"};

/* See byte_weights.cl. */
typedef struct {
    int bits; /* 0 if the levels are no bytes */
    int shift, zero_code, largest;
} byte_levels;

static byte_levels byte_levels_of(const clg_weights *w)
{
    enum { MOST_SHIFT = 8 };
    const clg_format *format = &w->format;
    const int stored_bits = w->low_bits + w->high_bits;
    if (clg_has_integer_levels(w))
        return (byte_levels){stored_bits, 0, w->layout.zero_code, (1 << stored_bits) - 1};
    /* A small float's levels are multiples of its least. */
    const float largest = (float)clg_largest_level(format),
                of_float[] = {-largest, (float)clg_least_level(format), largest};
    const float *levels = format->codebook ? format->codebook : of_float;
    const int count = format->codebook ? format->codebook_size : CLG_COUNT(of_float);
    for (int shift = 0; w->code_bits == 4 && shift <= MOST_SHIFT; shift++) {
        bool are_whole = true;
        float low = 0, high = 0;
        for (int i = 0; i < count; i++) {
            const float level = ldexpf(levels[i], shift);
            are_whole &= level == rintf(level);
            low = fminf(low, level), high = fmaxf(high, level);
        }
        if (are_whole && high - low <= UINT8_MAX)
            return (byte_levels){clg_ceil_log2((int64_t)(high - low) + 1), shift, (int)-low,
                                 (int)(high - low)};
    }
    return (byte_levels){0};
}

/* A block's rows stay in the second-level cache, and so does the panel of weights that passes by them. */
enum { MOST_ROOM_BYTES = 252 << 10, SPARE_LOCAL_BYTES = 4 << 10, LEAST_FUSED_ROWS = 6, MOST_ROWS = 64 };
/* Quantizing a row takes as long as reading this many columns of weights. */
enum { ROW_COST = 32 };

static int64_t room_bytes(const clg_device_facts *facts)
{
    return clg_min(facts->local_bytes - SPARE_LOCAL_BYTES, MOST_ROOM_BYTES);
}

static int64_t row_bytes(const clg_weights *w) { return clg_q8_row_bytes(w->k, clg_q8_block_k(w)); }

static const char *why_unfit(const clg_variant *variant, const clg_device_facts *facts,
                             const clg_product *product)
{
    if (variant->vector_bytes > facts->byte_vector_bytes)
        return "it needs a processor with AVX2, AVX-512 or sdot";
    const clg_weights *w = product->b.quantized;
    if (variant->needs & CLG_CAP_I8MM && variant->tile_m * row_bytes(w) > room_bytes(facts))
        return "the device's local memory is too small for its rows";
    const int bits = byte_levels_of(w).bits;
    return bits == 0 || bits > 8 ? "the weights' levels are no bytes" : clg_why_not_q8_blocks(w);
}

/* Quantizing in the kernel saves a launch and the workspace. */
static bool fuses_quantizer(const clg_device_facts *facts, const clg_activations *acts)
{
    const clg_tensor_info *x = &acts->x.info;
    return clg_is_plain_matrix(acts) && x->strides_bytes[x->rank - 1] == clg_item_bytes(x->dtype) &&
           clg_is_symmetric(acts) && facts->info.has_float64 &&
           LEAST_FUSED_ROWS * row_bytes(acts->w) <= room_bytes(facts);
}

static clg_activations_layout activations_layout(const clg_variant *variant, const clg_device_facts *facts,
                                                 const clg_product *product)
{
    (void)variant;
    return (clg_activations_layout){ACTIVATIONS_AS_Q8_BLOCKS, clg_q8_block_k(product->b.quantized),
                                    .is_fused = fuses_quantizer(facts, product->activations)};
}

/* Arm multiplies signed bytes. Centring them spares each row a correction, which pays unless it takes an
 * instruction for the sake of one row. */
static int arm_code_shift(const clg_variant *variant, const clg_weights *w, byte_levels levels)
{
    const bool can_centre = !w->format.has_zero_points && !w->format.zero_point && levels.zero_code <= 128 &&
                            levels.largest - levels.zero_code < 128;
    if (can_centre && (variant->tile_m > 1 || !clg_has_integer_levels(w))) return levels.zero_code;
    return levels.bits == 8 ? 128 : 0;
}

/* Half of the registers hold a step's weights. Arm's one row holds none, and has four sums under way. */
static int tile_vectors(const clg_variant *variant, int registers_each)
{
    const int lanes = variant->vector_bytes / (int)sizeof(float);
    if (variant->needs & CLG_CAP_NEON_DOT && variant->tile_m == 1) return 4;
    return (int)clg_clamp((lanes == 8 ? 8 : 16) / registers_each, 1, WEIGHT_PANEL / lanes);
}

static void add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_product *product,
                         const clg_choice *choice)
{
    const clg_variant *variant = &choice->variant;
    const clg_weights *w = product->b.quantized;
    const int lanes = variant->vector_bytes / (int)sizeof(float);
    const int most_rows = variant->tile_m == 1 ? 1 : MOST_ROWS;
    const clg_cpu_block largest = {
        clg_clamp(room_bytes(facts) / row_bytes(w) / variant->tile_m, 1, most_rows / variant->tile_m),
        INT32_MAX};
    clg_dispatch *dispatch =
        clg_add_cpu_dispatch(plan, facts, product, choice, &w4a8_source, largest, ROW_COST, lanes);
    dispatch->launch.params.matmul.weights = clg_define_weights(plan, dispatch, w, lanes);
    const byte_levels levels = byte_levels_of(w);
    const int digits = levels.bits == 8 && !clg_uses_byte_dots(variant) ? 2 : 1;
    const int code_shift = variant->needs & CLG_CAP_NEON_DOT ? arm_code_shift(variant, w, levels) : 0;
    dispatch->launch.params.matmul.weights.zero_code = levels.zero_code;
    clg_define_int(dispatch, "LOOKS_UP_LEVELS", !clg_has_integer_levels(w));
    clg_define_int(dispatch, "LEVEL_SHIFT", levels.shift);
    clg_define_int(dispatch, "HAS_ZEROS", w->format.has_zero_points || levels.zero_code != code_shift);
    clg_define_int(dispatch, "CODE_SHIFT", code_shift);
    clg_define_int(dispatch, "HAS_SHORT_SCALES",
                   w->super.dtype ? w->super.dtype == CLG_FLOAT16
                                  : w->format.scale_dtype == CLG_FLOAT16 && w->format.scale == 1);
    clg_define_int(dispatch, "DIGITS", digits);
    clg_define_int(dispatch, "DIGIT_BITS", levels.bits / digits);
    clg_define_int(dispatch, "ROWS", variant->tile_m);
    clg_define_int(dispatch, "MOST_ROWS", most_rows);
    clg_define_int(dispatch, "VECTORS", tile_vectors(variant, digits * clg_q8_block_k(w) / 4));
    clg_define_int(dispatch, "STEP_K", clg_q8_block_k(w));
    clg_define_int(dispatch, "FUSES_QUANTIZER", fuses_quantizer(facts, product->activations));
    clg_define_int(dispatch, "IS_PER_TOKEN", clg_scale_group_k(product->activations) > w->layout.block_k);
    dispatch->launch.params.matmul.largest_level = (float)clg_format_max(product->activations->format);
    clg_define_int(dispatch, "ROOM_BYTES", room_bytes(facts));
}

const clg_engine clg_w4a8_cpu_engine = {.why_unfit = why_unfit,
                                        .activations_layout = activations_layout,
                                        .add_dispatch = add_dispatch,
                                        .unit = CLG_VECTORS,
                                        .reads_weights = true,
                                        .group_layout = ACTIVATIONS_AS_Q8_BLOCKS};
