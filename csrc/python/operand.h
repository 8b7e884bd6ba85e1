/* An argument on its way to a kernel: what it is, whether it must be copied, and where it ends up. */
#ifndef CLGEMM_OPERAND_H
#define CLGEMM_OPERAND_H

#include "binding.h"

/* Zero-initialised, it is an absent argument. One with info alone came from a TensorInfo. */
typedef struct {
    PyArrayObject *host;
    DeviceArray *resident;
    clg_tensor_info info; /* as the kernel will see it */
    bool needs_copy;      /* the array differs from `info` in strides, alignment, byte order or dtype */
    bool is_borrowed, is_out;
    bool takes_any_dtype; /* of a host array. If the library lacks it, convert_operand() must follow. */
    clg_span span;        /* a host array's memory on the device */
} operand;

static inline bool is_present(const operand *self) { return self->info.dtype != CLG_NO_DTYPE; }

/* Takes an array of either kind, a Packed or a TensorInfo. It copies no array. */
int open_operand(operand *self, PyObject *object, const char *operation, const char *name);
int refuse_as_out(PyObject *object, const char *operation, const char *name);
/* Settles `info` for the device. A host array that it cannot read as it lies will be read from a dense copy.
 */
void fit_operand(operand *self, const Device *device);
/* Has a host array read from a dense copy of this dtype. */
void convert_operand(operand *self, clg_dtype dtype);
/* The same, unless the array is dense already. */
void make_operand_dense(operand *self);
/* A Python float or list is float64, which a device need not have just to combine it with float32. */
void narrow_float64(operand *self, const Device *device);
/* Makes the copy, if one is needed. */
int copy_operand(operand *self);
bool operands_overlap(const operand *a, const operand *b);

/* These three do not need the GIL. */
clg_status place_operand(operand *self, const Device *device, bool is_result, clg_span *span, clg_error *err);
clg_status fetch_operand(const operand *self, const Device *device, clg_error *err);
void unplace_operand(operand *self, const Device *device);

void close_operand(operand *self);

#endif
