#include "base/dtype.h"

typedef struct {
    const char *name, *in_kernels, *bits_in_kernels;
    size_t bytes;
    clg_kind kind;
} dtype_row;

static const dtype_row dtypes[] = {
    [CLG_NO_DTYPE] = {"unknown", "", "", 0, CLG_KIND_NONE},
    [CLG_UINT8] = {"uint8", "uchar", "uchar", 1, CLG_KIND_UNSIGNED},
    [CLG_INT8] = {"int8", "char", "uchar", 1, CLG_KIND_SIGNED},
    [CLG_UINT16] = {"uint16", "ushort", "ushort", 2, CLG_KIND_UNSIGNED},
    [CLG_INT16] = {"int16", "short", "ushort", 2, CLG_KIND_SIGNED},
    [CLG_UINT32] = {"uint32", "uint", "uint", 4, CLG_KIND_UNSIGNED},
    [CLG_INT32] = {"int32", "int", "uint", 4, CLG_KIND_SIGNED},
    [CLG_UINT64] = {"uint64", "ulong", "ulong", 8, CLG_KIND_UNSIGNED},
    [CLG_INT64] = {"int64", "long", "ulong", 8, CLG_KIND_SIGNED},
    [CLG_FLOAT16] = {"float16", "halfbits", "ushort", 2, CLG_KIND_FLOAT},
    [CLG_FLOAT32] = {"float32", "float", "uint", 4, CLG_KIND_FLOAT},
    [CLG_FLOAT64] = {"float64", "double", "ulong", 8, CLG_KIND_FLOAT},
    [CLG_BOOL] = {"bool", "uchar", "uchar", 1, CLG_KIND_BOOL},
    [CLG_COMPLEX64] = {"complex64", "", "ulong", 8, CLG_KIND_COMPLEX},
    [CLG_COMPLEX128] = {"complex128", "", "ulong2", 16, CLG_KIND_COMPLEX},
};

static const dtype_row *row_of(clg_dtype dtype)
{
    return &dtypes[(unsigned)dtype <= CLG_COMPLEX128 ? dtype : CLG_NO_DTYPE];
}

size_t clg_dtype_bytes(clg_dtype dtype) { return row_of(dtype)->bytes; }
const char *clg_dtype_name(clg_dtype dtype) { return row_of(dtype)->name; }
clg_kind clg_dtype_kind(clg_dtype dtype) { return row_of(dtype)->kind; }
const char *clg_dtype_in_kernels(clg_dtype dtype) { return row_of(dtype)->in_kernels; }
const char *clg_dtype_bits_in_kernels(clg_dtype dtype) { return row_of(dtype)->bits_in_kernels; }

int64_t clg_dtype_min(clg_dtype dtype)
{
    return clg_dtype_kind(dtype) == CLG_KIND_SIGNED ? -((int64_t)1 << (8 * clg_dtype_bytes(dtype)) >> 1) : 0;
}

int64_t clg_dtype_max(clg_dtype dtype)
{
    return clg_dtype_min(dtype) + ((int64_t)1 << (8 * clg_dtype_bytes(dtype))) - 1;
}
