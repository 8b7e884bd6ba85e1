/* The arguments of quant.linear(), and the Layer that holds what belongs to its w. */
#include "call.h"

DEFINE_LIFE_CYCLE(linear)

/* A model has more layers than the shared cache has room for, so each keeps its own operators. */
enum { CALLS_KEPT = 8 };

typedef struct {
    PyObject_HEAD
    clg_linear_desc desc; /* as far as w decides it */
    PyObject *weights;    /* a quant._linear._Weights */
    PyObject *values;     /* w's own, if they are resident */
    PyObject *owners;
    bool knows_columns;
    PyArrayObject *biases[CALLS_KEPT]; /* copies of the last few from the host */
    int oldest_bias;
    Operator *operators[CALLS_KEPT];
    operator_cache cache;
} Layer;

static PyTypeObject *layer_type;

/* The array must be row-major and aligned, and outlive the values. */
static void point_to(clg_values *values, PyArrayObject *array)
{
    values->data = PyArray_DATA(array);
    values->dtype = dtype_from_numpy(PyArray_DESCR(array));
    values->rank = PyArray_NDIM(array);
    values->shape = (const int64_t *)PyArray_DIMS(array);
}

static int parse_array(PyObject *object, int type, clg_values *values, PyObject **owners)
{
    if (!is_given(object)) return 0;
    PyObject *array = PyArray_FROM_OTF(object, type, NPY_ARRAY_IN_ARRAY);
    const int status = array ? keep(array, owners) : -1;
    if (status == 0) point_to(values, (PyArrayObject *)array);
    Py_XDECREF(array);
    return status;
}

