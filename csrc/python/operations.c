/* The arguments of gemm(), gemmlowp(), requantize(), topk(), packing and casting. */
#include "call.h"

DEFINE_LIFE_CYCLE(gemm)
DEFINE_LIFE_CYCLE(gemmlowp)
DEFINE_LIFE_CYCLE(requantize)
DEFINE_LIFE_CYCLE(pack)
DEFINE_LIFE_CYCLE(cast)
DEFINE_LIFE_CYCLE(topk)

static PyObject *topk_result_type;

static int parse_gemm(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"a",         "b",         "c",   "alpha",  "beta",   "activation",
                               "precision", "out_dtype", "out", "kernel", "device", NULL};
    clg_gemm_desc *desc = &self->request.desc.gemm;
    PyObject *alpha = NULL, *beta = NULL, *activation = NULL, *precision = NULL, *out_dtype = NULL,
             *kernel = NULL;
    desc->alpha = desc->beta = 1;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O$OOOOOOOO:gemm", keywords, &self->arguments[INPUT_A],
                                     &self->arguments[INPUT_B], &self->arguments[INPUT_C], &alpha, &beta,
                                     &activation, &precision, &out_dtype, &self->arguments[OUT], &kernel,
                                     &self->device_argument) ||
        parse_real(alpha, "gemm: alpha", &desc->alpha) < 0 || parse_real(beta, "gemm: beta", &desc->beta) < 0)
        return -1;
    if (is_given(out_dtype) && parse_dtype(out_dtype, "gemm: out_dtype", &desc->dst_dtype) < 0) return -1;
    if (parse_activation(activation, &desc->activation) < 0 ||
        parse_precision(precision, &desc->precision) < 0)
        return -1;
    return parse_kernel(kernel, &desc->kernel);
}

int narrow_float64_c(call *self)
{
    narrow_float64(&self->arrays[INPUT_C], self->request.device);
    return 0;
}

static int adjust_gemm(call *self)
{
    self->skips_c = self->request.desc.gemm.beta == 0;
    return narrow_float64_c(self);
}

static int parse_gemmlowp(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"a",      "b",        "bias", "a_zero_point", "b_zero_point",
                               "output", "overflow", "out",  "kernel",       "device",
                               NULL};
    static const char *const overflows[] = {"raise", "wrap"};
    clg_gemmlowp_desc *desc = &self->request.desc.gemmlowp;
    PyObject *a_zero_point = NULL, *b_zero_point = NULL, *output = NULL, *overflow = NULL, *kernel = NULL;
    int wraps = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O$OOOOOOO:gemmlowp", keywords,
                                     &self->arguments[INPUT_A], &self->arguments[INPUT_B],
                                     &self->arguments[INPUT_C], &a_zero_point, &b_zero_point, &output,
                                     &overflow, &self->arguments[OUT], &kernel, &self->device_argument) ||
        parse_values(a_zero_point, "gemmlowp: a_zero_point", true, &desc->a_zero_point, &self->owners) < 0 ||
        parse_values(b_zero_point, "gemmlowp: b_zero_point", true, &desc->b_zero_point, &self->owners) < 0 ||
        parse_stage(output, &desc->output, &self->owners) < 0 ||
        parse_choice(overflow, "gemmlowp: overflow", overflows, COUNT(overflows), &wraps) < 0)
        return -1;
    desc->wrap_on_overflow = wraps;
    self->is_one_off = desc->a_zero_point.data || desc->b_zero_point.data;
    return parse_kernel(kernel, &desc->kernel);
}

static int check_fits_int32(PyArrayObject *array, const char *operation, const char *name)
{
    PyArrayObject *values =
        (PyArrayObject *)PyArray_FROM_OTF((PyObject *)array, NPY_DOUBLE, NPY_ARRAY_IN_ARRAY);
    if (!values) return -1;
    const double *data = PyArray_DATA(values);
    npy_intp i = 0;
    const npy_intp count = PyArray_SIZE(values);
    while (i < count && data[i] >= INT32_MIN && data[i] <= INT32_MAX) i++;
    Py_DECREF(values);
    return i == count ? 0
                      : fail(PyExc_ValueError, "%s: element %zd of %s does not fit int32", operation,
                             (Py_ssize_t)i, name);
}

/* Host integers of any width serve as int32 where their values fit. */
static int narrow_to_int32(call *self, int input)
{
    const operation *operation = self->request.operation;
    operand *integers = &self->arrays[input];
    const clg_dtype dtype = integers->info.dtype;
    if (integers->resident || !is_integer(dtype) || dtype == CLG_INT32) return 0;
    if (integers->host &&
        check_fits_int32(integers->host, operation->name, operation->array_names[input]) < 0)
        return -1;
    convert_operand(integers, CLG_INT32);
    return 0;
}

