/* DeviceArray, to_device() and empty(). A plain DeviceArray has no gaps, though its axes may be reversed. */
#include "call.h"

DeviceArray *new_device_array(Device *device, const clg_tensor_info *info)
{
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(&DeviceArrayType, 0);
    if (!self) return NULL;
    self->device = device;
    self->info = *info;
    clg_error err;
    if (check(clg_buffer_alloc(device->ctx, clg_tensor_extent_bytes(info), &self->span, &err), &err) < 0)
        Py_CLEAR(self);
    return self;
}

static void array_dealloc(DeviceArray *self)
{
    if (self->owner)
        Py_DECREF(self->owner);
    else
        clg_buffer_free(self->device->ctx, self->span);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *new_view(DeviceArray *of, const clg_tensor_info *info, size_t offset_bytes)
{
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(&DeviceArrayType, 0);
    if (!self) return NULL;
    self->device = of->device;
    self->owner = Py_NewRef(of->owner ? of->owner : (PyObject *)of);
    self->span =
        (clg_span){of->span.mem, of->span.offset_bytes + offset_bytes, clg_tensor_extent_bytes(info)};
    self->info = *info;
    return (PyObject *)self;
}

static PyObject *get_shape(DeviceArray *self, void *Py_UNUSED(closure))
{
    return build_sizes(self->info.rank, self->info.shape);
}
static PyObject *get_dtype(DeviceArray *self, void *Py_UNUSED(closure))
{
    return (PyObject *)dtype_to_numpy(self->info.dtype);
}
static PyObject *get_ndim(DeviceArray *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLong(self->info.rank);
}
static PyObject *get_nbytes(DeviceArray *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(self->span.size_bytes);
}
static PyObject *get_device(DeviceArray *self, void *Py_UNUSED(closure)) { return Py_NewRef(self->device); }
static PyObject *get_description(DeviceArray *self, void *Py_UNUSED(closure))
{
    return build_description(&self->info);
}

static PyObject *get_transpose(DeviceArray *self, void *Py_UNUSED(closure))
{
    clg_tensor_info info = self->info;
    for (int d = 0; d < info.rank; d++) {
        info.shape[d] = self->info.shape[info.rank - 1 - d];
        info.strides_bytes[d] = self->info.strides_bytes[info.rank - 1 - d];
    }
    return new_view(self, &info, 0);
}

static PyObject *array_numpy(DeviceArray *self, PyObject *Py_UNUSED(arguments))
{
    const clg_tensor_info storage = clg_tensor_storage(&self->info);
    PyArrayObject *array = new_result_array(&storage);
    if (!array) return NULL;
    int status = await_long_work(self->device);
    if (status == 0)
        WITHOUT_GIL(status, clg_buffer_read(self->device->ctx, self->span, PyArray_DATA(array), &err));
    if (status < 0) Py_CLEAR(array);
    return (PyObject *)array;
}

static PyObject *array_array(DeviceArray *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"dtype", "copy", NULL};
    PyObject *dtype = NULL, *copy = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|OO:__array__", keywords, &dtype, &copy)) return NULL;
    if (copy == Py_False)
        return PyErr_Format(PyExc_ValueError, "a DeviceArray cannot become a NumPy array without a copy");
    PyObject *array = array_numpy(self, NULL);
    if (array && is_given(dtype)) Py_SETREF(array, PyObject_CallMethod(array, "astype", "(O)", dtype));
    return array;
}

/* NumPy works the new shape out, on a stand-in whose elements are all one byte. */
static int find_new_shape(const clg_tensor_info *info, PyObject *args, clg_tensor_info *reshaped)
{
    static char byte;
    npy_intp shape[CLG_MAX_RANK], strides[CLG_MAX_RANK] = {0};
    for (int d = 0; d < info->rank; d++) shape[d] = info->shape[d];
    PyObject *stand_in = PyArray_New(&PyArray_Type, info->rank, shape, NPY_UINT8, strides, &byte, 0, 0, NULL);
    PyObject *method = stand_in ? PyObject_GetAttrString(stand_in, "reshape") : NULL;
    PyObject *result = method ? PyObject_Call(method, args, NULL) : NULL;
    operand described = {0};
    const int status = result ? open_operand(&described, result, "reshape", "the result") : -1;
    *reshaped = clg_tensor_dense(info->dtype, described.info.rank, described.info.shape);
    close_operand(&described);
    Py_XDECREF(result);
    Py_XDECREF(method);
    Py_XDECREF(stand_in);
    return status;
}

static PyObject *array_reshape(DeviceArray *self, PyObject *args)
{
    const clg_tensor_info dense = clg_tensor_dense(self->info.dtype, self->info.rank, self->info.shape);
    clg_tensor_info reshaped;
    if (find_new_shape(&self->info, args, &reshaped) < 0) return NULL;
    PyObject *source =
        same_tensor(&self->info, &dense) ? Py_NewRef(self) : copy_on_device((PyObject *)self, NULL);
    PyObject *view = source ? new_view((DeviceArray *)source, &reshaped, 0) : NULL;
    Py_XDECREF(source);
    return view;
}

/* The same memory from a byte offset, as a dense or packed tensor. */
static PyObject *array_view(DeviceArray *self, PyObject *args)
{
    PyObject *shape, *dtype, *layout = NULL;
    Py_ssize_t offset_bytes = 0;
    clg_tensor_info info;
    clg_error err;
    if (!PyArg_ParseTuple(args, "OO|On", &shape, &dtype, &layout, &offset_bytes) ||
        parse_dense_tensor(shape, dtype, &info) < 0 || parse_layout(layout, &info.layout) < 0 ||
        check(clg_tensor_check(&info, "the view", &err), &err) < 0)
        return NULL;
    if (offset_bytes < 0 || (size_t)offset_bytes + clg_tensor_extent_bytes(&info) > self->span.size_bytes)
        return PyErr_Format(PyExc_ValueError, "the view does not fit the array");
    return new_view(self, &info, (size_t)offset_bytes);
}

