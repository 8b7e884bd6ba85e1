/* Zero points, output stages and quantize_multiplier(). */
#include <float.h>
#include <math.h>

#include "binding.h"

/* A checked output stage, with its own copies of the arrays. It never changes. */
typedef struct {
    PyObject_HEAD
    clg_output_stage stage;
    PyObject *owners;
} Stage;

static PyTypeObject *stage_type;

int keep(PyObject *object, PyObject **owners)
{
    if (!*owners) *owners = PyList_New(0);
    return *owners ? PyList_Append(*owners, object) : -1;
}

/* A float64 copy. It holds every legal integer exactly, and keeps every other one illegal. */
static PyArrayObject *copy_as_doubles(PyObject *object, const char *name, bool wants_integers)
{
    PyArrayObject *given = as_host_array(object, name, "the value"), *copy = NULL;
    if (!given) return NULL;
    /* The types of ml_dtypes tell their kind only by what they can be cast to. */
    const int type = PyArray_TYPE(given);
    const bool is_extension = PyTypeNum_ISUSERDEF(type);
    const bool holds_integers =
        PyArray_ISINTEGER(given) || (is_extension && PyArray_CanCastSafely(type, NPY_INT64));
    const bool holds_floats =
        PyArray_ISFLOAT(given) || (is_extension && PyArray_CanCastSafely(type, NPY_DOUBLE));
    if (holds_integers || (holds_floats && (!wants_integers || PyArray_SIZE(given) == 0)))
        copy = (PyArrayObject *)PyArray_FROM_OTF((PyObject *)given, NPY_DOUBLE,
                                                 NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY |
                                                     NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_FORCECAST);
    else
        PyErr_Format(PyExc_TypeError, "%s is %S, but must be %s", name, PyArray_DESCR(given),
                     wants_integers ? "integers" : "numbers");
    Py_DECREF(given);
    return copy;
}

int parse_values(PyObject *object, const char *name, bool wants_integers, clg_values *values,
                 PyObject **owners)
{
    if (!object) return 0;
    if (PyLong_CheckExact(object)) {
        int64_t exact;
        if (wants_integers && parse_integer(object, name, (int64_t)1 << DBL_MANT_DIG, &exact) < 0) return -1;
        return parse_real(object, name, &values->value);
    }
    PyArrayObject *copy = copy_as_doubles(object, name, wants_integers);
    if (!copy) return -1;
    int status = 0;
    if (PyArray_SIZE(copy) == 1) {
        values->value = *(const double *)PyArray_DATA(copy);
    } else {
        _Static_assert(sizeof(npy_intp) == sizeof(int64_t), "clgemm needs a 64-bit platform");
        values->data = PyArray_DATA(copy);
        values->dtype = CLG_FLOAT64;
        values->rank = PyArray_NDIM(copy);
        values->shape = (const int64_t *)PyArray_DIMS(copy);
        status = keep((PyObject *)copy, owners);
    }
    Py_DECREF(copy);
    return status;
}

int parse_stage(PyObject *object, clg_output_stage *stage, PyObject **owners)
{
    if (!is_given(object)) return 0;
    PyObject *checked = private_attribute(object, "_clgemm_stage");
    int status = -1;
    if (checked && Py_IS_TYPE(checked, stage_type)) {
        memcpy(stage, &((Stage *)checked)->stage, sizeof *stage);
        status = ((Stage *)checked)->owners ? keep(checked, owners) : 0;
    } else if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_TypeError,
                     "output must be a Requantize, FixedPoint, IntegerScale or Dequantize, not %R", object);
    }
    Py_XDECREF(checked);
    return status;
}

/* Gives the name of a field of the stage, in `label`. */
static const char *field_label(char label[64], PyObject *kind, const char *field)
{
    snprintf(label, 64, "%s: %s", PyUnicode_AsUTF8AndSize(kind, NULL), field);
    return label;
}

static int parse_one_integer(PyObject *object, const char *name, int64_t *integer, PyObject **owners)
{
    clg_values values = {0};
    if (parse_values(object, name, true, &values, owners) < 0) return -1;
    if (values.data) return fail(PyExc_ValueError, "%s must be one value", name);
    *integer = (int64_t)fmax(fmin(values.value, 0x1p62), -0x1p62);
    return 0;
}

