/* Making quantized tensors, and the steps of that which calibration takes one by one. */
#include "qtensor.h"

static bool is_column_major(const operand *matrix)
{
    const clg_tensor_info *info = &matrix->info;
    const int64_t bytes = (int64_t)clg_dtype_bytes(info->dtype);
    return info->rank == 2 && info->strides_bytes[0] == bytes &&
           info->strides_bytes[1] == info->shape[0] * bytes;
}

int open_source(source *self, PyObject *array, PyObject *format)
{
    operand *opened = &self->opened;
    if ((format && parse_format(format, &self->format, &self->owners) < 0) ||
        open_operand(opened, array, "quantize", "x") < 0)
        return -1;
    fit_operand(opened, NULL);
    if (!self->may_be_column_major || !is_column_major(opened)) make_operand_dense(opened);
    if (copy_operand(opened) < 0) return -1;
    self->array.info = opened->info;
    if (opened->host) self->array.host = PyArray_DATA(opened->host);
    if (!opened->resident) return 0;
    self->array.ctx = opened->resident->device->ctx, self->array.span = opened->resident->span;
    if (choose_stream(opened->resident->device, &opened->resident, 1) < 0) return -1;
    return tell_link(opened->resident, BEFORE_USE) < 0 ? -1 : await_long_work(opened->resident->device);
}

PyObject *close_source(source *self, int status, PyObject *answer)
{
    if (status == 0 && answer) status = tell_link(self->opened.resident, AFTER_USE);
    if (status < 0) Py_CLEAR(answer);
    close_operand(&self->opened);
    Py_XDECREF(self->owners);
    return answer;
}

Device *device_of(const source *self) { return self->opened.resident ? self->opened.resident->device : NULL; }

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array, *format, *given, *transform;
    int clips = false;
    if (!PyArg_ParseTuple(args, "OOOO|p", &array, &format, &given, &transform, &clips)) return NULL;
    source x = {0};
    clg_qparams qparams = {0};
    clg_qtensor *made = NULL;
    int status = open_source(&x, array, format);
    clg_quantize_args wanted = {x.array, x.format, is_given(given) ? &qparams : NULL, .interrupt = on_signal,
                                .clips = clips};
    if (status == 0) status = parse_transform(transform, &x.array.info, &wanted.transform, &x.owners);
    if (status == 0 && wanted.qparams)
        status = parse_qparams(given, &x.format, &x.array.info, &qparams, &x.owners);
    if (status == 0) WITHOUT_GIL(status, clg_quantize(&wanted, &made, &err));
    return close_source(&x, status, made ? wrap_qtensor(made, device_of(&x), NULL) : NULL);
}

/* Nobody else writes the codes, so the tensor may borrow them. */
static PyObject *from_codes(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array, *format, *qparams, *transform;
    if (!PyArg_ParseTuple(args, "OOOO", &array, &format, &qparams, &transform)) return NULL;
    source codes = {0};
    clg_qtensor *made = NULL;
    clg_array view;
    int status = open_source(&codes, array, format);
    clg_codes_args given = {codes.array, codes.format, .lends_codes = true};
    if (status == 0) status = parse_transform(transform, &codes.array.info, &given.transform, &codes.owners);
    if (status == 0)
        status = parse_qparams(qparams, &codes.format, &codes.array.info, &given.qparams, &codes.owners);
    if (status == 0) WITHOUT_GIL(status, clg_qtensor_from_codes(&given, &made, &err));
    QTensor *answer = made ? (QTensor *)wrap_qtensor(made, device_of(&codes), NULL) : NULL;
    PyObject *lender = codes.opened.host ? (PyObject *)codes.opened.host : (PyObject *)codes.opened.resident;
    if (answer && clg_qtensor_view_codes(made, &view)) {
        if (!view.ctx || view.span.mem == given.codes.span.mem) status = PyList_Append(answer->needs, lender);
        clg_qtensor_end_view(made);
    }
    return close_source(&codes, status, (PyObject *)answer);
}

/* So many float32 arrays in the shape of the scales, as one. */
static PyArrayObject *new_arrays(int count, const clg_format *format, const clg_tensor_info *values)
{
    const clg_tensor_info scales = clg_qparam_info(format, values, CLG_SCALES);
    npy_intp shape[CLG_MAX_RANK + 1] = {count};
    for (int d = 0; d < scales.rank; d++) shape[d + 1] = scales.shape[d];
    return (PyArrayObject *)PyArray_SimpleNew(scales.rank + 1, shape, NPY_FLOAT32);
}

static PyObject *ranges(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array, *format;
    const char *name;
    int clips = false;
    if (!PyArg_ParseTuple(args, "OOs|p", &array, &format, &name, &clips)) return NULL;
    source x = {0};
    PyArrayObject *found =
        open_source(&x, array, format) < 0 ? NULL : new_arrays(3, &x.format, &x.array.info);
    int status = found ? 0 : -1;
    if (found)
        WITHOUT_GIL(status, clips ? clg_find_clipped_ranges(&x.array, &x.format, &on_signal,
                                                            PyArray_DATA(found), &err)
                                  : clg_find_ranges(&x.array, &x.format, name, PyArray_DATA(found), &err));
    return close_source(&x, status, (PyObject *)found);
}

