/* What the library knows about each dtype. Planners ask these traits, and name no dtype that they can avoid.
 */
#ifndef CLG_DTYPE_H
#define CLG_DTYPE_H

#include "clgemm/kernel.h"

typedef enum {
    CLG_KIND_NONE,
    CLG_KIND_UNSIGNED,
    CLG_KIND_SIGNED,
    CLG_KIND_FLOAT,
    CLG_KIND_EXPONENT,
    CLG_KIND_BOOL,
    CLG_KIND_COMPLEX
} clg_kind;

/* How operands are multiplied. Traits, variants and rules hold sets of these. */
enum {
    CLG_INTEGER_8 = 1, /* of either sign */
    CLG_MINIFLOAT = 2, /* one-byte floats, decoded exactly and summed in float32 */
    CLG_HALF = 4,      /* two-byte floats, summed in float32 */
    CLG_SINGLE = 8,
    CLG_DOUBLE = 16,
    CLG_TF32 = 32,        /* float32, truncated */
    CLG_3XTF32 = 64,      /* float32 as three TF32 products */
    CLG_FP8_CORE = 128,   /* on FP8 tensor cores, whose accumulators are shorter than float32 */
    CLG_INTEGER_32 = 256, /* modulo 2^32, where the sign makes no difference */
    CLG_INTEGER_64 = 512,
    CLG_ORDINARY =
        CLG_INTEGER_8 | CLG_INTEGER_32 | CLG_INTEGER_64 | CLG_MINIFLOAT | CLG_HALF | CLG_SINGLE | CLG_DOUBLE,
    CLG_MMA = CLG_INTEGER_8 | CLG_MINIFLOAT | CLG_HALF | CLG_TF32,
    CLG_WGMMA = CLG_INTEGER_8 | CLG_FP8_CORE | CLG_HALF | CLG_TF32
};

typedef struct {
    const char *name;
    clg_kind kind;
    int bits;
    const char *in_kernels; /* the OpenCL C type that holds a value */
    const char *decoder;    /* the file that defines that type, unless it is OpenCL's own */
    double least, largest;  /* of the magnitudes that are neither zero nor infinite */
    uint64_t last_code;     /* of a float: any greater magnitude is NaN */
    int digits;             /* the significant bits of a value */
    bool is_small_float;    /* outside NumPy's rules of promotion */
    clg_dtype part;         /* of a complex number */

    /* The rest is for dtypes that are multiplied as they are. */
    bool is_result;                    /* a float product can be rounded to it */
    unsigned arithmetic[CLG_FAST + 1]; /* what each precision allows besides the more exact ones */
    clg_dtype accumulator;
    const char *in_ptx; /* as an operand of NVIDIA's tensor cores */
} clg_traits;

/* Those of CLG_NO_DTYPE for a value outside the enum. */
const clg_traits *clg_traits_of(clg_dtype dtype);
/* The unsigned OpenCL C type of the same size. */
const char *clg_dtype_bits_in_kernels(clg_dtype dtype);

unsigned clg_allowed_arithmetic(clg_dtype dtype, clg_precision precision);
/* The narrowest result type that holds every value of both, or else float64. */
clg_dtype clg_float_holding(clg_dtype a, clg_dtype b);

/* That of numpy.matmul's result. */
clg_dtype clg_promote(clg_dtype a, clg_dtype b);
/* The unsigned integer of the same size, for a dtype of up to 64 bits. */
clg_dtype clg_unsigned_like(clg_dtype dtype);

/* For integer dtypes of up to 32 bits. */
int64_t clg_dtype_min(clg_dtype dtype);
int64_t clg_dtype_max(clg_dtype dtype);

static inline clg_kind clg_dtype_kind(clg_dtype dtype) { return clg_traits_of(dtype)->kind; }
static inline bool clg_is_float(clg_dtype dtype) { return clg_dtype_kind(dtype) == CLG_KIND_FLOAT; }
static inline bool clg_is_complex(clg_dtype dtype) { return clg_dtype_kind(dtype) == CLG_KIND_COMPLEX; }
/* A real dtype is its own. */
static inline clg_dtype clg_part_dtype(clg_dtype dtype)
{
    return clg_is_complex(dtype) ? clg_traits_of(dtype)->part : dtype;
}
static inline bool clg_is_integer(clg_dtype dtype)
{
    return clg_dtype_kind(dtype) == CLG_KIND_UNSIGNED || clg_dtype_kind(dtype) == CLG_KIND_SIGNED;
}
static inline bool clg_is_integer_8(clg_dtype dtype)
{
    return clg_traits_of(dtype)->arithmetic[CLG_HIGHEST] == CLG_INTEGER_8;
}
/* Whether a float dtype overflows long before the float32 that it is summed in. */
static inline bool clg_has_short_range(clg_dtype dtype) { return clg_traits_of(dtype)->largest < 0x1p127; }
static inline int64_t clg_item_bytes(clg_dtype dtype) { return (int64_t)clg_dtype_bytes(dtype); }

#endif
