/* Copying a tensor into another dtype, as NumPy's astype does. */
#ifndef CLGEMM_CAST_H
#define CLGEMM_CAST_H

#include "clgemm/operator.h"

/* A run takes src as `a`. Integers wrap, floats round to nearest and are cut towards zero for an integer, and
 * a complex number loses its imaginary part. A float that is beyond the integer's range gives an unspecified
 * value. */
typedef struct {
    clg_tensor_info src; /* plain or packed */
    clg_tensor_info dst;
    clg_dtype dst_dtype; /* optional: that of dst or, without one, of src */
} clg_cast_desc;

CLG_API clg_status clg_cast_validate(clg_context *ctx, const clg_cast_desc *desc, clg_summary *summary,
                                     clg_error *err);
CLG_API clg_status clg_cast_configure(clg_context *ctx, const clg_cast_desc *desc, clg_operator **out,
                                      clg_error *err);

#endif
