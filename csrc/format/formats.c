/* The named formats. Each is codes of one dtype, whose codec all share, scales, and the chooser of those. */
#include <string.h>

#include "base/checked.h"
#include "clgemm/format.h"

/* The quantiles of a normal distribution, as bitsandbytes has them. */
static const float nf4_levels[] = {
    -1,         -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
    0.0795803f, 0.1609302f,  0.2461123f,   0.33791524f, 0.44070983f,  0.562617f,    0.72295684f,   1};

/* IQ4_NL's and IQ4_XS's. */
static const float iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/* clang-format off */
#define FORMAT(title, values, width, length, scales, rule, ...) \
    {.name = (title), .dtype = (values), .bits = (width), .granularity = (length) ? CLG_PER_BLOCK : CLG_PER_TENSOR, \
     .block = (length), .scale_dtype = (scales), .scale = 1, .chooser = (rule), __VA_ARGS__}
#define LEVELS(table) .codebook = (table), .codebook_size = CLG_COUNT(table)
#define SUPER_BLOCKS(length, width, least, greatest) .super_block = (length), .sub_scales = {width, least, greatest}
#define OFFSETS .has_offsets = true

static const clg_format formats[] = {
    FORMAT("fp8_e4m3", CLG_FLOAT8_E4M3FN, 8, 0,   CLG_FLOAT32,        CLG_SYMMETRIC, ),
    FORMAT("fp8_e5m2", CLG_FLOAT8_E5M2,   8, 0,   CLG_FLOAT32,        CLG_SYMMETRIC, ),
    FORMAT("mxfp8",    CLG_FLOAT8_E4M3FN, 8, 32,  CLG_FLOAT8_E8M0FNU, CLG_MICROSCALING, ),
    FORMAT("mxfp6",    CLG_FLOAT6_E2M3FN, 6, 32,  CLG_FLOAT8_E8M0FNU, CLG_MICROSCALING, ),
    FORMAT("mxfp4",    CLG_FLOAT4_E2M1FN, 4, 32,  CLG_FLOAT8_E8M0FNU, CLG_MICROSCALING, ),
    FORMAT("mxint8",   CLG_INT8,          8, 32,  CLG_FLOAT8_E8M0FNU, CLG_MICROSCALING, .is_narrow = true),
    FORMAT("nvfp4",    CLG_FLOAT4_E2M1FN, 4, 16,  CLG_FLOAT8_E4M3FN,  CLG_NVFP4, ),
    FORMAT("nf4",      CLG_UINT8,         4, 64,  CLG_FLOAT32,        CLG_BITSANDBYTES, LEVELS(nf4_levels)),
    FORMAT("q8_0",     CLG_INT8,          8, 32,  CLG_FLOAT16,        CLG_GGUF_ABSMAX, ),
    FORMAT("q4_0",     CLG_INT8,          4, 32,  CLG_FLOAT16,        CLG_GGUF_SIGNED, ),
    FORMAT("q4_1",     CLG_UINT8,         4, 32,  CLG_FLOAT16,        CLG_GGUF_MIN_MAX, OFFSETS),
    FORMAT("q5_0",     CLG_INT8,          5, 32,  CLG_FLOAT16,        CLG_GGUF_SIGNED, ),
    FORMAT("q5_1",     CLG_UINT8,         5, 32,  CLG_FLOAT16,        CLG_GGUF_MIN_MAX, OFFSETS),
    FORMAT("q2_k",     CLG_UINT8,         2, 16,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 4, 0, 15), OFFSETS),
    FORMAT("q3_k",     CLG_INT8,          3, 16,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 6, -32, 31)),
    FORMAT("q4_k",     CLG_UINT8,         4, 32,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 6, 0, 63), OFFSETS),
    FORMAT("q5_k",     CLG_UINT8,         5, 32,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 6, 0, 63), OFFSETS),
    FORMAT("q6_k",     CLG_INT8,          6, 16,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 8, -128, 127)),
    FORMAT("iq4_nl",   CLG_UINT8,         4, 32,  CLG_FLOAT16,        CLG_LEAST_SQUARES, LEVELS(iq4_levels)),
    FORMAT("iq4_xs",   CLG_UINT8,         4, 32,  CLG_FLOAT16,        CLG_LEAST_SQUARES, SUPER_BLOCKS(256, 6, -32, 31), LEVELS(iq4_levels)),
    FORMAT("qoq",      CLG_INT8,          4, 128, CLG_FLOAT32,        CLG_LEAST_SQUARES, SUPER_BLOCKS(CLG_WHOLE_AXIS, 8, 1, 16)),
};
/* clang-format on */

const clg_format *clg_named_format_at(int index)
{
    return index >= 0 && index < CLG_COUNT(formats) ? &formats[index] : NULL;
}

const clg_format *clg_find_format(const char *name)
{
    for (int i = 0; i < CLG_COUNT(formats); i++)
        if (strcmp(formats[i].name, name) == 0) return &formats[i];
    return NULL;
}