static int adjust_gemmlowp(call *self) { return narrow_to_int32(self, INPUT_C); }

static int parse_requantize(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"acc", "output", "bias", "out", "device", NULL};
    PyObject *output;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O$OO:requantize", keywords, &self->arguments[INPUT_A],
                                     &output, &self->arguments[INPUT_C], &self->arguments[OUT],
                                     &self->device_argument))
        return -1;
    return parse_stage(output, &self->request.desc.requantize.output, &self->owners);
}

static int adjust_requantize(call *self)
{
    return narrow_to_int32(self, INPUT_A) < 0 ? -1 : narrow_to_int32(self, INPUT_C);
}

/* Sorted results are one of the orders that sorted=False allows, and sorting k winners costs little. */
static int parse_topk(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x", "k", "axis", "largest", "sorted", "kernel", "device", NULL};
    clg_topk_desc *desc = &self->request.desc.topk;
    PyObject *k, *axis_object = NULL, *largest = NULL, *sorted = NULL, *kernel = NULL;
    bool is_largest = true, is_sorted;
    int64_t axis = -1;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|O$OOOO:topk", keywords, &self->arguments[INPUT_A], &k,
                                     &axis_object, &largest, &sorted, &kernel, &self->device_argument) ||
        parse_integer(k, "topk: k", INT64_MAX, &desc->k) < 0 ||
        parse_integer(axis_object, "topk: axis", INT_MAX, &axis) < 0 ||
        parse_flag(largest, "topk: largest", &is_largest) < 0 ||
        parse_flag(sorted, "topk: sorted", &is_sorted) < 0)
        return -1;
    desc->axis = (int)axis;
    desc->smallest = !is_largest;
    return parse_kernel(kernel, &desc->kernel);
}

/* Top-k writes only dense results. */
static int adjust_topk(call *self)
{
    for (int i = OUT; i < ARRAYS; i++)
        if (is_present(&self->arrays[i])) make_operand_dense(&self->arrays[i]);
    return 0;
}

static int parse_pack(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x", "layout", "out", "device", NULL};
    PyObject *layout;
    self->stays_resident = true;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|OO:pack", keywords, &self->arguments[INPUT_A], &layout,
                                     &self->arguments[OUT], &self->device_argument))
        return -1;
    return parse_layout(layout, &self->request.desc.pack.layout);
}

static int parse_cast(call *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"x", "dtype", "out", "device", NULL};
    PyObject *dtype = NULL;
    self->stays_resident = true;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O|OOO:cast", keywords, &self->arguments[INPUT_A], &dtype,
                                     &self->arguments[OUT], &self->device_argument))
        return -1;
    return is_given(dtype) ? parse_dtype(dtype, "dtype", &self->request.desc.cast.dst_dtype) : 0;
}

static const operation gemm_operation = OPERATION(
    gemm, .goes_in_pieces = true, .adjust = adjust_gemm, .array_names = {"a", "b", "c", [OUT] = "out"},
    .array_offsets = {AT(gemm, a), AT(gemm, b), AT(gemm, c), [OUT] = AT(gemm, dst)});
static const operation gemmlowp_operation = OPERATION(
    gemmlowp, .goes_in_pieces = true, .adjust = adjust_gemmlowp,
    .array_names = {"a", "b", "bias", [OUT] = "out"},
    .array_offsets = {AT(gemmlowp, a), AT(gemmlowp, b), AT(gemmlowp, bias), [OUT] = AT(gemmlowp, dst)});
static const operation requantize_operation =
    OPERATION(requantize, .goes_in_pieces = true, .adjust = adjust_requantize,
              .array_names = {"acc", NULL, "bias", [OUT] = "out"},
              .array_offsets = {AT(requantize, acc), 0, AT(requantize, bias), [OUT] = AT(requantize, dst)});
static const operation topk_operation = OPERATION(
    topk, .goes_in_pieces = true, .adjust = adjust_topk, .array_names = {"x", [OUT] = "out[0]", "out[1]"},
    .array_offsets = {AT(topk, x), [OUT] = AT(topk, dst), AT(topk, indices)});
static const operation pack_operation = OPERATION(pack, .array_names = {"the matrix", [OUT] = "out"},
                                                  .array_offsets = {AT(pack, src), [OUT] = AT(pack, dst)});
static const operation cast_operation = OPERATION(cast, .array_names = {"the array", [OUT] = "out"},
                                                  .array_offsets = {AT(cast, src), [OUT] = AT(cast, dst)});

