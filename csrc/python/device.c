/* Device, and the functions that list, choose and wait for devices. */
#include "call.h"

#include <structmember.h>

static PyTypeObject *device_type;
static PyObject *all_devices; /* a tuple, once listed */
static Device
    *foreign_devices; /* the first of CUDA's and PyOpenCL's; it holds references only to the former */
static Device *default_device;

static const char *const type_names[] = {
    [CLG_DEVICE_GPU] = "gpu", [CLG_DEVICE_CPU] = "cpu", [CLG_DEVICE_OTHER] = "other"};

static int list_devices(void)
{
    if (all_devices) return 0;
    int count = 0, status;
    WITHOUT_GIL(status, clg_device_count(&count, &err));
    PyObject *devices = status < 0 ? NULL : PyTuple_New(count);
    for (int i = 0; devices && i < count; i++) {
        Device *device = (Device *)PyType_GenericAlloc(device_type, 0);
        PyTuple_SET_ITEM(devices, i, (PyObject *)device);
        clg_error err;
        if (device) device->index = i;
        if (!device || check(clg_device_describe(i, &device->info, &err), &err) < 0) Py_CLEAR(devices);
    }
    if (!devices) return -1;
    /* Another thread may have got there first. */
    if (all_devices)
        Py_DECREF(devices);
    else
        all_devices = devices;
    return 0;
}

/* Takes over the context, also if it fails. */
static Device *new_foreign_device(clg_context *ctx, int index, bool is_cuda)
{
    Device *device = (Device *)PyType_GenericAlloc(device_type, 0);
    if (!device) {
        clg_context_destroy(ctx);
        return NULL;
    }
    device->index = index, device->is_cuda = is_cuda;
    device->next = foreign_devices;
    foreign_devices = device;
    device->info = *clg_context_device(ctx);
    device->ctx = ctx;
    if (load_tuning(device) < 0) Py_CLEAR(device);
    return device;
}

static Device *known_cuda_device(int ordinal)
{
    Device *device = foreign_devices;
    while (device && !(device->is_cuda && device->index == ordinal)) device = device->next;
    return device;
}

Device *open_cuda_device(int ordinal)
{
    if (known_cuda_device(ordinal)) return known_cuda_device(ordinal);
    clg_context *ctx;
    int status;
    WITHOUT_GIL(status, clg_context_from_cuda(ordinal, &ctx, &err));
    if (status < 0) return NULL;
    /* Another thread may have got there first. */
    if (!known_cuda_device(ordinal)) return new_foreign_device(ctx, ordinal, true);
    clg_context_destroy(ctx);
    return known_cuda_device(ordinal);
}

static Device *device_matching(const char *selector)
{
    const char *text = selector ? selector : getenv("CLGEMM_DEVICE");
    if (text && strcmp(text, "cuda") == 0) return open_cuda_device(0);
    if (text && strncmp(text, "cuda:", 5) == 0) {
        const size_t digits = strspn(text + 5, "0123456789");
        if (digits && digits < 10 && !text[5 + digits])
            return open_cuda_device((int)strtol(text + 5, NULL, 10));
    }
    int index;
    clg_error err;
    if (list_devices() < 0 || check(clg_device_find(selector, &index, &err), &err) < 0) return NULL;
    return (Device *)PyTuple_GET_ITEM(all_devices, index);
}

static Device *find_device(PyObject *selector)
{
    if (!is_given(selector))
        return default_device ? default_device : (default_device = hold_device(device_matching(NULL)));
    if (Py_IS_TYPE(selector, device_type)) return (Device *)selector;
    if (PyUnicode_Check(selector)) {
        const char *text;
        return PyArg_Parse(selector, "s", &text) ? device_matching(text) : NULL;
    }
    if (!PyIndex_Check(selector) || PyBool_Check(selector)) {
        PyErr_Format(PyExc_TypeError,
                     "device must be a Device, an index, 'gpu', 'cpu', 'cuda' or part of a name, not %R",
                     selector);
        return NULL;
    }
    int64_t index;
    clg_device_info info;
    clg_error err;
    if (parse_integer(selector, "device", INT_MAX, &index) < 0 || list_devices() < 0 ||
        check(clg_device_describe((int)index, &info, &err), &err) < 0)
        return NULL;
    return (Device *)PyTuple_GET_ITEM(all_devices, index);
}

