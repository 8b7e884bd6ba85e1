/* Between NumPy's descriptions of arrays and the library's. */
#include "binding.h"

/* The library's names are NumPy's and ml_dtypes' own, so a new dtype needs nothing here. */
static PyArray_Descr *descriptors[64];
static int dtype_count = CLG_NO_DTYPE + 1;

int add_dtypes(PyObject *module)
{
    PyObject *ml_dtypes = PyImport_ImportModule("ml_dtypes"), *all = ml_dtypes ? PyList_New(0) : NULL;
    int status = all ? 0 : -1;
    for (; status == 0 && dtype_count < COUNT(descriptors) && clg_dtype_bytes(dtype_count); dtype_count++) {
        PyObject *name = PyUnicode_FromString(clg_dtype_name(dtype_count));
        status = name && PyArray_DescrConverter(name, &descriptors[dtype_count])
                     ? PyList_Append(all, (PyObject *)descriptors[dtype_count])
                     : -1;
        Py_XDECREF(name);
    }
    if (status == 0) status = PyModule_AddObjectRef(module, "DTYPES", all);
    Py_XDECREF(all);
    Py_XDECREF(ml_dtypes);
    return status;
}

clg_dtype dtype_from_numpy(const PyArray_Descr *descr)
{
    for (int dtype = CLG_NO_DTYPE + 1; dtype < dtype_count; dtype++)
        if (descriptors[dtype]->type_num == descr->type_num) return (clg_dtype)dtype;
    /* C has two names for one of the integer widths. */
    for (int dtype = CLG_NO_DTYPE + 1; dtype < dtype_count && PyTypeNum_ISINTEGER(descr->type_num); dtype++)
        if (PyArray_EquivTypenums(descriptors[dtype]->type_num, descr->type_num)) return (clg_dtype)dtype;
    return CLG_NO_DTYPE;
}

PyArray_Descr *dtype_to_numpy(clg_dtype dtype)
{
    return (PyArray_Descr *)Py_NewRef((PyObject *)descriptors[dtype]);
}

bool is_integer(clg_dtype dtype) { return dtype && PyTypeNum_ISINTEGER(descriptors[dtype]->type_num); }
bool is_float(clg_dtype dtype) { return strstr(clg_dtype_name(dtype), "float") != NULL; }

int parse_dtype(PyObject *object, const char *name, clg_dtype *dtype)
{
    PyArray_Descr *descr;
    if (!PyArray_DescrConverter(object, &descr)) return -1;
    *dtype = dtype_from_numpy(descr);
    if (*dtype == CLG_NO_DTYPE)
        PyErr_Format(PyExc_TypeError, "%s is %S, which clgemm does not support", name, descr);
    Py_DECREF(descr);
    return *dtype == CLG_NO_DTYPE ? -1 : 0;
}

/* Gives the count. */
static int parse_sizes(PyObject *object, int64_t sizes[CLG_MAX_RANK])
{
    npy_intp given[CLG_MAX_RANK];
    const int count = PyArray_IntpFromSequence(object, given, CLG_MAX_RANK);
    for (int d = 0; d < count && d < CLG_MAX_RANK; d++) sizes[d] = given[d];
    if (count <= CLG_MAX_RANK) return count;
    return fail(PyExc_ValueError, "%R has %d dimensions, but the most is %d", object, count, CLG_MAX_RANK);
}

int parse_shape(PyObject *shape, clg_dtype dtype, clg_tensor_info *info)
{
    int64_t sizes[CLG_MAX_RANK];
    const int rank = parse_sizes(shape, sizes);
    if (rank >= 0) *info = clg_tensor_dense(dtype, rank, sizes);
    return rank < 0 ? -1 : 0;
}

int parse_dense_tensor(PyObject *shape, PyObject *dtype, clg_tensor_info *info)
{
    clg_dtype type;
    return parse_dtype(dtype, "dtype", &type) < 0 ? -1 : parse_shape(shape, type, info);
}

int parse_layout(PyObject *object, clg_layout *layout)
{
    if (!is_given(object)) return 0;
    int kind, transpose, interleave;
    if (!PyArg_Parse(object, "(iiiippH)", &kind, &layout->width, &layout->depth, &layout->group, &transpose,
                     &interleave, &layout->private_flags))
        return -1;
    layout->kind = (clg_layout_kind)kind;
    layout->transpose = transpose;
    layout->interleave = interleave;
    return 0;
}

