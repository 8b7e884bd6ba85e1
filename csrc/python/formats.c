/* Formats, qparams and input transforms, between Python and the library. */
#include "qtensor.h"

int parse_format(PyObject *object, clg_format *format, PyObject **owners)
{
    PyObject *dtype, *codebook, *axis, *scale_dtype;
    const char *name;
    int is_narrow, has_zero_points, has_offsets, is_symmetric;
    long long block;
    if (!PyArg_ParseTuple(object, "zOipOOLOppfifpf", &name, &dtype, &format->bits, &is_narrow, &codebook,
                          &axis, &block, &scale_dtype, &has_zero_points, &has_offsets, &format->scale,
                          &format->zero_point, &format->offset, &is_symmetric, &format->min_scale) ||
        parse_dtype(dtype, "the format's dtype", &format->dtype) < 0 ||
        (is_given(scale_dtype) && parse_dtype(scale_dtype, "the scales' dtype", &format->scale_dtype) < 0) ||
        (is_given(axis) && !PyArg_Parse(axis, "i", &format->axis)))
        return -1;
    format->is_narrow = is_narrow, format->has_zero_points = has_zero_points,
    format->has_offsets = has_offsets;
    format->granularity = !is_given(axis) ? CLG_PER_TENSOR : block ? CLG_PER_BLOCK : CLG_PER_INDEX;
    format->block = block;
    format->chooser = is_symmetric ? CLG_SYMMETRIC : CLG_MIN_MAX;
    const clg_format *named = name ? clg_find_format(name) : NULL;
    if (name && !named) return fail(PyExc_ValueError, "the format %s is unknown; upgrade clgemm", name);
    if (named) format->name = named->name, format->chooser = named->chooser;
    if (named && block) format->super_block = named->super_block, format->sub_scales = named->sub_scales;
    if (!is_given(codebook)) return 0;
    format->codebook = (const float *)PyBytes_AsString(codebook);
    if (!format->codebook) return -1;
    format->codebook_size = (int)(PyBytes_Size(codebook) / (Py_ssize_t)sizeof(float));
    return keep(codebook, owners);
}

PyObject *build_format(const clg_format *format)
{
    PyObject *axis =
        format->granularity == CLG_PER_TENSOR ? Py_NewRef(Py_None) : PyLong_FromLong(format->axis);
    return Py_BuildValue("(zNiNy#NLNNNfifNf)", format->name, dtype_to_numpy(format->dtype), format->bits,
                         PyBool_FromLong(format->is_narrow), format->codebook,
                         format->codebook_size * (Py_ssize_t)sizeof(float), axis, (long long)format->block,
                         dtype_to_numpy(format->scale_dtype ? format->scale_dtype : CLG_FLOAT32),
                         PyBool_FromLong(format->has_zero_points), PyBool_FromLong(format->has_offsets),
                         (double)format->scale, format->zero_point, (double)format->offset,
                         PyBool_FromLong(format->chooser != CLG_MIN_MAX && !format->has_offsets),
                         (double)format->min_scale);
}

int make_parameters_dense(call *self)
{
    for (int i = INPUT_SCALES; i <= INPUT_OFFSETS; i++)
        if (self->arrays[i].host) make_operand_dense(&self->arrays[i]);
    return 0;
}

int parse_table(PyObject *object, int type, int64_t count, const char *name, void *table, PyObject **owners)
{
    if (!is_given(object)) return 0;
    PyObject *array = PyArray_FROM_OTF(object, type, NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST);
    int status = array ? keep(array, owners) : -1;
    if (status == 0 && PyArray_SIZE((PyArrayObject *)array) != count)
        status = fail(PyExc_ValueError, "%s must have %lld values", name, (long long)count);
    if (status == 0) memcpy(table, &(void *){PyArray_DATA((PyArrayObject *)array)}, sizeof(void *));
    Py_XDECREF(array);
    return status;
}

int parse_transform(PyObject *object, const clg_tensor_info *values, clg_input_transform *transform,
                    PyObject **owners)
{
    PyObject *scales, *rotation, *order;
    if (!PyArg_ParseTuple(object, "iOOO", &transform->axis, &scales, &rotation, &order) ||
        (is_given(rotation) && !PyArg_Parse(rotation, "i", &transform->rotation)))
        return -1;
    const int64_t inputs =
        transform->axis >= 0 && transform->axis < values->rank ? values->shape[transform->axis] : 0;
    if (parse_table(scales, NPY_FLOAT32, inputs, "input_scale", &transform->scales, owners) < 0) return -1;
    return parse_table(order, NPY_INT32, inputs, "the order of the inputs", &transform->order, owners);
}

static PyObject *build_table(const void *table, clg_dtype dtype, const clg_qtensor_info *info)
{
    if (!table) Py_RETURN_NONE;
    const clg_tensor_info described = clg_tensor_dense(dtype, 1, &info->values.shape[info->transform.axis]);
    PyObject *bytes = PyBytes_FromStringAndSize(table, (Py_ssize_t)clg_tensor_extent_bytes(&described));
    PyArray_Descr *descr = bytes ? dtype_to_numpy(dtype) : NULL;
    /* An array over bytes cannot be made writable. */
    PyObject *array = descr ? PyArray_FromBuffer(bytes, descr, -1, 0) : NULL;
    Py_XDECREF(bytes);
    return array;
}

PyObject *build_transform(const clg_qtensor_info *info)
{
    const clg_input_transform *transform = &info->transform;
    return Py_BuildValue("(iNNN)", transform->axis, build_table(transform->scales, CLG_FLOAT32, info),
                         transform->rotation ? PyLong_FromLong(transform->rotation) : Py_NewRef(Py_None),
                         build_table(transform->order, CLG_INT32, info));
}

int parse_qparams(PyObject *object, const clg_format *format, const clg_tensor_info *values,
                  clg_qparams *qparams, PyObject **owners)
{
    for (int array = 0; array < CLG_QPARAM_ARRAYS && format->granularity != CLG_PER_TENSOR; array++) {
        const clg_tensor_info info = clg_qparam_info(format, values, array);
        PyObject *item = PySequence_GetItem(object, array);
        const int64_t count = (int64_t)(clg_tensor_extent_bytes(&info) / sizeof(float));
        const int status = !item        ? -1
                           : info.dtype ? parse_table(item, NPY_FLOAT32, count, "an array of params",
                                                      &qparams->of[array], owners)
                                        : 0;
        Py_XDECREF(item);
        if (status < 0) return -1;
    }
    return 0;
}

static PyObject *formats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyObject *list = PyList_New(0);
    const clg_format *format;
    for (int i = 0; list && (format = clg_named_format_at(i)); i++) {
        PyObject *row =
            Py_BuildValue("(NLiNN)", build_format(format), format->super_block % CLG_WHOLE_AXIS + 0LL,
                          format->sub_scales.bits, PyBool_FromLong(format->sub_scales.min < 0),
                          PyBool_FromLong(format->chooser == CLG_LEAST_SQUARES));
        if (!row || PyList_Append(list, row) < 0) Py_CLEAR(list);
        Py_XDECREF(row);
    }
    return list;
}

static PyMethodDef functions[] = {
    {"formats", formats, METH_NOARGS, NULL},
    {0},
};

int add_formats(PyObject *module) { return PyModule_AddFunctions(module, functions); }
