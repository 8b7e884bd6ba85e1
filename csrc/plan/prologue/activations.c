/* Launching activations.cl, or having the product's kernel do its work. */
#include <string.h>

#include "plan/prologue/prologue.h"

static const clg_kernel_source activations_source = {"prepare_activations",
                                                     "portable/prologue/activations.cl"};

enum { VECTOR_WIDTH = 8, PIECE_K = 32, WARP = 32, SHORT_ROW = 4096 };

static void store_transform(clg_plan *plan, const clg_input_transform *transform, activations_params *params)
{
    const int64_t bytes = params->k * (int64_t)sizeof(float);
    params->divisors_at = params->order_at = -1;
    int32_t *order = transform->order ? clg_reserve_constants(plan, bytes, &params->order_at) : NULL;
    if (order) memcpy(order, transform->order, (size_t)bytes);
    float *divisors = transform->scales ? clg_reserve_constants(plan, bytes, &params->divisors_at) : NULL;
    for (int k = 0; divisors && k < params->k; k++)
        divisors[k] = transform->scales[transform->order ? transform->order[k] : k];
}

static float largest_level(const clg_format *format)
{
    return clg_is_float(format->dtype) ? (float)clg_largest_level(format) : (float)clg_format_max(format);
}

/* Whether x is read as it lies, in whole pieces. */
static bool has_whole_pieces(const clg_activations *acts, int piece_k, bool needs_alignment)
{
    const clg_batches batches = clg_batches_of(&acts->x.info);
    const clg_matrix matrix = clg_matrix_of(&acts->x, false, &batches);
    int64_t strides = matrix.mn_stride;
    for (int d = 0; d < batches.rank; d++) strides |= matrix.elements.batch_strides[d];
    return (matrix.size_k | clg_scale_group_k(acts)) % piece_k == 0 && matrix.k_stride == 1 &&
           (!needs_alignment || strides % VECTOR_WIDTH == 0) && !acts->transform.scales &&
           !acts->transform.order;
}

static void require_aligned_vectors(clg_plan *plan, const clg_activations *acts)
{
    clg_require_alignment(plan, acts->x.data, VECTOR_WIDTH * clg_item_bytes(acts->x.info.dtype));
}

static void define_activation_codes(clg_dispatch *dispatch, const clg_device_facts *facts, clg_dtype dtype)
{
    clg_define_type(dispatch, "CODE_T", dtype);
    clg_define_int(dispatch, "CODES_ARE_FLOATS", clg_is_float(dtype));
    clg_define_int(dispatch, "CONVERTS_TO_E4M3",
                   dtype == CLG_FLOAT8_E4M3FN && facts->capabilities & CLG_CAP_CVT_E4M3);
}

/* A work-item takes this many elements at once. A block-scaled format's piece is its block. Where no scale
 * is chosen, single vectors let a GPU coalesce the accesses. */
static int piece_k_of(const clg_device_facts *facts, const clg_activations *acts,
                      clg_activations_layout layout)
{
    if (!acts->format && !facts->target->is_serial) return VECTOR_WIDTH;
    return acts->block == PIECE_K / 2 && layout.kind != ACTIVATIONS_AS_TILES ? PIECE_K / 2 : PIECE_K;
}

/* The elements that a work-group rotates at once. A longer row is rotated again for the second pass, but on a
 * GPU a window that is longer than the row leaves room for fewer work-groups. */
static int window_k_of(const clg_device_facts *facts, const clg_activations *acts, clg_dtype real)
{
    enum { ON_A_CPU = 16384, LONG = 8192, OTHER_LOCAL_BYTES = 4 * ROW_BLOCKS + 256 };
    int window_k = facts->target->is_serial ? ON_A_CPU : acts->w->k > SHORT_ROW ? LONG : SHORT_ROW;
    /* hadamard.cl pads it by an eighth. */
    while (window_k > CLG_MAX_ROTATION &&
           (window_k + CLG_MAX_ROTATION) * clg_item_bytes(real) / 8 * 9 + OTHER_LOCAL_BYTES >
               facts->local_bytes)
        window_k /= 2;
    return window_k;
}

