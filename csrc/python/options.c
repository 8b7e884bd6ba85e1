/* Options that are numbers, names or small objects: precision, activations, kernels and layouts. */
#include <math.h>

#include "binding.h"

static const char *const activation_names[] = {[CLG_IDENTITY] = "identity",
                                               [CLG_LINEAR] = "linear",
                                               [CLG_RELU] = "relu",
                                               [CLG_RELU6] = "relu6",
                                               [CLG_CLIP] = "clip",
                                               [CLG_LEAKY_RELU] = "leaky_relu",
                                               [CLG_ELU] = "elu",
                                               [CLG_SIGMOID] = "sigmoid",
                                               [CLG_TANH] = "tanh",
                                               [CLG_SOFTPLUS] = "softplus",
                                               [CLG_HARD_SWISH] = "hard_swish",
                                               [CLG_SILU] = "silu",
                                               [CLG_GELU] = "gelu",
                                               [CLG_ABS] = "abs",
                                               [CLG_SQUARE] = "square",
                                               [CLG_SQRT] = "sqrt"};

static const struct {
    const char *names[2];
    double defaults[2];
} activation_parameters[COUNT(activation_names)] = {
    [CLG_LINEAR] = {{"scale", "offset"}, {1, 0}},    [CLG_CLIP] = {{"min", "max"}, {-INFINITY, INFINITY}},
    [CLG_LEAKY_RELU] = {{"slope"}, {0.01}},          [CLG_ELU] = {{"alpha"}, {1}},
    [CLG_TANH] = {{"scale", "input_scale"}, {1, 1}},
};

PyObject *private_attribute(PyObject *object, const char *name)
{
    PyObject *value = PyObject_GetAttrString(object, name);
    if (!value && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
    return value;
}

int parse_choice(PyObject *object, const char *name, const char *const *names, int count, int *choice)
{
    if (!is_given(object)) return 0;
    for (*choice = 0; *choice < count && PyUnicode_Check(object); ++*choice)
        if (names[*choice] && PyUnicode_CompareWithASCIIString(object, names[*choice]) == 0) return 0;
    char listing[512] = "";
    for (int i = 0; i < count; i++) {
        const size_t length = strlen(listing);
        if (names[i])
            snprintf(listing + length, sizeof listing - length, "%s'%s'", length ? ", " : "", names[i]);
    }
    return fail(PyUnicode_Check(object) ? PyExc_ValueError : PyExc_TypeError,
                "%s is %R, but must be one of %s", name, object, listing);
}

static int fail_far_out(PyObject *object, const char *name)
{
    PyErr_Clear();
    return fail(PyExc_ValueError, "%s is %R, which is far out of range", name, object);
}

static int fail_wrong_type(PyObject *object, const char *name, const char *wanted)
{
    PyErr_Clear();
    return fail(PyExc_TypeError, "%s must be %s, not %.80R", name, wanted, object);
}

int parse_integer(PyObject *object, const char *name, int64_t limit, int64_t *integer)
{
    if (!object) return 0;
    if (!PyIndex_Check(object) || PyBool_Check(object)) return fail_wrong_type(object, name, "an integer");
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*integer == -1 && PyErr_Occurred())
        return PyErr_ExceptionMatches(PyExc_TypeError) ? fail_wrong_type(object, name, "an integer") : -1;
    return overflow || *integer > limit || *integer < -limit ? fail_far_out(object, name) : 0;
}

int parse_real(PyObject *object, const char *name, double *real)
{
    if (!object) return 0;
    *real = PyFloat_AsDouble(object);
    if (*real != -1 || !PyErr_Occurred()) return 0;
    if (PyErr_ExceptionMatches(PyExc_OverflowError)) return fail_far_out(object, name);
    return PyErr_ExceptionMatches(PyExc_TypeError) ? fail_wrong_type(object, name, "a real number") : -1;
}

