#define IMPORTS_NUMPY
#include "binding.h"
#include "call.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "clgemm._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void)
{
    import_array();
    PyObject *module = PyModule_Create(&definition);
    int (*const parts[])(PyObject *) = {
        add_exceptions, add_dtypes,     add_devices, add_device_arrays, add_options, add_stages,
        add_operators,  add_operations, add_tuning,  add_host_pool,     add_formats, add_quantize,
        add_qtensors,   add_linear,     add_sharing, add_dlpack,        add_cuda,    add_conv,
        add_index,      add_methods,    add_compare};
    for (int i = 0; module && i < COUNT(parts); i++)
        if (parts[i](module) < 0) Py_CLEAR(module);
    return module;
}