static int parse_fields(Stage *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"kind",  "dtype", "rounding",  "activation", "zero_point", "min",    "max",
                               "scale", "bias",  "row_scale", "multiplier", "shift",      "offset", NULL};
    static const char *const kinds[] = {[CLG_STAGE_REQUANTIZE] = "Requantize",
                                        [CLG_STAGE_FIXED_POINT] = "FixedPoint",
                                        [CLG_STAGE_INTEGER_SCALE] = "IntegerScale",
                                        [CLG_STAGE_DEQUANTIZE] = "Dequantize"};
    static const char *const roundings[] = {
        [CLG_ROUND_EVEN] = "even",      [CLG_ROUND_AWAY] = "away",   [CLG_ROUND_DOUBLE] = "double",
        [CLG_ROUND_SINGLE] = "single",  [CLG_ROUND_FLOOR] = "floor", [CLG_ROUND_NEAREST] = "nearest",
        [CLG_ROUND_FLOAT64] = "float64"};
    enum { FIRST_INTEGER = 4, FIRST_ARRAY = 7, REAL_ARRAYS = 3 };
    clg_output_stage *stage = &self->stage;
    int64_t *const integers[] = {&stage->zero_point, &stage->min, &stage->max};
    clg_values *const arrays[] = {&stage->scale,      &stage->bias,  &stage->row_scale,
                                  &stage->multiplier, &stage->shift, &stage->offset};
    PyObject *kind, *dtype, *rounding = NULL, *activation = NULL, *i[COUNT(integers)] = {0},
                            *a[COUNT(arrays)] = {0};
    int kind_index = 0, rounding_index = 0;
    char label[64];
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "UO|OOOOOOOOOOO", keywords, &kind, &dtype, &rounding,
                                     &activation, &i[0], &i[1], &i[2], &a[0], &a[1], &a[2], &a[3], &a[4],
                                     &a[5]) ||
        parse_choice(kind, "kind", kinds, COUNT(kinds), &kind_index) < 0 ||
        parse_dtype(dtype, field_label(label, kind, "dtype"), &stage->dtype) < 0 ||
        parse_choice(rounding, field_label(label, kind, "rounding"), roundings, COUNT(roundings),
                     &rounding_index) < 0 ||
        parse_activation(activation, &stage->activation) < 0)
        return -1;
    stage->kind = (clg_stage_kind)kind_index;
    stage->rounding = (clg_rounding)rounding_index;
    stage->has_min = is_given(i[1]);
    stage->has_max = is_given(i[2]);
    stage->has_row_scale = a[2] != NULL;
    if (!is_given(a[1])) a[1] = NULL;
    for (int f = 0; f < COUNT(integers); f++)
        if (is_given(i[f]) && parse_one_integer(i[f], field_label(label, kind, keywords[FIRST_INTEGER + f]),
                                                integers[f], &self->owners) < 0)
            return -1;
    for (int f = 0; f < COUNT(arrays); f++)
        if (parse_values(a[f], field_label(label, kind, keywords[FIRST_ARRAY + f]), f >= REAL_ARRAYS,
                         arrays[f], &self->owners) < 0)
            return -1;
    return 0;
}

static PyObject *stage_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    Stage *self = (Stage *)PyType_GenericAlloc(type, 0);
    clg_error err;
    if (self &&
        (parse_fields(self, args, kwargs) < 0 || check(clg_output_stage_check(&self->stage, &err), &err) < 0))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void stage_dealloc(Stage *self)
{
    Py_XDECREF(self->owners);
    free_object(self);
}

static PyType_Slot slots[] = {
    {Py_tp_new, stage_new},
    {Py_tp_dealloc, stage_dealloc},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.Stage", sizeof(Stage), .slots = slots};

static PyObject *quantize_multiplier(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"scale", NULL};
    PyObject *object, *answer = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:quantize_multiplier", keywords, &object)) return NULL;
    PyArrayObject *scales = copy_as_doubles(object, "quantize_multiplier: scale", false);
    if (!scales) return NULL;
    PyArrayObject *multipliers =
        (PyArrayObject *)PyArray_SimpleNew(PyArray_NDIM(scales), PyArray_DIMS(scales), NPY_INT32);
    PyArrayObject *shifts =
        multipliers ? (PyArrayObject *)PyArray_NewLikeArray(multipliers, NPY_CORDER, NULL, 0) : NULL;
    if (shifts) {
        const double *scale = PyArray_DATA(scales);
        int32_t *multiplier = PyArray_DATA(multipliers), *shift = PyArray_DATA(shifts);
        clg_error err;
        int status = 0;
        for (npy_intp i = 0, count = PyArray_SIZE(scales); i < count && status == 0; i++)
            status = check(clg_quantize_multiplier(scale[i], &multiplier[i], &shift[i], &err), &err);
        if (status == 0)
            answer = PyArray_NDIM(scales) ? PyTuple_Pack(2, multipliers, shifts)
                                          : Py_BuildValue("(ii)", *multiplier, *shift);
    }
    Py_DECREF(scales);
    Py_XDECREF(multipliers);
    Py_XDECREF(shifts);
    return answer;
}

static PyMethodDef functions[] = {
    KEYWORD_METHOD("quantize_multiplier", quantize_multiplier,
                   "quantize_multiplier(scale)\n--\n\nReturn (multiplier, shift) with scale ~ multiplier * "
                   "2**-31 * 2**-shift.\n\n"
                   "This is TFLite's multiplier with its shift negated. An array gives two int32 arrays.\n\n"
                   ">>> quantize_multiplier(0.25)\n(1073741824, 1)"),
    {0},
};

int add_stages(PyObject *module)
{
    return add_type(module, &spec, NULL, &stage_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
