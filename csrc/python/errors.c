/* From a status to an exception. */
#include "binding.h"

static PyObject *device_error, *no_device_error;

int add_exceptions(PyObject *module)
{
    device_error =
        PyErr_NewExceptionWithDoc("clgemm.DeviceError", "An OpenCL call failed.", PyExc_RuntimeError, NULL);
    if (PyModule_AddObjectRef(module, "DeviceError", device_error) < 0) return -1;
    no_device_error =
        PyErr_NewExceptionWithDoc("clgemm.NoDeviceError", "No OpenCL device was found.", device_error, NULL);
    return PyModule_AddObjectRef(module, "NoDeviceError", no_device_error);
}

int check(clg_status status, const clg_error *err)
{
    if (status == CLG_OK) return 0;
    if (status == CLG_INTERRUPTED) return -1;
    PyObject *const types[] = {[CLG_INVALID] = PyExc_ValueError,
                               [CLG_INVALID_TYPE] = PyExc_TypeError,
                               [CLG_NO_MEMORY] = PyExc_MemoryError,
                               [CLG_NO_DEVICE] = no_device_error,
                               [CLG_DEVICE_ERROR] = device_error};
    return fail(types[status], "%s", err->message);
}
