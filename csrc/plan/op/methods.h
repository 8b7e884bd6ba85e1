/* The steps of GPTQ and AWQ on a device. Their callers have checked the descriptions. */
#ifndef CLG_PLAN_METHODS_H
#define CLG_PLAN_METHODS_H

#include "plan/builder.h"

/* dst = alpha * a @ b + beta * dst, for float32 matrices. An operand may lie in dst's span, apart from dst
 * itself. */
typedef struct {
    clg_tensor a, b, dst;
    double alpha, beta;
    clg_precision precision;
    clg_kernel kernel;
} clg_update_desc;

typedef enum {
    CLG_DOT_ROWS,
    CLG_WEIGH_SAMPLES,
    CLG_FIND_ERRORS,
    CLG_MIRROR,
    CLG_DAMP,
    CLG_REORDER,
    CLG_FACTOR_PANEL,
    CLG_SUBSTITUTE,
    CLG_SWEEP,
    CLG_SHIFT_WEIGHTS
} clg_method_kernel;

/* The run's spans that a kernel of kernels/methods takes, in its order. It may write any of them, and all but
 * the first may overlap. */
extern const clg_slot clg_method_slots[METHOD_BUFFERS];

typedef struct {
    clg_method_kernel kernel;
    int64_t rows, columns;                /* of its work, counting every lane */
    clg_span buffers[METHOD_BUFFERS - 1]; /* of which a plan takes only the sizes */
    clg_dtype reals;                      /* that it reads, if not float32 */
    const clg_format *format;             /* for the sweep */
    union {
        matrix_params matrix;
        errors_params errors;
        sweep_params sweep;
    } params; /* but for the grid, and what follows from the format */
} clg_method_desc;

extern const clg_planner clg_update_planner, clg_method_planner;

/* The rows of a (K, N) weight that share qparams, if the sweep chooses those; otherwise 1. */
int clg_swept_block(const clg_format *format);

#endif
