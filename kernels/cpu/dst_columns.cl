/* What a CPU settles once for a vector of columns, before it stores them down many rows. With a short K,
 * those stores are most of the work.
 *
 * Compile time: those of output.cl. */
#pragma once

#include "operand/output.cl"

typedef struct {
    epilogue_columns values;
    bool needs_guards; /* unless epilogue_without_guards() and output_store_inside() will do */
} dst_columns;

INLINE void open_columns(dst_columns *columns, const epilogue *ep, int first)
{
    const epilogue_columns values = epilogue_load_columns(ep, first);
    columns->values = values;
    columns->needs_guards = !output_is_inside(ep, 0, first + EPILOGUE_WIDTH) || ep->e.needs_64_bits;
#if STAGE != STAGE_FLOAT && STAGE != STAGE_PARTIAL && C_TERM && !C_IS_REAL
    columns->needs_guards |= any(values.c > ep->e.max_safe_bias | values.c < -ep->e.max_safe_bias);
#endif
}
