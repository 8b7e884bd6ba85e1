/* The extension is built against CPython 3.10's stable ABI, so that one wheel serves every later version.
 * These stand in for macros that it lacks. Free-threaded Python has no such ABI, and keeps its own. */
#ifndef CLGEMM_STABLE_ABI_H
#define CLGEMM_STABLE_ABI_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#ifdef Py_LIMITED_API
#define PyList_GET_ITEM PyList_GetItem
#define PyList_GET_SIZE PyList_Size
#define PyList_SET_ITEM PyList_SetItem
#define PyTuple_GET_ITEM PyTuple_GetItem
#define PyTuple_GET_SIZE PyTuple_Size
#define PyTuple_SET_ITEM PyTuple_SetItem

#define Py_SETREF Py_XSETREF
#define Py_XSETREF(variable, value)                                                                          \
    do {                                                                                                     \
        PyObject *replaced = (PyObject *)(variable);                                                         \
        (variable) = (value);                                                                                \
        Py_XDECREF(replaced);                                                                                \
    } while (0)

/* The headers of 3.12 take None for immortal, which it is not on 3.10. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#endif

#endif
