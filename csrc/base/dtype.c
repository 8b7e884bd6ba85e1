#include "base/dtype.h"

#include <float.h>

#include "base/checked.h"

/* clang-format off */
#define INTEGER(title, sign, width, type, ...) \
    {.name = (title), .kind = CLG_KIND_##sign, .bits = (width), .in_kernels = (type), .digits = (width), \
     .least = 1, .largest = 2.0 * (double)(1ULL << ((width) - 1)), __VA_ARGS__}
#define FLOAT(title, width, type, significant, smallest, greatest, last, ...) \
    {.name = (title), .kind = CLG_KIND_FLOAT, .bits = (width), .in_kernels = (type), .digits = (significant), \
     .least = (smallest), .largest = (greatest), .last_code = (last), __VA_ARGS__}
#define MINIFLOAT(title, width, stem, significant, smallest, greatest, last, ...) \
    FLOAT(title, width, stem "bits", significant, smallest, greatest, last, .decoder = "formats/" stem ".cl", \
          .is_small_float = true, .arithmetic[CLG_HIGHEST] = CLG_MINIFLOAT, .accumulator = CLG_FLOAT32, __VA_ARGS__)
#define FP8_CORE(ptx) .arithmetic[CLG_FAST] = CLG_FP8_CORE, .in_ptx = (ptx)

static const clg_traits dtypes[] = {
    [CLG_NO_DTYPE] = {.name = "unknown"},
    [CLG_BOOL] = {.name = "bool", .kind = CLG_KIND_BOOL, .bits = 8, .in_kernels = "uchar", .digits = 1,
                  .least = 1, .largest = 1},
    [CLG_COMPLEX64] = {.name = "complex64", .kind = CLG_KIND_COMPLEX, .bits = 64, .part = CLG_FLOAT32},
    [CLG_COMPLEX128] = {.name = "complex128", .kind = CLG_KIND_COMPLEX, .bits = 128, .part = CLG_FLOAT64},

    /* Accumulators are unsigned, so that they wrap. Signed integers of over 8 bits are multiplied as unsigned
     * ones. */
    [CLG_UINT8] = INTEGER("uint8", UNSIGNED, 8, "uchar", .arithmetic = {CLG_INTEGER_8}, .accumulator = CLG_UINT32, .in_ptx = "u8"),
    [CLG_INT8] = INTEGER("int8", SIGNED, 8, "char", .arithmetic = {CLG_INTEGER_8}, .accumulator = CLG_UINT32, .in_ptx = "s8"),
    [CLG_UINT16] = INTEGER("uint16", UNSIGNED, 16, "ushort", .arithmetic = {CLG_INTEGER_32}, .accumulator = CLG_UINT32),
    [CLG_INT16] = INTEGER("int16", SIGNED, 16, "short", ),
    [CLG_UINT32] = INTEGER("uint32", UNSIGNED, 32, "uint", .arithmetic = {CLG_INTEGER_32}, .accumulator = CLG_UINT32),
    [CLG_INT32] = INTEGER("int32", SIGNED, 32, "int", ),
    [CLG_UINT64] = INTEGER("uint64", UNSIGNED, 64, "ulong", .arithmetic = {CLG_INTEGER_64}, .accumulator = CLG_UINT64),
    [CLG_INT64] = INTEGER("int64", SIGNED, 64, "long", ),

    [CLG_FLOAT16] = FLOAT("float16", 16, "halfbits", 11, 0x1p-24, 65504, 0x7C00, .decoder = "formats/half.cl",
                          .arithmetic = {CLG_HALF}, .accumulator = CLG_FLOAT32, .is_result = true, .in_ptx = "f16"),
    [CLG_FLOAT32] = FLOAT("float32", 32, "float", 24, 0x1p-149, FLT_MAX, 0x7F800000,
                          .arithmetic = {CLG_SINGLE, CLG_3XTF32, CLG_TF32}, .accumulator = CLG_FLOAT32, .is_result = true,
                          .in_ptx = "tf32"),
    [CLG_FLOAT64] = FLOAT("float64", 64, "double", 53, 0x1p-1074, DBL_MAX, 0x7FF0000000000000,
                          .arithmetic = {CLG_DOUBLE}, .accumulator = CLG_FLOAT64, .is_result = true),
    [CLG_BFLOAT16] = FLOAT("bfloat16", 16, "bf16bits", 8, 0x1p-133, 0x1.FEp127, 0x7F80, .decoder = "formats/bf16.cl",
                           .is_small_float = true, .arithmetic = {CLG_HALF}, .accumulator = CLG_FLOAT32, .is_result = true,
                           .in_ptx = "bf16"),

    [CLG_FLOAT8_E4M3FN] = MINIFLOAT("float8_e4m3fn", 8, "e4m3", 4, 0x1p-9, 448, 0x7E, FP8_CORE("e4m3")),
    [CLG_FLOAT8_E5M2] = MINIFLOAT("float8_e5m2", 8, "e5m2", 3, 0x1p-16, 57344, 0x7C, FP8_CORE("e5m2")),
    [CLG_FLOAT6_E2M3FN] = MINIFLOAT("float6_e2m3fn", 6, "e2m3", 4, 0.125, 7.5, 0x1F, ),
    [CLG_FLOAT6_E3M2FN] = MINIFLOAT("float6_e3m2fn", 6, "e3m2", 3, 0.0625, 28, 0x1F, ),
    [CLG_FLOAT4_E2M1FN] = MINIFLOAT("float4_e2m1fn", 4, "e2m1", 2, 0.5, 6, 0x7, ),
    [CLG_FLOAT8_E8M0FNU] = {.name = "float8_e8m0fnu", .kind = CLG_KIND_EXPONENT, .bits = 8, .is_small_float = true,
                            .in_kernels = "e8m0bits", .decoder = "formats/e8m0.cl"},
};
/* clang-format on */

