#include "plan/prologue/convert.h"

#include <string.h>

#include "plan/prologue/prologue.h"

static const clg_kernel_source convert_source = {"convert", "tensor/convert.cl"};

clg_dispatch *clg_add_tensor_dispatch(clg_plan *plan, const clg_device_facts *facts,
                                      const clg_tensor_work *work, const clg_ref buffers[QUANT_BUFFERS],
                                      clg_dtype reals)
{
    enum { SERIAL_LANES = 16, VALUES_OF_AN_ITEM = 32768, VALUES_PER_NS = 2 };
    const bool is_serial = facts->target->is_serial;
    /* On a GPU, a work-item takes one block, or as many codes as fill whole bytes. */
    const int lanes = is_serial ? SERIAL_LANES : work->unit_cost == 1 ? 8 : 1;
    const int64_t units = ((const item_params *)work->params)->units,
                  item_units = is_serial
                                   ? clg_round_up(clg_ceil_div(VALUES_OF_AN_ITEM, work->unit_cost), lanes)
                                   : lanes;
    const clg_quantized qparams = {.scales = buffers[QUANT_SCALES],
                                   .zero_points = buffers[QUANT_ZEROS],
                                   .offsets = buffers[QUANT_OFFSETS]};
    clg_dispatch *dispatch =
        clg_add_quant_dispatch(plan, facts, work->source, clg_ceil_div(units, item_units), buffers[QUANT_SRC],
                               &qparams, buffers[QUANT_DST]);
    clg_launch *launch = &dispatch->launch;
    memcpy(&launch->params, work->params, work->params_bytes);
    launch->params_bytes = work->params_bytes;
    launch->params.items.item_units = item_units;
    launch->rough_ns = clg_mul(units, work->unit_cost) / VALUES_PER_NS / facts->info.compute_units;
    clg_allow_parts(launch, offsetof(item_params, first_group));
    clg_define_int(dispatch, "CODEC_LANES", lanes);
    clg_define_type(dispatch, "SRC_T", reals);
    return dispatch;
}

/* Sees a tensor as rows along which the scale changes at most once in a block. */
static convert_params find_rows(const clg_tensor_info *info, const clg_format *format)
{
    const bool is_uniform = format->granularity == CLG_PER_TENSOR,
               has_blocks = format->granularity == CLG_PER_BLOCK;
    const int axis = format->axis + (format->axis < 0 ? info->rank : 0);
    int64_t outer = 1, along = 1, inner = 1;
    for (int d = 0; d < info->rank; d++)
        *(is_uniform || d == axis ? &along : d < axis ? &outer : &inner) *= info->shape[d];
    const int64_t block = is_uniform ? along : has_blocks ? clg_min(format->block, along) : 1;
    convert_params rows = {.outer_stride = has_blocks ? clg_ceil_div(along, block) * inner : 0,
                           .inner_rows = 1,
                           .block_rows = 1,
                           .units = outer * along * inner,
                           .length = along,
                           .block_length = block};
    if (inner == 1) return rows;
    rows.inner_rows = along;
    rows.block_rows = block;
    rows.inner_stride = has_blocks ? inner : 1;
    rows.length = inner;
    rows.block_length = has_blocks ? 1 : inner;
    return rows;
}

void clg_plan_conversion(clg_plan *plan, const clg_device_facts *facts, const clg_conversion *conversion)
{
    const clg_quantized *quantized = &conversion->quantized;
    const clg_format *format = &quantized->format;
    const bool encodes = conversion->encodes;
    const clg_ref reals = conversion->reals.data, codes = quantized->values.data;
    convert_params params = find_rows(&conversion->reals.info, format);
    params.encodes = encodes;
    params.codec = clg_codec_of(format);
    params.codec.codebook_at = clg_store_codebook(plan, format);
    params.codec.type.bits = conversion->code_bits;
    params.codec.multiplies = conversion->multiplies;
    /* Adding -0, like subtracting 0, keeps the sign of a zero. */
    if (format->offset == 0) params.codec.offset = encodes ? 0.0f : -0.0f;
    const clg_ref buffers[QUANT_BUFFERS] = {[QUANT_SRC] = encodes ? reals : codes,
                                            [QUANT_SCALES] = quantized->scales,
                                            [QUANT_ZEROS] = quantized->zero_points,
                                            [QUANT_OFFSETS] = quantized->offsets,
                                            [QUANT_DST] = encodes ? codes : reals};
    clg_dispatch *dispatch =
        clg_add_tensor_dispatch(plan, facts, &(clg_tensor_work){&convert_source, &params, sizeof params, 1},
                                buffers, conversion->reals.info.dtype);
    clg_define_type(dispatch, "SCALE_T", clg_scale_dtype(format));
    clg_define_type(dispatch, "ZERO_T", format->has_zero_points ? conversion->zero_point_dtype : CLG_FLOAT32);
}
