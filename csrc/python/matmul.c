/* The arguments and the result of matmul(), as numpy.matmul has them. */
#include "call.h"

DEFINE_LIFE_CYCLE(matmul)

/* numpy.matmul.resolve_dtypes, whose answers and errors are NumPy's own for any dtype that it knows. */
static PyObject *resolve_dtypes;

static int parse_matmul(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"a", "b", "out", "dtype", "device", "_kernel", NULL};
    PyObject **out = &self->arguments[OUT], *kernel = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O$OOO:matmul", keywords, &self->arguments[INPUT_A],
                                     &self->arguments[INPUT_B], out, &self->dtype_argument,
                                     &self->device_argument, &kernel))
        return -1;
    if (*out && PyTuple_Check(*out)) {
        if (PyTuple_GET_SIZE(*out) != 1)
            return fail(PyExc_ValueError, "matmul: out is a tuple of %zd, but there is one result",
                        PyTuple_GET_SIZE(*out));
        *out = PyTuple_GET_ITEM(*out, 0);
    }
    for (int i = 0; i < ARRAYS; i++) self->arrays[i].takes_any_dtype = true;
    return parse_kernel(kernel, &self->request.desc.matmul.kernel);
}

static PyObject *dtype_of(const operand *array)
{
    if (!is_present(array)) Py_RETURN_NONE;
    return array->host ? Py_NewRef(PyArray_DESCR(array->host))
                       : (PyObject *)dtype_to_numpy(array->info.dtype);
}

/* Gives those of a, b and the result. */
static PyObject *ask_numpy_for_dtypes(const call *self)
{
    const bool has_dtype = is_given(self->dtype_argument);
    PyObject *args = Py_BuildValue("((NNN))", dtype_of(&self->arrays[INPUT_A]),
                                   dtype_of(&self->arrays[INPUT_B]), dtype_of(&self->arrays[OUT]));
    PyObject *kwargs = args && has_dtype
                           ? Py_BuildValue("{s(OOO)}", "signature", Py_None, Py_None, self->dtype_argument)
                           : NULL;
    PyObject *dtypes = args && (kwargs || !has_dtype) ? PyObject_Call(resolve_dtypes, args, kwargs) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return dtypes;
}

static int choose_dtype(call *self)
{
    PyObject *dtypes = ask_numpy_for_dtypes(self);
    if (!dtypes) return -1;
    const PyArray_Descr *result = (const PyArray_Descr *)PyTuple_GET_ITEM(dtypes, 2);
    self->result_type_number = result->type_num;
    const clg_dtype dtype = self->request.desc.matmul.dtype = dtype_from_numpy(result);
    if (!dtype)
        PyErr_Format(
            PyExc_TypeError,
            "matmul: the product has dtype %S, which no device has; convert the operands with astype()",
            result);
    Py_DECREF(dtypes);
    return dtype ? 0 : -1;
}

static int adjust_matmul(call *self)
{
    if (choose_dtype(self) < 0) return -1;
    const clg_dtype dtype = self->request.desc.matmul.dtype;
    const Device *device = self->request.device;
    for (int i = INPUT_A; i <= INPUT_B; i++) {
        operand *input = &self->arrays[i];
        const bool is_double = input->info.dtype == CLG_FLOAT64 || input->info.dtype == CLG_COMPLEX128;
        /* What the host has to copy anyway, it converts too. */
        if (input->host && (input->needs_copy || (is_double && device && !device->info.has_float64)))
            convert_operand(input, dtype);
    }
    operand *out = &self->arrays[OUT];
    if (is_present(out) && (out->info.dtype != dtype || out->needs_copy)) convert_operand(out, dtype);
    self->stays_resident = self->arrays[INPUT_A].resident && self->arrays[INPUT_B].resident;
    self->returns_to_host = !self->stays_resident;
    return 0;
}

/* The operand whose subclass of ndarray the result takes, or NULL. Borrowed. */
static PyObject *find_subclass(const call *self)
{
    PyObject *best = NULL;
    for (int i = INPUT_A; i <= INPUT_B; i++) {
        PyObject *input = self->arguments[i];
        if (!PyArray_Check(input) || PyArray_CheckExact(input)) continue;
        if (!best || PyArray_GetPriority(input, 0) > PyArray_GetPriority(best, 0)) best = input;
    }
    return best;
}

/* C has two names for one of the integer widths, and NumPy keeps to the operands'. */
static PyObject *finish_matmul(const call *self, PyObject *result)
{
    if (is_given(self->arguments[OUT]) || self->stays_resident) return Py_NewRef(result);
    PyObject *subclass = find_subclass(self);
    PyObject *array = PyArray_FROM_O(result);
    if (array && PyArray_TYPE((PyArrayObject *)array) != self->result_type_number)
        Py_SETREF(array, PyArray_View((PyArrayObject *)array, PyArray_DescrFromType(self->result_type_number),
                                      NULL));
    if (!array || !subclass) return PyArray_Return((PyArrayObject *)array);
    Py_SETREF(array, PyObject_CallMethod(subclass, "__array_wrap__", "(O)", array));
    return array;
}

const operation matmul_operation =
    OPERATION(matmul, .goes_in_pieces = true, .adjust = adjust_matmul, .finish = finish_matmul,
              .array_names = {"a", "b", [OUT] = "out"},
              .array_offsets = {AT(matmul, a), AT(matmul, b), [OUT] = AT(matmul, dst)});

DEFINE_FUNCTION(matmul)

PyDoc_STRVAR(matmul_doc,
             "matmul(a, b, out=None, *, dtype=None, device=None)\n--\n\n"
             "Compute numpy.matmul on the device, for bool, integers, floats and complex numbers.\n\n"
             "Shapes, the result's dtype, the casts into dtype and out, and the errors are NumPy's.\n"
             "Integers are exact, and wrap. The result is a DeviceArray if neither a nor b is a host\n"
             "array; out may be of either kind, and then decides.\n\n"
             ">>> clgemm.matmul([[1, 2], [3, 4]], [1, 1j])\n"
             "array([1.+2.j, 3.+4.j])");

static PyMethodDef functions[] = {KEYWORD_METHOD("matmul", matmul, matmul_doc), {0}};

int add_matmul(PyObject *module)
{
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *ufunc = numpy ? PyObject_GetAttrString(numpy, "matmul") : NULL;
    resolve_dtypes = ufunc ? PyObject_GetAttrString(ufunc, "resolve_dtypes") : NULL;
    Py_XDECREF(ufunc);
    Py_XDECREF(numpy);
    return resolve_dtypes ? PyModule_AddFunctions(module, functions) : -1;
}