Device *open_device(PyObject *selector)
{
    Device *device = find_device(selector);
    if (!device || device->ctx) return device;
    clg_context *ctx;
    int status;
    WITHOUT_GIL(status, clg_context_create(device->index, &ctx, &err));
    if (status < 0) return NULL;
    if (device->ctx) {
        clg_context_destroy(ctx);
        return device;
    }
    device->ctx = ctx;
    return load_tuning(device) < 0 ? NULL : device;
}

static PyObject *get_name(Device *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromFormat("%s", self->info.name);
}
static PyObject *get_platform(Device *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromFormat("%s", self->info.platform);
}
static PyObject *get_type(Device *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(type_names[self->info.type]);
}

static PyObject *get_details(Device *self, void *Py_UNUSED(closure))
{
    const clg_device_info *info = &self->info;
    const clg_counters counters = self->ctx ? clg_context_counters(self->ctx) : (clg_counters){0};
    typedef unsigned long long count;
    return Py_BuildValue(
        "{sNsisKsKsNsKsKsKsK}", "driver_version", PyUnicode_FromFormat("%s", info->driver_version),
        "compute_units", info->compute_units, "memory_bytes", (count)info->memory_bytes, "max_buffer_bytes",
        (count)info->max_buffer_bytes, "has_float64", PyBool_FromLong(info->has_float64), "programs_built",
        (count)counters.programs_built, "allocations", (count)counters.allocations, "pooled_bytes",
        (count)counters.pooled_bytes, "used_bytes", (count)counters.used_bytes);
}

static PyObject *get_queue(Device *self, void *Py_UNUSED(closure))
{
    return PyLong_FromVoidPtr(self->ctx ? clg_context_queue(self->ctx) : NULL);
}

static PyObject *get_cuda_ordinal(Device *self, void *Py_UNUSED(closure))
{
    return self->is_cuda ? PyLong_FromLong(self->index) : Py_NewRef(Py_None);
}

static PyObject *device_repr(Device *self)
{
    if (self->is_cuda)
        return PyUnicode_FromFormat("<clgemm.Device cuda:%d: %s>", self->index, self->info.name);
    if (self->index < 0)
        return PyUnicode_FromFormat("<clgemm.Device in PyOpenCL's context %d: %s (%s, %s)>", -self->index,
                                    self->info.name, type_names[self->info.type], self->info.platform);
    return PyUnicode_FromFormat("<clgemm.Device %d: %s (%s, %s)>", self->index, self->info.name,
                                type_names[self->info.type], self->info.platform);
}

static void device_dealloc(Device *self)
{
    for (Device **link = &foreign_devices; *link; link = &(*link)->next) {
        if (*link != self) continue;
        *link = self->next;
        break;
    }
    if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
    forget_operators_of(self);
    Py_BEGIN_ALLOW_THREADS
    clg_context_destroy(self->ctx);
    Py_END_ALLOW_THREADS
    free_object(self);
}

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Device, weak_references), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"name", (getter)get_name, NULL, "The device's own name.", NULL},
    {"platform", (getter)get_platform, NULL, "The name of the OpenCL implementation that runs it.", NULL},
    {"type", (getter)get_type, NULL, "'gpu', 'cpu' or 'other'.", NULL},
    {"_queue", (getter)get_queue, NULL, NULL, NULL},
    {"_cuda_ordinal", (getter)get_cuda_ordinal, NULL, NULL, NULL},
    {"_details", (getter)get_details, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "An OpenCL device, as devices() lists it, or the one that another library's arrays bring."},
    {Py_tp_repr, device_repr},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {0},
};
static const PyType_Spec spec = {"clgemm.Device", sizeof(Device), .slots = slots};

static PyObject *devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return list_devices() < 0 ? NULL : PySequence_List(all_devices);
}

static PyObject *get_default_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return Py_XNewRef((PyObject *)find_device(NULL));
}

static char *device_keyword[] = {"device", NULL};

