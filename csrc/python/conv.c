/* The arguments of conv2d() and quant.conv2d(). */
#include "call.h"

DEFINE_LIFE_CYCLE(conv2d)
DEFINE_LIFE_CYCLE(quant_conv2d)

typedef struct {
    const char *name, *forms;
    int least, count;
} window_option;

static int parse_number(PyObject *object, const char *caller, const window_option *option, int64_t *number)
{
    if (!PyIndex_Check(object) || PyBool_Check(object) ||
        (PyArray_Check(object) && !PyArray_ISINTEGER((PyArrayObject *)object)))
        return fail(PyExc_TypeError, "%s: %s holds %R, but takes only integers", caller, option->name,
                    object);
    *number = PyNumber_AsSsize_t(object, NULL);
    /* The planner reports a large number, but would misquote one that was clipped. */
    if (*number == PY_SSIZE_T_MAX)
        return fail(PyExc_ValueError, "%s: %s holds %R, which is far out of range", caller, option->name,
                    object);
    if (*number >= option->least) return 0;
    return PyErr_Occurred() ? -1
                            : fail(PyExc_ValueError, "%s: %s holds %R, but must be at least %d", caller,
                                   option->name, object, option->least);
}

/* One number, or a pair, is repeated to fill the option's count. */
static int parse_numbers(PyObject *object, const char *caller, const window_option *option, int64_t *numbers)
{
    const bool is_sequence = PyTuple_Check(object) || PyList_Check(object) ||
                             (PyArray_Check(object) && PyArray_NDIM((PyArrayObject *)object) > 0);
    PyObject *items = is_sequence ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    if (!items) return -1;
    const Py_ssize_t given = PyTuple_GET_SIZE(items);
    int status = !is_sequence || (option->count > 1 && (given == 2 || given == option->count))
                     ? 0
                     : fail(PyExc_ValueError, "%s: %s is %R, but must be %s", caller, option->name, object,
                            option->forms);
    for (int i = 0; i < option->count && status == 0; i++)
        status = parse_number(PyTuple_GET_ITEM(items, i % given), caller, option, numbers + i);
    Py_DECREF(items);
    return status;
}

static int parse_padding(PyObject *object, const char *caller, clg_window *window)
{
    static const window_option option = {
        "padding", "a number, a pair, (top, left, bottom, right), 'same' or 'valid'", 0, 4};
    if (!PyUnicode_Check(object)) return parse_numbers(object, caller, &option, window->padding);
    window->pads_to_same = PyUnicode_CompareWithASCIIString(object, "same") == 0;
    if (window->pads_to_same || PyUnicode_CompareWithASCIIString(object, "valid") == 0) return 0;
    return fail(PyExc_ValueError, "%s: padding is %R, but must be %s", caller, object, option.forms);
}

/* A window speaks as (is NHWC, size, stride, padding, dilation, groups), with the last four as users gave
 * them. */
static int parse_window(PyObject *object, const char *caller, clg_window *window)
{
    static const window_option strides = {"stride", "a number or a pair", 1, 2},
                               dilations = {"dilation", "a number or a pair", 1, 2},
                               group_count = {"groups", "a number", 1, 1};
    PyObject *stride, *padding, *dilation, *groups;
    long long height, width;
    int is_nhwc;
    if (!PyArg_Parse(object, "(p(LL)OOOO)", &is_nhwc, &height, &width, &stride, &padding, &dilation,
                     &groups) ||
        parse_numbers(stride, caller, &strides, window->stride) < 0 ||
        parse_padding(padding, caller, window) < 0 ||
        parse_numbers(dilation, caller, &dilations, window->dilation) < 0)
        return -1;
    window->layout = is_nhwc ? CLG_NHWC : CLG_NCHW;
    window->size[0] = height, window->size[1] = width;
    return parse_numbers(groups, caller, &group_count, &window->groups);
}