static PyObject *layer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *weights, *values, *format, *input_scale, *input_order;
    long long k, n;
    if (!PyArg_ParseTuple(args, "OO(LL)OOO", &weights, &values, &k, &n, &format, &input_scale, &input_order))
        return NULL;
    Layer *self = (Layer *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->weights = Py_NewRef(weights);
    self->values = Py_IS_TYPE(values, device_array_type) ? Py_NewRef(values) : NULL;
    self->cache = (operator_cache){self->operators, CALLS_KEPT, 0};
    clg_linear_desc *desc = &self->desc;
    desc->k = k, desc->n = n;
    if (parse_format(format, &desc->w_format, &self->owners) < 0 ||
        parse_array(input_scale, NPY_FLOAT32, &desc->input_scale, &self->owners) < 0 ||
        parse_array(input_order, NPY_INT32, &desc->input_order, &self->owners) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void layer_dealloc(Layer *self)
{
    empty_cache(&self->cache);
    for (int i = 0; i < CALLS_KEPT; i++) Py_XDECREF(self->biases[i]);
    Py_XDECREF(self->weights);
    Py_XDECREF(self->values);
    Py_XDECREF(self->owners);
    free_object(self);
}

static PyType_Slot slots[] = {
    {Py_tp_new, layer_new},
    {Py_tp_dealloc, layer_dealloc},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.Layer", sizeof(Layer), .slots = slots};

/* Only an integer-only layer needs them, and finding the dead columns reads all of w. */
static int learn_columns(Layer *self)
{
    if (self->knows_columns) return 0;
    PyObject *columns = PyObject_CallMethod(self->weights, "columns", NULL), *scales, *zero_points, *is_dead;
    if (!columns) return -1;
    clg_linear_output *output = &self->desc.output;
    clg_values dead = {0};
    self->knows_columns = columns == Py_None ||
                          (PyArg_ParseTuple(columns, "OOO", &scales, &zero_points, &is_dead) &&
                           parse_array(is_dead, NPY_BOOL, &dead, &self->owners) == 0 &&
                           parse_array(zero_points, NPY_INT32, &output->w_zero_points, &self->owners) == 0 &&
                           parse_array(scales, NPY_FLOAT32, &output->w_scales, &self->owners) == 0);
    output->is_dead_column = dead.data;
    Py_DECREF(columns);
    return self->knows_columns ? 0 : -1;
}

static int parse_x_kind(PyObject *x_format, PyObject *quantize_x, clg_linear_desc *desc, PyObject **owners)
{
    static const char *const names[] = {"int8", "fp8_e4m3"};
    static const clg_dtype dtypes[] = {CLG_INT8, CLG_FLOAT8_E4M3FN};
    if (is_given(x_format) && is_given(quantize_x))
        return fail(PyExc_TypeError, "linear: quantize_x is for a float x, but x is quantized already");
    if (is_given(x_format) || (quantize_x && PyTuple_Check(quantize_x))) {
        desc->x_kind = is_given(x_format) ? CLG_X_IS_QUANTIZED : CLG_QUANTIZE_X;
        return parse_format(is_given(x_format) ? x_format : quantize_x, &desc->x_format, owners);
    }
    int choice = 0;
    if (!is_given(quantize_x)) return 0;
    if (parse_choice(quantize_x, "linear: quantize_x", names, COUNT(names), &choice) < 0) return -1;
    desc->x_kind = CLG_QUANTIZE_X_BY_ROWS;
    desc->x_format.dtype = dtypes[choice];
    desc->x_format.scale = 1;
    return 0;
}

static int parse_rounding(PyObject *object, const char *caller, clg_rounding *rounding)
{
    static const char *const names[] = {[CLG_ROUND_EVEN] = "even",
                                        [CLG_ROUND_AWAY] = "away",
                                        [CLG_ROUND_DOUBLE] = "double",
                                        [CLG_ROUND_SINGLE] = "single",
                                        [CLG_ROUND_FLOAT64] = "float64"};
    int choice = CLG_ROUND_EVEN;
    for (; object && choice < COUNT(names); choice++)
        if (names[choice] && PyUnicode_Check(object) &&
            PyUnicode_CompareWithASCIIString(object, names[choice]) == 0)
            break;
    *rounding = (clg_rounding)choice;
    if (choice < COUNT(names)) return 0;
    return fail(PyExc_ValueError,
                "%s: rounding is %R, but must be one of even, away, double, single, float64", caller, object);
}

static int parse_linear(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x",          "layer",    "bias",          "activation", "rounding",
                               "quantize_x", "output",   "out",           "kernel",     "device",
                               "x_format",   "x_scales", "x_zero_points", "x_offsets",  NULL};
    PyObject *activation = NULL, *rounding = NULL, *quantize_x = NULL, *output = NULL, *kernel = NULL,
             *x_format = NULL;
    PyObject **arrays = self->arguments;
    Layer *layer;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO!|OOOOOOOOOOOO:linear", keywords, &arrays[INPUT_A],
                                     layer_type, &layer, &arrays[INPUT_C], &activation, &rounding,
                                     &quantize_x, &output, &arrays[OUT], &kernel, &self->device_argument,
                                     &x_format, &arrays[INPUT_SCALES], &arrays[INPUT_ZERO_POINTS],
                                     &arrays[INPUT_OFFSETS]) ||
        (is_given(output) && is_given(x_format) && learn_columns(layer) < 0))
        return -1;
    clg_linear_desc *desc = memcpy(&self->request.desc.linear, &layer->desc, sizeof layer->desc);
    self->cache = &layer->cache;
    /* Resident values choose the device, and then give way to the packed weights. */
    arrays[INPUT_B] = layer->values;
    if (parse_x_kind(x_format, quantize_x, desc, &self->owners) < 0 ||
        parse_activation(activation, &desc->activation) < 0 ||
        parse_rounding(rounding, self->request.operation->name, &desc->output.rounding) < 0 ||
        (is_given(output) && parse_format(output, &desc->output.format, &self->owners) < 0))
        return -1;
    return parse_kernel(kernel, &desc->kernel);
}

static Layer *layer_of(const call *self) { return (Layer *)((char *)self->cache - offsetof(Layer, cache)); }

