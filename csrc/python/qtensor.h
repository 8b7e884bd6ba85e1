/* What the files of quantized tensors share. */
#ifndef CLGEMM_BINDING_QTENSOR_H
#define CLGEMM_BINDING_QTENSOR_H

#include "call.h"

/* A model has more layers than the shared cache has room for, so each keeps its own operators. */
enum { CALLS_KEPT = 8 };

typedef struct {
    PyObject_HEAD
    clg_qtensor *tensor;
    Device *device; /* NULL on the host; `needs` holds it */
    /* A list of what must outlive the tensor: codes that it borrows, and the devices that it has memory on.
     * Its transposes and its operators hold the list too. */
    PyObject *needs;

    PyArrayObject *biases[CALLS_KEPT]; /* copies of the last few from the host */
    int oldest_bias;
    Operator *operators[CALLS_KEPT];
    operator_cache cache;
} QTensor;
extern PyTypeObject *qtensor_type;

/* qtensor.c. It takes over the tensor, also if it fails. Without `needs`, it makes a list. */
PyObject *wrap_qtensor(clg_qtensor *tensor, Device *device, PyObject *needs);
int need_device(QTensor *self, Device *device);

/* quantize.c. An array, a format, and what they point to. Start from all zero bytes, and end with
 * close_source(). */
typedef struct {
    bool may_be_column_major;
    operand opened;
    clg_array array;
    clg_format format;
    PyObject *owners;
} source;
/* `format` may be NULL. */
int open_source(source *self, PyObject *array, PyObject *format);
/* Passes `answer` on, unless `status` is a failure. */
PyObject *close_source(source *self, int status, PyObject *answer);
Device *device_of(const source *self);

/* formats.c */
PyObject *build_format(const clg_format *format);
/* A transform speaks as (axis, scales, rotation, order). What it points to is appended to *owners. */
int parse_transform(PyObject *object, const clg_tensor_info *values, clg_input_transform *transform,
                    PyObject **owners);
PyObject *build_transform(const clg_qtensor_info *info);
/* qparams speak as a sequence with an array or None for each clg_qparam. */
int parse_qparams(PyObject *object, const clg_format *format, const clg_tensor_info *values,
                  clg_qparams *qparams, PyObject **owners);
/* Gives a row-major array of `count` values of a NumPy type, or NULL for None. */
int parse_table(PyObject *object, int type, int64_t count, const char *name, void *table, PyObject **owners);

#endif
