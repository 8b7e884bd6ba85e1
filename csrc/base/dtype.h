/* What the library knows about each dtype. */
#ifndef CLG_DTYPE_H
#define CLG_DTYPE_H

#include "clgemm/tensor.h"

typedef enum {
    CLG_KIND_NONE,
    CLG_KIND_UNSIGNED,
    CLG_KIND_SIGNED,
    CLG_KIND_FLOAT,
    CLG_KIND_BOOL,
    CLG_KIND_COMPLEX
} clg_kind;

clg_kind clg_dtype_kind(clg_dtype dtype);
/* The OpenCL C type that holds a value, and the unsigned one that holds its bits. */
const char *clg_dtype_in_kernels(clg_dtype dtype);
const char *clg_dtype_bits_in_kernels(clg_dtype dtype);

/* For integer dtypes of up to 32 bits. */
int64_t clg_dtype_min(clg_dtype dtype);
int64_t clg_dtype_max(clg_dtype dtype);

static inline bool clg_is_float(clg_dtype dtype) { return clg_dtype_kind(dtype) == CLG_KIND_FLOAT; }
static inline bool clg_is_8_bit(clg_dtype dtype) { return dtype == CLG_UINT8 || dtype == CLG_INT8; }
static inline int64_t clg_item_bytes(clg_dtype dtype) { return (int64_t)clg_dtype_bytes(dtype); }

#endif
