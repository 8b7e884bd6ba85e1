/* The arguments of quant.linear(). */
#include "qtensor.h"

DEFINE_LIFE_CYCLE(linear)

/* The array must be row-major and aligned, and outlive the values. */
static void point_to(clg_values *values, PyArrayObject *array)
{
    values->data = PyArray_DATA(array);
    values->dtype = dtype_from_numpy(PyArray_DESCR(array));
    values->rank = PyArray_NDIM(array);
    values->shape = (const int64_t *)PyArray_DIMS(array);
}

static int parse_x_kind(PyObject *x_format, PyObject *quantize_x, clg_linear_desc *desc, PyObject **owners)
{
    static const char *const names[] = {"int8",  "int4",  "fp8_e4m3", "nvfp4",
                                        "mxfp8", "mxfp6", "mxfp4",    "mxint8"};
    /* Those of the first names. The others are named formats. */
    static const clg_format per_token[] = {{.dtype = CLG_INT8, .scale = 1},
                                           {.dtype = CLG_INT8, .bits = 4, .scale = 1},
                                           {.dtype = CLG_FLOAT8_E4M3FN, .scale = 1}};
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
    desc->x_format = choice < COUNT(per_token) ? per_token[choice] : *clg_find_format(names[choice]);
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
    static char *keywords[] = {
        "x",      "weights", "bias",    "activation", "rounding", "quantize_x",    "output",    "out",
        "kernel", "device",  "experts", "x_format",   "x_scales", "x_zero_points", "x_offsets", NULL};
    PyObject *activation = NULL, *rounding = NULL, *quantize_x = NULL, *output = NULL, *kernel = NULL,
             *x_format = NULL;
    PyObject **arrays = self->arguments;
    QTensor *w;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO!|OOOOOOOOOOOOO:linear", keywords, &arrays[INPUT_A],
                                     qtensor_type, &w, &arrays[INPUT_C], &activation, &rounding, &quantize_x,
                                     &output, &arrays[OUT], &kernel, &self->device_argument,
                                     &arrays[INPUT_EXPERTS], &x_format, &arrays[INPUT_SCALES],
                                     &arrays[INPUT_ZERO_POINTS], &arrays[INPUT_OFFSETS]))
        return -1;
    clg_linear_desc *desc = &self->request.desc.linear;
    desc->w = w->tensor;
    self->cache = &w->cache;
    self->weights_device = w->device;
    self->needs = w->needs;
    if (parse_x_kind(x_format, quantize_x, desc, &self->owners) < 0 ||
        parse_activation(activation, &desc->activation) < 0 ||
        parse_rounding(rounding, self->request.operation->name, &desc->output.rounding) < 0 ||
        (is_given(output) && parse_format(output, &desc->output.format, &self->owners) < 0))
        return -1;
    return parse_kernel(kernel, &desc->kernel);
}

static QTensor *weights_of(const call *self)
{
    return (QTensor *)((char *)self->cache - offsetof(QTensor, cache));
}

static bool are_equal(PyArrayObject *a, PyArrayObject *b)
{
    return PyArray_TYPE(a) == PyArray_TYPE(b) && PyArray_SAMESHAPE(a, b) &&
           memcmp(PyArray_DATA(a), PyArray_DATA(b), (size_t)PyArray_NBYTES(a)) == 0;
}

