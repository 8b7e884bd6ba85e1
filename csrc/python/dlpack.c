/* DLPack's capsules, both ways. NumPy's own support lacks bfloat16 and FP8. */
#include "dlpack.h"

#define UNVERSIONED "dltensor"
#define VERSIONED "dltensor_versioned"

/* DLPack packs FP6 and FP4, which take a byte each here. */
static const struct {
    uint8_t code;
    clg_dtype dtypes[4];
} types[] = {
    {0, {CLG_INT8, CLG_INT16, CLG_INT32, CLG_INT64}},
    {1, {CLG_UINT8, CLG_UINT16, CLG_UINT32, CLG_UINT64}},
    {2, {CLG_FLOAT16, CLG_FLOAT32, CLG_FLOAT64}},
    {4, {CLG_BFLOAT16}},
    {5, {CLG_COMPLEX64, CLG_COMPLEX128}},
    {6, {CLG_BOOL}},
    {10, {CLG_FLOAT8_E4M3FN}},
    {12, {CLG_FLOAT8_E5M2}},
    {14, {CLG_FLOAT8_E8M0FNU}},
};

static clg_dtype dtype_of(int code, int bits)
{
    for (int row = 0; row < COUNT(types); row++)
        for (int i = 0; i < COUNT(types[row].dtypes) && types[row].code == code; i++)
            if (8 * (int)clg_dtype_bytes(types[row].dtypes[i]) == bits) return types[row].dtypes[i];
    return CLG_NO_DTYPE;
}

/* The destructor of a capsule that no consumer has renamed, and so still owns its tensor. */
static void delete_if_unused(PyObject *capsule)
{
    /* A deleter may run Python code. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, UNVERSIONED)) {
        dl_unversioned *managed = PyCapsule_GetPointer(capsule, UNVERSIONED);
        if (managed->deleter) managed->deleter(managed);
    }
    PyErr_Restore(type, value, traceback);
}

int read_dl_tensor(const dl_tensor *tensor, const char *operation, const char *name, clg_tensor_info *info)
{
    const char *start = operation ? operation : "", *colon = operation ? ": " : "";
    const clg_dtype dtype = tensor->lanes == 1 ? dtype_of(tensor->type_code, tensor->bits) : CLG_NO_DTYPE;
    if (dtype == CLG_NO_DTYPE)
        return fail(PyExc_TypeError,
                    "%s%s%s has DLPack's type %d, in %d lanes of %d bits, which clgemm does not support",
                    start, colon, name, tensor->type_code, tensor->lanes, tensor->bits);
    if (tensor->rank < 0 || tensor->rank > CLG_MAX_RANK)
        return fail(PyExc_ValueError, "%s%s%s has %d dimensions, but the most is %d", start, colon, name,
                    tensor->rank, CLG_MAX_RANK);
    *info = clg_tensor_dense(dtype, tensor->rank, tensor->shape);
    bool is_empty = false;
    for (int d = 0; d < tensor->rank; d++) {
        is_empty |= tensor->shape[d] == 0;
        if (tensor->strides) info->strides_bytes[d] = tensor->strides[d] * (tensor->bits / 8);
    }
    return tensor->data || is_empty ? 0 : fail(PyExc_ValueError, "%s%s%s holds no data", start, colon, name);
}

PyObject *view_host_tensor(const dl_tensor *tensor, const char *operation, const char *name, PyObject *lender,
                           bool is_read_only)
{
    clg_tensor_info info;
    if (read_dl_tensor(tensor, operation, name, &info) < 0) return NULL;
    PyObject *view =
        view_host_memory(&info, tensor->data ? (char *)tensor->data + tensor->offset_bytes : NULL, lender);
    if (view)
        (is_read_only ? PyArray_CLEARFLAGS : PyArray_ENABLEFLAGS)((PyArrayObject *)view, NPY_ARRAY_WRITEABLE);
    return view;
}

/* Takes a capsule, its name for messages, whether it may be written if it allows that, and for CUDA its
 * library. */
static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule, *library;
    const char *name;
    int may_write;
    if (!PyArg_ParseTuple(args, "OspO", &capsule, &name, &may_write, &library)) return NULL;
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    const char *kind = is_versioned ? VERSIONED : UNVERSIONED;
    if (!PyCapsule_IsValid(capsule, kind))
        return PyErr_Format(PyExc_TypeError, "%s gave %R from __dlpack__(), not an unused DLPack capsule",
                            name, capsule);
    void *managed = PyCapsule_GetPointer(capsule, kind);
    const dl_versioned *versioned = managed;
    if (is_versioned && versioned->major != DL_MAJOR)
        return PyErr_Format(PyExc_TypeError, "%s uses DLPack %u, but clgemm reads DLPack %d", name,
                            versioned->major, DL_MAJOR);
    const dl_tensor *tensor = is_versioned ? &versioned->tensor : &((dl_unversioned *)managed)->tensor;
    const bool is_read_only =
        !may_write || (is_versioned && versioned->flags & (DL_IS_READ_ONLY | DL_IS_COPIED));
    PyObject *lender = PyCapsule_New(managed, kind, delete_if_unused);
    if (!lender) return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" UNVERSIONED);
    PyObject *array = tensor->device_type == DL_CUDA || tensor->device_type == DL_CUDA_MANAGED
                          ? view_cuda_tensor(tensor, NULL, name, lender, library, is_read_only)
                          : view_host_tensor(tensor, NULL, name, lender, is_read_only);
    Py_DECREF(lender);
    return array;
}

