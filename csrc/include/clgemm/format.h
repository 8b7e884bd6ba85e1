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

/* real = scale * (level - zero_point) + offset, in float32. A level is a value, or codebook[value]. */
typedef struct {
    clg_dtype dtype; /* of the values: 8- or 16-bit integers, or a float of one byte */
    int bits;        /* narrows the integers' range; 0 leaves it */
    bool is_narrow;  /* encoding keeps integers off their lowest value */
    /* Optional: 2 to 256 finite levels for uint8 values. A host array, which configure copies. */
    const float *codebook;
    int codebook_size;

    clg_granularity granularity;
    int axis; /* negative counts from the end */
    int64_t block;

    /* With a dtype, a run supplies an array of scales, each of which is multiplied by `scale`. */
    clg_dtype scale_dtype;
    /* A run supplies these too, in the dtypes of the values and of the scales, in place of the two below. */
    bool has_zero_points, has_offsets;
    float scale; /* has no default */
    int32_t zero_point;
    float offset;
    /* Optional, for weights: a bound on the ratio of any two scales of a column that are not zero. Without
     * it, float16 rows take slower kernels, which any ratio suits. */
    float scale_spread;
    /* Optional, for weights: a bound on the magnitudes of their scales and offsets. Without it, rows that are
     * quantized in blocks may take slower kernels, which any magnitude suits. */
    float largest_scale;
} clg_format;

/* The arrays that a format asks of a run: row-major, without gaps. */
typedef struct {
    clg_span scales, zero_points, offsets;
} clg_parameters;

/* As clg_operator_run(), for an operation whose `a` has a format. */
CLG_API clg_status clg_operator_run_with(const clg_operator *op, const clg_run_args *args,
                                         const clg_parameters *parameters, clg_error *err);

typedef struct {
    const char *name;
    clg_format format; /* with blocks along axis 0, as those of (K, N) weights are */
} clg_named_format;

/* NULL past the last. */
CLG_API const clg_named_format *clg_named_format_at(int index);

#endif
