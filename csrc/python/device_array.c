/* DeviceArray's memory and shape, to_device() and empty(). */
#include "call.h"

PyTypeObject *device_array_type;

DeviceArray *new_device_array(Device *device, const clg_tensor_info *info)
{
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(device_array_type, 0);
    if (!self) return NULL;
    self->device = hold_device(device);
    self->info = *info;
    clg_error err;
    if (check(clg_buffer_alloc(device->ctx, clg_tensor_extent_bytes(info), &self->span, &err), &err) < 0)
        Py_CLEAR(self);
    return self;
}

static void array_dealloc(DeviceArray *self)
{
    if (!self->owner && !self->link && !self->lender) clg_buffer_free(self->device->ctx, self->span);
    return_to_library(self);
    Py_XDECREF(self->library);
    Py_XDECREF(self->owner);
    Py_XDECREF(self->link);
    Py_XDECREF(self->lender);
    Py_DECREF(self->device);
    free_object(self);
}

static size_t count_elements(const clg_tensor_info *info)
{
    size_t count = 1;
    for (int d = 0; d < info->rank; d++) count *= (size_t)info->shape[d];
    return count;
}

static size_t count_bytes(const DeviceArray *self)
{
    const clg_tensor_info storage = clg_tensor_storage(&self->info);
    return count_elements(&storage) * clg_dtype_bytes(storage.dtype);
}

bool is_compact(const DeviceArray *array)
{
    return !array->reversed_axes && count_bytes(array) == array->span.size_bytes;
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
    return PyLong_FromSize_t(count_bytes(self));
}
static PyObject *get_size(DeviceArray *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(count_elements(&self->info));
}
static PyObject *get_device(DeviceArray *self, void *Py_UNUSED(closure)) { return Py_NewRef(self->device); }
static PyObject *get_description(DeviceArray *self, void *Py_UNUSED(closure))
{
    const clg_tensor_info info = signed_info(self);
    return build_description(&info);
}
static PyObject *get_memory(DeviceArray *self, void *Py_UNUSED(closure))
{
    int64_t first_bytes;
    void *mem = memory_of(self, &first_bytes);
    return Py_BuildValue("(NL)", PyLong_FromVoidPtr(mem), (long long)first_bytes);
}
static PyObject *get_link(DeviceArray *self, void *Py_UNUSED(closure))
{
    PyObject *link = owner_of(self)->link;
    return Py_NewRef(link ? link : Py_None);
}

static PyObject *get_transpose(DeviceArray *self, void *Py_UNUSED(closure))
{
    const clg_tensor_info own = signed_info(self);
    clg_tensor_info info = own;
    for (int d = 0; d < info.rank; d++) {
        info.shape[d] = own.shape[info.rank - 1 - d];
        info.strides_bytes[d] = own.strides_bytes[info.rank - 1 - d];
    }
    return new_view(self, &info, first_element_bytes(self));
}

static PyObject *download(DeviceArray *compact)
{
    const clg_tensor_info storage = clg_tensor_storage(&compact->info);
    PyArrayObject *array = new_result_array(&storage);
    if (!array) return NULL;
    int status = choose_stream(compact->device, &compact, 1) < 0 || tell_link(compact, BEFORE_USE) < 0
                     ? -1
                     : await_long_work(compact->device);
    if (status == 0)
        WITHOUT_GIL(status, clg_buffer_read(compact->device->ctx, compact->span, PyArray_DATA(array), &err));
    if (status < 0) Py_CLEAR(array);
    return (PyObject *)array;
}

static PyObject *array_numpy(DeviceArray *self, PyObject *Py_UNUSED(arguments))
{
    if (is_compact(self)) return download(self);
    /* Even building the program that copies may block until the queue is empty. */
    PyObject *dense = choose_stream(self->device, &self, 1) < 0 || await_long_work(self->device) < 0
                          ? NULL
                          : copy_view(self, NULL);
    PyObject *array = dense ? download((DeviceArray *)dense) : NULL;
    Py_XDECREF(dense);
    return array;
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
    const bool is_dense = !self->reversed_axes && same_tensor(&self->info, &dense);
    DeviceArray *source = (DeviceArray *)(is_dense ? Py_NewRef(self) : copy_view(self, NULL));
    PyObject *view = source ? new_view(source, &reshaped, first_element_bytes(source)) : NULL;
    Py_XDECREF(source);
    return view;
}

static PyObject *array_copy(DeviceArray *self, PyObject *Py_UNUSED(arguments))
{
    return copy_view(self, NULL);
}

/* Any tensor within the owner's memory, whose first element is a number of bytes from this array's. */
static PyObject *array_view(DeviceArray *self, PyObject *args)
{
    PyObject *shape, *dtype, *layout = Py_None, *strides = Py_None;
    long long offset_bytes = 0;
    if (!PyArg_ParseTuple(args, "OO|OLO", &shape, &dtype, &layout, &offset_bytes, &strides)) return NULL;
    PyObject *description = PyTuple_Pack(4, shape, dtype, strides, layout);
    clg_tensor_info info;
    const int status = description ? parse_description(description, &info) : -1;
    Py_XDECREF(description);
    return status < 0 ? NULL : new_view(self, &info, first_element_bytes(self) + offset_bytes);
}

