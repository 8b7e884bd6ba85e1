/* A quantized tensor: codes, their qparams and an input transform, on the host or on a device.
 *
 * It never changes, and any thread may use it. It holds its codes in their own number of bits, and packs
 * itself for each device whose layers use it. A matrix on a device whose codes are narrow or in blocks then
 * keeps only the packed copy, and is read from that. Release it before destroying any such context. */
#ifndef CLGEMM_QTENSOR_H
#define CLGEMM_QTENSOR_H

#include "clgemm/format.h"

typedef struct clg_qtensor clg_qtensor;

/* Elements without gaps: at `host`, or with a context in `span`. They are row-major unless a call says
 * otherwise. Real numbers are float32 on the host, and any floats on a device. */
typedef struct {
    clg_tensor_info info;
    void *host;
    clg_context *ctx;
    clg_span span;
} clg_array;

/* What was done to weights before they were rounded, in this order. A layer undoes it on its activations.
 * Each part is optional, but `order` does not go with `rotation`. */
typedef struct {
    int axis;            /* of the inputs: 0 for (K, N) */
    const float *scales; /* input k was multiplied by scales[k], which is positive */
    /* Each so many inputs were multiplied by Sylvester's Hadamard matrix over sqrt(rotation), a power of two.
     */
    int rotation;
    const int32_t *order; /* index i holds input order[i] */
} clg_input_transform;

#define CLG_MAX_ROTATION 1024

/* qparams are float32 on the host, in the shape that the format's granularity gives. */
typedef enum {
    CLG_SCALES, /* whole: with the format's `scale` and any super-block's */
    CLG_ZERO_POINTS,
    CLG_OFFSETS,
    CLG_SUPER_SCALES, /* one for each super-block */
    CLG_SUPER_OFFSETS,
    /* Optional: what a format's own encoder multiplies by, in place of dividing by the scale, and subtracts.
     */
    CLG_MULTIPLIERS,
    CLG_ENCODER_OFFSETS,
    CLG_QPARAM_ARRAYS
} clg_qparam;

/* Those that the format lacks are not looked at. One that is CLG_PER_TENSOR has its numbers in itself. */
typedef struct {
    float *of[CLG_QPARAM_ARRAYS];
} clg_qparams;

/* The shape of that array; without a dtype if the format lacks it, or does not fit the values. */
CLG_API clg_tensor_info clg_qparam_info(const clg_format *format, const clg_tensor_info *values,
                                        clg_qparam array);

typedef struct {
    clg_array x;
    clg_format format;
    const clg_qparams *qparams;    /* optional: they take the place of the format's chooser */
    clg_input_transform transform; /* is applied to x */
    clg_interrupt interrupt;
    bool clips; /* the chooser takes each group's range of least squared error, not the whole */
} clg_quantize_args;

/* The result lies where x does, and has the same bits wherever that is. NaN is CLG_INVALID, and so is
 * infinity unless qparams are given; finding that out waits for the device. */
CLG_API clg_status clg_quantize(const clg_quantize_args *args, clg_qtensor **out, clg_error *err);

typedef struct {
    clg_array codes; /* one element each, within the format's range */
    clg_format format;
    clg_qparams qparams;           /* which the format must hold exactly */
    clg_input_transform transform; /* was applied already */
    bool lends_codes; /* they stay valid and unchanged while the tensor lives, so it need not copy them */
} clg_codes_args;

CLG_API clg_status clg_qtensor_from_codes(const clg_codes_args *args, clg_qtensor **out, clg_error *err);
/* Accepts NULL. Operators and transposes that use it keep it alive. */
CLG_API void clg_qtensor_release(clg_qtensor *q);

typedef struct {
    /* The codes' dtype and shape, and the order of every array that is read from the tensor: row-major, or
     * for a transpose column-major. */
    clg_tensor_info values;
    bool is_transposed;
    clg_format format;
    clg_input_transform transform;
    clg_context *ctx; /* NULL on the host */
    size_t bytes;     /* of all its arrays */
} clg_qtensor_info;

/* It lasts as long as the tensor. */
CLG_API const clg_qtensor_info *clg_qtensor_describe(const clg_qtensor *q);

/* These two write an array that lies where the tensor does, in its order. The first writes float32, and
 * undoes the input transform. */
CLG_API clg_status clg_dequantize(const clg_qtensor *q, const clg_array *dst, clg_error *err);
CLG_API clg_status clg_qtensor_read_codes(const clg_qtensor *q, const clg_array *dst, clg_error *err);
/* The tensor's own codes, for reading only, if it keeps them one element each. They stay, beside any packed
 * copy, until the tensor is released or each view has been ended. */
CLG_API bool clg_qtensor_view_codes(const clg_qtensor *q, clg_array *view);
CLG_API void clg_qtensor_end_view(const clg_qtensor *q);
/* Fills those of its arrays for which there is room. Waits for the device. */
CLG_API clg_status clg_qtensor_read_qparams(const clg_qtensor *q, const clg_qparams *dst, clg_error *err);

/* Between integers of one or two bytes on the host, and a stream of the lowest `bits` of each without gaps,
 * lowest bit first, as tensors and most checkpoints hold codes. Unpacking extends the sign of a signed dtype.
 */
CLG_API clg_status clg_pack_codes(const clg_array *codes, int bits, void *stream, clg_error *err);
CLG_API clg_status clg_unpack_codes(const void *stream, int bits, const clg_array *codes, clg_error *err);

/* The axes in reverse order, over the same memory. */
CLG_API clg_status clg_qtensor_transpose(const clg_qtensor *q, clg_qtensor **out, clg_error *err);

/* Each axis of the result runs along a `source` axis of the tensor, from that axis's start, or with a source
 * of -1 is new. An axis that none runs along is held at its start. */
typedef struct {
    int rank;
    struct {
        int source;
        int64_t length, step;
    } axes[CLG_MAX_RANK];
    int64_t starts[CLG_MAX_RANK];
    /* Optional: the axes whose source is `indexed_axis` are adjacent, and run through these in row-major
     * order. */
    const int64_t *indices;
    int indexed_axis;
} clg_selection;

/* Copies the selected codes with their qparams. Breaking up a block or a rotation is CLG_INVALID. */
CLG_API clg_status clg_qtensor_select(const clg_qtensor *q, const clg_selection *selection, clg_qtensor **out,
                                      clg_error *err);

#endif