int parse_flag(PyObject *object, const char *name, bool *flag)
{
    if (!object) return 0;
    /* "no" and "False" would be true. */
    if (PyUnicode_Check(object) || PyBytes_Check(object))
        return fail_wrong_type(object, name, "True or False");
    const int truth = PyObject_IsTrue(object);
    *flag = truth > 0;
    return truth < 0 ? -1 : 0;
}

int parse_precision(PyObject *object, clg_precision *precision)
{
    static const char *const names[] = {[CLG_HIGHEST] = "highest", [CLG_HIGH] = "high", [CLG_FAST] = "fast"};
    int choice = (int)*precision;
    if (parse_choice(object, "precision", names, COUNT(names), &choice) < 0) return -1;
    *precision = (clg_precision)choice;
    return 0;
}

static int parse_activation_name(PyObject *name, clg_activation *activation)
{
    int kind = CLG_IDENTITY;
    if (parse_choice(name, "activation", activation_names, COUNT(activation_names), &kind) < 0) return -1;
    activation->kind = (clg_activation_kind)kind;
    memcpy(activation->parameters, activation_parameters[kind].defaults, sizeof activation->parameters);
    return 0;
}

/* An Activation speaks as (name, parameters...). */
int parse_activation(PyObject *object, clg_activation *activation)
{
    if (!is_given(object)) return 0;
    PyObject *fields = PyUnicode_Check(object) ? NULL : private_attribute(object, "_clgemm_activation"),
             *name;
    if (!fields) return PyErr_Occurred() ? -1 : parse_activation_name(object, activation);
    double given[2] = {0, 0};
    const int status = PyArg_ParseTuple(fields, "U|dd", &name, &given[0], &given[1])
                           ? parse_activation_name(name, activation)
                           : -1;
    memcpy(activation->parameters, given, sizeof given);
    Py_DECREF(fields);
    return status;
}

static clg_family family_named(const char *name)
{
    for (clg_family family = CLG_NATIVE; clg_family_name(family); family++)
        if (strcmp(clg_family_name(family), name) == 0) return family;
    return CLG_ANY_FAMILY;
}

/* A Kernel speaks as (name, family, lhs, rhs). */
int parse_kernel(PyObject *object, clg_kernel *kernel)
{
    if (!is_given(object)) return 0;
    const char *name = "", *family = "";
    PyObject *fields = NULL, *lhs = NULL, *rhs = NULL;
    if (PyUnicode_Check(object)) {
        if (!PyArg_Parse(object, "s", &name)) return -1;
        if (!*name)
            return fail(PyExc_ValueError,
                        "kernel is an empty string; None leaves the choice to the heuristics");
        if (family_named(name)) family = name, name = "";
    } else if (!(fields = private_attribute(object, "_clgemm_kernel"))) {
        return PyErr_Occurred()
                   ? -1
                   : fail(PyExc_TypeError, "kernel must be a Kernel, a variant's name or a family, not %R",
                          object);
    }
    const bool is_parsed = (!fields || PyArg_ParseTuple(fields, "ssOO", &name, &family, &lhs, &rhs)) &&
                           parse_layout(lhs, &kernel->lhs) == 0 && parse_layout(rhs, &kernel->rhs) == 0;
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    kernel->family = family_named(family);
    Py_XDECREF(fields);
    return is_parsed ? 0 : -1;
}

PyObject *build_kernel(const clg_kernel *kernel)
{
    return Py_BuildValue("(ssNN(iii))", kernel->name, clg_family_name(kernel->family),
                         build_layout(&kernel->lhs), build_layout(&kernel->rhs), kernel->tile[0],
                         kernel->tile[1], kernel->tile[2]);
}

