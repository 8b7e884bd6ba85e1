/* Other libraries' CUDA arrays and PyTorch's tensors as arguments, and the stream that work goes on. */
#include "dlpack.h"

static PyObject *tensor_types;  /* PyTorch's that have been met, as a set */
static PyObject *torch_capsule; /* of its exchange API, once it has used CUDA */
static const dl_exchange_api *torch_api;

static struct {
    PyObject *cupy, *is_neg, *is_conj, *requires_grad, *ambient_stream, *stream_object, *record_stream;
} names;

/* Calls a function of clgemm._cuda. */
static PyObject *call_package(PyObject *function, PyObject *argument)
{
    static PyObject *module;
    if (!module && !(module = PyImport_ImportModule("clgemm._cuda"))) return NULL;
    return PyObject_CallMethodObjArgs(module, function, argument, NULL);
}

/* Takes a new reference, or NULL. */
static int truth_of(PyObject *answer)
{
    const int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth;
}

PyObject *view_cuda_tensor(const dl_tensor *tensor, const char *operation, const char *name, PyObject *lender,
                           PyObject *library, bool refuses_writes)
{
    clg_tensor_info info;
    Device *device =
        read_dl_tensor(tensor, operation, name, &info) < 0 ? NULL : open_cuda_device(tensor->device_id);
    if (!device) return NULL;
    const uint64_t address = (uintptr_t)tensor->data + tensor->offset_bytes;
    if (address % clg_dtype_bytes(info.dtype))
        return PyErr_Format(PyExc_ValueError, "%s%s%s does not start at a multiple of its item size; copy it",
                            operation ? operation : "", operation ? ": " : "", name);
    DeviceArray *view =
        view_device_memory(device, &info, clg_cuda_span(0, INT64_MAX), (int64_t)address, lender);
    if (view) view->library = Py_NewRef(library), view->is_read_only = refuses_writes;
    return (PyObject *)view;
}

/* DLPack cannot say that PyTorch has put off a negation or a conjugation. */
static int is_lazy(PyObject *object, const dl_tensor *tensor)
{
    enum { DL_COMPLEX = 5 };
    const int is_negated = truth_of(PyObject_CallMethodObjArgs(object, names.is_neg, NULL));
    if (is_negated || tensor->type_code != DL_COMPLEX) return is_negated;
    return truth_of(PyObject_CallMethodObjArgs(object, names.is_conj, NULL));
}

PyObject *adopt_torch_tensor(PyObject *object, const char *operation, const char *name, bool is_out)
{
    dl_tensor tensor;
    if (!torch_api || PySet_Contains(tensor_types, (PyObject *)Py_TYPE(object)) <= 0) return NULL;
    if (torch_api->describe(object, &tensor) != 0) {
        /* __dlpack__() has the better message. */
        if (!PyErr_ExceptionMatches(PyExc_MemoryError)) PyErr_Clear();
        return NULL;
    }
    const bool is_on_cuda = tensor.device_type == DL_CUDA && torch_capsule;
    if (!(is_on_cuda || (tensor.device_type == DL_CPU && tensor.data)) || is_lazy(object, &tensor) != 0)
        return NULL;
    if (is_on_cuda) return view_cuda_tensor(&tensor, operation, name, object, torch_capsule, false);
    const int is_refused = is_out ? truth_of(PyObject_GetAttr(object, names.requires_grad)) : 1;
    return is_refused < 0 ? NULL : view_host_tensor(&tensor, operation, name, object, is_refused);
}

int is_read_only(DeviceArray *array)
{
    const DeviceArray *owner = owner_of(array);
    if (!owner->library || owner->library != torch_capsule) return owner->is_read_only;
    return truth_of(PyObject_GetAttr(owner->lender, names.requires_grad));
}

/* Takes a new reference, or NULL. */
static int parse_stream(PyObject *handle, struct CUstream_st **stream)
{
    *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    if ((uintptr_t)*stream == 1) *stream = NULL;
    return !handle || PyErr_Occurred() ? -1 : 0;
}

/* Without a library, the stream of any that has set one. NULL is the default stream. */
static int ask_for_stream(const Device *device, PyObject *library, struct CUstream_st **stream)
{
    *stream = NULL;
    if (library == Py_None) return 0;
    if (torch_capsule && (!library || library == torch_capsule)) {
        if (torch_api->current_stream(DL_CUDA, device->index, stream) != 0) return -1;
        if (library || *stream || !PyDict_GetItem(PyImport_GetModuleDict(), names.cupy)) return 0;
    }
    PyObject *ordinal = PyLong_FromLong(device->index);
    PyObject *handle = !ordinal  ? NULL
                       : library ? PyObject_CallFunctionObjArgs(library, ordinal, NULL)
                                 : call_package(names.ambient_stream, ordinal);
    Py_XDECREF(ordinal);
    return parse_stream(handle, stream);
}

/* What choose_stream() last chose on this thread, and any library whose stream that is. */
static _Thread_local struct {
    struct CUstream_st *stream;
    const PyObject *library;
} chosen;

