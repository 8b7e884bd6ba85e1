/* Configured operators: the cache behind the functions, and the object behind Gemm, GemmLowp and TopK. */
#include "call.h"

static Operator *shared_entries[128];
static operator_cache shared_cache = {shared_entries, COUNT(shared_entries), 0};

static PyTypeObject *operator_type;

bool same_request(const request *a, const request *b)
{
    return a->operation == b->operation && a->device == b->device &&
           memcmp(&a->desc, &b->desc, a->operation->desc_bytes) == 0;
}

static Operator *new_operator(const call *source, bool is_shared)
{
    Operator *self = (Operator *)PyType_GenericAlloc(operator_type, 0);
    if (!self) return NULL;
    const request *wanted = memcpy(&self->request, &source->request, sizeof self->request);
    self->owners = Py_XNewRef(source->owners);
    self->needs = Py_XNewRef(source->needs);
    if (!is_shared) self->held_device = hold_device(wanted->device);
    int status;
    WITHOUT_GIL(status, wanted->operation->configure(wanted->device->ctx, &wanted->desc, &self->op, &err));
    if (status < 0) Py_CLEAR(self);
    return self;
}

void empty_cache(operator_cache *cache)
{
    for (int slot = cache->capacity - 1; slot >= 0; slot--) Py_CLEAR(cache->entries[slot]);
    cache->generation = shared_cache.generation;
}

void forget_operators(void)
{
    shared_cache.generation++;
    empty_cache(&shared_cache);
}

void forget_operators_of(const Device *device)
{
    Operator *dropped[COUNT(shared_entries)];
    int kept_count = 0, dropped_count = 0;
    for (int slot = 0; slot < COUNT(shared_entries); slot++) {
        Operator *entry = shared_entries[slot];
        shared_entries[slot] = NULL;
        if (entry && entry->request.device == device)
            dropped[dropped_count++] = entry;
        else if (entry)
            shared_entries[kept_count++] = entry;
    }
    for (int i = 0; i < dropped_count; i++) Py_DECREF(dropped[i]);
}

Operator *cached_operator(const call *source)
{
    if (source->is_one_off) return new_operator(source, false);
    operator_cache *cache = source->cache ? source->cache : &shared_cache;
    if (cache->generation != shared_cache.generation) empty_cache(cache);
    Operator **entries = cache->entries;
    int slot = 0;
    while (slot < cache->capacity && entries[slot] &&
           !same_request(&entries[slot]->request, &source->request))
        slot++;
    const bool is_cached = slot < cache->capacity && entries[slot];
    Operator *found = is_cached ? entries[slot] : new_operator(source, cache == &shared_cache);
    if (!found) return NULL;
    if (!is_cached) slot = cache->capacity - 1;
    Operator *evicted = is_cached ? NULL : entries[slot];
    memmove(entries + 1, entries, (size_t)slot * sizeof(Operator *));
    entries[0] = found;
    Py_INCREF(found);
    Py_XDECREF(evicted);
    return found;
}

static void operator_dealloc(Operator *self)
{
    clg_operator_destroy(self->op);
    Py_XDECREF(self->owners);
    Py_XDECREF(self->needs);
    Py_XDECREF(self->held_device);
    free_object(self);
}

static int check_same_input(const operation *operation, int input, const clg_tensor_info *given,
                            const clg_tensor_info *configured)
{
    const char *name = operation->array_names[input];
    if (!given->dtype != !configured->dtype)
        return fail(PyExc_ValueError, "%s: the operator was configured %s %s", operation->name,
                    given->dtype ? "without" : "with", name);
    if (given->dtype != configured->dtype)
        return fail(PyExc_TypeError, "%s: %s is %s, but the operator was configured for %s", operation->name,
                    name, clg_dtype_name(given->dtype), clg_dtype_name(configured->dtype));
    if (same_shape(given, configured)) return 0;
    PyObject *shapes = Py_BuildValue("(NN)", build_sizes(given->rank, given->shape),
                                     build_sizes(configured->rank, configured->shape));
    if (shapes)
        PyErr_Format(PyExc_ValueError, "%s: %s has shape %R, but the operator was configured for %R",
                     operation->name, name, PyTuple_GET_ITEM(shapes, 0), PyTuple_GET_ITEM(shapes, 1));
    Py_XDECREF(shapes);
    return -1;
}

