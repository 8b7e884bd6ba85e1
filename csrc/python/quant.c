/* The arguments of the operations behind clgemm.quant. */
#include "call.h"

DEFINE_LIFE_CYCLE(quantize)
DEFINE_LIFE_CYCLE(pack_weights)
DEFINE_LIFE_CYCLE(weight_only)

static int parse_quantize(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    clg_quantize_desc *desc = &self->request.desc.quantize;
    long long block;
    if (!PyArg_ParseTuple(args, "OOOiLi", &self->arguments[INPUT_A], &self->arguments[INPUT_B],
                          &self->arguments[INPUT_C], &desc->axis, &block, &desc->bits))
        return -1;
    desc->block = block;
    return 0;
}

static int adjust_quantize(call *self)
{
    make_operand_dense(&self->arrays[INPUT_B]);
    make_operand_dense(&self->arrays[INPUT_C]);
    return 0;
}

/* A format speaks as a tuple of its fields. */
static int parse_format(PyObject *object, clg_weights_format *format)
{
    long long k, n, block_k, block_n;
    if (!PyArg_Parse(object, "(LLLLid)", &k, &n, &block_k, &block_n, &format->bits, &format->largest))
        return -1;
    format->k = k, format->n = n, format->block_k = block_k, format->block_n = block_n;
    return 0;
}

static int parse_pack_weights(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *format;
    self->stays_resident = true;
    if (!PyArg_ParseTuple(args, "OOOOO", &self->arguments[INPUT_A], &self->arguments[INPUT_B],
                          &self->arguments[INPUT_C], &format, &self->device_argument))
        return -1;
    return parse_format(format, &self->request.desc.pack_weights.format);
}

static int parse_weight_only(call *self, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    clg_weight_only_desc *desc = &self->request.desc.weight_only;
    PyObject *format, *activation;
    if (!PyArg_ParseTuple(args, "OOOOO", &self->arguments[INPUT_A], &self->arguments[INPUT_B],
                          &self->arguments[INPUT_C], &format, &activation) ||
        parse_format(format, &desc->format) < 0)
        return -1;
    return parse_activation(activation, &desc->activation);
}

static const operation quantize_operation = OPERATION(
    quantize, .adjust = adjust_quantize, .array_names = {"x", "scale", "zero_point", "out"},
    .array_offsets = {AT(quantize, src), AT(quantize, scale), AT(quantize, zero_point), AT(quantize, dst)});
static const operation pack_weights_operation =
    OPERATION(pack_weights, .array_names = {"values", "scales", "zero_points", "out"},
              .array_offsets = {AT(pack_weights, values), AT(pack_weights, scales),
                                AT(pack_weights, zero_points), AT(pack_weights, dst)});
static const operation weight_only_operation =
    OPERATION(weight_only, .adjust = narrow_float64_c, .array_names = {"x", "w", "bias", "out"},
              .array_offsets = {AT(weight_only, a), AT(weight_only, weights), AT(weight_only, bias),
                                AT(weight_only, dst)});

DEFINE_FUNCTION(quantize)
DEFINE_FUNCTION(pack_weights)
DEFINE_FUNCTION(weight_only)

static PyObject *build_named_format(const clg_named_format *named)
{
    const clg_format *format = &named->format;
    PyObject *codebook = format->codebook ? PyTuple_New(format->codebook_size) : Py_NewRef(Py_None);
    for (int i = 0; codebook && i < format->codebook_size; i++) {
        PyTuple_SET_ITEM(codebook, i, PyFloat_FromDouble(format->codebook[i]));
        if (!PyTuple_GET_ITEM(codebook, i)) Py_CLEAR(codebook);
    }
    return Py_BuildValue("(sNiLNNNN)", named->name, dtype_to_numpy(format->dtype), format->bits,
                         (long long)format->block, dtype_to_numpy(format->scale_dtype),
                         PyBool_FromLong(format->has_offsets), codebook, dtype_to_numpy(named->pairs_with));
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
    KEYWORD_METHOD("quantize", quantize, NULL),
    KEYWORD_METHOD("pack_weights", pack_weights, NULL),
    KEYWORD_METHOD("weight_only", weight_only, NULL),
    {0},
};

int add_quant(PyObject *module) { return PyModule_AddFunctions(module, functions); }
