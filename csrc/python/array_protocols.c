/* The part of DeviceArray that clgemm/_array.py implements. Each method calls a function there. */
#include "binding.h"

/* Calls the function `name` with `self`, unless that is NULL, and then the arguments. */
static PyObject *forward(const char *name, PyObject *self, PyObject *args, PyObject *kwargs)
{
    static PyObject *module;
    if (!module && !(module = PyImport_ImportModule("clgemm._array"))) return NULL;
    PyObject *function = PyObject_GetAttrString(module, name);
    PyObject *all = !function ? NULL : PyTuple_Pack(self ? 1 : 0, self);
    if (all && args) Py_SETREF(all, PySequence_Concat(all, args));
    PyObject *answer = all ? PyObject_Call(function, all, kwargs) : NULL;
    Py_XDECREF(all);
    Py_XDECREF(function);
    return answer;
}

#define DEFINE_METHOD(name)                                                                                  \
    static PyObject *array_##name(PyObject *self, PyObject *args, PyObject *kwargs)                          \
    {                                                                                                        \
        return forward(#name, self, args, kwargs);                                                           \
    }
#define DEFINE_UNARY(name)                                                                                   \
    static PyObject *array_##name(PyObject *self) { return forward(#name, self, NULL, NULL); }
#define DEFINE_BINARY(name)                                                                                  \
    static PyObject *array_##name(PyObject *left, PyObject *right)                                           \
    {                                                                                                        \
        PyObject *args = PyTuple_Pack(1, right), *answer = args ? forward(#name, left, args, NULL) : NULL;   \
        Py_XDECREF(args);                                                                                    \
        return answer;                                                                                       \
    }

DEFINE_METHOD(astype)
DEFINE_METHOD(item)
DEFINE_METHOD(transpose)
DEFINE_METHOD(to_pyopencl)
DEFINE_METHOD(to_complex)
DEFINE_METHOD(to_text)
DEFINE_METHOD(iterate_backwards)
DEFINE_METHOD(ufunc)
DEFINE_METHOD(dlpack)
DEFINE_METHOD(dlpack_device)
DEFINE_METHOD(reduce)
DEFINE_METHOD(from_state)
DEFINE_UNARY(describe)
DEFINE_UNARY(iterate)
DEFINE_UNARY(to_float)
DEFINE_UNARY(to_int)
DEFINE_BINARY(index)
DEFINE_BINARY(contains)
DEFINE_BINARY(multiply)
DEFINE_BINARY(multiply_in_place)

static PyObject *get_matrix_transpose(PyObject *self, void *Py_UNUSED(closure))
{
    return forward("matrix_transpose", self, NULL, NULL);
}

/* Takes a new reference to a bool, or NULL. */
static int truth_of(PyObject *answer)
{
    const int truth = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return truth;
}

static int array_bool(PyObject *self) { return truth_of(forward("to_bool", self, NULL, NULL)); }
static int array_has(PyObject *self, PyObject *value) { return truth_of(array_contains(self, value)); }

static Py_ssize_t array_length(DeviceArray *self)
{
    return self->info.rank ? self->info.shape[0] : fail(PyExc_TypeError, "len() of a 0-d DeviceArray");
}

/* NumPy compares a copy on the host, and downloads a resident `other` itself. */
static PyObject *array_compare(PyObject *self, PyObject *other, int comparison)
{
    PyObject *array = PyObject_CallMethod(self, "numpy", NULL);
    PyObject *answer = array ? PyObject_RichCompare(array, other, comparison) : NULL;
    Py_XDECREF(array);
    return answer;
}

static Py_hash_t array_hash(PyObject *self)
{
    return ((hashfunc)PyType_GetSlot(&PyBaseObject_Type, Py_tp_hash))(self);
}

static PyGetSetDef properties[] = {
    {"mT", get_matrix_transpose, NULL, "A view with the last two axes swapped.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    KEYWORD_METHOD("astype", array_astype,
                   "astype($self, /, dtype, *, copy=True)\n--\n\nConvert the elements on the device, as "
                   "NumPy does.\n\nWith copy=False, an array of that dtype is returned as it is."),
    KEYWORD_METHOD("item", array_item,
                   "item($self, /, *index)\n--\n\nDownload the only element, or the one at `index`, as a "
                   "Python number."),
    KEYWORD_METHOD("transpose", array_transpose,
                   "transpose($self, /, *axes)\n--\n\nA view with the axes in this order or, without any, "
                   "reversed."),
    KEYWORD_METHOD("to_pyopencl", array_to_pyopencl,
                   "to_pyopencl($self, /)\n--\n\nA pyopencl.array.Array that shares the memory."),
    KEYWORD_METHOD("__dlpack__", array_dlpack,
                   "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
                   "Export the cl_mem or, for the host as dl_device, a copy."),
    KEYWORD_METHOD("__dlpack_device__", array_dlpack_device, NULL),
    KEYWORD_METHOD("__array_ufunc__", array_ufunc, NULL),
    KEYWORD_METHOD("__complex__", array_to_complex, NULL),
    KEYWORD_METHOD("__format__", array_to_text, NULL),
    KEYWORD_METHOD("__reversed__", array_iterate_backwards, NULL),
    KEYWORD_METHOD("__reduce__", array_reduce, NULL),
    {"_from_state", (PyCFunction)(void (*)(void))array_from_state, METH_VARARGS | METH_KEYWORDS | METH_STATIC,
     NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_repr, array_describe},
    {Py_nb_bool, array_bool},
    {Py_nb_int, array_to_int},
    {Py_nb_float, array_to_float},
    {Py_nb_matrix_multiply, array_multiply},
    {Py_nb_inplace_matrix_multiply, array_multiply_in_place},
    {Py_sq_contains, array_has},
    {Py_mp_length, array_length},
    {Py_mp_subscript, array_index},
    {Py_tp_hash, array_hash},
    {Py_tp_richcompare, array_compare},
    {Py_tp_iter, array_iterate},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};
const PyType_Spec array_protocols_spec = {"clgemm._core.ArrayProtocols", sizeof(DeviceArray),
                                          .flags = Py_TPFLAGS_BASETYPE, .slots = slots};