static bool are_equal(PyArrayObject *a, PyArrayObject *b)
{
    return PyArray_TYPE(a) == PyArray_TYPE(b) && PyArray_SAMESHAPE(a, b) &&
           memcmp(PyArray_DATA(a), PyArray_DATA(b), (size_t)PyArray_NBYTES(a)) == 0;
}

/* Makes the bias part of the operator. Equal biases get the same copy, so that their requests are equal. */
static int take_bias_values(call *self)
{
    Layer *layer = layer_of(self);
    operand *bias = &self->arrays[INPUT_C];
    const int type = bias->info.dtype == CLG_FLOAT64 ? NPY_FLOAT64
                     : bias->info.dtype == CLG_INT32 ? NPY_INT32
                                                     : NPY_FLOAT32;
    PyObject *values = bias->host       ? (PyObject *)bias->host
                       : bias->resident ? (PyObject *)bias->resident
                                        : self->arguments[INPUT_C];
    PyArrayObject *given = (PyArrayObject *)PyArray_FROM_OTF(values, type, NPY_ARRAY_IN_ARRAY), *known = NULL;
    if (!given) return -1;
    for (int i = 0; i < CALLS_KEPT && layer->biases[i] && !known; i++)
        if (are_equal(layer->biases[i], given)) known = layer->biases[i];
    if (!known && (known = (PyArrayObject *)PyArray_NewCopy(given, NPY_CORDER))) {
        Py_XSETREF(layer->biases[layer->oldest_bias], known);
        layer->oldest_bias = (layer->oldest_bias + 1) % CALLS_KEPT;
    }
    const int status = known ? keep((PyObject *)known, &self->owners) : -1;
    if (status == 0) point_to(&self->request.desc.linear.bias_values, known);
    Py_DECREF(given);
    close_operand(bias);
    memset(bias, 0, sizeof *bias);
    return status;
}

static int open_packed_weights(call *self, bool as_bytes)
{
    operand *w = &self->arrays[INPUT_B];
    PyObject *key = PyTuple_Pack(2, self->request.device, as_bytes ? Py_True : Py_False);
    PyObject *packed = key ? PyObject_GetItem(layer_of(self)->weights, key) : NULL;
    close_operand(w);
    const int status = packed ? open_operand(w, packed, "linear", "w") : -1;
    Py_XDECREF(packed);
    Py_XDECREF(key);
    return status;
}

/* Quantizing a float result is left to the package, which reports NaN. */
static int adjust_linear(call *self)
{
    clg_linear_desc *desc = &self->request.desc.linear;
    const operand *bias = &self->arrays[INPUT_C];
    desc->x.rank = self->arrays[INPUT_A].info.rank;
    const clg_linear_route route = clg_linear_route_of(desc);
    if (route != CLG_IS_INTEGER_ONLY) memset(&desc->output, 0, sizeof desc->output);
    /* Sending a bias with each call would wait for the device. */
    const bool is_values = is_float(bias->info.dtype) ? bias->host || route == CLG_IS_INTEGER_ONLY
                                                      : bias->host && bias->info.dtype == CLG_INT32;
    if (is_values && take_bias_values(self) < 0) return -1;
    if (self->request.device && open_packed_weights(self, route != CLG_MULTIPLIES_FLOATS) < 0) return -1;
    return make_parameters_dense(self);
}

const operation linear_operation =
    OPERATION(linear, .goes_in_pieces = true, .adjust = adjust_linear,
              .array_names = {"x", "w", "bias", "x's scale", "x's zero point", "x's offset", "out"},
              .array_offsets = {AT(linear, x), [INPUT_C] = AT(linear, bias), [OUT] = AT(linear, dst)});

DEFINE_FUNCTION(linear)

static PyMethodDef functions[] = {
    KEYWORD_METHOD("linear", linear, NULL),
    {0},
};

int add_linear(PyObject *module)
{
    return add_type(module, &spec, NULL, &layer_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
