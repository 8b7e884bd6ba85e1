/* Formats, and the arguments of the operations that convert and pack quantized values. */
#include "call.h"

DEFINE_LIFE_CYCLE(convert)
DEFINE_LIFE_CYCLE(prepare_weights)

int parse_format(PyObject *object, clg_format *format, PyObject **owners)
{
    PyObject *dtype, *codebook, *axis, *scale_dtype;
    int is_narrow, has_zero_points, has_offsets;
    long long block;
    if (!PyArg_Parse(object, "(OipOOLOppfifff)", &dtype, &format->bits, &is_narrow, &codebook, &axis, &block,
                     &scale_dtype, &has_zero_points, &has_offsets, &format->scale, &format->zero_point,
                     &format->offset, &format->scale_spread, &format->largest_scale) ||
        parse_dtype(dtype, "the format's dtype", &format->dtype) < 0 ||
        (is_given(scale_dtype) && parse_dtype(scale_dtype, "the scales' dtype", &format->scale_dtype) < 0) ||
        (is_given(axis) && !PyArg_Parse(axis, "i", &format->axis)))
        return -1;
    format->is_narrow = is_narrow, format->has_zero_points = has_zero_points,
    format->has_offsets = has_offsets;
    format->granularity = !is_given(axis) ? CLG_PER_TENSOR : block ? CLG_PER_BLOCK : CLG_PER_INDEX;
    format->block = block;
    if (!is_given(codebook)) return 0;
    format->codebook = (const float *)PyBytes_AsString(codebook);
    if (!format->codebook) return -1;
    format->codebook_size = (int)(PyBytes_Size(codebook) / (Py_ssize_t)sizeof(float));
    return keep(codebook, owners);
}

int make_parameters_dense(call *self)
{
    for (int i = INPUT_SCALES; i <= INPUT_OFFSETS; i++)
        if (self->arrays[i].host) make_operand_dense(&self->arrays[i]);
    return 0;
}

static int parse_convert(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    static const char *const conversions[] = {[CLG_DECODE] = "decode",
                                              [CLG_ENCODE] = "even",
                                              [CLG_ENCODE_AWAY] = "away",
                                              [CLG_ENCODE_HALF_UP] = "up"};
    clg_convert_desc *desc = &self->request.desc.convert;
    PyObject *format, *conversion, **arrays = self->arguments;
    int choice = 0, multiplies;
    if (!PyArg_ParseTuple(args, "OOOOOOp", &arrays[INPUT_A], &format, &arrays[INPUT_SCALES],
                          &arrays[INPUT_ZERO_POINTS], &arrays[INPUT_OFFSETS], &conversion, &multiplies) ||
        parse_choice(conversion, "quantize: rounding", conversions, COUNT(conversions), &choice) < 0)
        return -1;
    desc->conversion = (clg_conversion)choice;
    desc->multiplies = multiplies;
    return parse_format(format, &desc->format, &self->owners);
}

static int parse_prepare_weights(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    clg_prepare_weights_desc *desc = &self->request.desc.prepare_weights;
    PyObject *format, **arrays = self->arguments;
    int as_bytes, for_groups;
    if (!PyArg_ParseTuple(args, "OOOOOOpp", &arrays[INPUT_A], &format, &arrays[INPUT_SCALES],
                          &arrays[INPUT_ZERO_POINTS], &arrays[INPUT_OFFSETS], &self->device_argument,
                          &as_bytes, &for_groups))
        return -1;
    desc->as_bytes = as_bytes, desc->for_groups = for_groups;
    self->stays_resident = self->is_one_off = true;
    return parse_format(format, &desc->format, &self->owners);
}

#define NAMES(first)                                                                                         \
    {                                                                                                        \
        first, [INPUT_SCALES] = "scale", "zero_point", "offset", [OUT] = "out"                               \
    }
static const operation convert_operation =
    OPERATION(convert, .adjust = make_parameters_dense, .array_names = NAMES("x"),
              .array_offsets = {AT(convert, src), [OUT] = AT(convert, dst)});
static const operation prepare_weights_operation =
    OPERATION(prepare_weights, .adjust = make_parameters_dense, .array_names = NAMES("w"),
              .array_offsets = {AT(prepare_weights, values), [OUT] = AT(prepare_weights, dst)});

DEFINE_FUNCTION(convert)
DEFINE_FUNCTION(prepare_weights)

static PyObject *build_named_format(const clg_named_format *named)
{
    const clg_format *format = &named->format;
    PyObject *codebook = format->codebook ? PyTuple_New(format->codebook_size) : Py_NewRef(Py_None);
    for (int i = 0; codebook && format->codebook && i < format->codebook_size; i++) {
        PyTuple_SET_ITEM(codebook, i, PyFloat_FromDouble(format->codebook[i]));
        if (!PyTuple_GET_ITEM(codebook, i)) Py_CLEAR(codebook);
    }
    return Py_BuildValue("(sNiLNNN)", named->name, dtype_to_numpy(format->dtype), format->bits,
                         (long long)format->block, dtype_to_numpy(format->scale_dtype),
                         PyBool_FromLong(format->has_offsets), codebook);
}

static PyObject *formats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyObject *list = PyList_New(0);
    for (int i = 0; list && clg_named_format_at(i); i++) {
        PyObject *row = build_named_format(clg_named_format_at(i));
        if (!row || PyList_Append(list, row) < 0) Py_CLEAR(list);
        Py_XDECREF(row);
    }
    return list;
}

static PyMethodDef functions[] = {
    {"formats", formats, METH_NOARGS, NULL},
    KEYWORD_METHOD("convert", convert, NULL),
    KEYWORD_METHOD("prepare_weights", prepare_weights, NULL),
    {0},
};

int add_quant(PyObject *module) { return PyModule_AddFunctions(module, functions); }