int choose_stream(const Device *device, DeviceArray *const *arrays, int count)
{
    if (!device || !device->is_cuda) return 0;
    clg_cuda_collect(device->ctx);
    struct CUstream_st *stream = NULL;
    const PyObject *asked = NULL;
    for (int i = 0; i < count && !stream; i++) {
        PyObject *library = arrays[i] ? owner_of(arrays[i])->library : NULL;
        if (!is_given(library) || library == asked) continue;
        if (ask_for_stream(device, library, &stream) < 0) return -1;
        asked = library;
    }
    if (!asked && ask_for_stream(device, NULL, &stream) < 0) return -1;
    chosen.stream = stream, chosen.library = asked;
    clg_cuda_set_stream(device->ctx, stream);
    return 0;
}

/* Keeps PyTorch from reusing a tensor's memory on another stream before its current one is done with it. */
static int record_stream(const DeviceArray *owner, const struct CUstream_st *stream)
{
    static const struct CUstream_st *last_stream;
    static PyObject *last_object;
    PyObject *object =
        stream == last_stream ? Py_NewRef(last_object) : call_package(names.stream_object, owner->lender);
    if (!object) return -1;
    last_stream = stream;
    Py_XSETREF(last_object, Py_NewRef(object));
    const int status = truth_of(PyObject_CallMethodObjArgs(owner->lender, names.record_stream, object, NULL));
    Py_DECREF(object);
    return status;
}

int order_with_library(DeviceArray *owner, use_event event)
{
    struct CUstream_st *stream = chosen.stream;
    clg_context *ctx = owner->device->ctx;
    int status =
        owner->library == chosen.library ? 0 : ask_for_stream(owner->device, owner->library, &stream);
    if (status == 0 && stream != chosen.stream) WITHOUT_GIL(status, clg_cuda_join(ctx, stream, &err));
    /* Nothing else orders such a library's next use after our writing. */
    if (status == 0 && event == AFTER_WRITING && owner->library == Py_None)
        WITHOUT_GIL(status, clg_context_wait(ctx, &on_signal, &err));
    const bool records = status == 0 && event == BEFORE_USE && stream && owner->library == torch_capsule;
    return records ? record_stream(owner, stream) : status;
}

static void release_lender(void *lender) { Py_DECREF((PyObject *)lender); }

void return_to_library(DeviceArray *owner)
{
    if (owner->library != Py_None) return;
    clg_cuda_release_later(owner->device->ctx, release_lender, owner->lender);
    owner->lender = NULL;
}

/* Takes a type of PyTorch's, and whether it has used CUDA. Gives whether its tensors can be read without
 * calling Python, as they then are.
 */
static PyObject *know_tensor_type(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *type;
    int uses_cuda;
    if (!PyArg_ParseTuple(args, "Op", &type, &uses_cuda)) return NULL;
    PyObject *capsule = private_attribute(type, "__dlpack_c_exchange_api__");
    const dl_exchange_api *api =
        PyCapsule_IsValid(capsule, DL_EXCHANGE_API) ? PyCapsule_GetPointer(capsule, DL_EXCHANGE_API) : NULL;
    const bool is_known = api && api->major == DL_MAJOR && api->describe && (!torch_api || api == torch_api);
    if (is_known) torch_api = api;
    if (is_known && uses_cuda && !torch_capsule) torch_capsule = Py_NewRef(capsule);
    Py_XDECREF(capsule);
    return PyErr_Occurred() || (is_known && PySet_Add(tensor_types, type) < 0) ? NULL
                                                                               : PyBool_FromLong(is_known);
}

static PyObject *from_torch(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tensor;
    const char *name;
    int is_out;
    if (!PyArg_ParseTuple(args, "Osp", &tensor, &name, &is_out)) return NULL;
    PyObject *array = adopt_torch_tensor(tensor, NULL, name, is_out);
    return array || PyErr_Occurred() ? array : Py_NewRef(Py_None);
}

/* Takes an array, and the stream on which a consumer will use it. */
static PyObject *lend_to_stream(PyObject *Py_UNUSED(module), PyObject *args)
{
    DeviceArray *array;
    PyObject *handle;
    struct CUstream_st *stream;
    if (!PyArg_ParseTuple(args, "O!O", device_array_type, &array, &handle) ||
        parse_stream(Py_NewRef(handle), &stream) < 0 || choose_stream(array->device, &array, 1) < 0 ||
        tell_link(array, BEFORE_USE) < 0)
        return NULL;
    int status = 0;
    if (owner_of(array)->library) WITHOUT_GIL(status, clg_cuda_join(array->device->ctx, chosen.stream, &err));
    if (status == 0) WITHOUT_GIL(status, clg_cuda_lend(array->device->ctx, array->span, stream, &err));
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"know_tensor_type", know_tensor_type, METH_VARARGS, NULL},
    {"from_torch", from_torch, METH_VARARGS, NULL},
    {"lend_to_stream", lend_to_stream, METH_VARARGS, NULL},
    {0},
};

int add_cuda(PyObject *module)
{
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    if (!(tensor_types = PySet_New(NULL)) || !INTERN(cupy) || !INTERN(is_neg) || !INTERN(is_conj) ||
        !INTERN(requires_grad) || !INTERN(ambient_stream) || !INTERN(stream_object) || !INTERN(record_stream))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