typedef struct {
    union {
        dl_unversioned unversioned;
        dl_versioned versioned;
    };
    PyObject *array;      /* NULL once the deleter has run */
    bool awaits_capsule;  /* whose destructor then frees this struct */
    clg_tensor_info info; /* its strides count elements */
} exported;

/* A consumer may let go on any thread, and after the interpreter has ended. */
static void delete_exported(exported *self)
{
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *array = self->array;
    self->array = NULL;
    if (!self->awaits_capsule) free(self);
    Py_XDECREF(array);
    PyGILState_Release(state);
}
static void delete_unversioned(dl_unversioned *managed) { delete_exported(managed->manager); }
static void delete_versioned(dl_versioned *managed) { delete_exported(managed->manager); }

/* When PyTorch refuses an OpenCL tensor, it calls the deleter, yet leaves the capsule marked as unused. */
static void close_device_capsule(PyObject *capsule)
{
    exported *self = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    self->awaits_capsule = false;
    if (self->array)
        delete_if_unused(capsule);
    else
        free(self);
}

static int describe_export(exported *self, dl_tensor *tensor)
{
    clg_tensor_info *info = &self->info;
    if (Py_IS_TYPE(self->array, device_array_type)) {
        const DeviceArray *array = (DeviceArray *)self->array;
        *info = signed_info(array);
        int64_t first_bytes;
        tensor->data = memory_of(array, &first_bytes);
        tensor->offset_bytes = (uint64_t)first_bytes;
        /* Its consumers ignore the offset. NOLINTNEXTLINE(performance-no-int-to-ptr) */
        if (array->device->is_cuda) tensor->data = (void *)first_bytes, tensor->offset_bytes = 0;
    } else {
        PyArrayObject *array = (PyArrayObject *)self->array;
        *info =
            (clg_tensor_info){.dtype = dtype_from_numpy(PyArray_DESCR(array)), .rank = PyArray_NDIM(array)};
        for (int d = 0; d < info->rank; d++)
            info->shape[d] = PyArray_DIM(array, d), info->strides_bytes[d] = PyArray_STRIDE(array, d);
        tensor->data = PyArray_DATA(array);
    }
    const int item_bytes = (int)clg_dtype_bytes(info->dtype);
    for (int d = 0; d < info->rank; d++) info->strides_bytes[d] /= item_bytes;
    tensor->rank = info->rank, tensor->shape = info->shape, tensor->strides = info->strides_bytes;
    tensor->bits = (uint8_t)(8 * item_bytes), tensor->lanes = 1;
    for (int row = 0; row < COUNT(types); row++) {
        tensor->type_code = types[row].code;
        if (dtype_of(tensor->type_code, tensor->bits) == info->dtype) return 0;
    }
    return fail(PyExc_BufferError, "DLPack packs %s, which takes a byte here; export its astype('float32')",
                clg_dtype_name(info->dtype));
}

/* Takes a DeviceArray or what its numpy() gave, DLPack's device, whether to give the versioned struct, and
 * whether the array was copied for this. */
static PyObject *to_dlpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array;
    dl_tensor tensor = {0};
    int is_versioned, is_copied;
    if (!PyArg_ParseTuple(args, "O(ii)pp", &array, &tensor.device_type, &tensor.device_id, &is_versioned,
                          &is_copied))
        return NULL;
    exported *self = malloc(sizeof *self);
    if (!self) return PyErr_NoMemory();
    self->array = Py_NewRef(array);
    const bool is_resident = Py_IS_TYPE(array, device_array_type);
    const int status = describe_export(self, &tensor);
    if (is_versioned)
        self->versioned =
            (dl_versioned){DL_MAJOR, DL_MINOR, self, delete_versioned, is_copied ? DL_IS_COPIED : 0, tensor};
    else
        self->unversioned = (dl_unversioned){tensor, self, delete_unversioned};
    PyObject *capsule = status == 0 ? PyCapsule_New(self, is_versioned ? VERSIONED : UNVERSIONED,
                                                    is_resident ? close_device_capsule : delete_if_unused)
                                    : NULL;
    self->awaits_capsule = capsule && is_resident;
    if (!capsule) delete_exported(self);
    return capsule;
}

static PyMethodDef functions[] = {
    {"from_dlpack", from_dlpack, METH_VARARGS, NULL},
    {"to_dlpack", to_dlpack, METH_VARARGS, NULL},
    {0},
};

int add_dlpack(PyObject *module) { return PyModule_AddFunctions(module, functions); }