const clg_traits *clg_traits_of(clg_dtype dtype)
{
    return &dtypes[(unsigned)dtype < CLG_COUNT(dtypes) ? dtype : CLG_NO_DTYPE];
}

size_t clg_dtype_bytes(clg_dtype dtype) { return (size_t)(clg_traits_of(dtype)->bits + 7) / 8; }
const char *clg_dtype_name(clg_dtype dtype) { return clg_traits_of(dtype)->name; }

const char *clg_dtype_bits_in_kernels(clg_dtype dtype)
{
    static const char *const types[] = {"uchar", "ushort", "uint", "ulong", "ulong2"};
    return types[clg_ceil_log2(clg_item_bytes(dtype))];
}

unsigned clg_allowed_arithmetic(clg_dtype dtype, clg_precision precision)
{
    unsigned allowed = 0;
    for (unsigned level = CLG_HIGHEST; level <= (unsigned)precision && level <= CLG_FAST; level++)
        allowed |= clg_traits_of(dtype)->arithmetic[level];
    return allowed;
}

static bool holds(const clg_traits *wide, const clg_traits *narrow)
{
    return wide->digits >= narrow->digits && wide->least <= narrow->least && wide->largest >= narrow->largest;
}

clg_dtype clg_float_holding(clg_dtype a, clg_dtype b)
{
    const clg_traits *best = &dtypes[CLG_FLOAT64];
    for (const clg_traits *row = dtypes; row < dtypes + CLG_COUNT(dtypes); row++)
        if (row->is_result && row->bits < best->bits && holds(row, clg_traits_of(a)) &&
            holds(row, clg_traits_of(b)))
            best = row;
    return (clg_dtype)(best - dtypes);
}

/* NumPy's "safe" casts to its own types, by which float64 holds any integer. */
static bool casts_safely(clg_dtype from, clg_dtype to)
{
    if (clg_is_complex(from) && !clg_is_complex(to)) return false;
    const clg_traits *source = &dtypes[clg_part_dtype(from)], *target = &dtypes[clg_part_dtype(to)];
    if (source == target || source->kind == CLG_KIND_BOOL || target == &dtypes[CLG_FLOAT64]) return true;
    if (target->kind == CLG_KIND_FLOAT)
        return source->is_small_float ? target == &dtypes[CLG_FLOAT32] : holds(target, source);
    if (source->kind == target->kind) return source->bits < target->bits;
    return source->kind == CLG_KIND_UNSIGNED && target->kind == CLG_KIND_SIGNED &&
           source->bits < target->bits;
}

clg_dtype clg_promote(clg_dtype a, clg_dtype b)
{
    static const clg_dtype in_order[] = {CLG_BOOL,    CLG_INT8,    CLG_UINT8,    CLG_INT16,  CLG_UINT16,
                                         CLG_INT32,   CLG_UINT32,  CLG_INT64,    CLG_UINT64, CLG_FLOAT16,
                                         CLG_FLOAT32, CLG_FLOAT64, CLG_COMPLEX64};
    for (int i = 0; i < CLG_COUNT(in_order); i++)
        if (casts_safely(a, in_order[i]) && casts_safely(b, in_order[i])) return in_order[i];
    return CLG_COMPLEX128;
}

clg_dtype clg_unsigned_like(clg_dtype dtype)
{
    static const clg_dtype by_size[] = {CLG_UINT8, CLG_UINT16, CLG_UINT32, CLG_UINT64};
    return by_size[clg_ceil_log2(clg_item_bytes(dtype))];
}

int64_t clg_dtype_min(clg_dtype dtype)
{
    return clg_dtype_kind(dtype) == CLG_KIND_SIGNED ? -((int64_t)1 << clg_traits_of(dtype)->bits >> 1) : 0;
}

int64_t clg_dtype_max(clg_dtype dtype)
{
    return clg_dtype_min(dtype) + ((int64_t)1 << clg_traits_of(dtype)->bits) - 1;
}
