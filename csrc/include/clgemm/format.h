/* How quantized values stand for real numbers; docs/formats.md has the named formats. */
#ifndef CLGEMM_FORMAT_H
#define CLGEMM_FORMAT_H

#include "clgemm/operator.h"

/* Which values share a scale, a zero point and an offset, and so the shape of those arrays. */
typedef enum {
    CLG_PER_TENSOR, /* () */
    CLG_PER_INDEX,  /* (length of `axis`,) */
    CLG_PER_BLOCK   /* the values' shape, with one for every `block` along `axis`; the last may be short */
} clg_granularity;

/* How qparams are chosen for values, and how the values are then rounded. */
typedef enum {
    CLG_MIN_MAX,   /* integers span the range and 0; other levels span the greatest magnitude */
    CLG_SYMMETRIC, /* integers too */
    /* Those of the named formats, as docs/formats.md gives them. */
    CLG_BITSANDBYTES,
    CLG_MICROSCALING,
    CLG_NVFP4,
    CLG_GGUF_ABSMAX,
    CLG_GGUF_SIGNED,
    CLG_GGUF_MIN_MAX,
    CLG_LEAST_SQUARES
} clg_chooser;

#define CLG_WHOLE_AXIS ((int64_t)1 << 60)

/* real = scale * (level - zero_point) + offset, in float32. A level is a value, or codebook[value]. */
typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the fields are grouped by meaning */
    const char *name; /* of a named format, which is never freed; otherwise NULL */
    clg_dtype dtype;  /* of the values: 8- or 16-bit integers, or a float of one byte */
    int bits;         /* narrows the integers' range; 0 leaves it */
    bool is_narrow;   /* encoding keeps integers off their lowest value */
    /* Optional: 2 to 256 finite levels for uint8 values. A host array, which configure copies. */
    const float *codebook;
    int codebook_size;

    clg_granularity granularity;
    int axis; /* negative counts from the end */
    int64_t block;

    /* With a dtype there is an array of scales, each of which is multiplied by `scale`. */
    clg_dtype scale_dtype;
    /* Whether there are arrays of these too, in the dtypes of the values and of the scales, in place of the
     * two below. */
    bool has_zero_points, has_offsets;
    float scale; /* has no default */
    int32_t zero_point;
    float offset;

    /* Optional, for a quantized tensor: a second level. Each block's scale and offset are then integers,
     * times those of its super-block, which are of `scale_dtype`. Only CLG_WHOLE_AXIS need not divide the
     * axis. */
    int64_t super_block;
    struct {
        int bits, min, max;
    } sub_scales;

    clg_chooser chooser;
    float min_scale; /* for the first two choosers */
} clg_format;

/* The arrays that a format asks of a run: row-major, without gaps. */
typedef struct {
    clg_span scales, zero_points, offsets;
} clg_parameters;

/* As clg_operator_run(), for an operation whose `a` has a format. */
CLG_API clg_status clg_operator_run_with(const clg_operator *op, const clg_run_args *args,
                                         const clg_parameters *parameters, clg_error *err);

/* The named formats, with any blocks along axis 0, as those of (K, N) weights are. NULL for an unknown name,
 * and past the last. */
CLG_API const clg_format *clg_find_format(const char *name);
CLG_API const clg_format *clg_named_format_at(int index);

#endif