static int parse_conv2d(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x",         "w",   "bias",   "window", "activation",
                               "precision", "out", "kernel", "device", NULL};
    clg_conv2d_desc *desc = &self->request.desc.conv2d;
    PyObject *window, *activation = NULL, *precision = NULL, *kernel = NULL, **arrays = self->arguments;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OOOO|OOOOO:conv2d", keywords, &arrays[INPUT_A],
                                     &arrays[INPUT_B], &arrays[INPUT_C], &window, &activation, &precision,
                                     &arrays[OUT], &kernel, &self->device_argument) ||
        parse_window(window, self->request.operation->name, &desc->window) < 0 ||
        parse_activation(activation, &desc->activation) < 0 ||
        parse_precision(precision, &desc->precision) < 0)
        return -1;
    return parse_kernel(kernel, &desc->kernel);
}

/* It takes linear's arguments, and `convolution`, a window and `gives_sums`. */
static int parse_quant_conv2d(call *self, PyObject *args, PyObject *kwargs)
{
    clg_quant_conv2d_desc *desc = &self->request.desc.quant_conv2d;
    PyObject *own = PyMapping_GetItemString(kwargs, "convolution"), *window;
    int gives_sums;
    const bool is_parsed = own && PyArg_Parse(own, "(Op)", &window, &gives_sums) &&
                           parse_window(window, self->request.operation->name, &desc->window) == 0;
    Py_XDECREF(own);
    if (!is_parsed) return -1;
    desc->gives_sums = gives_sums;
    PyObject *rest = PyDict_Copy(kwargs);
    const int status = rest && PyDict_DelItemString(rest, "convolution") == 0
                           ? linear_operation.parse(self, args, rest)
                           : -1;
    Py_XDECREF(rest);
    return status;
}

_Static_assert(AT(quant_conv2d, layer) == 0, "linear's functions take the request for their own");

static int adjust_quant_conv2d(call *self) { return linear_operation.adjust(self); }

/* Floats for x or for the result grow with the batch. Copies of the weights do not. */
static size_t most_quant_conv2d_workspace(const call *self)
{
    enum { MOST_BYTES_FOR_IMAGES = 64 << 20, MOST_BYTES_PER_WEIGHT = 16 };
    const clg_linear_desc *layer = &self->request.desc.linear;
    if (layer->x.shape[0] < 2) return SIZE_MAX;
    const int64_t *shape = clg_qtensor_describe(layer->w)->values.shape;
    return MOST_BYTES_FOR_IMAGES + MOST_BYTES_PER_WEIGHT * (size_t)shape[0] * (size_t)shape[1];
}

const operation conv2d_operation =
    OPERATION(conv2d, .goes_in_pieces = true, .adjust = narrow_float64_c,
              .array_names = {"x", "w", "bias", [OUT] = "out"},
              .array_offsets = {AT(conv2d, x), AT(conv2d, w), AT(conv2d, bias), [OUT] = AT(conv2d, dst)});

const operation quant_conv2d_operation = {
    .name = "quant.conv2d",
    .array_names = {"x", "w", "bias", [OUT] = "out"},
    .array_offsets = {AT(linear, x), [INPUT_C] = AT(linear, bias), [OUT] = AT(linear, dst)},
    .desc_bytes = sizeof(clg_quant_conv2d_desc),
    .goes_in_pieces = true,
    .most_workspace_bytes = most_quant_conv2d_workspace,
    .parse = parse_quant_conv2d,
    .adjust = adjust_quant_conv2d,
    .validate = validate_quant_conv2d,
    .configure = configure_quant_conv2d};

DEFINE_FUNCTION(conv2d)
DEFINE_FUNCTION(quant_conv2d)

static PyMethodDef functions[] = {
    KEYWORD_METHOD("conv2d", conv2d, NULL),
    KEYWORD_METHOD("quant_conv2d", quant_conv2d, NULL),
    {0},
};

int add_conv(PyObject *module) { return PyModule_AddFunctions(module, functions); }