/* `result` gives the dtype that is written, where it goes, and the place of any scales. */
static clg_dispatch *add_dispatch(clg_plan *plan, const clg_device_facts *facts, const clg_activations *acts,
                                  clg_activations_layout layout, const clg_quantized *result)
{
    static const clg_format unused = {.dtype = CLG_INT8};
    const clg_format *codec = acts->format ? acts->format : &unused;
    const clg_dtype dtype = result->values.info.dtype,
                    real = dtype == CLG_FLOAT64 ? CLG_FLOAT64 : CLG_FLOAT32;
    const bool is_block_scaled = clg_is_block_scaled(acts);
    const int rotation = acts->transform.rotation, piece_k = piece_k_of(facts, acts, layout),
              window_k = rotation ? window_k_of(facts, acts, real) : piece_k;
    const clg_batches batches = clg_batches_of(&acts->x.info);
    const clg_matrix matrix = clg_matrix_of(&acts->x, false, &batches);
    activations_params params = {
        .batch =
            clg_map_batches(plan, &batches, (const int64_t *[BATCH_TENSORS]){matrix.elements.batch_strides}),
        .codec = clg_codec_of(codec),
        .row_stride = matrix.mn_stride,
        .k_stride = matrix.k_stride,
        .m = (int)matrix.size_mn,
        .k = (int)matrix.size_k,
        .block = (int)clg_scale_group_k(acts),
        .blocks = (int)clg_scale_group_count(acts),
        .largest_level = acts->block ? largest_level(codec) : 0};
    if (is_block_scaled) params.block = params.k, params.blocks = 1, params.chooser = clg_chooser_of(codec);
    store_transform(plan, &acts->transform, &params);

    /* A window, or a short row, has no work for more work-items than it has pieces of 32. */
    clg_device_facts limited = *facts;
    if (rotation || (piece_k == PIECE_K && params.k <= SHORT_ROW))
        limited.max_group_size =
            (int)clg_min(facts->max_group_size, (rotation ? window_k : SHORT_ROW) / PIECE_K);
    const int64_t items = clg_mul(clg_mul(clg_token_count(acts), clg_ceil_div(params.blocks, ROW_BLOCKS)),
                                  clg_default_group_size(&limited));
    clg_dispatch *dispatch = clg_add_quant_dispatch(plan, &limited, &activations_source, items, acts->x.data,
                                                    result, result->values.data);
    params.codec.codebook_at = clg_store_codebook(plan, codec);
    clg_define_int(dispatch, "CODEC_LANES", VECTOR_WIDTH);
    dispatch->launch.params.activations = params;
    dispatch->launch.params_bytes = sizeof params;
    clg_allow_parts(&dispatch->launch, offsetof(activations_params, first_group));
    clg_allow_dependent_launch(dispatch, facts);
    const bool needs_alignment = !facts->target->is_serial,
               gathers = !has_whole_pieces(acts, piece_k, needs_alignment),
               is_symmetric = clg_is_symmetric(acts);
    if (needs_alignment && !gathers) require_aligned_vectors(plan, acts);
    clg_define_type(dispatch, "SRC_T", acts->x.info.dtype);
    clg_define_type(dispatch, "DST_T", dtype);
    clg_define_type(dispatch, "REAL_T", real);
    clg_define_int(dispatch, "PIECE_K", piece_k);
    clg_define_int(dispatch, "ROTATION", rotation);
    clg_define_int(dispatch, "WINDOW_K", window_k);
    clg_define_int(dispatch, "GATHERS", gathers);
    clg_define_int(dispatch, "QUANTIZES", acts->format != NULL);
    clg_define_int(dispatch, "IS_SYMMETRIC", is_symmetric);
    clg_define_int(dispatch, "IS_BLOCK_SCALED", is_block_scaled);
    clg_define_int(dispatch, "CHOOSER", params.chooser.chooser);
    clg_define_int(dispatch, "LEVELS", is_block_scaled ? params.chooser.codes.kind : params.codec.type.kind);
    clg_define_int(dispatch, "ACTIVATIONS_LAYOUT", layout.kind);
    clg_define_int(dispatch, "NORMALIZES", layout.kind == ACTIVATIONS_AS_FLOATS && result->scales.slot);
    clg_define_int(dispatch, "WRITES_TOKEN_SCALES",
                   layout.kind != ACTIVATIONS_AS_FLOATS && result->scales.slot);
    define_activation_codes(dispatch, facts, is_symmetric ? codec->dtype : CLG_INT8);
    return dispatch;
}

/* The bytes that the layout takes in the workspace, for `a` in the dtype that is written. */
static int64_t layout_bytes(const clg_activations *acts, clg_activations_layout layout,
                            const clg_batches *batches, const clg_matrix *a)
{
    const int64_t k = acts->w->k;
    if (layout.kind == ACTIVATIONS_AS_TILES) {
        const int64_t tile_rows = clg_mul(clg_ceil_div(a->size_mn, layout.tile_m), clg_batch_count(batches));
        return clg_mul(tile_rows, clg_ceil_div(k, CLG_ACTIVATION_TILE_K) *
                                      clg_activation_tile_bytes(layout.tile_m, layout.scale_groups));
    }
    return clg_mul(clg_token_count(acts),
                   layout.q8_block_k ? clg_q8_row_bytes(k, layout.q8_block_k) : k * clg_item_bytes(a->dtype));
}

/* Whether floats get a per-token scale. It brings those that lack float32's range into their own, unless they
 * are x's own, rounded to fewer bits. Two bytes hold NVFP4 exactly once its tensor scale is taken out. */