/* Makes the bias part of the operator. Equal biases get the same copy, so that their requests are equal. */
static int take_bias_values(call *self)
{
    QTensor *w = weights_of(self);
    operand *bias = &self->arrays[INPUT_C];
    const int type = bias->info.dtype == CLG_FLOAT64 ? NPY_FLOAT64
                     : bias->info.dtype == CLG_INT32 ? NPY_INT32
                                                     : NPY_FLOAT32;
    PyObject *values = bias->host       ? (PyObject *)bias->host
                       : bias->resident ? (PyObject *)bias->resident
                                        : self->arguments[INPUT_C];
    PyArrayObject *given = (PyArrayObject *)PyArray_FROM_OTF(values, type, NPY_ARRAY_IN_ARRAY), *known = NULL;
    if (!given) return -1;
    for (int i = 0; i < CALLS_KEPT && w->biases[i] && !known; i++)
        if (are_equal(w->biases[i], given)) known = w->biases[i];
    if (!known && (known = (PyArrayObject *)PyArray_NewCopy(given, NPY_CORDER))) {
        Py_XSETREF(w->biases[w->oldest_bias], known);
        w->oldest_bias = (w->oldest_bias + 1) % CALLS_KEPT;
    }
    const int status = known ? keep((PyObject *)known, &self->owners) : -1;
    if (status == 0) point_to(&self->request.desc.linear.bias_values, known);
    Py_DECREF(given);
    close_operand(bias);
    memset(bias, 0, sizeof *bias);
    return status;
}

/* Resident ids are not looked at. The planner refuses any that are not integers, and a w that is no stack. */
static int check_host_ids(call *self)
{
    operand *ids = &self->arrays[INPUT_EXPERTS];
    const clg_tensor_info *w = &clg_qtensor_describe(self->request.desc.linear.w)->values;
    if (!ids->host || !PyArray_ISINTEGER(ids->host) || w->rank != 3) return 0;
    make_operand_dense(ids);
    PyArrayObject *wide = (PyArrayObject *)PyArray_FROM_OTF((PyObject *)ids->host, NPY_INT64,
                                                            NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST);
    if (!wide) return -1;
    const int64_t *id = PyArray_DATA(wide), *end = id + PyArray_SIZE(wide);
    while (id < end && *id >= 0 && *id < w->shape[0]) id++;
    const int status = id == end ? 0
                                 : fail(PyExc_ValueError,
                                        PyArray_ISSIGNED(ids->host)
                                            ? "linear: experts holds %lld, but w has experts 0 to %lld"
                                            : "linear: experts holds %llu, but w has experts 0 to %lld",
                                        (long long)*id, (long long)w->shape[0] - 1);
    Py_DECREF(wide);
    return status;
}

/* Quantizing a float result is left to the package, which reports NaN. */
static int adjust_linear(call *self)
{
    clg_linear_desc *desc = &self->request.desc.linear;
    const operand *bias = &self->arrays[INPUT_C];
    desc->x.rank = self->arrays[INPUT_A].info.rank;
    desc->experts.dtype = self->arrays[INPUT_EXPERTS].info.dtype;
    if (check_host_ids(self) < 0) return -1;
    bool is_integer_only = false;
    int status = 0;
    if (desc->output.format.dtype)
        WITHOUT_GIL(status, clg_linear_is_integer_only(desc, &is_integer_only, &err));
    if (status < 0) return -1;
    if (!is_integer_only) memset(&desc->output, 0, sizeof desc->output);
    /* Sending a bias with each call would wait for the device. */
    const bool is_values = is_float(bias->info.dtype) ? bias->host || is_integer_only
                                                      : bias->host && bias->info.dtype == CLG_INT32;
    if (is_values && take_bias_values(self) < 0) return -1;
    if (self->request.device && need_device(weights_of(self), self->request.device) < 0) return -1;
    return make_parameters_dense(self);
}

const operation linear_operation = OPERATION(
    linear, .goes_in_pieces = true, .adjust = adjust_linear,
    .array_names = {"x", "w", "bias", "x's scale", "x's zero point", "x's offset", "experts", "out"},
    .array_offsets = {AT(linear, x), [INPUT_C] = AT(linear, bias), [INPUT_EXPERTS] = AT(linear, experts),
                      [OUT] = AT(linear, dst)});

DEFINE_FUNCTION(linear)

static PyMethodDef functions[] = {
    KEYWORD_METHOD("linear", linear, NULL),
    {0},
};

int add_linear(PyObject *module) { return PyModule_AddFunctions(module, functions); }