const operation *operation_named(const char *name)
{
    const operation *const all[] = {&gemm_operation,   &gemmlowp_operation,    &requantize_operation,
                                    &linear_operation, &topk_operation,        &matmul_operation,
                                    &conv2d_operation, &quant_conv2d_operation};
    for (int i = 0; i < COUNT(all); i++)
        if (strcmp(all[i]->name, name) == 0) return all[i];
    PyErr_Format(PyExc_ValueError, "there is no operation '%s'", name);
    return NULL;
}

PyObject *new_topk_result(PyObject *values, PyObject *indices)
{
    return PyObject_CallFunctionObjArgs(topk_result_type, values, indices, NULL);
}

DEFINE_FUNCTION(gemm)
DEFINE_FUNCTION(gemmlowp)
DEFINE_FUNCTION(requantize)
DEFINE_FUNCTION(topk)
DEFINE_FUNCTION(pack)
DEFINE_FUNCTION(cast)

PyDoc_STRVAR(gemm_doc,
             "gemm(a, b, c=None, *, alpha=1.0, beta=1.0, activation=None, precision='highest', "
             "out_dtype=None, out=None, kernel=None, device=None)\n--\n\n"
             "Compute activation(alpha * a @ b + beta * c) in floats, bfloat16 and FP8 among them.\n\n"
             "Shapes follow numpy.matmul, and c broadcasts to the result. b may come from prepare().\n"
             "precision 'high' and 'fast' let float32, and 'fast' FP8, use tensor cores. The result is a\n"
             "DeviceArray when a is one, else a NumPy array; out may be of either kind, and then decides.\n\n"
             ">>> gemm(np.float32([[1, -2]]), np.eye(2, dtype=np.float32), alpha=3, activation='relu')\n"
             "array([[3., 0.]], dtype=float32)");
PyDoc_STRVAR(gemmlowp_doc,
             "gemmlowp(a, b, bias=None, *, a_zero_point=0, b_zero_point=0, output=None, overflow='raise', "
             "out=None, kernel=None, device=None)\n--\n\n"
             "Compute (a - a_zero_point) @ (b - b_zero_point) + bias exactly, for uint8 and int8.\n\n"
             "a_zero_point is one value or one per row, and b_zero_point one value or one per column.\n"
             "output is None for the int32 sums, or a Requantize, FixedPoint, IntegerScale or\n"
             "Dequantize. A K at which int32 might overflow is refused unless overflow is 'wrap'.\n\n"
             ">>> gemmlowp(np.uint8([[130, 127]]), np.int8([[5], [3]]), a_zero_point=128)\n"
             "array([[7]], dtype=int32)");
PyDoc_STRVAR(requantize_doc,
             "requantize(acc, output, bias=None, *, out=None, device=None)\n--\n\n"
             "Apply an output stage to int32 sums. The result equals gemmlowp's with the same stage.\n\n"
             ">>> requantize([10, 1000], Requantize(0.5))\narray([  5, 127], dtype=int8)");
PyDoc_STRVAR(topk_doc,
             "topk(x, k, axis=-1, *, largest=True, sorted=True, kernel=None, device=None)\n--\n\n"
             "Return the k largest or smallest values along an axis, and their int64 indices.\n\n"
             "Ties go to the lower index, NaN ranks above infinity, and -0.0 equals 0.0.\n\n"
             ">>> topk([3.0, 9.0, 5.0], 2)\nTopKResult(values=array([9., 5.]), indices=array([1, 2]))");

static PyMethodDef functions[] = {
    KEYWORD_METHOD("gemm", gemm, gemm_doc),
    KEYWORD_METHOD("gemmlowp", gemmlowp, gemmlowp_doc),
    KEYWORD_METHOD("requantize", requantize, requantize_doc),
    KEYWORD_METHOD("topk", topk, topk_doc),
    KEYWORD_METHOD("pack", pack, NULL),
    KEYWORD_METHOD("cast", cast, NULL),
    {0},
};

int add_operations(PyObject *module)
{
    PyObject *collections = PyImport_ImportModule("collections");
    if (!collections) return -1;
    topk_result_type = PyObject_CallMethod(collections, "namedtuple", "ss", "TopKResult", "values indices");
    Py_DECREF(collections);
    PyObject *home = topk_result_type ? PyUnicode_FromString("clgemm") : NULL;
    const int status = home ? PyObject_SetAttrString(topk_result_type, "__module__", home) : -1;
    Py_XDECREF(home);
    if (status < 0 || PyModule_AddObjectRef(module, "TopKResult", topk_result_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions) < 0 ? -1 : add_matmul(module);
}