static PyObject *set_default_device(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    PyObject *selector;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:set_default_device", device_keyword, &selector))
        return NULL;
    Device *device = is_given(selector) ? find_device(selector) : device_matching(NULL);
    if (!device) return NULL;
    Py_XSETREF(default_device, hold_device(device));
    Py_RETURN_NONE;
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    PyObject *selector = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:synchronize", device_keyword, &selector)) return NULL;
    Device *device = hold_device(find_device(selector));
    int status = device ? choose_stream(device, NULL, 0) : -1;
    if (status == 0 && device->ctx) WITHOUT_GIL(status, clg_context_wait(device->ctx, &on_signal, &err));
    if (status == 0 && device->is_cuda) clg_cuda_collect(device->ctx);
    Py_XDECREF(device);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *release_memory(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    PyObject *selector = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:release_memory", device_keyword, &selector))
        return NULL;
    Device *device = hold_device(find_device(selector));
    if (device && choose_stream(device, NULL, 0) < 0) Py_CLEAR(device);
    if (!device) return NULL;
    empty_host_pool();
    Py_BEGIN_ALLOW_THREADS
    if (device->ctx) clg_context_release_memory(device->ctx);
    Py_END_ALLOW_THREADS
    Py_DECREF(device);
    Py_RETURN_NONE;
}

static PyObject *add_driver(PyObject *Py_UNUSED(module), PyObject *path)
{
    PyObject *bytes;
    if (!PyUnicode_FSConverter(path, &bytes)) return NULL;
    clg_error err;
    const int status = check(clg_add_driver(PyBytes_AsString(bytes), &err), &err);
    Py_DECREF(bytes);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *omissions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const char *text;
    int status;
    WITHOUT_GIL(status, clg_device_omissions(&text, &err));
    return status < 0 ? NULL : PyUnicode_FromFormat("%s", text);
}

static PyObject *host_memory_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromUnsignedLongLong(clg_host_memory_bytes());
}

/* Takes the address of an in-order cl_command_queue. */
static PyObject *device_on_queue(PyObject *Py_UNUSED(module), PyObject *address)
{
    void *queue = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return NULL;
    clg_context *ctx;
    int status;
    WITHOUT_GIL(status, clg_context_from_queue(queue, &ctx, &err));
    static int contexts_met;
    return status < 0 ? NULL : (PyObject *)new_foreign_device(ctx, -++contexts_met, false);
}

/* A CPU runtime that is still compiling or running a kernel crashes when its library is torn down. */
static PyObject *drain_queues(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    for (Py_ssize_t i = 0; all_devices && i < PyTuple_GET_SIZE(all_devices); i++) {
        clg_context *ctx = ((Device *)PyTuple_GET_ITEM(all_devices, i))->ctx;
        if (ctx) clg_context_finish(ctx, NULL);
    }
    for (const Device *device = foreign_devices; device; device = device->next)
        clg_context_finish(device->ctx, NULL);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"devices", devices, METH_NOARGS,
     "devices()\n--\n\nList the OpenCL devices, which may be none.\n\n"
     ">>> gpus = [device for device in devices() if device.type == 'gpu']"},
    {"default_device", get_default_device, METH_NOARGS,
     "default_device()\n--\n\nThe device that was set, else the one that CLGEMM_DEVICE names, else the "
     "strongest GPU,\nelse a CPU.\n\n"
     ">>> to_device([1.0]).device is default_device()\nTrue"},
    KEYWORD_METHOD("set_default_device", set_default_device,
                   "set_default_device(device)\n--\n\nSet the default to a Device, an index, 'gpu', 'cpu' or "
                   "part of a name.\n"
                   "None restores the automatic choice.\n\n"
                   ">>> set_default_device(devices()[-1])\n>>> set_default_device(None)"),
    KEYWORD_METHOD("synchronize", synchronize,
                   "synchronize(device=None)\n--\n\nWait for everything enqueued on the device.\n\n"
                   ">>> copy = to_device([1.0]).copy()  # only enqueued\n>>> synchronize(copy.device)"),
    KEYWORD_METHOD("release_memory", release_memory,
                   "release_memory(device=None)\n--\n\nFree the memory that is pooled for the device and for "
                   "results.\n\n"
                   ">>> scratch = empty(2**20, 'uint8')\n>>> del scratch  # its buffer goes to the pool\n>>> "
                   "release_memory()"),
    {"device_on_queue", device_on_queue, METH_O, NULL},
    {"add_driver", add_driver, METH_O, NULL},
    {"omissions", omissions, METH_NOARGS, NULL},
    {"host_memory_bytes", host_memory_bytes, METH_NOARGS, NULL},
    {"drain_queues", drain_queues, METH_NOARGS, NULL},
    {0},
};

int add_devices(PyObject *module)
{
    if (add_type(module, &spec, NULL, &device_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