static PyObject *array_repr(DeviceArray *self)
{
    PyObject *shape = get_shape(self, NULL);
    PyObject *text = shape ? PyUnicode_FromFormat("<clgemm.DeviceArray %R %s on %s>", shape,
                                                  clg_dtype_name(self->info.dtype), self->device->info.name)
                           : NULL;
    Py_XDECREF(shape);
    return text;
}

static int array_bool(DeviceArray *self)
{
    PyObject *array = array_numpy(self, NULL);
    const int truth = array ? PyObject_IsTrue(array) : -1;
    Py_XDECREF(array);
    return truth;
}

/* NumPy compares a copy on the host, and downloads a resident `other` itself. */
static PyObject *array_compare(DeviceArray *self, PyObject *other, int comparison)
{
    PyObject *array = array_numpy(self, NULL);
    PyObject *answer = array ? PyObject_RichCompare(array, other, comparison) : NULL;
    Py_XDECREF(array);
    return answer;
}

static Py_hash_t array_hash(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

static PyNumberMethods as_number = {.nb_bool = (inquiry)array_bool};

static PyGetSetDef properties[] = {
    {"shape", (getter)get_shape, NULL, "The size of each dimension.", NULL},
    {"dtype", (getter)get_dtype, NULL, "The NumPy dtype of the elements.", NULL},
    {"ndim", (getter)get_ndim, NULL, "The number of dimensions.", NULL},
    {"nbytes", (getter)get_nbytes, NULL, "The bytes that the elements take.", NULL},
    {"device", (getter)get_device, NULL, "The Device that holds the elements.", NULL},
    {"T", (getter)get_transpose, NULL, "A view with the axes reversed.", NULL},
    {"_description", (getter)get_description, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"numpy", (PyCFunction)array_numpy, METH_NOARGS,
     "numpy($self, /)\n--\n\nWait for the array, and return a copy on the host."},
    {"reshape", (PyCFunction)array_reshape, METH_VARARGS,
     "reshape($self, /, *shape)\n--\n\nThe same elements in another shape: a view or, of a transposed array, "
     "a copy."},
    KEYWORD_METHOD("__array__", array_array, NULL),
    {"_view", (PyCFunction)array_view, METH_VARARGS, NULL},
    {0},
};

PyTypeObject DeviceArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "clgemm.DeviceArray",
    .tp_doc = "An array in a device's memory, from to_device(), empty() or an operation on one.",
    .tp_basicsize = sizeof(DeviceArray),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)array_dealloc,
    .tp_repr = (reprfunc)array_repr,
    .tp_as_number = &as_number,
    .tp_hash = array_hash,
    .tp_richcompare = (richcmpfunc)array_compare,
    .tp_getset = properties,
    .tp_methods = methods,
};

static PyObject *upload(PyObject *object, Device *device)
{
    operand source = {0};
    DeviceArray *array = NULL;
    int status = open_operand(&source, object, "to_device", "x");
    if (status == 0 && !source.host)
        status = fail(PyExc_TypeError, "to_device: x must be an array, not %s", Py_TYPE(object)->tp_name);
    if (status == 0) {
        make_operand_dense(&source);
        array = new_device_array(device, &source.info);
        status = array ? copy_operand(&source) : -1;
    }
    if (status == 0) status = await_long_work(device);
    if (status == 0)
        WITHOUT_GIL(status, clg_buffer_write(device->ctx, array->span, PyArray_DATA(source.host), &err));
    close_operand(&source);
    if (status < 0) Py_CLEAR(array);
    return (PyObject *)array;
}

static PyObject *to_device(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x", "device", NULL};
    PyObject *object, *selector = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O|O:to_device", keywords, &object, &selector))
        return NULL;
    DeviceArray *resident = Py_IS_TYPE(object, &DeviceArrayType) ? (DeviceArray *)object : NULL;
    Device *device = resident && !is_given(selector) ? resident->device : open_device(selector);
    if (!device) return NULL;
    if (resident && resident->device == device) return Py_NewRef(object);
    PyObject *host = resident ? array_numpy(resident, NULL) : Py_NewRef(object);
    PyObject *array = host ? upload(host, device) : NULL;
    Py_XDECREF(host);
    return array;
}

static PyObject *empty(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"shape", "dtype", "device", NULL};
    PyObject *shape, *dtype, *selector = NULL;
    clg_tensor_info info;
    clg_error err;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O:empty", keywords, &shape, &dtype, &selector) ||
        parse_dense_tensor(shape, dtype, &info) < 0 ||
        check(clg_tensor_check(&info, "empty: the array", &err), &err) < 0)
        return NULL;
    Device *device = open_device(selector);
    return device ? (PyObject *)new_device_array(device, &info) : NULL;
}

static PyMethodDef functions[] = {
    KEYWORD_METHOD("to_device", to_device,
                   "to_device(x, device=None)\n--\n\nCopy an array to a device. A DeviceArray that is "
                   "already there is returned as it is."),
    KEYWORD_METHOD("empty", empty,
                   "empty(shape, dtype, device=None)\n--\n\nMake a DeviceArray whose elements are not set."),
    {0},
};

int add_device_arrays(PyObject *module)
{
    return PyModule_AddType(module, &DeviceArrayType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
