/* Listing kernels, forcing one, and reading back which was chosen. */
#ifndef CLGEMM_KERNEL_H
#define CLGEMM_KERNEL_H

#include "clgemm/context.h"

typedef enum { CLG_OP_GEMM, CLG_OP_GEMMLOWP, CLG_OP_TOPK, CLG_OP_LINEAR } clg_operation;

typedef enum {
    CLG_ANY_FAMILY,
    CLG_NATIVE,            /* reads a and b as they are */
    CLG_RESHAPED_ONLY_RHS, /* packs b */
    CLG_RESHAPED,          /* packs both */
    CLG_TOPK_SINGLE,
    CLG_TOPK_SELECT,
    CLG_TOPK_RADIX_SORT
} clg_family;

/* A device without the path that a level allows uses the next more exact one. */
typedef enum {
    CLG_HIGHEST, /* IEEE arithmetic in the operands' type, narrower floats summed in float32 */
    CLG_HIGH,    /* float32 may be split into parts for tensor cores */
    CLG_FAST     /* float32 may be multiplied as TF32, and FP8 on its own tensor cores */
} clg_precision;

/* Zero-initialised, it leaves the choice to the heuristics. Otherwise the first of these decides:
 * a family with lhs or rhs, a variant's name, a family. Names may change between versions. */
typedef struct {
    char name[64];
    clg_family family;
    clg_layout lhs, rhs; /* block sizes; CLG_PLAIN where not given, or where the kernel has its own */
    int32_t tile[3];     /* read back only: the M, N and K of the kernel's unit of work */
} clg_kernel;

/* NULL for CLG_ANY_FAMILY and for a value outside the enum. */
CLG_API const char *clg_family_name(clg_family family);

/* Stores up to `capacity` of the variants that this device can run, and counts all of them. For
 * CLG_OP_LINEAR, those are the ones that take x of `dtype` and 4-bit weights in blocks of 128. */
CLG_API clg_status clg_kernel_list(clg_context *ctx, clg_operation operation, clg_dtype dtype,
                                   clg_precision precision, clg_kernel *kernels, int capacity, int *count,
                                   clg_error *err);

/* A kernel that was measured to be the fastest for one product. */
typedef struct {
    int64_t m, n, k, batches;
    clg_dtype dtype; /* either 8-bit dtype stands for both */
    clg_precision precision;
    bool is_prepared; /* b was packed ahead */
    char kernel[64];
} clg_tuned_choice;

typedef struct {
    clg_tuned_choice choice;
    int weight_bits; /* of a layer's quantized weights, with x's dtype in `choice`; 0 for gemm and gemmlowp */
} clg_tuned_product;

/* Copies the choices, which replace any earlier ones. Operators configured from now on take the nearest
 * whose sizes are all within a factor of 1.5 of their own, if its kernel fits, before the built-in rules. */
CLG_API clg_status clg_context_set_tuned_products(clg_context *ctx, const clg_tuned_product *products,
                                                  int count, clg_error *err);

#endif
