/* QTensor, which a QuantizedArray is thin over. */
#include "qtensor.h"

PyTypeObject *qtensor_type;

static const clg_qtensor_info *info_of(const QTensor *self) { return clg_qtensor_describe(self->tensor); }

int need_device(QTensor *self, Device *device)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->needs); i++)
        if (PyList_GetItem(self->needs, i) == (PyObject *)device) return 0;
    return PyList_Append(self->needs, (PyObject *)device);
}

PyObject *wrap_qtensor(clg_qtensor *tensor, Device *device, PyObject *needs)
{
    QTensor *self = (QTensor *)PyType_GenericAlloc(qtensor_type, 0);
    if (!self) {
        clg_qtensor_release(tensor);
        return NULL;
    }
    self->tensor = tensor;
    self->device = device;
    self->cache = (operator_cache){self->operators, CALLS_KEPT, 0};
    self->needs = needs ? Py_NewRef(needs) : PyList_New(0);
    if (!self->needs || (device && need_device(self, device) < 0)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void qtensor_dealloc(QTensor *self)
{
    empty_cache(&self->cache);
    for (int i = 0; i < CALLS_KEPT; i++) Py_XDECREF(self->biases[i]);
    clg_qtensor_release(self->tensor);
    Py_XDECREF(self->needs);
    free_object(self);
}

static PyObject *get_shape(QTensor *self, void *Py_UNUSED(closure))
{
    return build_sizes(info_of(self)->values.rank, info_of(self)->values.shape);
}
static PyObject *get_format(QTensor *self, void *Py_UNUSED(closure))
{
    return build_format(&info_of(self)->format);
}
static PyObject *get_transform(QTensor *self, void *Py_UNUSED(closure))
{
    return build_transform(info_of(self));
}
static PyObject *get_device(QTensor *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->device ? (PyObject *)self->device : Py_None);
}
static PyObject *get_nbytes(QTensor *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(info_of(self)->bytes);
}
static PyObject *get_is_transposed(QTensor *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(info_of(self)->is_transposed);
}

/* An array in the tensor's order: with a device there, and otherwise on the host. */
static PyObject *new_array(const QTensor *self, Device *device, clg_dtype dtype, clg_array *array)
{
    clg_tensor_info *info = &array->info;
    const clg_tensor_info given = *info;
    const bool is_transposed = info_of(self)->is_transposed;
    for (int d = 0; is_transposed && d < given.rank; d++) info->shape[d] = given.shape[given.rank - 1 - d];
    const clg_tensor_info stored = clg_tensor_dense(dtype, info->rank, info->shape);
    *info = stored;
    for (int d = 0; is_transposed && d < given.rank; d++)
        info->shape[d] = given.shape[d], info->strides_bytes[d] = stored.strides_bytes[given.rank - 1 - d];
    if (device) {
        DeviceArray *made = new_device_array(device, info);
        if (made) array->ctx = device->ctx, array->span = made->span;
        return (PyObject *)made;
    }
    PyArrayObject *made = new_result_array(&stored);
    if (made) array->host = PyArray_DATA(made);
    if (made && is_transposed) Py_SETREF(made, (PyArrayObject *)PyArray_Transpose(made, NULL));
    return (PyObject *)made;
}

static PyObject *read_array(QTensor *self, clg_dtype dtype,
                            clg_status (*read)(const clg_qtensor *, const clg_array *, clg_error *))
{
    clg_array dst = {info_of(self)->values};
    PyObject *array =
        choose_stream(self->device, NULL, 0) < 0 ? NULL : new_array(self, self->device, dtype, &dst);
    int status = array ? 0 : -1;
    if (array) WITHOUT_GIL(status, read(self->tensor, &dst, &err));
    if (status < 0) Py_CLEAR(array);
    return array;
}

static PyObject *dequantize(QTensor *self, PyObject *Py_UNUSED(arguments))
{
    return read_array(self, CLG_FLOAT32, clg_dequantize);
}

static void end_view(PyObject *capsule)
{
    QTensor *self = PyCapsule_GetPointer(capsule, NULL);
    clg_qtensor_end_view(self->tensor);
    Py_DECREF(self);
}

/* Gives them, and whether they are the tensor's own memory. */
static PyObject *codes(QTensor *self, PyObject *Py_UNUSED(arguments))
{
    clg_array view;
    if (!clg_tensor_extent_bytes(&info_of(self)->values) || !clg_qtensor_view_codes(self->tensor, &view))
        return Py_BuildValue("(NO)", read_array(self, info_of(self)->values.dtype, clg_qtensor_read_codes),
                             Py_False);
    PyObject *owner = PyCapsule_New(self, NULL, end_view);
    if (!owner) {
        clg_qtensor_end_view(self->tensor);
        return NULL;
    }
    Py_INCREF(self);
    PyObject *array = self->device ? (PyObject *)view_device_memory(self->device, &view.info, view.span,
                                                                    (int64_t)view.span.offset_bytes, owner)
                                   : view_host_memory(&view.info, view.host, owner);
    Py_DECREF(owner);
    return Py_BuildValue("(NO)", array, Py_True);
}

static PyObject *qparams(QTensor *self, PyObject *Py_UNUSED(arguments))
{
    const clg_qtensor_info *info = info_of(self);
    clg_qparams dst = {0};
    PyObject *arrays = PyTuple_New(CLG_QPARAM_ARRAYS);
    for (int i = 0; arrays && i < CLG_QPARAM_ARRAYS; i++) {
        clg_array own = {clg_qparam_info(&info->format, &info->values, i)};
        PyObject *array = own.info.dtype && i < CLG_MULTIPLIERS ? new_array(self, NULL, CLG_FLOAT32, &own)
                                                                : Py_NewRef(Py_None);
        dst.of[i] = own.host;
        PyTuple_SET_ITEM(arrays, i, array);
        if (!array) Py_CLEAR(arrays);
    }
    int status = !arrays || choose_stream(self->device, NULL, 0) < 0 ? -1
                 : self->device && dst.of[CLG_SCALES]                ? await_long_work(self->device)
                                                                     : 0;
    if (status == 0) WITHOUT_GIL(status, clg_qtensor_read_qparams(self->tensor, &dst, &err));
    if (status < 0) Py_CLEAR(arrays);
    return arrays;
}

static PyObject *transposed(QTensor *self, PyObject *Py_UNUSED(arguments))
{
    clg_qtensor *made;
    clg_error err;
    if (check(clg_qtensor_transpose(self->tensor, &made, &err), &err) < 0) return NULL;
    return wrap_qtensor(made, self->device, self->needs);
}

static int parse_selection(PyObject *args, int source_rank, clg_selection *selection, PyObject **owners)
{
    PyObject *axes, *starts, *indices;
    const int64_t *given_starts = NULL;
    if (!PyArg_ParseTuple(args, "O!OiO", &PyList_Type, &axes, &starts, &selection->indexed_axis, &indices) ||
        parse_table(starts, NPY_INT64, source_rank, "the starts", &given_starts, owners) < 0)
        return -1;
    if (PyList_GET_SIZE(axes) > CLG_MAX_RANK)
        return fail(PyExc_ValueError, "the index gives more than %d dimensions", CLG_MAX_RANK);
    for (int d = 0; given_starts && d < source_rank; d++) selection->starts[d] = given_starts[d];
    selection->rank = (int)PyList_GET_SIZE(axes);
    int64_t count = 1;
    for (int d = 0; d < selection->rank; d++) {
        long long length, step;
        if (!PyArg_Parse(PyList_GetItem(axes, d), "(iLL)", &selection->axes[d].source, &length, &step))
            return -1;
        selection->axes[d].length = length, selection->axes[d].step = step;
        if (selection->axes[d].source == selection->indexed_axis) count *= length;
    }
    return parse_table(indices, NPY_INT64, count, "the index", &selection->indices, owners);
}

static PyObject *select_parts(QTensor *self, PyObject *args)
{
    clg_selection selection = {0};
    clg_qtensor *made = NULL;
    PyObject *owners = NULL;
    int status = parse_selection(args, info_of(self)->values.rank, &selection, &owners);
    if (status == 0) status = choose_stream(self->device, NULL, 0);
    if (status == 0) WITHOUT_GIL(status, clg_qtensor_select(self->tensor, &selection, &made, &err));
    Py_XDECREF(owners);
    return status < 0 ? NULL : wrap_qtensor(made, self->device, NULL);
}

static PyGetSetDef properties[] = {
    {"shape", (getter)get_shape},
    {"format", (getter)get_format},
    {"transform", (getter)get_transform},
    {"device", (getter)get_device},
    {"nbytes", (getter)get_nbytes},
    {"is_transposed", (getter)get_is_transposed},
    {0},
};

static PyMethodDef methods[] = {
    {"codes", (PyCFunction)codes, METH_NOARGS, NULL},
    {"qparams", (PyCFunction)qparams, METH_NOARGS, NULL},
    {"dequantize", (PyCFunction)dequantize, METH_NOARGS, NULL},
    {"transposed", (PyCFunction)transposed, METH_NOARGS, NULL},
    {"select", (PyCFunction)select_parts, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, qtensor_dealloc},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.QTensor", sizeof(QTensor), .slots = slots};

int add_qtensors(PyObject *module) { return add_type(module, &spec, NULL, &qtensor_type); }