/* Views of those of `all` that the format has. */
static PyObject *split_qparams(PyArrayObject *all, const clg_format *format, const clg_tensor_info *values)
{
    PyObject *arrays = PyTuple_New(CLG_QPARAM_ARRAYS);
    for (int i = 0; arrays && i < CLG_QPARAM_ARRAYS; i++) {
        const clg_tensor_info info = clg_qparam_info(format, values, i);
        PyObject *view = info.dtype ? view_host_memory(&info, PyArray_BYTES(all) + i * PyArray_STRIDE(all, 0),
                                                       (PyObject *)all)
                                    : Py_NewRef(Py_None);
        PyTuple_SET_ITEM(arrays, i, view);
        if (!view) Py_CLEAR(arrays);
    }
    return arrays;
}

static PyObject *choose(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array, *format, *kept, *bounds;
    if (!PyArg_ParseTuple(args, "OOOO", &array, &format, &kept, &bounds)) return NULL;
    source x = {0};
    int status =
        PyTuple_Check(array) ? parse_format(format, &x.format, &x.owners) : open_source(&x, array, format);
    if (status == 0 && PyTuple_Check(array)) status = parse_shape(array, CLG_FLOAT32, &x.array.info);
    const clg_tensor_info *info = &x.array.info;
    clg_choose_args given = {x.array, .interrupt = on_signal};
    PyArrayObject *all = status < 0 ? NULL : new_arrays(CLG_QPARAM_ARRAYS, &x.format, info);
    const int64_t groups = all ? PyArray_SIZE(all) / CLG_QPARAM_ARRAYS : 0;
    if (!all || parse_table(kept, NPY_FLOAT32, 3 * groups, "the ranges", &given.ranges, &x.owners) < 0 ||
        parse_table(bounds, NPY_FLOAT32, 3 * groups, "the bounds", &given.bounds, &x.owners) < 0)
        status = -1;
    if (status == 0) WITHOUT_GIL(status, clg_choose_qparams(&given, &x.format, PyArray_DATA(all), &err));
    PyObject *answer =
        status < 0 ? NULL
                   : Py_BuildValue("(NN)", build_format(&x.format), split_qparams(all, &x.format, info));
    Py_XDECREF(all);
    return close_source(&x, status, answer);
}

static PyObject *transform(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array, *given;
    if (!PyArg_ParseTuple(args, "OO", &array, &given)) return NULL;
    source x = {0};
    clg_input_transform wanted = {0};
    int status = open_source(&x, array, NULL);
    if (status == 0) status = parse_transform(given, &x.array.info, &wanted, &x.owners);
    PyArrayObject *result = status < 0 ? NULL : new_result_array(&x.array.info);
    if (result) WITHOUT_GIL(status, clg_transform_weights(&x.array, &wanted, PyArray_DATA(result), &err));
    return close_source(&x, status, (PyObject *)result);
}

/* Takes integers, a number of bits, a stream of just their size, and whether to fill that or the integers.
 * Both arrays are row-major. */
static PyObject *copy_codes(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyArrayObject *codes, *stream;
    int bits, packs, status;
    if (!PyArg_ParseTuple(args, "O!iO!p", &PyArray_Type, &codes, &bits, &PyArray_Type, &stream, &packs))
        return NULL;
    const int64_t count = PyArray_SIZE(codes);
    if (!PyArray_ISCARRAY_RO(codes) || !PyArray_IS_C_CONTIGUOUS(stream) ||
        PyArray_NBYTES(stream) != (count * bits + 7) / 8)
        return PyErr_Format(PyExc_ValueError, "%zd bytes do not hold %lld codes of %d bits",
                            PyArray_NBYTES(stream), (long long)count, bits);
    const clg_array elements = {clg_tensor_dense(dtype_from_numpy(PyArray_DESCR(codes)), 1, &count),
                                PyArray_DATA(codes)};
    WITHOUT_GIL(status, packs ? clg_pack_codes(&elements, bits, PyArray_DATA(stream), &err)
                              : clg_unpack_codes(PyArray_DATA(stream), bits, &elements, &err));
    return status < 0 ? NULL : Py_NewRef(packs ? (PyObject *)stream : (PyObject *)codes);
}

static PyMethodDef functions[] = {
    {"quantize", quantize, METH_VARARGS, NULL},
    {"from_codes", from_codes, METH_VARARGS, NULL},
    {"ranges", ranges, METH_VARARGS, NULL},
    {"choose", choose, METH_VARARGS, NULL},
    {"transform", transform, METH_VARARGS, NULL},
    {"copy_codes", copy_codes, METH_VARARGS, NULL},
    {0},
};

int add_quantize(PyObject *module) { return PyModule_AddFunctions(module, functions); }