PyObject *build_layout(const clg_layout *layout)
{
    if (layout->kind == CLG_PLAIN) Py_RETURN_NONE;
    return Py_BuildValue("(iiiiNNH)", layout->kind, layout->width, layout->depth, layout->group,
                         PyBool_FromLong(layout->transpose), PyBool_FromLong(layout->interleave),
                         layout->private_flags);
}

int parse_description(PyObject *object, clg_tensor_info *info)
{
    PyObject *shape, *dtype, *strides, *layout;
    if (!PyArg_Parse(object, "(OOOO)", &shape, &dtype, &strides, &layout) ||
        parse_dense_tensor(shape, dtype, info) < 0)
        return -1;
    return is_given(strides) && parse_sizes(strides, info->strides_bytes) < 0
               ? -1
               : parse_layout(layout, &info->layout);
}

PyObject *build_sizes(int rank, const int64_t *sizes)
{
    npy_intp converted[CLG_MAX_RANK];
    for (int d = 0; d < rank; d++) converted[d] = sizes[d];
    return PyArray_IntTupleFromIntp(rank, converted);
}

PyObject *build_description(const clg_tensor_info *info)
{
    return Py_BuildValue("(NNNN)", build_sizes(info->rank, info->shape), dtype_to_numpy(info->dtype),
                         build_sizes(info->rank, info->strides_bytes), build_layout(&info->layout));
}

bool same_shape(const clg_tensor_info *a, const clg_tensor_info *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

bool same_tensor(const clg_tensor_info *a, const clg_tensor_info *b)
{
    if (a->dtype != b->dtype || !same_shape(a, b) || memcmp(&a->layout, &b->layout, sizeof a->layout) != 0)
        return false;
    for (int d = 0; d < a->rank; d++)
        if (a->shape[d] > 1 && a->strides_bytes[d] != b->strides_bytes[d]) return false;
    return true;
}

/* Asking for the limit reads files, which only a large array outlasts. */
static int check_host_holds(size_t bytes)
{
    if (bytes < (size_t)128 << 20) return 0;
    const unsigned long long limit = clg_host_memory_bytes();
    if (bytes <= limit) return 0;
    return fail(PyExc_MemoryError, "an array needs %zu bytes, but the host's memory holds %llu", bytes,
                limit);
}

PyObject *view_host_memory(const clg_tensor_info *info, void *data, PyObject *lender)
{
    PyArray_Descr *descr = dtype_to_numpy(info->dtype);
    PyObject *view =
        descr ? PyArray_NewFromDescr(&PyArray_Type, descr, info->rank, (const npy_intp *)info->shape,
                                     (const npy_intp *)info->strides_bytes, data, 0, NULL)
              : NULL;
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(lender)) < 0) Py_CLEAR(view);
    return view;
}

PyArrayObject *new_host_array(const clg_tensor_info *info)
{
    if (check_host_holds(clg_tensor_extent_bytes(info)) < 0) return NULL;
    npy_intp shape[CLG_MAX_RANK], strides[CLG_MAX_RANK];
    for (int d = 0; d < info->rank; d++) shape[d] = info->shape[d], strides[d] = info->strides_bytes[d];
    return (PyArrayObject *)PyArray_NewFromDescr(&PyArray_Type, dtype_to_numpy(info->dtype), info->rank,
                                                 shape, strides, NULL, 0, NULL);
}

static int is_masked(PyObject *array)
{
    if (PyArray_CheckExact(array)) return 0;
    PyObject *module = PyImport_ImportModule("numpy.ma");
    PyObject *type = module ? PyObject_GetAttrString(module, "MaskedArray") : NULL;
    const int answer = type ? PyObject_IsInstance(array, type) : -1;
    Py_XDECREF(type);
    Py_XDECREF(module);
    return answer;
}

PyArrayObject *as_host_array(PyObject *object, const char *operation, const char *name)
{
    PyObject *array = adopt(object, operation, name);
    if (array && !PyArray_CheckExact(array)) Py_SETREF(array, PyArray_FROM_O(array));
    const int masked = array ? is_masked(array) : -1;
    if (masked > 0)
        PyErr_Format(PyExc_TypeError, "%s: %s is a masked array, whose mask would be ignored; pass its %s",
                     operation, name, strncmp(name, "out", 3) == 0 ? "data" : "filled(value)");
    if (masked) Py_CLEAR(array);
    return (PyArrayObject *)array;
}
