/* A quantized tensor as a layer's weights. */
#ifndef CLG_QTENSOR_PACKING_H
#define CLG_QTENSOR_PACKING_H

#include "format/qtensor.h"
#include "plan/planners.h"

/* Sets the statistics of a (K, N) tensor, unless that has been done. It waits for the tensor's device. */
clg_status clg_learn_weights(const clg_qtensor *w, bool wants_columns, clg_error *err);

/* Gives an operator the weights as its `b`, packed for its device on their first use there. */
clg_status clg_bind_weights(clg_operator *op, clg_context *ctx, const clg_qtensor *w, clg_packing packing,
                            clg_error *err);

#endif
