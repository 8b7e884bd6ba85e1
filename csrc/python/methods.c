/* The Sums of a quant.Statistics: its clg_statistics, and the methods that use them. */
#include "qtensor.h"

typedef struct {
    PyObject_HEAD
    Device *device;
    clg_statistics *statistics;
    bool is_busy; /* a signal's handler could call it again */
} Sums;

/* Takes the device, and either K with whether there is a Hessian, or saved bytes. */
static PyObject *sums_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *selector, *contents;
    int has_hessian = true;
    int64_t k = 0;
    if (!PyArg_ParseTuple(args, "OO|p", &selector, &contents, &has_hessian)) return NULL;
    const char *saved = PyBytes_Check(contents) ? PyBytes_AsString(contents) : NULL;
    if (!saved && parse_integer(contents, "Statistics: k", INT32_MAX, &k) < 0) return NULL;
    Device *device = open_device(selector);
    Sums *self = device && choose_stream(device, NULL, 0) == 0 ? (Sums *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) return NULL;
    self->device = hold_device(device);
    const size_t saved_bytes = saved ? (size_t)PyBytes_Size(contents) : 0;
    int status;
    WITHOUT_GIL(status, saved ? clg_statistics_load(device->ctx, saved, saved_bytes, &self->statistics, &err)
                              : clg_statistics_create(device->ctx, k, has_hessian, &self->statistics, &err));
    if (status < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void sums_dealloc(Sums *self)
{
    clg_statistics_destroy(self->statistics);
    Py_DECREF(self->device);
    free_object(self);
}

/* As WITHOUT_GIL, if all is well so far. `first` is the operand whose stream the work goes on. */
#define ON_THE_SUMS(self, first, status, call)                                                               \
    do {                                                                                                     \
        if ((status) == 0) (status) = begin_work(self, first);                                               \
        if ((status) < 0) break;                                                                             \
        WITHOUT_GIL(status, call);                                                                           \
        (self)->is_busy = false;                                                                             \
    } while (0)

static int begin_work(Sums *self, DeviceArray *first)
{
    if (self->is_busy) return fail(PyExc_RuntimeError, "the statistics are in the middle of another call");
    if (!first && choose_stream(self->device, NULL, 0) < 0) return -1;
    self->is_busy = true;
    return 0;
}

static PyObject *sums_add(Sums *self, PyObject *args)
{
    PyObject *samples, *of_outputs;
    if (!PyArg_ParseTuple(args, "OO", &samples, &of_outputs)) return NULL;
    source x = {0}, gradients = {0};
    int status = open_source(&x, samples, NULL);
    if (status == 0 && is_given(of_outputs)) status = open_source(&gradients, of_outputs, NULL);
    ON_THE_SUMS(
        self, x.opened.resident ? x.opened.resident : gradients.opened.resident, status,
        clg_statistics_add(self->statistics, &(clg_samples){x.array, gradients.array, on_signal}, &err));
    return close_source(&x, status, close_source(&gradients, status, Py_NewRef(Py_None)));
}

static PyObject *sums_loss(Sums *self, PyObject *args)
{
    PyObject *weights;
    QTensor *quantized;
    if (!PyArg_ParseTuple(args, "OO!", &weights, qtensor_type, &quantized)) return NULL;
    source w = {.may_be_column_major = true};
    double loss = 0;
    int status = open_source(&w, weights, NULL);
    ON_THE_SUMS(self, w.opened.resident, status,
                clg_statistics_loss(self->statistics, &w.array, quantized->tensor, &on_signal, &loss, &err));
    return close_source(&w, status, status < 0 ? NULL : PyFloat_FromDouble(loss));
}

static PyObject *sums_quantize(Sums *self, PyObject *args)
{
    PyObject *weights, *format, *given_alpha;
    QTensor *sibling = NULL;
    int scalings[2], rotation, rounding;
    if (!PyArg_ParseTuple(args, "OO(ii)Oii|O!", &weights, &format, &scalings[0], &scalings[1], &given_alpha,
                          &rotation, &rounding, qtensor_type, &sibling))
        return NULL;
    source w = {.may_be_column_major = true};
    clg_qtensor *made = NULL;
    double alpha = 0;
    int status = is_given(given_alpha) ? parse_real(given_alpha, "quantize: alpha", &alpha) : 0;
    if (status == 0) status = open_source(&w, weights, format);
    const clg_method_args wanted = {w.array,
                                    w.format,
                                    self->statistics,
                                    {scalings[0], scalings[1]},
                                    is_given(given_alpha) ? &alpha : NULL,
                                    rotation,
                                    rounding,
                                    on_signal,
                                    sibling ? sibling->tensor : NULL};
    ON_THE_SUMS(self, w.opened.resident, status, clg_quantize_by_method(&wanted, &made, &err));
    return close_source(&w, status, made ? wrap_qtensor(made, device_of(&w), NULL) : NULL);
}

static PyObject *sums_save(Sums *self, PyObject *Py_UNUSED(arguments))
{
    PyObject *saved =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)clg_statistics_describe(self->statistics).saved_bytes);
    char *bytes = saved ? PyBytes_AsString(saved) : NULL;
    int status = saved ? 0 : -1;
    ON_THE_SUMS(self, NULL, status, clg_statistics_save(self->statistics, bytes, &err));
    if (status < 0) Py_CLEAR(saved);
    return saved;
}

static PyObject *get_sizes(Sums *self, void *Py_UNUSED(closure))
{
    const clg_statistics_info info = clg_statistics_describe(self->statistics);
    return build_sizes(3, (int64_t[]){info.k, info.n, info.samples});
}

static PyObject *get_device(Sums *self, void *Py_UNUSED(closure)) { return Py_NewRef(self->device); }

static PyMethodDef methods[] = {
    {"add", (PyCFunction)sums_add, METH_VARARGS, NULL},
    {"loss", (PyCFunction)sums_loss, METH_VARARGS, NULL},
    {"quantize", (PyCFunction)sums_quantize, METH_VARARGS, NULL},
    {"save", (PyCFunction)sums_save, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"sizes", (getter)get_sizes, NULL, NULL, NULL},
    {"device", (getter)get_device, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, sums_new},
    {Py_tp_dealloc, sums_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.Sums", sizeof(Sums), .slots = slots};

int add_methods(PyObject *module)
{
    static PyTypeObject *sums_type;
    return add_type(module, &spec, NULL, &sums_type);
}