static PyObject *operator_run(Operator *self, PyObject *args)
{
    const operation *operation = self->request.operation;
    call run;
    memset(&run, 0, sizeof run);
    memcpy(&run.request, &self->request, sizeof run.request);
    if (!PyArg_UnpackTuple(args, "run", 6, 6, &run.arguments[INPUT_A], &run.arguments[INPUT_B],
                           &run.arguments[INPUT_C], &run.arguments[OUT], &run.arguments[OUT_INDICES],
                           &run.workspace_argument))
        return NULL;
    for (int i = 0; i < ARRAYS; i++)
        if (!operation->array_names[i]) run.arguments[i] = NULL;
    run.owners = Py_XNewRef(self->owners);
    run.device_argument = (PyObject *)self->request.device;
    int status = describe_call(&run);
    for (int i = 0; i < INPUTS && status == 0; i++)
        if (is_described(operation, i))
            status = check_same_input(operation, i, &run.arrays[i].info, tensor_in(&self->request, i));
    PyObject *answer = status == 0 ? run_call(&run, self) : NULL;
    close_call(&run);
    return answer;
}

static PyObject *build_results(const clg_summary *summary)
{
    PyObject *indices = summary->indices.dtype ? build_description(&summary->indices) : Py_NewRef(Py_None);
    return Py_BuildValue("(NN)", build_description(&summary->dst), indices);
}

static PyObject *operator_summary(Operator *self, PyObject *Py_UNUSED(arguments))
{
    const clg_summary *summary = clg_operator_summary(self->op);
    return Py_BuildValue("(NnN)", build_kernel(&summary->kernel), (Py_ssize_t)summary->workspace_bytes,
                         build_results(summary));
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)operator_run, METH_VARARGS, NULL},
    {"summary", (PyCFunction)operator_summary, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, operator_dealloc},
    {Py_tp_methods, methods},
    {0},
};
static const PyType_Spec spec = {"clgemm._core.Operator", sizeof(Operator), .slots = slots};

/* An `out` is checked here, but is no part of the operator: each run brings its own. */
static int validate_call(const call *self, clg_summary *summary)
{
    request checked = self->request;
    clg_context *ctx = checked.device ? checked.device->ctx : NULL;
    clg_error err;
    describe_outs(self, &checked);
    return check(checked.operation->validate(ctx, &checked.desc, summary, &err), &err);
}

typedef enum { CHECKS, VALIDATES, CONFIGURES } readiness;

/* Takes an operation's name, and the arguments and keywords of its function. */
static PyObject *make_ready(PyObject *arguments, readiness level)
{
    const char *name;
    PyObject *args, *kwargs, *answer = NULL;
    if (!PyArg_ParseTuple(arguments, "sO!O!", &name, &PyTuple_Type, &args, &PyDict_Type, &kwargs))
        return NULL;
    call self;
    clg_summary summary;
    memset(&self, 0, sizeof self);
    self.needs_no_device = level == CHECKS;
    const operation *operation = self.request.operation = operation_named(name);
    if (operation && operation->parse(&self, args, kwargs) == 0 && describe_call(&self) == 0 &&
        validate_call(&self, &summary) == 0)
        answer = level == CONFIGURES ? (PyObject *)new_operator(&self, false) : build_results(&summary);
    close_call(&self);
    return answer;
}

static PyObject *check_call(PyObject *Py_UNUSED(module), PyObject *args) { return make_ready(args, CHECKS); }
static PyObject *validate(PyObject *Py_UNUSED(module), PyObject *args) { return make_ready(args, VALIDATES); }
static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args)
{
    return make_ready(args, CONFIGURES);
}

static PyMethodDef functions[] = {
    {"check", check_call, METH_VARARGS, NULL},
    {"validate", validate, METH_VARARGS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {0},
};

int add_operators(PyObject *module)
{
    return add_type(module, &spec, NULL, &operator_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
