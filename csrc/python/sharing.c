/* Other libraries' arrays as arguments, and device memory that PyOpenCL also uses. */
#include "call.h"

static PyObject *adopt_as(PyObject *object, const char *operation, const char *name, bool is_out)
{
    if (PyArray_Check(object) || PyArray_IsAnyScalar(object) || PyList_CheckExact(object) ||
        Py_IS_TYPE(object, device_array_type))
        return Py_NewRef(object);
    PyObject *module = PyImport_ImportModule("clgemm._foreign");
    PyObject *subject = module ? PyUnicode_FromFormat("%s: %s", operation, name) : NULL;
    PyObject *adopted =
        subject ? PyObject_CallMethod(module, "adopt", "(OOO)", object, subject, is_out ? Py_True : Py_False)
                : NULL;
    Py_XDECREF(subject);
    Py_XDECREF(module);
    return adopted;
}

PyObject *adopt(PyObject *object, const char *operation, const char *name)
{
    return adopt_as(object, operation, name, false);
}
PyObject *adopt_out(PyObject *object, const char *operation, const char *name)
{
    return adopt_as(object, operation, name, true);
}

int tell_link(DeviceArray *array, use_event event)
{
    DeviceArray *owner = array && array->span.mem ? owner_of(array) : NULL;
    if (owner && owner->library) return order_with_library(owner, event);
    if (!owner || !owner->link) return 0;
    PyObject *result =
        PyObject_CallMethod(owner->link, event == BEFORE_USE ? "before_use" : "after_use", NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int tell_links(const call *self, use_event event)
{
    const use_event of_outs = event == AFTER_USE ? AFTER_WRITING : event;
    for (int i = 0; i < ARRAYS; i++)
        if (tell_link(self->arrays[i].resident, i < OUT ? event : of_outs) < 0) return -1;
    return tell_link((DeviceArray *)(is_given(self->workspace_argument) ? self->workspace_argument : NULL),
                     event);
}

/* Takes a Device, a cl_mem's address and size, and the link that keeps it alive. Gives its bytes. */
static PyObject *borrow_memory(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *selector, *address, *link;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "OOnO", &selector, &address, &bytes, &link)) return NULL;
    Device *device = open_device(selector);
    void *mem = device ? PyLong_AsVoidPtr(address) : NULL;
    DeviceArray *self = PyErr_Occurred() ? NULL : (DeviceArray *)PyType_GenericAlloc(device_array_type, 0);
    if (!self) return NULL;
    self->device = hold_device(device);
    self->link = Py_NewRef(link);
    self->span = (clg_span){mem, 0, (size_t)bytes};
    self->info = clg_tensor_dense(CLG_UINT8, 1, &(int64_t){bytes});
    return (PyObject *)self;
}

/* Takes an array, and a link that has retained its cl_mem, which so never returns to the pool. Gives the
 * array's link, which is another if it has one already. */
static PyObject *lend_memory(PyObject *Py_UNUSED(module), PyObject *args)
{
    DeviceArray *array;
    PyObject *link;
    if (!PyArg_ParseTuple(args, "O!O", device_array_type, &array, &link)) return NULL;
    DeviceArray *owner = owner_of(array);
    if (!owner->link) {
        owner->link = Py_NewRef(link);
        clg_buffer_return(owner->device->ctx, owner->span);
    }
    return Py_NewRef(owner->link);
}

static PyMethodDef functions[] = {
    {"borrow_memory", borrow_memory, METH_VARARGS, NULL},
    {"lend_memory", lend_memory, METH_VARARGS, NULL},
    {0},
};

int add_sharing(PyObject *module) { return PyModule_AddFunctions(module, functions); }
