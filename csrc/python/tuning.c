/* From the package's tuning files to a context. */
#include "call.h"

static PyObject *loader;

int load_tuning(Device *device)
{
    if (!loader) return 0;
    PyObject *result = PyObject_CallFunctionObjArgs(loader, device, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *set_tuning_loader(PyObject *Py_UNUSED(module), PyObject *function)
{
    Py_XSETREF(loader, Py_NewRef(function));
    Py_RETURN_NONE;
}

static int parse_tuned_choice(PyObject *fields, clg_tuned_product *product)
{
    clg_tuned_choice *choice = &product->choice;
    long long m, n, k, batches;
    PyObject *dtype, *precision;
    const char *kernel;
    int is_prepared;
    if (!PyArg_Parse(fields, "(UUpLLLLsi)", &dtype, &precision, &is_prepared, &m, &n, &k, &batches, &kernel,
                     &product->weight_bits))
        return -1;
    *choice = (clg_tuned_choice){.m = m, .n = n, .k = k, .batches = batches, .is_prepared = is_prepared};
    snprintf(choice->kernel, sizeof choice->kernel, "%s", kernel);
    return parse_dtype(dtype, "dtype", &choice->dtype) < 0 ? -1
                                                           : parse_precision(precision, &choice->precision);
}

static PyObject *set_tuning(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *selector, *list;
    if (!PyArg_ParseTuple(args, "OO!", &selector, &PyList_Type, &list)) return NULL;
    const Device *device = open_device(selector);
    if (!device) return NULL;
    const int count = (int)PyList_GET_SIZE(list);
    clg_tuned_product *choices = PyMem_Calloc((size_t)count, sizeof *choices);
    if (!choices) return PyErr_NoMemory();
    int status = 0;
    for (int i = 0; i < count && status == 0; i++)
        status = parse_tuned_choice(PyList_GET_ITEM(list, i), &choices[i]);
    clg_error err;
    if (status == 0) status = check(clg_context_set_tuned_products(device->ctx, choices, count, &err), &err);
    PyMem_Free(choices);
    forget_operators();
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *open_selected(PyObject *Py_UNUSED(module), PyObject *selector)
{
    return Py_XNewRef((PyObject *)open_device(selector));
}

static PyMethodDef functions[] = {
    {"set_tuning_loader", set_tuning_loader, METH_O, NULL},
    {"set_tuning", set_tuning, METH_VARARGS, NULL},
    {"open_device", open_selected, METH_O, NULL},
    {0},
};

int add_tuning(PyObject *module) { return PyModule_AddFunctions(module, functions); }
