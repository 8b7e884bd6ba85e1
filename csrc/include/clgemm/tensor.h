/* Descriptions of tensors. They hold no data. */
#ifndef CLGEMM_TENSOR_H
#define CLGEMM_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "clgemm/status.h"

#define CLG_MAX_RANK 32

typedef enum {
    CLG_NO_DTYPE, /* marks a tensor as absent, or as left for the library to describe */
    CLG_UINT8,
    CLG_INT8,
    CLG_UINT16,
    CLG_INT16,
    CLG_UINT32,
    CLG_INT32,
    CLG_UINT64,
    CLG_INT64,
    CLG_FLOAT16,
    CLG_FLOAT32,
    CLG_FLOAT64,
    CLG_BOOL,
    CLG_COMPLEX64,
    CLG_COMPLEX128,
    /* The small floats, as ml_dtypes names and stores them. Those under 8 bits lie in a byte's low bits. */
    CLG_BFLOAT16,
    CLG_FLOAT8_E4M3FN,
    CLG_FLOAT8_E5M2,
    CLG_FLOAT6_E2M3FN,
    CLG_FLOAT6_E3M2FN,
    CLG_FLOAT4_E2M1FN,
    CLG_FLOAT8_E8M0FNU /* powers of two, for scales */
} clg_dtype;

typedef enum {
    CLG_PLAIN,      /* addressed through the tensor's strides */
    CLG_LHS_BLOCKS, /* a left operand in blocks of m0 x k0 */
    CLG_RHS_BLOCKS, /* a right operand in blocks of k0 x n0 */
    CLG_PREPARED    /* a right operand in a private layout, from clg_prepared_layout() */
} clg_layout_kind;

/* How the last two dimensions lie in memory; docs/layouts.md has the formulas. */
typedef struct {
    clg_layout_kind kind;
    int32_t width; /* m0 or n0 */
    int32_t depth; /* k0 */
    int32_t group; /* v0 or h0 */
    bool transpose, interleave;
    uint16_t private_flags;
} clg_layout;

typedef struct {
    clg_dtype dtype;
    int rank;
    int64_t shape[CLG_MAX_RANK];         /* outermost first; of the unpacked tensor if it is packed */
    int64_t strides_bytes[CLG_MAX_RANK]; /* multiples of the item size, >= 0; unused if it is packed */
    clg_layout layout;
} clg_tensor_info;

/* 0 and "unknown" for a value outside the enum. */
CLG_API size_t clg_dtype_bytes(clg_dtype dtype);
CLG_API const char *clg_dtype_name(clg_dtype dtype);

/* A row-major tensor without gaps. A bad rank or size is reported by the call that receives it. */
CLG_API clg_tensor_info clg_tensor_dense(clg_dtype dtype, int rank, const int64_t *shape);

/* Checks the dtype, rank, sizes, strides and layout. Messages call the tensor `name`. */
CLG_API clg_status clg_tensor_check(const clg_tensor_info *info, const char *name, clg_error *err);

/* The memory that a valid tensor covers, from its first byte to its last; 0 if there is none. */
CLG_API size_t clg_tensor_extent_bytes(const clg_tensor_info *info);

/* The plain tensor that holds a valid packed one: (..., strips, strip length) for blocks, and
 * bytes for CLG_PREPARED. A plain tensor is its own storage. */
CLG_API clg_tensor_info clg_tensor_storage(const clg_tensor_info *info);

#endif
