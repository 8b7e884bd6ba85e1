/* The Vectors of a clgemm.Index: its clg_index, and the arrays that go in and out. */
#include "call.h"

typedef struct {
    PyObject_HEAD
    Device *device;
    clg_index *index;
    bool is_busy; /* a signal's handler could call it again */
} Vectors;

/* The arrays of one call, in the places of call.h. */
typedef struct {
    Vectors *vectors;
    operand arrays[ARRAYS];
    PyObject *owners;
    union {
        clg_vectors added;
        clg_search_desc search;
        int64_t first; /* that is read */
    } desc;
} job;

static PyObject *vectors_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    static const char *const metrics[] = {
        [CLG_METRIC_DOT] = "dot", [CLG_METRIC_COSINE] = "cosine", [CLG_METRIC_L2] = "l2"};
    PyObject *name, *selector;
    int metric = CLG_METRIC_DOT;
    if (!PyArg_ParseTuple(args, "UO", &name, &selector) ||
        parse_choice(name, "Index: metric", metrics, COUNT(metrics), &metric) < 0)
        return NULL;
    Device *device = open_device(selector);
    Vectors *self = device ? (Vectors *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) return NULL;
    self->device = hold_device(device);
    clg_error err;
    if (check(clg_index_create(device->ctx, (clg_metric)metric, &self->index, &err), &err) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void vectors_dealloc(Vectors *self)
{
    clg_index_destroy(self->index);
    Py_DECREF(self->device);
    free_object(self);
}

static int check_is_idle(const Vectors *self)
{
    return self->is_busy ? fail(PyExc_RuntimeError, "the index is in the middle of another call") : 0;
}

static int open_input(job *self, int array, PyObject *object, const char *operation, const char *name)
{
    operand *input = &self->arrays[array];
    const Device *device = self->vectors->device;
    if (array != INPUT_A && !is_given(object)) return 0;
    if (open_operand(input, object, operation, name) < 0) return -1;
    if (!input->host && !input->resident)
        return fail(PyExc_TypeError, "%s: %s is a TensorInfo, which holds no data", operation, name);
    if (input->resident && input->resident->device != device)
        return fail(PyExc_ValueError, "%s: %s is on %R, but the index is on %R; move it with to_device()",
                    operation, name, input->resident->device, device);
    fit_operand(input, device);
    if (array == INPUT_A) return choose_stream(device, &input->resident, 1);
    make_operand_dense(input);
    return 0;
}

static int make_result(job *self, int array, const clg_tensor_info *info, bool is_resident)
{
    operand *result = &self->arrays[array];
    result->info = *info;
    if (is_resident)
        result->resident = new_device_array(self->vectors->device, info);
    else
        result->host = new_result_array(info);
    return result->host || result->resident ? 0 : -1;
}

static int run_job(job *self, device_work *work, bool waits)
{
    if (waits && await_long_work(self->vectors->device) < 0) return -1;
    for (int i = 0; i < INPUTS; i++)
        if (copy_operand(&self->arrays[i]) < 0) return -1;
    DeviceArray *input = self->arrays[INPUT_A].resident;
    int status = tell_link(input, BEFORE_USE);
    self->vectors->is_busy = true;
    if (status == 0)
        WITHOUT_GIL(status,
                    execute(self->vectors->device, self->arrays, &self->arrays[OUT], work, self, &err));
    self->vectors->is_busy = false;
    return status < 0 ? -1 : tell_link(input, AFTER_USE);
}

static PyObject *result_of(const job *self, int array)
{
    const operand *result = &self->arrays[array];
    return result->host ? (PyObject *)result->host : (PyObject *)result->resident;
}

static PyObject *close_job(job *self, PyObject *answer)
{
    for (int i = 0; i < ARRAYS; i++) close_operand(&self->arrays[i]);
    Py_CLEAR(self->owners);
    return answer;
}

static clg_status run_add(const void *opaque, const clg_span spans[ARRAYS], clg_error *err)
{
    const job *self = opaque;
    clg_vectors added = self->desc.added;
    added.values = self->arrays[INPUT_A].info;
    added.data = spans[INPUT_A];
    added.parameters = parameters_in(spans);
    return clg_index_add(self->vectors->index, &added, err);
}

static PyObject *vectors_add(Vectors *vectors, PyObject *args)
{
    job self = {.vectors = vectors};
    PyObject *values, *format, *parameters[3];
    int repeats;
    long long more;
    int status = PyArg_ParseTuple(args, "OOOOOpL", &values, &format, &parameters[0], &parameters[1],
                                  &parameters[2], &repeats, &more)
                     ? check_is_idle(vectors)
                     : -1;
    if (status < 0) return NULL;
    self.desc.added = (clg_vectors){.repeats_parameters = repeats, .more_to_come = more};
    if (is_given(format)) status = parse_format(format, &self.desc.added.format, &self.owners);
    if (status == 0) status = open_input(&self, INPUT_A, values, "add", "vectors");
    for (int i = 0; i < COUNT(parameters) && status == 0; i++)
        status = open_input(&self, INPUT_SCALES + i, parameters[i], "add", "a parameter");
    if (status == 0) status = run_job(&self, run_add, true);
    return close_job(&self, status == 0 ? Py_NewRef(Py_None) : NULL);
}

static clg_status run_search(const void *opaque, const clg_span spans[ARRAYS], clg_error *err)
{
    const job *self = opaque;
    clg_run_args args = {.a = spans[INPUT_A], .dst = spans[OUT], .indices = spans[OUT_INDICES]};
    if (self->arrays[OUT].host) args.interrupt = on_signal;
    return clg_search_run(self->vectors->index, &self->desc.search, &args, err);
}

static int describe_search(job *self, PyObject *args, clg_summary *summary)
{
    PyObject *queries, *kernel = NULL;
    long long k;
    if (!PyArg_ParseTuple(args, "OL|O", &queries, &k, &kernel) || check_is_idle(self->vectors) < 0 ||
        open_input(self, INPUT_A, queries, "search", "queries") < 0)
        return -1;
    operand *input = &self->arrays[INPUT_A];
    narrow_float64(input, self->vectors->device);
    clg_search_desc *desc = &self->desc.search;
    *desc = (clg_search_desc){.queries = input->info, .k = k};
    clg_error err;
    if (parse_kernel(kernel, &desc->kernel) < 0) return -1;
    return check(clg_search_validate(self->vectors->index, desc, summary, &err), &err);
}

static PyObject *vectors_search(Vectors *vectors, PyObject *args)
{
    job self = {.vectors = vectors};
    clg_summary summary;
    if (describe_search(&self, args, &summary) < 0) return close_job(&self, NULL);
    const bool is_resident = self.arrays[INPUT_A].resident != NULL;
    if (make_result(&self, OUT, &summary.dst, is_resident) < 0 ||
        make_result(&self, OUT_INDICES, &summary.indices, is_resident) < 0 ||
        run_job(&self, run_search, !is_resident) < 0)
        return close_job(&self, NULL);
    return close_job(&self, new_topk_result(result_of(&self, OUT), result_of(&self, OUT_INDICES)));
}

static PyObject *vectors_summary(Vectors *vectors, PyObject *args)
{
    job self = {.vectors = vectors};
    clg_summary summary;
    if (describe_search(&self, args, &summary) < 0) return close_job(&self, NULL);
    return close_job(&self, Py_BuildValue("sn", summary.kernel.name, (Py_ssize_t)summary.workspace_bytes));
}

static clg_status run_read(const void *opaque, const clg_span spans[ARRAYS], clg_error *err)
{
    const job *self = opaque;
    return clg_index_read(self->vectors->index, self->desc.first, self->arrays[OUT].info.shape[0], spans[OUT],
                          err);
}

static PyObject *vectors_read(Vectors *vectors, PyObject *args)
{
    job self = {.vectors = vectors};
    PyObject *shape, *dtype;
    long long first;
    clg_tensor_info info = {0};
    if (!PyArg_ParseTuple(args, "LOO", &first, &shape, &dtype) || check_is_idle(vectors) < 0 ||
        parse_dense_tensor(shape, dtype, &info) < 0)
        return NULL;
    self.desc.first = first;
    const bool is_read = make_result(&self, OUT, &info, false) == 0 && run_job(&self, run_read, true) == 0;
    return close_job(&self, is_read ? Py_NewRef(result_of(&self, OUT)) : NULL);
}

static PyObject *vectors_truncate(Vectors *self, PyObject *argument)
{
    long long count;
    if (!PyArg_Parse(argument, "L", &count) || check_is_idle(self) < 0) return NULL;
    clg_index_truncate(self->index, count);
    Py_RETURN_NONE;
}

static PyObject *get_count(Vectors *self, void *Py_UNUSED(closure))
{
    return PyLong_FromLongLong(clg_index_count(self->index));
}

static PyObject *get_nbytes(Vectors *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(clg_index_bytes(self->index));
}

static PyObject *get_device(Vectors *self, void *Py_UNUSED(closure)) { return Py_NewRef(self->device); }

static PyMethodDef methods[] = {
    {"add", (PyCFunction)vectors_add, METH_VARARGS, NULL},
    {"search", (PyCFunction)vectors_search, METH_VARARGS, NULL},
    {"summary", (PyCFunction)vectors_summary, METH_VARARGS, NULL},
    {"read", (PyCFunction)vectors_read, METH_VARARGS, NULL},
    {"truncate", (PyCFunction)vectors_truncate, METH_O, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"count", (getter)get_count, NULL, NULL, NULL},
    {"nbytes", (getter)get_nbytes, NULL, NULL, NULL},
    {"device", (getter)get_device, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, vectors_new},
    {Py_tp_dealloc, vectors_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.Vectors", sizeof(Vectors), .slots = slots};

int add_index(PyObject *module)
{
    static PyTypeObject *vectors_type;
    return add_type(module, &spec, NULL, &vectors_type);
}