static PyGetSetDef properties[] = {
    {"shape", (getter)get_shape, NULL, "The size of each dimension.", NULL},
    {"dtype", (getter)get_dtype, NULL, "The NumPy dtype of the elements.", NULL},
    {"ndim", (getter)get_ndim, NULL, "The number of dimensions.", NULL},
    {"size", (getter)get_size, NULL, "The number of elements.", NULL},
    {"nbytes", (getter)get_nbytes, NULL, "The bytes that the elements take.", NULL},
    {"device", (getter)get_device, NULL, "The Device that holds the elements.", NULL},
    {"T", (getter)get_transpose, NULL, "A view with the axes reversed.", NULL},
    {"_description", (getter)get_description, NULL, NULL, NULL},
    {"_memory", (getter)get_memory, NULL, NULL, NULL},
    {"_link", (getter)get_link, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"numpy", (PyCFunction)array_numpy, METH_NOARGS,
     "numpy($self, /)\n--\n\nWait for the array, and return a copy on the host."},
    {"copy", (PyCFunction)array_copy, METH_NOARGS,
     "copy($self, /)\n--\n\nReturn a row-major copy on the same device."},
    {"reshape", (PyCFunction)array_reshape, METH_VARARGS,
     "reshape($self, /, *shape)\n--\n\nThe same elements in another shape: a view if they are row-major "
     "without gaps, else a copy."},
    KEYWORD_METHOD("__array__", array_array, NULL),
    {"__copy__", (PyCFunction)array_copy, METH_NOARGS, NULL},
    {"__deepcopy__", (PyCFunction)array_copy, METH_O, NULL},
    {"_view", (PyCFunction)array_view, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "An array in a device's memory, from to_device(), empty() or an operation on one.\n\n"
     "Basic indexing gives views, and @ runs matmul(). Whatever needs the values, such as numpy(),\n"
     "float() or ==, waits for them and downloads them.\n\n"
     ">>> d = to_device([[1, 2], [3, 4]])\n"
     ">>> (d[::-1] @ d[:, 0]).numpy()\n"
     "array([15,  7])"},
    {Py_tp_dealloc, array_dealloc},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};
static const PyType_Spec spec = {"clgemm.DeviceArray", sizeof(DeviceArray), .slots = slots};

static PyObject *upload(PyObject *object, Device *device)
{
    operand source = {0};
    DeviceArray *array = NULL;
    int status = open_operand(&source, object, "to_device", "x");
    if (status == 0 && !source.host)
        status = fail(PyExc_TypeError, "to_device: x must be an array, not %s", type_name(object).text);
    if (status == 0) status = choose_stream(device, NULL, 0);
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

static PyObject *move_to(PyObject *object, PyObject *selector)
{
    DeviceArray *resident = Py_IS_TYPE(object, device_array_type) ? (DeviceArray *)object : NULL;
    Device *device = resident && !is_given(selector) ? resident->device : open_device(selector);
    if (!device) return NULL;
    if (resident && resident->device == device) return Py_NewRef(object);
    Py_INCREF(device);
    PyObject *host = resident ? array_numpy(resident, NULL) : Py_NewRef(object);
    PyObject *array = host ? upload(host, device) : NULL;
    Py_XDECREF(host);
    Py_DECREF(device);
    return array;
}

static PyObject *to_device(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x", "device", NULL};
    PyObject *object, *selector = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O|O:to_device", keywords, &object, &selector))
        return NULL;
    PyObject *adopted = adopt(object, "to_device", "x");
    PyObject *array = adopted ? move_to(adopted, selector) : NULL;
    Py_XDECREF(adopted);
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
    return device && choose_stream(device, NULL, 0) == 0 ? (PyObject *)new_device_array(device, &info) : NULL;
}

static PyMethodDef functions[] = {
    KEYWORD_METHOD("to_device", to_device,
                   "to_device(x, device=None)\n--\n\nCopy an array to a device. A DeviceArray that is "
                   "already there is returned as it is.\n\n"
                   ">>> to_device([[1.0, 2.0]]).T.shape\n(2, 1)"),
    KEYWORD_METHOD(
        "empty", empty,
        "empty(shape, dtype, device=None)\n--\n\nMake a DeviceArray whose elements are not set.\n\n"
        ">>> empty((2, 3), 'float16').nbytes\n12"),
    {0},
};

int add_device_arrays(PyObject *module)
{
    static PyTypeObject *base;
    if (add_type(module, &array_protocols_spec, NULL, &base) < 0) return -1;
    return add_type(module, &spec, base, &device_array_type) < 0 ? -1
                                                                 : PyModule_AddFunctions(module, functions);
}
