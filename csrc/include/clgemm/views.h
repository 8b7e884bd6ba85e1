/* For callers whose tensors are views of one another, or are shared with other users of OpenCL. */
#ifndef CLGEMM_VIEWS_H
#define CLGEMM_VIEWS_H

#include "clgemm/context.h"
#include "clgemm/operator.h"

/* A cast with some axes reversed, which is how a view with negative strides is read or written. A run takes
 * src as `a`. */
typedef struct {
    clg_tensor_info src;
    uint32_t axes; /* bit d reverses axis d */
    clg_tensor_info dst;
} clg_flip_desc;

CLG_API clg_status clg_flip_validate(clg_context *ctx, const clg_flip_desc *desc, clg_summary *summary,
                                     clg_error *err);
CLG_API clg_status clg_flip_configure(clg_context *ctx, const clg_flip_desc *desc, clg_operator **out,
                                      clg_error *err);

/* What the offset of each span of a run must be a multiple of. It is 1 for a span that is not used. */
typedef struct {
    size_t a, b, c, dst;
} clg_alignments;
CLG_API clg_alignments clg_operator_alignments(const clg_operator *op);

/* The context's in-order queue, which is not retained for the caller. NULL on CUDA. From then on all work
 * goes through it, which slows small calls on a CPU. */
CLG_API struct _cl_command_queue *clg_context_queue(const clg_context *ctx);

#endif