static bool normalizes(const clg_activations *acts, clg_dtype dtype)
{
    const bool is_block_scaled = clg_is_block_scaled(acts);
    if (is_block_scaled && acts->format->chooser == CLG_NVFP4) return clg_item_bytes(dtype) == 2;
    return clg_has_short_range(dtype) &&
           ((acts->format && !is_block_scaled) || acts->transform.scales || acts->transform.rotation);
}

/* A CPU keeps its q8_blocks in local memory. fused_quantizer.cl takes A as bytes, and writes tiles. */
static clg_ref fuse(clg_plan *plan, const clg_activations *acts, clg_activations_layout layout,
                    const clg_batches *batches, clg_matrix *a)
{
    const clg_tensor_info *x = &acts->x.info;
    if (layout.kind == ACTIVATIONS_AS_Q8_BLOCKS) a->dtype = x->dtype;
    a->elements.data = acts->x.data;
    a->mn_stride = (x->rank == 2 ? x->strides_bytes[0] : a->size_k * clg_item_bytes(x->dtype)) /
                   clg_item_bytes(a->dtype);
    if (layout.kind == ACTIVATIONS_AS_Q8_BLOCKS) return (clg_ref){0};
    const clg_ref header =
        clg_reserve_workspace(plan, FUSED_HEADER_BYTES + layout_bytes(acts, layout, batches, a));
    if (!layout.scale_groups) a->scales = (clg_ref){header.slot, header.offset_bytes + FUSED_SCALES_AT};
    return (clg_ref){header.slot, header.offset_bytes + FUSED_HEADER_BYTES};
}

clg_ref clg_plan_activations(clg_plan *plan, const clg_device_facts *facts, const clg_activations *acts,
                             clg_activations_layout layout, const clg_batches *batches, clg_matrix *a)
{
    if (layout.is_fused) return fuse(plan, acts, layout, batches, a);
    const clg_ref written = clg_reserve_workspace(plan, layout_bytes(acts, layout, batches, a));
    if (layout.kind == ACTIVATIONS_AS_CODES ||
        (layout.kind == ACTIVATIONS_AS_TILES && !layout.scale_groups) ||
        (layout.kind == ACTIVATIONS_AS_FLOATS && normalizes(acts, a->dtype)))
        a->scales = clg_reserve_workspace(plan, clg_mul(clg_token_count(acts), sizeof(float)));
    if (layout.q8_block_k) a->dtype = CLG_FLOAT32;
    clg_dispatch *dispatch = add_dispatch(
        plan, facts, acts, layout, &(clg_quantized){.values = {{a->dtype}, written}, .scales = a->scales});
    if (layout.kind == ACTIVATIONS_AS_TILES) {
        dispatch->launch.params.activations.matrix_rows = (int)a->size_mn;
        clg_define_int(dispatch, "TILE_M", layout.tile_m);
        clg_define_int(dispatch, "A_SCALE_GROUPS", layout.scale_groups);
    } else {
        a->elements.data = written;
    }
    if (layout.q8_block_k) {
        clg_define_int(dispatch, "STEP_K", layout.q8_block_k);
        clg_define_int(dispatch, "LOOKS_UP_LEVELS", !clg_has_integer_levels(acts->w));
        a->mn_stride = clg_q8_row_bytes(a->size_k, layout.q8_block_k) / (int64_t)sizeof(float);
        for (int d = 0; d < batches->rank; d++)
            a->elements.batch_strides[d] = a->elements.batch_strides[d] / a->size_k * a->mn_stride;
    }
    if (layout.kind >= ACTIVATIONS_AS_Q8_BLOCKS && !acts->w->prepared.dtype)
        clg_define_int(dispatch, "CODE_BITS", acts->w->code_bits);
    return written;
}

bool clg_can_fuse_quantizer(const clg_product *product)
{
    const clg_activations *acts = product->activations;
    if (!acts || product->m != clg_token_count(acts) || product->m > FUSED_ROWS) return false;
    const int64_t pieces = clg_scale_group_k(acts) / PIECE_K;
    return clg_is_plain_matrix(acts) && clg_is_symmetric(acts) && has_whole_pieces(acts, PIECE_K, true) &&
           (clg_scale_group_count(acts) == 1 || (pieces <= WARP && (pieces & (pieces - 1)) == 0));
}

void clg_define_fused_quantizer(clg_plan *plan, clg_dispatch *dispatch, const clg_device_facts *facts,
                                const clg_activations *acts)
{
    clg_launch *launch = &dispatch->launch;
    require_aligned_vectors(plan, acts);
    launch->takes_epoch = true;
    launch->is_divisible = false;
    launch->params.matmul.quantizing_groups = (int)clg_min(launch->groups, facts->info.compute_units);
    launch->params.matmul.largest_level = largest_level(acts->format);
    clg_define_type(dispatch, "X_T", acts->x.info.dtype);
    clg_define_int(dispatch, "BLOCK_PIECES",
                   clg_scale_group_count(acts) == 1 ? 0 : clg_scale_group_k(acts) / PIECE_K);
    define_activation_codes(dispatch, facts, acts->format->dtype);
}
