/* The extension's types, which the stable ABI makes at run time. */
#include "binding.h"

int add_type(PyObject *module, const PyType_Spec *spec, PyTypeObject *base, PyTypeObject **type)
{
    PyType_Spec closed = *spec;
    closed.flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION;
    for (const PyType_Slot *slot = spec->slots; slot->slot; slot++)
        if (slot->slot == Py_tp_new) closed.flags &= ~Py_TPFLAGS_DISALLOW_INSTANTIATION;
    *type = (PyTypeObject *)PyType_FromSpecWithBases(&closed, (PyObject *)base);
    return *type ? PyModule_AddType(module, *type) : -1;
}

void free_object(void *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

short_text type_name(PyObject *object)
{
    short_text name = {"an object"};
    PyObject *found = PyObject_GetAttrString((PyObject *)Py_TYPE(object), "__name__");
    const char *text = found ? PyUnicode_AsUTF8AndSize(found, NULL) : NULL;
    if (text)
        snprintf(name.text, sizeof name.text, "%s", text);
    else
        PyErr_Clear();
    Py_XDECREF(found);
    return name;
}