static PyObject *default_parameters(PyObject *Py_UNUSED(module), PyObject *name)
{
    clg_activation activation;
    PyObject *defaults = parse_activation_name(name, &activation) < 0 ? NULL : PyDict_New();
    for (int i = 0; defaults && i < 2 && activation_parameters[activation.kind].names[i]; i++) {
        PyObject *value = PyFloat_FromDouble(activation.parameters[i]);
        if (!value ||
            PyDict_SetItemString(defaults, activation_parameters[activation.kind].names[i], value) < 0)
            Py_CLEAR(defaults);
        Py_XDECREF(value);
    }
    return defaults;
}

static PyObject *check_activation(PyObject *Py_UNUSED(module), PyObject *object)
{
    clg_activation activation = {0};
    clg_error err;
    if (parse_activation(object, &activation) < 0 || check(clg_activation_check(&activation, &err), &err) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *list_kernels(PyObject *Py_UNUSED(module), PyObject *args)
{
    static const char *const operations[] = {[CLG_OP_GEMM] = "gemm",
                                             [CLG_OP_GEMMLOWP] = "gemmlowp",
                                             [CLG_OP_TOPK] = "topk",
                                             [CLG_OP_LINEAR] = "linear"};
    PyObject *operation_object, *dtype_object, *precision_object, *selector;
    int operation = 0, count;
    clg_dtype dtype;
    clg_precision precision = CLG_HIGHEST;
    if (!PyArg_ParseTuple(args, "UOOO:kernels", &operation_object, &dtype_object, &precision_object,
                          &selector) ||
        parse_choice(operation_object, "kernels: operation", operations, COUNT(operations), &operation) < 0 ||
        parse_dtype(dtype_object, "kernels: dtype", &dtype) < 0 ||
        parse_precision(precision_object, &precision) < 0)
        return NULL;
    const Device *device = open_device(selector);
    clg_kernel kernels[128];
    clg_error err;
    if (!device || check(clg_kernel_list(device->ctx, (clg_operation)operation, dtype, precision, kernels,
                                         COUNT(kernels), &count, &err),
                         &err) < 0)
        return NULL;
    PyObject *list = PyList_New(Py_MIN(count, COUNT(kernels)));
    for (Py_ssize_t i = 0; list && i < PyList_GET_SIZE(list); i++) {
        PyList_SET_ITEM(list, i, build_kernel(&kernels[i]));
        if (!PyList_GET_ITEM(list, i)) Py_CLEAR(list);
    }
    return list;
}

static PyObject *prepared_layout(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *dtype_object, *precision_object, *selector;
    clg_dtype dtype;
    clg_precision precision = CLG_HIGHEST;
    if (!PyArg_ParseTuple(args, "OOO", &dtype_object, &precision_object, &selector) ||
        parse_dtype(dtype_object, "prepare: b", &dtype) < 0 ||
        parse_precision(precision_object, &precision) < 0)
        return NULL;
    const Device *device = open_device(selector);
    clg_layout layout;
    clg_error err;
    if (!device || check(clg_prepared_layout(device->ctx, dtype, precision, &layout, &err), &err) < 0)
        return NULL;
    return build_layout(&layout);
}

static PyObject *storage_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *description;
    const char *name;
    clg_tensor_info info;
    clg_error err;
    if (!PyArg_ParseTuple(args, "Os", &description, &name) || parse_description(description, &info) < 0 ||
        check(clg_tensor_check(&info, name, &err), &err) < 0)
        return NULL;
    info = clg_tensor_storage(&info);
    return build_description(&info);
}

static PyMethodDef functions[] = {
    {"default_parameters", default_parameters, METH_O, NULL},
    {"check_activation", check_activation, METH_O, NULL},
    {"list_kernels", list_kernels, METH_VARARGS, NULL},
    {"prepared_layout", prepared_layout, METH_VARARGS, NULL},
    {"storage_of", storage_of, METH_VARARGS, NULL},
    {0},
};

int add_options(PyObject *module)
{
    if (PyModule_AddIntConstant(module, "LHS_BLOCKS", CLG_LHS_BLOCKS) < 0 ||
        PyModule_AddIntConstant(module, "RHS_BLOCKS", CLG_RHS_BLOCKS) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
