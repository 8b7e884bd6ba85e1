/* The named formats. Each is values of one dtype, whose decoder the kernels share, and blocks of scales. */
#include "base/checked.h"
#include "clgemm/format.h"

/* The quantiles of a normal distribution, as bitsandbytes has them. */
static const float nf4_levels[] = {
    -1,         -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
    0.0795803f, 0.1609302f,  0.2461123f,   0.33791524f, 0.44070983f,  0.562617f,    0.72295684f,   1};

/* clang-format off */
#define FORMAT(title, values, width, length, scales, ...) \
    {.name = (title), \
     .format = {.dtype = (values), .bits = (width), .granularity = (length) ? CLG_PER_BLOCK : CLG_PER_TENSOR, \
                .block = (length), .scale_dtype = (scales), .scale = 1, __VA_ARGS__}}

static const clg_named_format formats[] = {
    FORMAT("fp8_e4m3", CLG_FLOAT8_E4M3FN, 8, 0,  CLG_FLOAT32, ),
    FORMAT("fp8_e5m2", CLG_FLOAT8_E5M2,   8, 0,  CLG_FLOAT32, ),
    FORMAT("mxfp8",    CLG_FLOAT8_E4M3FN, 8, 32, CLG_FLOAT8_E8M0FNU, ),
    FORMAT("mxfp6",    CLG_FLOAT6_E2M3FN, 6, 32, CLG_FLOAT8_E8M0FNU, ),
    FORMAT("mxfp4",    CLG_FLOAT4_E2M1FN, 4, 32, CLG_FLOAT8_E8M0FNU, ),
    FORMAT("mxint8",   CLG_INT8,          8, 32, CLG_FLOAT8_E8M0FNU, .is_narrow = true),
    FORMAT("nvfp4",    CLG_FLOAT4_E2M1FN, 4, 16, CLG_FLOAT8_E4M3FN, ),
    FORMAT("nf4",      CLG_UINT8,         4, 64, CLG_FLOAT32,
           .codebook = nf4_levels, .codebook_size = CLG_COUNT(nf4_levels)),
    FORMAT("q8_0",     CLG_INT8,          8, 32, CLG_FLOAT16, ),
    FORMAT("q4_0",     CLG_INT8,          4, 32, CLG_FLOAT16, ),
    FORMAT("q4_1",     CLG_UINT8,         4, 32, CLG_FLOAT16, .has_offsets = true),
    FORMAT("q5_0",     CLG_INT8,          5, 32, CLG_FLOAT16, ),
};
/* clang-format on */

const clg_named_format *clg_named_format_at(int index)
{
    return index >= 0 && index < CLG_COUNT(formats) ? &formats[index] : NULL;
}
