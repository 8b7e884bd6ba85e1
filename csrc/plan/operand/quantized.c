#include "plan/operand/quantized.h"

#include <math.h>

static clg_status use_parameter(clg_plan *plan, clg_slot slot, clg_dtype dtype, const clg_tensor_info *like,
                                const char *name, clg_ref *ref, clg_error *err)
{
    const clg_tensor_info info = clg_tensor_dense(dtype, like->rank, like->shape);
    *ref = (clg_ref){slot, 0};
    return clg_use_tensor(plan, slot, &info, name, err);
}

clg_status clg_use_quantized(clg_plan *plan, const clg_tensor_info *info, const clg_format *format,
                             const char *name, clg_quantized *quantized, clg_error *err)
{
    int axis;
    *quantized = (clg_quantized){.values = clg_tensor_in(CLG_SLOT_A, info), .format = *format};
    CLG_TRY(clg_use_tensor(plan, CLG_SLOT_A, info, name, err));
    if (info->layout.kind != CLG_PLAIN) return clg_fail(err, CLG_INVALID_TYPE, "%s cannot be packed", name);
    CLG_TRY(clg_check_format(format, "the format", err));
    if (format->super_block)
        return clg_fail(err, CLG_INVALID, "%s cannot have super-blocks; give it their whole scales", name);
    CLG_TRY(clg_format_axis(format, info, name, &axis, err));
    const clg_tensor_info scales = clg_scales_of(format, info);
    if (format->scale_dtype)
        CLG_TRY(
            use_parameter(plan, CLG_SLOT_SCALES, scales.dtype, &scales, "scales", &quantized->scales, err));
    if (format->has_zero_points)
        CLG_TRY(use_parameter(plan, CLG_SLOT_ZERO_POINTS, format->dtype, &scales, "zero_points",
                              &quantized->zero_points, err));
    if (format->has_offsets)
        CLG_TRY(use_parameter(plan, CLG_SLOT_OFFSETS, scales.dtype, &scales, "offsets", &quantized->offsets,
                              err));
    return CLG_OK;
}

static void write_codebook(codebook *book, const clg_format *format)
{
    const float *levels = format->codebook;
    int *codes = book->sorted_codes;
    for (int code = 0; code < format->codebook_size; code++) {
        book->levels[code] = levels[code];
        int place = code;
        for (; place > 0 && levels[codes[place - 1]] > levels[code]; place--) codes[place] = codes[place - 1];
        codes[place] = code;
    }
    for (int i = 0; i < format->codebook_size; i++) book->sorted_levels[i] = levels[codes[i]];
    for (int i = 0; i < CODEBOOK_SIZE; i++)
        book->midpoints[i] = i + 1 < format->codebook_size
                                 ? (float)(((double)levels[codes[i]] + levels[codes[i + 1]]) / 2)
                                 : INFINITY;
}

clg_long clg_store_codebook(clg_plan *plan, const clg_format *format)
{
    clg_long offset_bytes = 0;
    codebook *book = format->codebook ? clg_reserve_constants(plan, sizeof *book, &offset_bytes) : NULL;
    if (book) write_codebook(book, format);
    return offset_bytes;
}

clg_long clg_define_levels(clg_plan *plan, clg_dispatch *dispatch, const clg_format *format, int lanes)
{
    clg_define_int(dispatch, "LEVELS", clg_number_type_of(format).kind);
    clg_define_type(dispatch, "VALUE_T", format->dtype);
    clg_define_int(dispatch, "CODE_LANES", lanes);
    return clg_store_codebook(plan, format);
}

codec_params clg_codec_of(const clg_format *format)
{
    return (codec_params){.type = clg_number_type_of(format),
                          .has_scales = format->scale_dtype != CLG_NO_DTYPE,
                          .has_zeros = format->has_zero_points,
                          .has_offsets = format->has_offsets,
                          .scale = format->scale,
                          .zero_point = (float)format->zero_point,
                          .offset = format->offset};
}
