/* Copying a tensor from one layout to another: reshaping, preparing weights, unpacking. */
#ifndef CLGEMM_PACK_H
#define CLGEMM_PACK_H

#include "clgemm/operator.h"

/* The layout in which this device multiplies a constant b fastest, at any M. 8-bit weights carry their
 * column sums in it. Data in this layout is valid for this version of the library only. */
CLG_API clg_status clg_prepared_layout(clg_context *ctx, clg_dtype dtype, clg_precision precision,
                                       clg_layout *layout, clg_error *err);

/* A run takes src as `a`. The summary's dst then describes the packed operand to a product. */
typedef struct {
    clg_tensor_info src; /* plain or packed */
    clg_layout layout;   /* of the result */
    clg_tensor_info dst; /* may be described only for a plain result */
} clg_pack_desc;

CLG_API clg_status clg_pack_validate(clg_context *ctx, const clg_pack_desc *desc, clg_summary *summary,
                                     clg_error *err);
CLG_API clg_status clg_pack_configure(clg_context *ctx, const clg_pack_desc *desc, clg_operator **out,
                                      clg_error *err);

#endif
