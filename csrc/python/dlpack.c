/* DLPack's capsules, both ways. NumPy's own support lacks bfloat16 and FP8. */
#include "binding.h"

/* The structs of DLPack's binary interface. Strides count elements, and may be NULL for row-major. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t offset_bytes;
} dl_tensor;

typedef struct dl_unversioned {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_unversioned *);
} dl_unversioned;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_MAJOR = 1, DL_MINOR = 1, DL_IS_COPIED = 2 };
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

static PyObject *view_of(const dl_tensor *tensor, const char *name)
{
    const clg_dtype dtype = tensor->lanes == 1 ? dtype_of(tensor->type_code, tensor->bits) : CLG_NO_DTYPE;
    if (dtype == CLG_NO_DTYPE)
        return PyErr_Format(PyExc_TypeError,
                            "%s has DLPack's type %d, in %d lanes of %d bits, which clgemm does not support",
                            name, tensor->type_code, tensor->lanes, tensor->bits);
    if (tensor->rank < 0 || tensor->rank > CLG_MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "%s has %d dimensions, but the most is %d", name, tensor->rank,
                            CLG_MAX_RANK);
    npy_intp shape[CLG_MAX_RANK], strides[CLG_MAX_RANK];
    for (int d = 0; d < tensor->rank; d++) {
        shape[d] = tensor->shape[d];
        if (tensor->strides) strides[d] = tensor->strides[d] * (tensor->bits / 8);
    }
    /* Without data, NumPy would allocate some. */
    if (!tensor->data && PyArray_MultiplyList(shape, tensor->rank) > 0)
        return PyErr_Format(PyExc_ValueError, "%s holds no data", name);
    return PyArray_NewFromDescr(&PyArray_Type, dtype_to_numpy(dtype), tensor->rank, shape,
                                tensor->strides ? strides : NULL,
                                tensor->data ? (char *)tensor->data + tensor->offset_bytes : NULL, 0, NULL);
}

/* Takes the capsule of a tensor on the host, and its name for messages. Gives a read-only view. */
static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    const char *name;
    if (!PyArg_ParseTuple(args, "Os", &capsule, &name)) return NULL;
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
    PyObject *array = view_of(is_versioned ? &versioned->tensor : &((dl_unversioned *)managed)->tensor, name);
    PyObject *base = array ? PyCapsule_New(managed, kind, delete_if_unused) : NULL;
    if (base) PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" UNVERSIONED);
    if (!base || PyArray_SetBaseObject((PyArrayObject *)array, base) < 0) Py_CLEAR(array);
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
        tensor->data = array->span.mem;
        tensor->offset_bytes = (uint64_t)first_element_bytes(array);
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
